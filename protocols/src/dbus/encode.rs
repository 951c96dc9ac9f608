//! From a tree to the bytes of a D-Bus message. Labels say which type a value has, and signatures follow from them.

use ipcsnap_message::codec::{Format, Item, Mismatch, Purpose, Symbol, Value, Wire};

use super::catalog::{Catalog, Method};
use super::names::*;
use super::types::{self, MAX_SIGNATURE};

pub fn message(catalog: &Catalog, form: usize, root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
    let method = form.checked_sub(FIXED_FORMS).and_then(|index| catalog.methods.get(index));
    let name = if method.is_some() { METHOD_CALL } else { form as Symbol + 1 };
    match name {
        CREDENTIALS => wire.zeros(1),
        AUTH..=COMMAND => {
            wire.bytes(root.field(LINE).map_or(Ok(usual_line(name)), Item::string)?);
            wire.bytes(b"\r\n");
        }
        _ => {
            let is_big = root.field(ORDER).is_some_and(|order| order.label == BIG);
            Encoder { wire, is_big, method, body: root.field(BODY) }.message(name, root)?;
        }
    }
    Ok(())
}

/// With no identity in it, `EXTERNAL` takes that of the socket, whichever user the sender is.
pub fn usual_line(name: Symbol) -> &'static [u8] {
    match name {
        AUTH => b"AUTH EXTERNAL",
        DATA => b"DATA",
        NEGOTIATE => b"NEGOTIATE_UNIX_FD",
        BEGIN => b"BEGIN",
        _ => b"CANCEL",
    }
}

struct Encoder<'a, 'w> {
    wire: &'a mut Wire<'w>,
    is_big: bool,
    method: Option<&'a Method>,
    body: Option<Item<'a>>,
}

impl Encoder<'_, '_> {
    fn message(&mut self, name: Symbol, root: Item) -> Result<(), Mismatch> {
        let word = self.format(4);
        self.wire.bytes(if self.is_big { b"B" } else { b"l" });
        match name {
            OTHER => self.wire.value(Format::U8, root.field(TYPE), Purpose::Plain)?,
            _ => self.wire.tag(Format::U8, (name - METHOD_CALL + 1).into()),
        }
        self.wire.value(Format::U8, root.field(FLAGS), Purpose::Plain)?;
        self.wire.bytes(&[1]);
        let body_size = self.wire.reserve(word);
        self.wire.value(word, root.field(SERIAL), Purpose::Counter { first: 1 })?;
        self.counted(8, |encoder| match root.field(HEADER) {
            Some(header) => header.children().try_for_each(|field| encoder.header_field(field)),
            None => encoder.usual_header(root),
        })?;
        self.wire.pad(8);
        let start = self.wire.position();
        self.body.into_iter().flat_map(Item::children).try_for_each(|value| self.value(value))?;
        self.wire.length(body_size, start..self.wire.position(), true);
        Ok(())
    }

    fn usual_header(&mut self, root: Item) -> Result<(), Mismatch> {
        let method = self.method.ok_or(root.mismatch("a `header`"))?;
        let is_wanted = |label: &Symbol| *label != DESTINATION || !method.destination.is_empty();
        let labels = [PATH, INTERFACE, MEMBER, DESTINATION, SIGNATURE, UNIX_FDS];
        labels.into_iter().filter(is_wanted).try_for_each(|label| self.derived_field(label, root))
    }

    fn header_field(&mut self, field: Item) -> Result<(), Mismatch> {
        match field.label {
            FIELD => {
                self.wire.pad(8);
                self.wire.value(Format::U8, field.field(CODE), Purpose::Plain)?;
                self.variant(field)
            }
            PATH..=UNIX_FDS if field.value == Value::None => self.derived_field(field.label, field),
            PATH..=UNIX_FDS => {
                let code = self.begin_field(field.label);
                self.basic(code, field)
            }
            _ => Err(field.mismatch("a header field, such as `path` or `member`")),
        }
    }

    /// Gives the type of its value.
    fn begin_field(&mut self, label: Symbol) -> u8 {
        let code = HEADER_FIELDS[(label - PATH) as usize].1;
        self.wire.pad(8);
        self.wire.bytes(&[(label - PATH + 1) as u8, 1, code, 0]);
        code
    }

    fn derived_field(&mut self, label: Symbol, item: Item) -> Result<(), Mismatch> {
        self.begin_field(label);
        let text = match (label, self.method) {
            (SIGNATURE, _) => return self.signature(self.body.into_iter().flat_map(Item::children)),
            (UNIX_FDS, _) => {
                self.wire.descriptor_count(self.format(4));
                return Ok(());
            }
            (PATH, Some(method)) => &method.path,
            (INTERFACE, Some(method)) => &method.interface,
            (MEMBER, Some(method)) => &method.member,
            (DESTINATION, Some(method)) => &method.destination,
            _ => return Err(item.mismatch("a value for the header field")),
        };
        self.wire.integer(self.format(4), text.len() as u64);
        self.wire.bytes(text.as_bytes());
        self.wire.zeros(1);
        Ok(())
    }

    fn value(&mut self, item: Item) -> Result<(), Mismatch> {
        let code = code(item)?;
        self.align(types::alignment(code));
        match item.label {
            VARIANT => self.variant(item),
            STRUCT | ENTRY => item.children().try_for_each(|member| self.value(member)),
            ARRAY => self.counted(types::alignment(self::code(first_element(item)?)?), |encoder| {
                item.children().try_for_each(|element| encoder.value(element))
            }),
            EMPTY_ARRAY => self.counted(types::alignment(*item.string()?.first().unwrap_or(&b'y')), |_| Ok(())),
            BYTE_ARRAY => self.counted(1, |encoder| item.string().map(|content| encoder.wire.bytes(content))),
            UNIX_FD => self.wire.descriptor(item).map(|index| self.wire.integer(self.format(4), index.into())),
            _ => self.basic(code, item),
        }
    }

    fn basic(&mut self, code: u8, item: Item) -> Result<(), Mismatch> {
        let format = self.format(types::alignment(code));
        if !matches!(code, b's' | b'o' | b'g') {
            return self.wire.value(format, Some(item), Purpose::Plain);
        }
        let (size, start) = (self.wire.reserve(format), self.wire.position());
        self.wire.token(item.string()?.len(), Some(item), Purpose::Plain)?;
        self.wire.length(size, start..self.wire.position(), false).ok_or(item.mismatch("255 bytes at most"))?;
        self.wire.zeros(1);
        Ok(())
    }

    fn variant(&mut self, record: Item) -> Result<(), Mismatch> {
        let value = record.field(VALUE).ok_or(record.mismatch("a `value`"))?;
        self.signature([value].into_iter())?;
        self.value(value)
    }

    fn signature<'t>(&mut self, values: impl Iterator<Item = Item<'t>>) -> Result<(), Mismatch> {
        let (size, start) = (self.wire.reserve(Format::U8), self.wire.position());
        for value in values {
            spell_type(value, self.wire)?;
            if self.wire.position() - start > MAX_SIGNATURE {
                return Err(value.mismatch("values whose signature has 255 letters at most"));
            }
        }
        self.wire.length(size, start..self.wire.position(), false);
        self.wire.zeros(1);
        Ok(())
    }

    /// An array: its size leaves out the padding before the first element.
    fn counted(
        &mut self,
        alignment: usize,
        content: impl FnOnce(&mut Self) -> Result<(), Mismatch>,
    ) -> Result<(), Mismatch> {
        let size = self.wire.reserve(self.format(4));
        self.align(if alignment > 4 { alignment } else { 1 });
        let start = self.wire.position();
        content(self)?;
        self.wire.length(size, start..self.wire.position(), false);
        Ok(())
    }

    fn align(&mut self, multiple: usize) {
        if multiple > 1 {
            self.wire.pad(multiple as u8);
        }
    }

    fn format(&self, width: usize) -> Format {
        Format::fixed(width, self.is_big)
    }
}

fn code(item: Item) -> Result<u8, Mismatch> {
    code_of(item.label).ok_or(item.mismatch("a value with its type, such as `string(\"a\")` or `uint32(1)`"))
}

fn first_element(array: Item) -> Result<Item, Mismatch> {
    array.children().next().ok_or(array.mismatch("an element, or `empty_array(\"SIGNATURE\")`"))
}

fn spell_type(item: Item, wire: &mut Wire) -> Result<(), Mismatch> {
    wire.bytes(&[code(item)?]);
    match item.label {
        BYTE_ARRAY => wire.bytes(b"y"),
        EMPTY_ARRAY => wire.bytes(item.string()?),
        ARRAY => spell_type(first_element(item)?, wire)?,
        STRUCT | ENTRY => {
            item.children().try_for_each(|member| spell_type(member, wire))?;
            wire.bytes(if item.label == STRUCT { b")" } else { b"}" });
        }
        _ => {}
    }
    Ok(())
}
