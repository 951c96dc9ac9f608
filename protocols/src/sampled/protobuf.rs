//! The wire format of Protocol Buffers. With no schema, bytes that parse as fields and are not text are a message.

use ipcsnap_message::codec::{Dice, Format, Item, Mismatch, Purpose, Style, Symbol, Tree, Value, Wire};

use super::{Examples, Places, Syntax, any_list};

crate::symbols::symbols! {
    _MESSAGE = "protobuf",
    FIELDS = "fields",
    NUMBER = "number",
    VALUE = "value",
    VARINT = "varint",
    FIXED64 = "fixed64",
    FIXED32 = "fixed32",
}

/// The label, wire type and format of each kind of integer.
const INTEGERS: [(Symbol, u64, Format); 3] =
    [(VARINT, 0, Format::Leb128), (FIXED64, 1, Format::U64Le), (FIXED32, 5, Format::U32Le)];
const DELIMITED: u64 = 2;
const LARGEST_NUMBER: u64 = (1 << 29) - 1;
/// Schemas seldom go higher, where bytes of another kind often do.
const USUAL_NUMBER: u64 = 2047;
const MAX_DEPTH: usize = 16;
const ANY_FIELD: u32 = 1;
const ANY_NUMBER: u32 = 2;

pub struct Protobuf;

impl Syntax for Protobuf {
    const NAME: &str = "protobuf";
    const NAMES: &[&str] = NAMES;
    const USUAL_FRAMING: &str = "leb128";

    fn decode(bytes: &[u8], start: usize, places: &mut Places, tree: &mut Tree) -> Result<(), Mismatch> {
        decode_fields(FIELDS, bytes, start, 0, places, tree)
    }

    fn decode_example(example: &[u8], places: &mut Places, tree: &mut Tree) {
        let _ = decode_field(example, 0, 0, places, tree);
    }

    fn encode(root: Item, wire: &mut Wire) -> Result<(), Mismatch> {
        root.field(FIELDS).into_iter().flat_map(Item::children).try_for_each(|field| encode(field, wire))
    }

    fn invent(ty: u32, known: &Examples, dice: &mut Dice, tree: &mut Tree) {
        match ty {
            0 => invent_fields(FIELDS, 0, known, dice, tree),
            ANY_NUMBER => tree.unsigned(0, dice.magnitude(24) as u64, 29).ty = ANY_NUMBER,
            _ => invent_field(0, known, dice, tree),
        }
    }

    /// Encoders write fields in the order of their numbers, and a short run of varints proves little.
    fn is_convincing(contents: &[&[u8]]) -> bool {
        let all: Vec<Vec<Field>> = contents.iter().map(|content| fields(content).collect()).collect();
        let is_usual = |fields: &Vec<Field>| {
            fields.is_sorted_by_key(|field| field.number) && fields.iter().all(|field| field.number <= USUAL_NUMBER)
        };
        let delimited = all.iter().flatten().filter(|field| field.kind == DELIMITED && field.value > 0).count();
        all.iter().all(is_usual) && delimited >= 2 && all.iter().flatten().count() >= 4
    }

    fn sample_to_text(sample: &[u8]) -> String {
        hex::encode(sample)
    }

    fn sample_from_text(text: &str) -> Option<Vec<u8>> {
        hex::decode(text.replace(char::is_whitespace, "")).ok()
    }
}

struct Field {
    number: u64,
    kind: u64,
    /// An integer, or the size of what is delimited.
    value: u64,
    /// Where that integer or content begins, and where the field ends.
    start: usize,
    end: usize,
}

fn read_field(bytes: &[u8], at: usize) -> Option<Field> {
    let (key, width) = Format::Leb128.read(bytes.get(at..)?)?;
    let (number, kind, start) = (key >> 3, key & 7, at + width);
    let integer = INTEGERS.iter().find(|integer| integer.1 == kind);
    let format = integer.map(|integer| integer.2).or((kind == DELIMITED).then_some(Format::Leb128))?;
    let (value, width) = format.read(&bytes[start..])?;
    let (start, size) = if kind == DELIMITED { (start + width, value as usize) } else { (start, width) };
    let end = start.checked_add(size).filter(|end| *end <= bytes.len())?;
    (1..=LARGEST_NUMBER).contains(&number).then_some(Field { number, kind, value, start, end })
}

/// As far as they parse.
fn fields(bytes: &[u8]) -> impl Iterator<Item = Field> {
    std::iter::successors(read_field(bytes, 0), |field| read_field(bytes, field.end))
}

fn is_message(content: &[u8]) -> bool {
    let usual = fields(content).take_while(|field| field.number <= USUAL_NUMBER);
    content.iter().any(|byte| *byte < b' ') && usual.last().is_some_and(|field| field.end == content.len())
}

fn decode_fields(
    name: Symbol,
    bytes: &[u8],
    mut at: usize,
    depth: usize,
    places: &mut Places,
    tree: &mut Tree,
) -> Result<(), Mismatch> {
    let list = tree.open(name, 0, any_list(ANY_FIELD));
    while at < bytes.len() {
        at = decode_field(bytes, at, depth, places, tree)?;
    }
    tree.close(list);
    Ok(())
}

/// Gives where it ends.
fn decode_field(
    bytes: &[u8],
    at: usize,
    depth: usize,
    places: &mut Places,
    tree: &mut Tree,
) -> Result<usize, Mismatch> {
    let field = read_field(bytes, at).ok_or(Mismatch::new(at, "a protobuf field"))?;
    let (record, content) = (tree.open(0, 0, Value::Record), &bytes[field.start..field.end]);
    tree.unsigned(NUMBER, field.number, 29).ty = ANY_NUMBER;
    match INTEGERS.iter().find(|integer| integer.1 == field.kind) {
        Some((label, ..)) => {
            let node = tree.unsigned(VALUE, field.value, if *label == FIXED32 { 32 } else { 64 });
            (node.label, node.at) = (*label, field.start as u32);
        }
        None if depth < MAX_DEPTH && is_message(content) => {
            decode_fields(VALUE, &bytes[..field.end], field.start, depth + 1, places, tree)?;
        }
        None => {
            let style = if str::from_utf8(content).is_ok() { Style::Text } else { Style::Bytes };
            tree.string(VALUE, content, style).at = field.start as u32;
        }
    }
    tree.close(record).ty = places.saw(&[depth as u8], &bytes[at..field.end]).unwrap_or(ANY_FIELD);
    Ok(field.end)
}

fn encode(field: Item, wire: &mut Wire) -> Result<(), Mismatch> {
    let (number, value) =
        field.field(NUMBER).zip(field.field(VALUE)).ok_or(field.mismatch("a `number` and a `value`"))?;
    let key = number.integer()? << 3;
    if let Value::Integer { .. } = value.value {
        let (_, kind, format) = INTEGERS.iter().find(|integer| integer.0 == value.label).unwrap_or(&INTEGERS[0]);
        wire.integer(Format::Leb128, key | kind);
        return wire.value(*format, Some(value), Purpose::Plain);
    }
    wire.integer(Format::Leb128, key | DELIMITED);
    let (size, start) = (wire.reserve(Format::Leb128), wire.position());
    match value.string() {
        Ok(content) => wire.token(content.len(), Some(value), Purpose::Plain)?,
        Err(_) => value.children().try_for_each(|inner| encode(inner, wire))?,
    }
    wire.length(size, start..wire.position(), false);
    Ok(())
}

fn invent_fields(name: Symbol, depth: usize, known: &Examples, dice: &mut Dice, tree: &mut Tree) {
    let list = tree.open(name, 0, any_list(ANY_FIELD));
    (0..dice.within(1..4)).for_each(|_| invent_field(depth, known, dice, tree));
    tree.close(list);
}

fn invent_field(depth: usize, known: &Examples, dice: &mut Dice, tree: &mut Tree) {
    if let Some((_, fields)) = dice.choose(known.places.iter()).filter(|_| dice.one_in(2)) {
        return Protobuf::decode_example(dice.pick::<Vec<u8>>(fields), &mut Places::Known(known), tree);
    }
    let record = tree.open(0, 0, Value::Record);
    tree.unsigned(NUMBER, dice.magnitude(24) as u64, 29).ty = ANY_NUMBER;
    match dice.below(if depth > 2 { 7 } else { 9 }) {
        0..=2 => tree.unsigned(VALUE, dice.magnitude(1 << 20) as u64 - 1, 64).label = VARINT,
        3 => tree.unsigned(VALUE, dice.word(), 64).label = FIXED64,
        4 => tree.unsigned(VALUE, dice.word() >> 32, 32).label = FIXED32,
        5 | 6 => _ = tree.string(VALUE, dice.pick(&["", "a", "/a/b"]).as_bytes(), Style::Text),
        _ => invent_fields(VALUE, depth + 1, known, dice, tree),
    }
    tree.close(record).ty = ANY_FIELD;
}
