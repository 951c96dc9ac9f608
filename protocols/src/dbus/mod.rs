//! D-Bus: the authentication lines, then messages of either byte order whose bodies follow their own signatures.

mod catalog;
mod decode;
mod encode;
mod generate;
mod introspection;
mod learn;
mod names;
mod strings;
mod types;

use std::collections::HashSet;

use catalog::Catalog;
use generate::Generator;
pub use introspection::import;
use ipcsnap_message::codec::{Codec, Context, Dice, Form, Item, Mismatch, Symbol, Tree, Wire};
pub use learn::{describe, recognises};
use names::*;

pub const NAME: &str = "dbus";
const BUS: &str = "org.freedesktop.DBus";

pub struct Dbus {
    source: String,
    catalog: Catalog,
    names: Vec<String>,
    forms: Vec<Form>,
    handshake: Vec<usize>,
}

impl Dbus {
    pub fn new(source: &str) -> Result<Self, String> {
        let catalog = Catalog::parse(source)?;
        let mut names: Vec<String> = NAMES.iter().map(|name| name.to_string()).collect();
        let weight = |name| match name {
            METHOD_CALL | SIGNAL => 60,
            METHOD_RETURN | ERROR => 15,
            OTHER => 2,
            _ => 0,
        };
        let form = |name, weight| Form { name, weight, ..Form::default() };
        let mut forms: Vec<_> = (CREDENTIALS..=OTHER).map(|name| form(name, weight(name))).collect();
        let mut taken: HashSet<String> = names.iter().cloned().collect();
        for method in &catalog.methods {
            let mut name = format!("{}_{}", method.interface.rsplit('.').next().unwrap_or_default(), method.member);
            while !taken.insert(name.clone()) {
                name = format!("{name}_{}", forms.len());
            }
            forms.push(form(names.len() as Symbol, method.weight));
            names.push(name);
        }
        let hello = catalog.find(BUS.as_bytes(), b"Hello", b"").map(|index| FIXED_FORMS + index);
        let handshake = (CREDENTIALS..=BEGIN).map(form_of).chain(hello).collect();
        Ok(Self { source: source.into(), catalog, names, forms, handshake })
    }

    fn label(&self, form: usize, root: usize, tree: &mut Tree) {
        tree.node_mut(root).label = self.forms[form].name;
    }
}

impl Codec for Dbus {
    fn name(&self) -> &str {
        NAME
    }

    fn source(&self) -> &str {
        &self.source
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn forms(&self) -> &[Form] {
        &self.forms
    }

    fn handshake(&self) -> &[usize] {
        &self.handshake
    }

    fn frame(&self, bytes: &[u8], _from_sender: bool) -> Option<usize> {
        decode::frame(bytes)
    }

    fn decode(&self, message: &[u8], _context: &Context, tree: &mut Tree) -> Result<usize, Mismatch> {
        let root = tree.next_index();
        let (form, _) = decode::message(&self.catalog, message, tree)?;
        self.label(form, root, tree);
        Ok(form)
    }

    fn encode(&self, form: usize, root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        encode::message(&self.catalog, form, root, wire)
    }

    fn generate(&self, form: usize, dice: &mut Dice, tree: &mut Tree) {
        let root = tree.next_index();
        Generator { catalog: &self.catalog, dice, tree }.message(form);
        self.label(form, root, tree);
    }

    fn generate_value(&self, ty: u32, dice: &mut Dice, tree: &mut Tree) {
        Generator { catalog: &self.catalog, dice, tree }.value(ty, 0);
    }
}
