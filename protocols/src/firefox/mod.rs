//! Firefox's IPC: messages between actors, over ports whose names and numbers differ with each launch.

mod catalog;
mod describe;
mod history;
mod pickle;
mod seeds;
mod session;
mod wire;

mod names {
    crate::symbols::symbols! {
        TO = "to", FLAGS = "flags", PORTS = "ports", DESCRIPTORS = "descriptors", FIELDS = "fields",
        TEXT = "text", WIDE = "wide", BYTE = "byte", SHORT = "short", BYTES = "bytes",
    }
}

use std::collections::HashSet;
use std::sync::Arc;

use catalog::{Catalog, Kind, Made, Seen};
pub use describe::{describe, recognises};
use ipcsnap_message::codec::{Codec, Context, Dice, Form, Format, Item, Mismatch, Symbol, Tree, Value, Wire};
use ipcsnap_message::codec::{Learned, Portable, Purpose, Resource, Session, Usage};
use ipcsnap_message::{Descriptor, Transfer};
use names::*;
use wire::*;

pub const NAME: &str = "firefox";
const FIXED_LIST: Value = Value::List { element: 0, least: 0, most: 0 };

/// Each protocol is a resource, and each type of message a form.
pub struct Firefox {
    source: String,
    catalog: Catalog,
    /// After the fixed ones come two for each protocol, for an actor that is used and for one that is made.
    names: Vec<String>,
    forms: Vec<Form>,
    resources: Vec<Resource>,
    /// The type of each form and the protocol of each resource, both ascending.
    kinds: Vec<u32>,
    protocols: Vec<u16>,
}

/// What a message does with an actor that it does not make.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Addressee,
    Destroyed,
    Argument,
}

fn weight(kind: &Kind) -> u32 {
    match kind.seen {
        Seen::Sent { .. } => Form::USUAL_WEIGHT,
        // The receiver's own messages, and replies to what it has not asked, are turned away at the door.
        Seen::Received => 0,
        Seen::Never if kind.is_reply() => 0,
        Seen::Never => Form::USUAL_WEIGHT,
    }
}

impl Firefox {
    pub fn new(source: &str) -> Result<Self, String> {
        Catalog::parse(source).map(Self::of)
    }

    fn of(catalog: Catalog) -> Self {
        let mut names: Vec<String> = NAMES.iter().map(|name| name.to_string()).collect();
        let mut taken: HashSet<String> = names.iter().cloned().collect();
        let mut add = |mut name: String| {
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            names.push(name);
            names.len() as Symbol - 1
        };
        let resource = |protocol: &catalog::Protocol| {
            let (name, _) = (add(protocol.name.clone()), add(format!("new_{}", protocol.name)));
            Resource { name, parent: None, first: Token::FIRST_NEW.into(), given: (0..protocol.live.into()).collect() }
        };
        let resources = catalog.protocols.values().map(resource).collect();
        let known = catalog.kinds.iter().filter_map(|(&number, kind)| {
            let name = add(format!("{}_{}", catalog.protocols.get(&((number >> 16) as u16))?.name, kind.name));
            Some((number, Form { name, weight: weight(kind), ..Form::default() }))
        });
        let ((kinds, forms), protocols) = (known.unzip(), catalog.protocols.keys().copied().collect());
        Self { source: catalog.to_string(), catalog, names, forms, resources, kinds, protocols }
    }

    fn purpose(resource: usize, is_new: bool, role: Role) -> Purpose {
        let usage = match role {
            _ if is_new => Usage::Creates,
            Role::Addressee => Usage::Uses,
            Role::Destroyed => Usage::Consumes,
            Role::Argument => Usage::MayUse,
        };
        Purpose::Handle { resource: resource as u16, usage }
    }

    fn role(&self, form: usize) -> Role {
        if self.catalog.kinds[&self.kinds[form]].is_destructor() { Role::Destroyed } else { Role::Addressee }
    }

    /// `None` if the catalog lacks its protocol.
    fn push_token(&self, name: Symbol, token: Token, role: Role, tree: &mut Tree) -> Option<()> {
        let resource = self.protocols.binary_search(&token.protocol).ok()?;
        let node = tree.unsigned(name, token.number.into(), 32);
        node.label = self.resources[resource].name + Symbol::from(token.is_new);
        node.purpose = Self::purpose(resource, token.is_new, role);
        Some(())
    }

    /// One whose number is chosen later.
    fn push_blank(&self, name: Symbol, protocol: u16, is_new: bool, role: Role, tree: &mut Tree) {
        if self.push_token(name, Token { number: 0, protocol, is_new }, role, tree).is_some() {
            tree.node_mut(tree.next_index() - 1).value = Value::None;
        }
    }

    fn encode_token(&self, item: Item, role: Role, wire: &mut Wire) -> Result<(), Mismatch> {
        let place = (item.label as usize).checked_sub(NAMES.len()).filter(|place| place / 2 < self.protocols.len());
        let place = place.ok_or_else(|| item.mismatch("an actor, such as `PContent(0)` or `new_PNecko(1000)`"))?;
        let (resource, is_new) = (place / 2, place % 2 == 1);
        let number = Some(item).filter(|item| item.value != Value::None);
        wire.value(Format::U32Le, number, Self::purpose(resource, is_new, role))?;
        wire.integer(Format::U32Le, Token { number: 0, protocol: self.protocols[resource], is_new }.tail().into());
        Ok(())
    }
}

fn list(tree: &mut Tree, name: Symbol, value: Value, fill: impl FnOnce(&mut Tree)) {
    let index = tree.open(name, 0, value);
    fill(tree);
    tree.close(index);
}

impl Codec for Firefox {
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

    fn resources(&self) -> &[Resource] {
        &self.resources
    }

    fn frame(&self, bytes: &[u8], _from_sender: bool) -> Option<usize> {
        frame(bytes)
    }

    fn decode(&self, bytes: &[u8], _context: &Context, tree: &mut Tree) -> Result<usize, Mismatch> {
        let message = Message::parse(bytes).ok_or(Mismatch::new(0, "a header"))?;
        let form = self.form_of(bytes).ok_or(Mismatch::new(4, "a type of message that this build has"))?;
        let root = tree.open(0, self.forms[form].name, Value::Record);
        // One as it was on the wire, such as a reply, has a route and numbers instead of tokens.
        if message.footer.is_empty() {
            let to = Token { number: word(bytes, ROUTE_AT), protocol: message.protocol(), is_new: false };
            self.push_token(TO, to, self.role(form), tree);
        }
        // Like a counter, they are seldom worth changing.
        tree.unsigned(FLAGS, message.flags.into(), 32).purpose = Purpose::Counter { first: USUAL_FLAGS };
        if let Some(first) = Token::read(bytes, PORTS_AT[0]) {
            list(tree, PORTS, FIXED_LIST, |tree| {
                for token in [first].into_iter().chain(Token::read(bytes, PORTS_AT[1])) {
                    self.push_token(0, token, Role::Argument, tree).unwrap_or_else(|| _ = tree.push(0, Value::None));
                }
            });
        }
        tree.announce_descriptors(message.handles as usize);
        list(tree, FIELDS, pickle::FIELDS_LIST, |tree| self.decode_fields(message.body, tree));
        tree.close(root);
        Ok(form)
    }

    fn encode(&self, form: usize, root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        let elements = |name| root.field(name).into_iter().flat_map(Item::children);
        let size = wire.reserve(Format::U32Le);
        wire.tag(Format::U32Le, self.kinds[form].into());
        wire.integer(Format::U32Le, root.field(FLAGS).map_or(Ok(USUAL_FLAGS.into()), Item::integer)?);
        wire.zeros(4);
        self.encode_token(root.field(TO).ok_or(root.mismatch("`to` and an actor"))?, self.role(form), wire)?;
        for port in elements(PORTS).take(PORTS_AT.len()) {
            match port.label {
                0 => wire.bytes(&Token { number: Token::FIRST_NEW, protocol: 0, is_new: true }.value().to_le_bytes()),
                _ => self.encode_token(port, Role::Argument, wire)?,
            }
        }
        wire.zeros(PORTS_AT[1] + 8 - wire.position());
        wire.descriptor_count(Format::U32Le);
        wire.zeros(4);
        elements(DESCRIPTORS).try_for_each(|descriptor| wire.descriptor(descriptor).map(drop))?;
        elements(FIELDS).try_for_each(|field| self.encode_field(field, wire))?;
        wire.length(size, HEADER..wire.position(), true).map(drop).ok_or(root.mismatch("a smaller message"))
    }

    fn generate(&self, form: usize, dice: &mut Dice, tree: &mut Tree) {
        let number = self.kinds[form];
        let (kind, root) = (&self.catalog.kinds[&number], tree.open(0, self.forms[form].name, Value::Record));
        self.push_blank(TO, (number >> 16) as u16, false, self.role(form), tree);
        // Of the types that have a reply, some are synchronous.
        let is_answered = self.catalog.kinds.get(&number.wrapping_add(1)).is_some_and(Kind::is_reply);
        let flags = match (kind.seen, kind.makes) {
            (Seen::Sent { flags }, _) => flags,
            (_, Some(Made::Actor(_))) => USUAL_FLAGS | CONSTRUCTOR,
            _ if is_answered && dice.one_in(3) => USUAL_FLAGS | SYNC,
            _ => USUAL_FLAGS,
        };
        tree.unsigned(FLAGS, flags.into(), 32);
        if let Some(Made::Port(protocol)) = kind.makes {
            list(tree, PORTS, FIXED_LIST, |tree| self.push_blank(0, protocol, true, Role::Argument, tree));
        }
        if dice.one_in(16) {
            let memory = Descriptor::Memfd { size: 1 << dice.within(12..18), seals: 0, content: [].into() };
            list(tree, DESCRIPTORS, FIXED_LIST, |tree| _ = tree.new_descriptor(0, memory));
        }
        list(tree, FIELDS, pickle::FIELDS_LIST, |tree| {
            if let Some(Made::Actor(protocol)) = kind.makes {
                self.push_blank(0, protocol, true, Role::Argument, tree);
            }
            pickle::generate_fields(dice, tree);
        });
        tree.close(root);
    }

    fn generate_value(&self, _ty: u32, dice: &mut Dice, tree: &mut Tree) {
        pickle::generate_field(dice, tree);
    }

    fn portable(&self) -> Option<&dyn Portable> {
        Some(self)
    }
}

impl Portable for Firefox {
    fn form_of(&self, message: &[u8]) -> Option<usize> {
        self.kinds.binary_search(&word(message, 4)).ok()
    }

    fn learn(&self, conversation: &[Transfer], after: usize) -> Learned {
        let mut catalog = self.catalog.clone();
        let conversations = seeds::conversations(&mut catalog, conversation, after);
        Learned { codec: Arc::new(Self::of(catalog)), conversations }
    }

    fn session(&self, prelude: &[Transfer]) -> Box<dyn Session> {
        Box::new(session::Launch::new(&self.catalog, prelude))
    }
}
