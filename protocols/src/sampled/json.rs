//! JSON, as varlink and JSON-RPC send it: compact, or with a space after each comma and colon.

use ipcsnap_message::codec::{Dice, Format, Item, Mismatch, Purpose, Style, Symbol, Tree, Value, Wire};

use super::json_text::{end_of_string, escape, needs_escape, unescape};
use super::{Examples, Places, Syntax, any_list};

crate::symbols::symbols! {
    _MESSAGE = "json",
    SPACING = "spacing",
    SPACED = "spaced",
    VALUE = "value",
    KEY = "key",
    OBJECT = "object",
    ARRAY = "array",
    NULL = "null",
    TRUE = "true",
    FALSE = "false",
    NUMBER = "number",
    ESCAPED = "escaped",
}

const LITERALS: [(Symbol, &[u8]); 3] = [(NULL, b"null"), (TRUE, b"true"), (FALSE, b"false")];
const ANY_VALUE: u32 = 1;
const ANY_MEMBER: u32 = 2;
const ANY_KEY: u32 = 3;
const MAX_DEPTH: usize = 40;

const NUMBERS: &[&str] =
    &["0.5", "-0", "-1.0", "1e3", "1e308", "1e999", "1e-400", "9223372036854775808", "18446744073709551616"];
const ESCAPES: &[&str] = &["\\ud800", "\\udc00a", "\\ud83d\\ude00", "\\u002f\\/", "\\uffff"];
const WORDS: &[&str] = &["", "a", "/", "0", "id", "name", "method", "params", "parameters", "more", "oneway"];

pub struct Json;

impl Syntax for Json {
    const NAME: &str = "json";
    const NAMES: &[&str] = NAMES;
    const USUAL_FRAMING: &str = "line";

    fn decode(bytes: &[u8], start: usize, places: &mut Places, tree: &mut Tree) -> Result<(), Mismatch> {
        let mut decoder = Decoder { bytes, at: start, is_spaced: None, places, tree };
        decoder.value(VALUE, 0)?;
        if decoder.at < bytes.len() {
            return Err(Mismatch::new(decoder.at, "the end of the JSON text"));
        }
        if decoder.is_spaced == Some(true) {
            tree.push(SPACING, Value::None).label = SPACED;
        }
        Ok(())
    }

    fn decode_example(bytes: &[u8], places: &mut Places, tree: &mut Tree) {
        let _ = Decoder { bytes, at: 0, is_spaced: None, places, tree }.value(0, 0);
    }

    fn encode(root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        let is_spaced = root.field(SPACING).is_some_and(|spacing| spacing.label == SPACED);
        encode(root.field(VALUE).ok_or(root.mismatch("a `value`"))?, if is_spaced { b" " } else { b"" }, wire)
    }

    fn invent(ty: u32, known: &Examples, dice: &mut Dice, tree: &mut Tree) {
        let mut inventor = Inventor { known, dice, tree };
        match ty {
            0 => inventor.container(VALUE, OBJECT, 0),
            ANY_MEMBER => inventor.member(1),
            ANY_KEY => inventor.key(0),
            _ => inventor.value(0, 1),
        }
    }

    fn is_convincing(contents: &[&[u8]]) -> bool {
        contents.iter().all(|content| content.starts_with(b"{") || content.starts_with(b"["))
    }

    fn sample_to_text(sample: &[u8]) -> String {
        String::from_utf8_lossy(sample).replace(char::is_control, " ")
    }

    fn sample_from_text(text: &str) -> Option<Vec<u8>> {
        Some(text.into())
    }
}

struct Decoder<'a, 'd, 'p> {
    bytes: &'a [u8],
    at: usize,
    /// Set by the first comma or colon.
    is_spaced: Option<bool>,
    places: &'d mut Places<'p>,
    tree: &'d mut Tree,
}

impl<'a> Decoder<'a, '_, '_> {
    fn value(&mut self, name: Symbol, depth: usize) -> Result<(), Mismatch> {
        let (index, at, rest) = (self.tree.next_index(), self.at, &self.bytes[self.at..]);
        match rest.first() {
            _ if depth > MAX_DEPTH => return Err(Mismatch::new(at, "values that nest 40 deep at most")),
            Some(b'{') => {
                self.tree.open(name, OBJECT, any_list(ANY_MEMBER));
                self.elements(b'}', |decoder| decoder.member(depth))?;
            }
            Some(b'[') => {
                self.tree.open(name, ARRAY, any_list(ANY_VALUE));
                self.elements(b']', |decoder| decoder.value(0, depth + 1))?;
            }
            Some(b'"') => _ = self.string(name, Style::Text)?,
            Some(b'-' | b'0'..=b'9') => self.number(name),
            _ => {
                let literal = LITERALS.iter().find(|(_, text)| rest.starts_with(text));
                let (label, text) = literal.ok_or(Mismatch::new(at, "a JSON value"))?;
                self.tree.push(name, Value::None).label = *label;
                self.at += text.len();
            }
        }
        self.tree.close(index).ty = ANY_VALUE;
        Ok(())
    }

    fn elements(
        &mut self,
        close: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), Mismatch>,
    ) -> Result<(), Mismatch> {
        self.at += 1;
        let start = self.at;
        while !self.take(close) {
            if self.at > start {
                self.separator(b',', "a comma or a closing bracket")?;
            }
            element(self)?;
        }
        Ok(())
    }

    fn member(&mut self, depth: usize) -> Result<(), Mismatch> {
        let record = self.tree.open(0, 0, Value::Record);
        let key = self.string(KEY, Style::Name)?;
        self.tree.node_mut(record + 1).ty = ANY_KEY;
        self.separator(b':', "a colon")?;
        let start = self.at;
        self.value(VALUE, depth + 1)?;
        self.tree.node_mut(record + 2).ty = self.places.saw(key, &self.bytes[start..self.at]).unwrap_or(ANY_VALUE);
        self.tree.close(record).ty = ANY_MEMBER;
        Ok(())
    }

    /// Gives what stands between the quotes.
    fn string(&mut self, name: Symbol, style: Style) -> Result<&'a [u8], Mismatch> {
        let (bytes, start) = (self.bytes, self.at + 1);
        let size = self.take(b'"').then(|| end_of_string(&bytes[start..])).flatten();
        let written = &bytes[start..start + size.ok_or(Mismatch::new(start - 1, "a string"))?];
        self.at += written.len() + 1;
        if !written.iter().any(needs_escape) {
            self.tree.string(name, written, style).at = start as u32;
        } else if let Some(text) = unescape(written) {
            self.tree.string(name, &text, style);
        } else {
            self.tree.string(name, written, style).label = ESCAPED;
        }
        Ok(written)
    }

    fn number(&mut self, name: Symbol) {
        let rest = &self.bytes[self.at..];
        let written = &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count()];
        let digits = written.strip_prefix(b"-").filter(|digits| *digits != b"0").unwrap_or(written);
        match Format::Decimal.read(digits).filter(|(value, size)| *size == digits.len() && *value <= i64::MAX as u64) {
            Some((value, size)) if size < written.len() => _ = self.tree.signed(name, -(value as i64), 64),
            Some((value, _)) => self.tree.signed(name, value as i64, 64).at = self.at as u32,
            None => self.tree.string(name, written, Style::Name).label = NUMBER,
        }
        self.at += written.len();
    }

    fn separator(&mut self, byte: u8, expected: &'static str) -> Result<(), Mismatch> {
        if !self.take(byte) {
            return Err(Mismatch::new(self.at, expected));
        }
        let is_spaced = self.take(b' ');
        let is_alike = *self.is_spaced.get_or_insert(is_spaced) == is_spaced;
        if is_alike { Ok(()) } else { Err(Mismatch::new(self.at, "the same spacing throughout")) }
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.bytes.get(self.at) == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }
}

fn encode(item: Item, space: &[u8], wire: &mut Wire) -> Result<(), Mismatch> {
    match (item.label, item.value) {
        (OBJECT | ARRAY, _) => {
            wire.bytes(if item.label == OBJECT { b"{" } else { b"[" });
            for (index, child) in item.children().enumerate() {
                if index > 0 {
                    wire.bytes(b",");
                    wire.bytes(space);
                }
                if item.label == ARRAY {
                    encode(child, space, wire)?;
                    continue;
                }
                let (key, value) =
                    child.field(KEY).zip(child.field(VALUE)).ok_or(child.mismatch("a `key` and a `value`"))?;
                encode(key, space, wire)?;
                wire.bytes(b":");
                wire.bytes(space);
                encode(value, space, wire)?;
            }
            wire.bytes(if item.label == OBJECT { b"}" } else { b"]" });
        }
        (NUMBER, _) => wire.bytes(item.string()?),
        (_, Value::String { .. }) => {
            let text = item.string()?;
            wire.bytes(b"\"");
            if item.label != ESCAPED && text.iter().any(needs_escape) {
                wire.bytes(&escape(text));
            } else {
                wire.token(text.len(), Some(item), Purpose::Plain)?;
            }
            wire.bytes(b"\"");
        }
        (_, Value::Integer { value, .. }) if (value as i64) < 0 => {
            wire.bytes(b"-");
            wire.integer(Format::Decimal, value.wrapping_neg());
        }
        (_, Value::Integer { .. }) => wire.value(Format::Decimal, Some(item), Purpose::Plain)?,
        (label, _) => wire.bytes(LITERALS.iter().find(|one| one.0 == label).ok_or(item.mismatch("a JSON value"))?.1),
    }
    Ok(())
}

struct Inventor<'a> {
    known: &'a Examples,
    dice: &'a mut Dice,
    tree: &'a mut Tree,
}

impl Inventor<'_> {
    fn value(&mut self, name: Symbol, depth: usize) {
        let index = self.tree.next_index();
        match self.dice.below(if depth > 3 { 10 } else { 13 }) {
            0..=2 => self.text(name, 0, WORDS, Style::Text),
            3..=5 => _ = self.tree.signed(name, self.dice.magnitude(1 << 33) as i64 - 2, 64),
            6 | 7 => self.tree.push(name, Value::None).label = self.dice.pick(&LITERALS).0,
            8 => self.text(name, NUMBER, NUMBERS, Style::Name),
            9 => self.text(name, ESCAPED, ESCAPES, Style::Text),
            10 => self.container(name, OBJECT, depth),
            _ => self.container(name, ARRAY, depth),
        }
        self.tree.node_mut(index).ty = ANY_VALUE;
    }

    fn text(&mut self, name: Symbol, label: Symbol, choices: &[&str], style: Style) {
        self.tree.string(name, self.dice.pick(choices).as_bytes(), style).label = label;
    }

    fn container(&mut self, name: Symbol, label: Symbol, depth: usize) {
        let index = self.tree.open(name, label, any_list(if label == OBJECT { ANY_MEMBER } else { ANY_VALUE }));
        for _ in 0..self.dice.below(4) {
            if label == OBJECT { self.member(depth + 1) } else { self.value(0, depth + 1) }
        }
        self.tree.close(index).ty = ANY_VALUE;
    }

    fn member(&mut self, depth: usize) {
        let record = self.tree.open(0, 0, Value::Record);
        match self.dice.choose(self.known.places.iter()).filter(|_| self.dice.one_in(2)) {
            Some((key, values)) => {
                self.tree.string(KEY, key, Style::Name).ty = ANY_KEY;
                Json::decode_example(self.dice.pick::<Vec<u8>>(values), &mut Places::Known(self.known), self.tree);
                self.tree.node_mut(record + 2).name = VALUE;
            }
            None => {
                self.key(KEY);
                self.value(VALUE, depth);
            }
        }
        self.tree.close(record).ty = ANY_MEMBER;
    }

    fn key(&mut self, name: Symbol) {
        let seen = self.dice.choose(self.known.places.iter()).filter(|_| !self.dice.one_in(4));
        let key = seen.map_or(self.dice.pick(WORDS).as_bytes(), |(key, _)| key);
        self.tree.string(name, key, Style::Name).ty = ANY_KEY;
    }
}
