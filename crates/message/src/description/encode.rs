//! From a tree to the bytes of its message. A value that text leaves out is the simplest of its type.

use super::Description;
use super::model::*;
use crate::check::MAX_MESSAGE_BYTES;
use crate::codec::{Item, Mismatch, Purpose, Reserved, Symbol, Value, Wire};

type Encoded<T = ()> = Result<T, Mismatch>;

pub(super) struct Encoder<'a, 'w> {
    description: &'a Description,
    wire: &'a mut Wire<'w>,
    /// The tree was written by hand. It may give derived fields values of their own, and is held to every size.
    is_text: bool,
    depth: usize,
    values: usize,
}

/// The error for a node, or for the whole message if the node was left out.
fn mismatch(item: Option<Item>, expected: &'static str) -> Mismatch {
    item.map_or(Mismatch::new(0, expected), |item| item.mismatch(expected))
}

impl<'a, 'w> Encoder<'a, 'w> {
    pub fn message(description: &'a Description, layout: TypeId, root: Item, wire: &'a mut Wire<'w>) -> Encoded {
        Self { description, wire, is_text: root.ty == 0, depth: 0, values: 0 }.value(layout, Some(root))
    }

    fn value(&mut self, ty: TypeId, item: Option<Item>) -> Encoded {
        self.values += 1;
        if self.depth > MAX_NESTING || self.values > MAX_VALUES || self.wire.position() > MAX_MESSAGE_BYTES {
            return Err(mismatch(item, "a smaller message, or less nesting"));
        }
        self.depth += 1;
        let description = self.description;
        match &description.types[ty as usize] {
            Type::Pending => {}
            Type::Integer(integer) => self.integer(integer, item)?,
            Type::Handle(resource, usage, base) => {
                let purpose = Purpose::Handle { resource: *resource, usage: *usage };
                match *base {
                    Base::Integer(format) => self.wire.value(format, item, purpose)?,
                    Base::Bytes(width) => self.wire.token(width.into(), item, purpose)?,
                }
            }
            Type::String(text) => {
                let is_null = item.is_some_and(|item| item.value == Value::None && item.label == 0);
                let content = item.filter(|_| !is_null).map_or(Ok(&[][..]), Item::string)?;
                self.text(text, (!is_null).then_some(content), item)?;
            }
            Type::Descriptor(usual) => match item {
                Some(item) => drop(self.wire.descriptor(item)?),
                None => self.wire.send.descriptors.push(usual.clone()),
            },
            Type::Array(array) => self.elements(array, item)?,
            Type::Sized(format, inner) => {
                let reserved = self.wire.reserve(*format);
                let start = self.wire.position();
                self.value(*inner, item)?;
                self.length(reserved, start, item)?;
            }
            Type::Struct(layout) => self.members(layout, item)?,
            Type::Union(format, arms) => {
                let arm = match item {
                    Some(item) => arms.iter().find(|arm| arm.name == item.label),
                    None => description.simplest(arms),
                };
                let arm = arm.ok_or(mismatch(item, "the name of an arm of this union"))?;
                self.wire.integer(*format, arm.tag);
                self.members(description.layout(arm.layout), item)?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn integer(&mut self, integer: &Integer, item: Option<Item>) -> Encoded {
        let named = |item: Item| match &integer.domain {
            _ if item.label == 0 => item.integer(),
            Domain::Enum(names) | Domain::Flags(names) => {
                let found = names.iter().find(|(name, _)| *name == item.label);
                found.map(|(_, value)| *value).ok_or(item.mismatch("a number, or a name that this field has"))
            }
            _ => Err(item.mismatch("a number")),
        };
        let value = match item.map(|item| (item, item.value)) {
            Some((item, Value::List { .. })) => item.children().try_fold(0, |all, flag| Ok(all | named(flag)?))?,
            Some((item, _)) if item.label != 0 || integer.zigzag => named(item)?,
            Some(_) => return self.wire.value(integer.format, item, Purpose::Plain),
            None => match &integer.domain {
                Domain::Range(least, _) => *least,
                Domain::Enum(names) => names[0].1,
                _ => 0,
            },
        };
        self.wire.integer(integer.format, integer.raw(value));
        Ok(())
    }

    /// Makes `reserved` count all from `start` on.
    fn length(&mut self, reserved: Reserved, start: usize, item: Option<Item>) -> Encoded {
        let counted = self.wire.length(reserved, start..self.wire.position(), false);
        counted.map(drop).ok_or(mismatch(item, "no more bytes than its size can count"))
    }

    /// `content` is `None` for the null string.
    fn text(&mut self, text: &Text, content: Option<&[u8]>, item: Option<Item>) -> Encoded {
        let reserved = if let Count::Prefix(format) = text.count { Some(self.wire.reserve(format)) } else { None };
        let (start, bytes) = (self.wire.position(), content.unwrap_or_default());
        let size = if let Count::Fixed(size) = text.count { size as usize } else { bytes.len() };
        if item.is_some_and(|item| self.is_text || item.origin.is_some()) {
            self.wire.token(size, item, Purpose::Plain)?;
        } else {
            self.wire.bytes(&bytes[..size.min(bytes.len())]);
            self.wire.zeros(size.saturating_sub(bytes.len()));
        }
        if !matches!((text.count, content), (Count::Fixed(_), _) | (Count::Prefix(_), None)) {
            self.wire.bytes(&text.ending);
        }
        if let Some(reserved) = reserved {
            self.length(reserved, start, item)?;
        }
        if text.pad > 1 {
            self.wire.pad(text.pad);
        }
        Ok(())
    }

    fn elements(&mut self, array: &Array, item: Option<Item>) -> Encoded {
        let is_list =
            |item: Item| matches!(item.value, Value::List { .. }) || (item.value, item.label) == (Value::None, 0);
        if !item.is_none_or(is_list) {
            return Err(mismatch(item, "a list in `[ ]`"));
        }
        let mut elements = item.into_iter().flat_map(Item::children);
        let given = elements.clone().count() as u64;
        let (least, most) = match array.count {
            Count::Fixed(count) => (count.into(), count.into()),
            Count::Prefix(format) => {
                let reserved = self.wire.reserve(format);
                self.wire.derive(reserved, given);
                (0, if array.is_optional { 1 } else { format.max() })
            }
            Count::Open => (0, u64::MAX),
        };
        if given > most {
            return Err(mismatch(item, "fewer elements"));
        }
        (0..given.max(least)).try_for_each(|_| self.value(array.element, elements.next()))
    }

    /// Text may name the fields in any order, but only those that there are.
    fn check_names(layout: &Struct, item: Item) -> Encoded {
        if !matches!(item.value, Value::Record | Value::None) {
            return Err(item.mismatch("fields in `{ }`"));
        }
        let is_known = |name: Symbol| layout.members.iter().any(|member| member.name == name);
        match item.children().find(|child| !is_known(child.name)) {
            Some(child) => Err(child.mismatch("the name of a field that is here")),
            None => Ok(()),
        }
    }

    fn members(&mut self, layout: &Struct, item: Option<Item>) -> Encoded {
        if let Some(item) = item.filter(|_| self.is_text) {
            Self::check_names(layout, item)?;
        }
        let mut children = item.into_iter().flat_map(Item::children).peekable();
        let mut starts = [0; MAX_MEMBERS + 1];
        for (index, member) in layout.members.iter().enumerate() {
            starts[index] = self.wire.position() as u32;
            let child = match item {
                Some(item) if self.is_text => item.field(member.name),
                _ => children.next_if(|child| child.name == member.name),
            };
            self.member(member, child)?;
        }
        starts[layout.members.len()] = self.wire.position() as u32;
        let starts = &mut starts[..=layout.members.len()];
        for measure in &layout.measures {
            let field = |index: usize| item.and_then(|item| item.field(layout.members[index].name));
            if self.is_text && field(measure.member).is_some() {
                continue;
            }
            let reserved = Reserved { at: starts[measure.member] as usize, format: measure.format };
            let part = starts[measure.part.start] as usize..starts[measure.part.end] as usize;
            let mut derive = |value| (value <= measure.format.max()).then(|| self.wire.derive(reserved, value));
            let growth = match measure.what {
                Measured::Size { bias: 0, is_frame } => self.wire.length(reserved, part, is_frame),
                Measured::Size { bias, .. } => (part.len() as u64).checked_add_signed(bias).and_then(derive),
                Measured::Count => derive(field(measure.part.start).map_or(0, |list| list.children().count()) as u64),
                Measured::Checksum(checksum) => {
                    let value = checksum.of(self.wire.written(), part, 0..0);
                    Some(self.wire.derive(reserved, value))
                }
            };
            let growth = growth.ok_or(mismatch(item, "no more content than its size or count can say"))?;
            starts[measure.member + 1..].iter_mut().for_each(|start| *start += growth as u32);
        }
        Ok(())
    }

    fn member(&mut self, member: &Member, item: Option<Item>) -> Encoded {
        match (&member.rule, &self.description.types[member.ty as usize], item) {
            (Rule::Align(multiple), ..) => self.wire.pad(*multiple),
            (Rule::Constant(value), Type::Integer(integer), None) => {
                self.wire.integer(integer.format, integer.raw(*value))
            }
            (Rule::Literal(content), Type::String(text), None) => self.text(text, Some(content), None)?,
            (Rule::Tag(tag), Type::Integer(integer), _) => {
                self.wire.tag(integer.format, item.map(Item::integer).transpose()?.or(*tag).unwrap_or(0));
            }
            (Rule::Counter(first), Type::Integer(integer), _) => {
                self.wire.value(integer.format, item, Purpose::Counter { first: *first })?;
            }
            (Rule::Descriptors, Type::Integer(integer), None) => self.wire.descriptor_count(integer.format),
            (Rule::Measured, Type::Integer(integer), None) => drop(self.wire.reserve(integer.format)),
            _ => self.value(member.ty, item)?,
        }
        Ok(())
    }
}
