//! Valid D-Bus messages and values, as the trees that decoding them would give.

use ipcsnap_message::Descriptor;
use ipcsnap_message::codec::{Dice, Purpose, Style, Symbol, Tree, Value};

use super::catalog::{Catalog, Method};
use super::decode::{list, style};
use super::encode::usual_line;
use super::names::*;
use super::strings;
use super::types::{self, ANY_FIELD, ANY_VALUE, FLAGS_TYPE, Hint, LINE_TYPE, ORDER_TYPE, Type};

/// Past this depth, containers stay as small as they can.
const ROOMY_DEPTH: usize = 5;

pub struct Generator<'a> {
    pub catalog: &'a Catalog,
    pub dice: &'a mut Dice,
    pub tree: &'a mut Tree,
}

impl Generator<'_> {
    pub fn message(&mut self, form: usize) {
        let root = self.tree.open(0, 0, Value::Record);
        match (form.checked_sub(FIXED_FORMS), form as Symbol + 1) {
            (Some(index), _) => self.call(&self.catalog.methods[index]),
            (_, CREDENTIALS) => {}
            (_, name @ AUTH..=COMMAND) => self.tree.string(LINE, usual_line(name), Style::Text).ty = LINE_TYPE,
            (_, name) => self.any_message(name),
        }
        self.tree.close(root);
    }

    /// Opens the list of header fields.
    fn begin(&mut self, name: Symbol) -> usize {
        self.named(ORDER, ORDER_TYPE, 0);
        if name == OTHER {
            self.tree.unsigned(TYPE, self.dice.within(5..256) as u64, 8);
        }
        self.named(FLAGS, FLAGS_TYPE, 0);
        self.tree.push(SERIAL, Value::None).purpose = Purpose::Counter { first: 1 };
        self.tree.open(HEADER, 0, list(ANY_FIELD, 0, 16))
    }

    fn call(&mut self, method: &Method) {
        let header = self.begin(METHOD_CALL);
        self.given_field(PATH, &method.path);
        if !method.destination.is_empty() {
            self.given_field(DESTINATION, &method.destination);
        }
        self.derived_fields(&[INTERFACE, MEMBER]);
        let count = method.arguments.len();
        self.finish(header, list(0, count, count), &method.arguments, method.signature.contains(&b'h'));
    }

    /// A message for the receiver to route or to turn down, with a body of any type.
    fn any_message(&mut self, name: Symbol) {
        let header = self.begin(name);
        let (required, optional): (&[Symbol], &[Symbol]) = match name {
            METHOD_CALL => (&[PATH, MEMBER], &[INTERFACE, DESTINATION]),
            METHOD_RETURN => (&[REPLY_SERIAL], &[DESTINATION]),
            ERROR => (&[REPLY_SERIAL, ERROR_NAME], &[DESTINATION]),
            SIGNAL if self.dice.one_in(2) => (&[PATH, INTERFACE, MEMBER], &[]),
            SIGNAL => (&[PATH, INTERFACE, MEMBER], &[DESTINATION]),
            _ => (&[], &[DESTINATION]),
        };
        for label in required.iter().chain(optional) {
            if required.contains(label) || !self.dice.one_in(8) {
                self.value(self.catalog.types.fields[(label - PATH) as usize], 0);
            }
        }
        let types = &self.catalog.types;
        let mut arguments = [0; 4].map(|_| self.dice.pick(&types.assorted).0);
        let has_descriptors = self.dice.one_in(8);
        if has_descriptors {
            arguments[0] = types.find(self.dice.pick::<&[u8]>(&[b"h", b"h", b"ah"]));
        }
        let count = self.dice.within(usize::from(has_descriptors)..arguments.len() + 1);
        self.finish(header, list(ANY_VALUE, 0, 16), &arguments[..count], has_descriptors);
    }

    fn finish(&mut self, header: usize, shape: Value, arguments: &[u32], has_descriptors: bool) {
        self.derived_fields(if has_descriptors { &[SIGNATURE, UNIX_FDS] } else { &[SIGNATURE] });
        self.tree.close(header);
        let body = self.tree.open(BODY, 0, shape);
        arguments.iter().for_each(|ty| self.value(*ty, 0));
        self.tree.close(body);
    }

    fn given_field(&mut self, label: Symbol, text: &str) {
        let node = self.tree.string(0, text.as_bytes(), Style::Name);
        (node.label, node.ty) = (label, self.catalog.types.fields[(label - PATH) as usize]);
    }

    fn derived_fields(&mut self, labels: &[Symbol]) {
        labels.iter().for_each(|label| self.tree.push(0, Value::None).label = *label);
    }

    fn named(&mut self, name: Symbol, ty: u32, depth: usize) {
        let index = self.tree.next_index();
        self.value(ty, depth);
        self.tree.node_mut(index).name = name;
    }

    pub fn value(&mut self, ty: u32, depth: usize) {
        let (index, types) = (self.tree.next_index(), &self.catalog.types);
        match types.get(ty) {
            Type::Unknown | Type::AnyValue if depth > ROOMY_DEPTH => return self.value(types.find(b"u"), depth),
            Type::Unknown | Type::AnyValue => {
                let any = self.dice.pick(&types.assorted).0;
                return self.value(any, depth);
            }
            Type::AnyField if !self.dice.one_in(4) => {
                let known = *self.dice.pick(&types.fields);
                return self.value(known, depth);
            }
            Type::AnyField => {
                self.tree.open(0, FIELD, Value::Record);
                self.tree.unsigned(CODE, self.dice.within(10..16) as u64, 8);
                self.named(VALUE, ANY_VALUE, depth + 1);
            }
            Type::Field(label, value) => {
                self.value(*value, depth);
                self.tree.node_mut(index).label = *label;
            }
            Type::Order => self.tree.push(0, Value::None).label = if self.dice.one_in(8) { BIG } else { LITTLE },
            Type::MessageFlags => {
                self.tree.unsigned(0, if self.dice.one_in(6) { self.dice.below(8) as u64 } else { 0 }, 8);
            }
            Type::Line => {
                self.tree.string(0, self.dice.pick(strings::AUTH_LINES).as_bytes(), Style::Text);
            }
            Type::Variant => {
                self.tree.open(0, VARIANT, Value::Record);
                self.named(VALUE, ANY_VALUE, depth + 1);
            }
            Type::Array(element, signature) => self.array(*element, signature, depth),
            Type::Group(open, members) => {
                self.tree.open(0, if *open == b'(' { STRUCT } else { ENTRY }, list(0, members.len(), members.len()));
                members.iter().for_each(|member| self.value(*member, depth + 1));
            }
            basic @ Type::Basic(code @ (b's' | b'o' | b'g'), hint) => {
                let write = |out: &mut Vec<u8>| strings::write(self.catalog, *code, *hint, self.dice, out);
                self.tree.string_with(0, style(*code, basic), write).label = label_of(*code).unwrap_or(0);
            }
            Type::Basic(b'h', _) => {
                let kinds = [Descriptor::Null, Descriptor::PipeWriter, Descriptor::EventFd];
                self.tree.new_descriptor(0, self.dice.pick(&kinds).clone()).label = UNIX_FD;
            }
            Type::Basic(code, hint) => {
                let bits = self.integer(*code, *hint);
                types::push_integer(self.tree, *code, bits);
            }
        }
        self.tree.close(index).ty = ty;
    }

    fn array(&mut self, element: u32, signature: &[u8], depth: usize) {
        let count = if depth > ROOMY_DEPTH { 0 } else { *self.dice.pick(&[0, 1, 1, 1, 2, 2, 3, 5]) };
        if signature == b"y" {
            let write = |out: &mut Vec<u8>| out.extend((0..count * count).map(|_| self.dice.word() as u8));
            self.tree.string_with(0, Style::Bytes, write).label = BYTE_ARRAY;
        } else if count == 0 {
            self.tree.string(0, signature, Style::Name).label = EMPTY_ARRAY;
        } else {
            self.tree.open(0, ARRAY, list(element, 1, 4096));
            (0..count).for_each(|_| self.value(element, depth + 1));
        }
    }

    fn integer(&mut self, code: u8, hint: Hint) -> u64 {
        match (code, hint, self.dice.below(4)) {
            (b'b', ..) => self.dice.below(2) as u64,
            (_, Hint::Serial, _) => self.dice.magnitude(16) as u64,
            (_, Hint::Flags, 0) => 0,
            (_, Hint::Flags, _) | (_, _, 0 | 1) => self.dice.below(8) as u64,
            (b'd', ..) => self.dice.pick(&[0.5, -1.0, 1e300, f64::NAN, f64::INFINITY]).to_bits(),
            (_, _, 2) => (self.dice.magnitude(1 << 16) as u64).wrapping_neg(),
            _ => self.dice.word() >> self.dice.below(64),
        }
    }
}
