//! From the bytes of a D-Bus message to its tree. Only what encodes to the same bytes again is accepted.

use ipcsnap_message::codec::{Format, Mismatch, Purpose, Style, Symbol, Tree, Value};

use super::catalog::Catalog;
use super::names::*;
use super::types::{self, ANY_FIELD, ANY_VALUE, FLAGS_TYPE, Hint, LINE_TYPE, MAX_NESTING, ORDER_TYPE, Type};

const FIXED_HEADER: usize = 16;
const MOST_DESCRIPTORS: u64 = 253;

/// The byte order, if `bytes` begin a binary message. `BEGIN` has the first byte of a big-endian one.
pub fn is_big_endian(bytes: &[u8]) -> Option<bool> {
    match bytes {
        [b'l', ..] => Some(false),
        [b'B', b'E', b'G', ..] => None,
        [b'B', ..] => Some(true),
        _ => None,
    }
}

pub fn frame(bytes: &[u8]) -> Option<usize> {
    let Some(is_big) = is_big_endian(bytes) else {
        return if bytes.first() == Some(&0) {
            Some(1)
        } else {
            Some(bytes.iter().position(|byte| *byte == b'\n')? + 1)
        };
    };
    let length = |at: usize| Some(Format::fixed(4, is_big).read(bytes.get(at..)?)?.0 as usize);
    Some(FIXED_HEADER + length(12).zip(length(4)).map_or(0, |(header, body)| header.next_multiple_of(8) + body))
}

/// Gives the form, and the signature of the body.
pub fn message<'a>(catalog: &'a Catalog, bytes: &'a [u8], tree: &mut Tree) -> Result<(usize, &'a [u8]), Mismatch> {
    let root = tree.open(0, 0, Value::Record);
    let read = match is_big_endian(bytes) {
        Some(is_big) => Decoder { catalog, bytes, at: 1, is_big, tree, descriptors: 0, depth: 0 }.message()?,
        None if bytes == [0] => (form_of(CREDENTIALS), &[][..]),
        None => {
            let line = bytes.strip_suffix(b"\r\n").ok_or(Mismatch::new(0, "`l`, `B` or a line that ends with CRLF"))?;
            tree.string(LINE, line, Style::Text).ty = LINE_TYPE;
            let name = match line.split(|byte| *byte == b' ').next() {
                Some(b"AUTH") => AUTH,
                Some(b"DATA") => DATA,
                Some(b"NEGOTIATE_UNIX_FD") => NEGOTIATE,
                Some(b"BEGIN") => BEGIN,
                _ => COMMAND,
            };
            (form_of(name), &[][..])
        }
    };
    tree.close(root);
    Ok(read)
}

pub fn list(element: u32, least: usize, most: usize) -> Value {
    Value::List { element, least: least as u32, most: most as u32 }
}

pub fn style(code: u8, ty: &Type) -> Style {
    match ty {
        Type::Basic(_, Hint::None | Hint::Rule) | Type::Unknown if code == b's' => Style::Text,
        _ => Style::Name,
    }
}

struct Decoder<'a, 't> {
    catalog: &'a Catalog,
    /// Up to the end of the innermost array.
    bytes: &'a [u8],
    at: usize,
    is_big: bool,
    tree: &'t mut Tree,
    descriptors: u64,
    depth: usize,
}

/// The first header field of each kind that holds text: its node, and that text.
type Texts<'a> = [Option<(usize, &'a [u8])>; HEADER_FIELDS.len()];

impl<'a> Decoder<'a, '_> {
    fn message(&mut self) -> Result<(usize, &'a [u8]), Mismatch> {
        let order = self.tree.push(ORDER, Value::None);
        (order.label, order.ty) = (if self.is_big { BIG } else { LITTLE }, ORDER_TYPE);
        let kind = self.integer(1)?;
        let name = [METHOD_CALL, METHOD_RETURN, ERROR, SIGNAL].get((kind as usize).wrapping_sub(1)).unwrap_or(&OTHER);
        if *name == OTHER {
            self.tree.unsigned(TYPE, kind, 8);
        }
        let flags = self.integer(1)?;
        self.tree.unsigned(FLAGS, flags, 8).ty = FLAGS_TYPE;
        if self.integer(1)? != 1 {
            return Err(Mismatch::new(3, "protocol version 1"));
        }
        let (body_size, serial) = (self.integer(4)?, self.integer(4)?);
        let node = self.tree.unsigned(SERIAL, serial, 32);
        (node.purpose, node.at) = (Purpose::Counter { first: 1 }, 8);

        let mut texts = Texts::default();
        let header = self.tree.open(HEADER, 0, list(ANY_FIELD, 0, 16));
        self.elements(8, |decoder| decoder.header_field(&mut texts))?;
        self.tree.close(header);
        self.align(8)?;
        if (self.bytes.len() - self.at) as u64 != body_size {
            return Err(Mismatch::new(4, "the size of the body"));
        }

        let field = |label: Symbol| texts[(label - PATH) as usize];
        let text = |label: Symbol| field(label).map_or(&[][..], |(_, text)| text);
        let method = self.catalog.find(text(INTERFACE), text(MEMBER), text(SIGNATURE)).filter(|_| *name == METHOD_CALL);
        // What follows from the form and the body is left for the encoder to derive.
        let derived: &[Symbol] = if method.is_some() { &[SIGNATURE, INTERFACE, MEMBER] } else { &[SIGNATURE] };
        for (index, _) in derived.iter().filter_map(|label| field(*label)) {
            let node = self.tree.node_mut(index);
            (node.value, node.ty, node.at) = (Value::None, 0, 0);
        }
        self.body(text(SIGNATURE), method.map(|index| &self.catalog.methods[index].arguments[..]))?;
        Ok((method.map_or(form_of(*name), |index| FIXED_FORMS + index), text(SIGNATURE)))
    }

    fn header_field(&mut self, texts: &mut Texts<'a>) -> Result<(), Mismatch> {
        self.align(8)?;
        let (code, start) = (self.integer(1)?, self.at);
        let signature = self.text(1)?;
        let place = (code as usize).wrapping_sub(1);
        let Some(&(label, kind)) = HEADER_FIELDS.get(place).filter(|field| signature == [field.1]) else {
            let record = self.tree.open(0, FIELD, Value::Record);
            self.tree.unsigned(CODE, code, 8);
            self.at = start;
            self.variant_content()?;
            self.tree.close(record).ty = ANY_FIELD;
            return Ok(());
        };
        let (index, ty) = (self.tree.next_index(), self.catalog.types.fields[place]);
        self.value(signature, self.catalog.types.part(ty, 0))?;
        let node = self.tree.node_mut(index);
        (node.label, node.ty) = (label, ty);
        match node.value {
            Value::Integer { value, .. } if label == UNIX_FDS && value <= MOST_DESCRIPTORS => {
                (node.value, node.ty, node.at) = (Value::None, 0, 0);
                self.tree.announce_descriptors(value as usize);
            }
            Value::String { len, .. } if kind != b'u' => {
                texts[place].get_or_insert((index, &self.bytes[self.at - 1 - len as usize..self.at - 1]));
            }
            _ => {}
        }
        Ok(())
    }

    fn body(&mut self, signature: &[u8], arguments: Option<&[u32]>) -> Result<(), Mismatch> {
        if !types::is_valid(signature) {
            return Err(Mismatch::new(FIXED_HEADER, "a valid signature"));
        }
        let shape = arguments.map_or(list(ANY_VALUE, 0, 16), |known| list(0, known.len(), known.len()));
        let body = self.tree.open(BODY, 0, shape);
        for (index, one) in types::each(signature).enumerate() {
            self.value(one, arguments.map_or_else(|| self.catalog.types.find(one), |known| known[index]))?;
        }
        self.tree.close(body);
        if self.at == self.bytes.len() { Ok(()) } else { Err(Mismatch::new(self.at, "the end of the body")) }
    }

    /// `signature` is one complete type.
    fn value(&mut self, signature: &[u8], ty: u32) -> Result<(), Mismatch> {
        let (code, index, types) = (signature[0], self.tree.next_index(), &self.catalog.types);
        self.align(types::alignment(code))?;
        if self.depth > MAX_NESTING {
            return Err(Mismatch::new(self.at, "values that nest 64 deep at most"));
        }
        self.depth += 1;
        match signature {
            [b's' | b'o' | b'g'] => {
                let text = self.text(types::alignment(code))?;
                let node = self.tree.string(0, text, style(code, types.get(ty)));
                (node.label, node.at) = (label_of(code).unwrap_or(0), (self.at - 1 - text.len()) as u32);
            }
            [b'v'] => {
                self.tree.open(0, VARIANT, Value::Record);
                self.variant_content()?;
            }
            [b'a', b'y'] => {
                let size = self.integer(4)?;
                let content = self.take(size as usize)?;
                self.tree.string(0, content, Style::Bytes).label = BYTE_ARRAY;
            }
            [b'a', element @ ..] => {
                let part = types.part(ty, 0);
                self.tree.open(0, ARRAY, list(part, 1, 4096));
                self.elements(types::alignment(element[0]), |decoder| decoder.value(element, part))?;
                if self.tree.next_index() == index + 1 {
                    self.tree.truncate(index);
                    self.tree.string(0, element, Style::Name).label = EMPTY_ARRAY;
                }
            }
            [_, inner @ .., _] => {
                let count = types::each(inner).count();
                self.tree.open(0, if code == b'(' { STRUCT } else { ENTRY }, list(0, count, count));
                types::each(inner).enumerate().try_for_each(|(place, one)| self.value(one, types.part(ty, place)))?;
            }
            _ => match (self.at, self.integer(types::alignment(code))?) {
                (_, number) if code == b'h' && number == self.descriptors && number < MOST_DESCRIPTORS => {
                    self.descriptors += 1;
                    self.tree.passed_descriptor(0).label = UNIX_FD;
                }
                (at, bits) => {
                    types::push_integer(self.tree, code, bits);
                    self.tree.node_mut(index).at = at as u32;
                }
            },
        }
        self.depth -= 1;
        self.tree.close(index).ty = ty;
        Ok(())
    }

    fn variant_content(&mut self) -> Result<(), Mismatch> {
        let (at, signature, index) = (self.at, self.text(1)?, self.tree.next_index());
        if !types::is_single(signature) {
            return Err(Mismatch::new(at, "the signature of one type"));
        }
        self.value(signature, self.catalog.types.find(signature))?;
        self.tree.node_mut(index).name = VALUE;
        Ok(())
    }

    /// Reads an array's size, and then elements until it is used up.
    fn elements(
        &mut self,
        alignment: usize,
        mut element: impl FnMut(&mut Self) -> Result<(), Mismatch>,
    ) -> Result<(), Mismatch> {
        let (at, size, outer) = (self.at, self.integer(4)?, self.bytes);
        self.align(alignment)?;
        self.bytes = outer.get(..self.at + size as usize).ok_or(Mismatch::new(at, "the size of an array"))?;
        while self.at < self.bytes.len() {
            element(self)?;
        }
        self.bytes = outer;
        Ok(())
    }

    fn text(&mut self, width: usize) -> Result<&'a [u8], Mismatch> {
        let size = self.integer(width)?;
        let text = self.take(size as usize + 1)?;
        text.strip_suffix(&[0]).ok_or(Mismatch::new(self.at - 1, "a NUL after the text"))
    }

    fn integer(&mut self, width: usize) -> Result<u64, Mismatch> {
        Ok(Format::fixed(width, self.is_big).read(self.take(width)?).map_or(0, |(value, _)| value))
    }

    fn align(&mut self, multiple: usize) -> Result<(), Mismatch> {
        let at = self.at;
        let is_zero = self.take(at.next_multiple_of(multiple) - at)?.iter().all(|byte| *byte == 0);
        if is_zero { Ok(()) } else { Err(Mismatch::new(at, "padding of zeros")) }
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8], Mismatch> {
        let bytes = self.bytes.get(self.at..self.at + size).ok_or(Mismatch::new(self.at, "more bytes"))?;
        self.at += size;
        Ok(bytes)
    }
}
