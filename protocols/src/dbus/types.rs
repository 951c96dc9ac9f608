//! Signatures, and the table of the types that values can be generated for.

use std::collections::HashMap;

use ipcsnap_message::codec::{Symbol, Tree, Value};

use super::names::{HEADER_FIELDS, label_of};

pub const MAX_SIGNATURE: usize = 255;
/// The specification's limit for arrays, structs and variants together.
pub const MAX_NESTING: usize = 64;

/// What a string or an integer means, where that is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hint {
    None,
    BusName,
    Interface,
    Member,
    Property,
    Rule,
    Flags,
    Serial,
}

impl Hint {
    pub const NAMES: [(&str, Self); 6] = [
        ("name", Self::BusName),
        ("interface", Self::Interface),
        ("member", Self::Member),
        ("property", Self::Property),
        ("rule", Self::Rule),
        ("flags", Self::Flags),
    ];
}

pub enum Type {
    Unknown,
    Order,
    MessageFlags,
    Line,
    AnyField,
    AnyValue,
    /// The header field with this label, and the type of its value.
    Field(Symbol, u32),
    Basic(u8, Hint),
    Variant,
    /// The element, and its signature.
    Array(u32, Vec<u8>),
    /// A struct or a dictionary's entry, by its opening bracket.
    Group(u8, Vec<u32>),
}

pub const ORDER_TYPE: u32 = 1;
pub const FLAGS_TYPE: u32 = 2;
pub const LINE_TYPE: u32 = 3;
pub const ANY_FIELD: u32 = 4;
pub const ANY_VALUE: u32 = 5;

/// What goes where any type may: every basic type but a descriptor, and each way to nest.
const ASSORTED: &str = "s s s s u u o o y b n q i x t d g v as ay ai at ao ag ab av an ad aas aay a{sv} a{ss} a{us} \
    a{oa{sv}} (s) (su) (yt) (nqv) ((i)(so)) a(ii) a(yv) aa(ax)";

pub struct Types {
    list: Vec<Type>,
    index: HashMap<Hint, HashMap<Vec<u8>, u32>>,
    pub assorted: Vec<(u32, &'static str)>,
    /// In the order of [`HEADER_FIELDS`].
    pub fields: Vec<u32>,
}

impl Types {
    pub fn new() -> Self {
        let list = vec![Type::Unknown, Type::Order, Type::MessageFlags, Type::Line, Type::AnyField, Type::AnyValue];
        let mut types = Self { list, index: HashMap::new(), assorted: Vec::new(), fields: Vec::new() };
        types.assorted = ASSORTED.split(' ').map(|text| (types.add(text.as_bytes(), Hint::None), text)).collect();
        use Hint::{BusName, Interface, Member, Serial};
        let hints = [Hint::None, Interface, Member, Interface, Serial, BusName, BusName, Hint::None, Hint::None];
        for ((label, code), hint) in HEADER_FIELDS.into_iter().zip(hints) {
            let value = types.add(&[code], hint);
            types.fields.push(types.list.len() as u32);
            types.list.push(Type::Field(label, value));
        }
        types.add(b"ah", Hint::None);
        types
    }

    /// `signature` is one complete type. The hint goes to each basic type in it.
    pub fn add(&mut self, signature: &[u8], hint: Hint) -> u32 {
        if let Some(known) = self.index.entry(hint).or_default().get(signature) {
            return *known;
        }
        let new = match signature {
            [b'v'] => Type::Variant,
            [b'a', element @ ..] => Type::Array(self.add(element, hint), element.to_vec()),
            [open, inner @ .., _] => Type::Group(*open, each(inner).map(|part| self.add(part, hint)).collect()),
            [code] => Type::Basic(*code, hint),
            [] => Type::Unknown,
        };
        self.list.push(new);
        self.index.entry(hint).or_default().insert(signature.to_vec(), self.list.len() as u32 - 1);
        self.list.len() as u32 - 1
    }

    /// 0 if there is none.
    pub fn find(&self, signature: &[u8]) -> u32 {
        self.index[&Hint::None].get(signature).copied().unwrap_or(0)
    }

    pub fn get(&self, ty: u32) -> &Type {
        self.list.get(ty as usize).unwrap_or(&Type::Unknown)
    }

    /// The type of an array's elements, or of a group's `index`th member.
    pub fn part(&self, ty: u32, index: usize) -> u32 {
        match self.get(ty) {
            Type::Array(element, _) | Type::Field(_, element) => *element,
            Type::Group(_, members) => members.get(index).copied().unwrap_or(0),
            _ => 0,
        }
    }
}

/// For a fixed type this is its size too.
pub fn alignment(code: u8) -> usize {
    match code {
        b'y' | b'g' | b'v' => 1,
        b'n' | b'q' => 2,
        b'x' | b't' | b'd' | b'(' | b'{' => 8,
        _ => 4,
    }
}

/// Adds a value of a fixed type, from the bits that it has on the wire.
pub fn push_integer(tree: &mut Tree, code: u8, bits: u64) -> usize {
    let unused = 64 - 8 * alignment(code) as u32;
    let value = match code {
        b'n' | b'i' | b'x' => {
            let value = ((bits << unused) as i64 >> unused) as u64;
            Value::Integer { value, bits: 64 - unused as u8, signed: true }
        }
        b'b' if bits <= 1 => Value::Integer { value: bits, bits: 1, signed: false },
        _ => Value::Integer { value: bits << unused >> unused, bits: 64 - unused as u8, signed: false },
    };
    tree.open(0, label_of(code).unwrap_or(0), value)
}

/// The size of the complete type that begins a signature.
fn first(signature: &[u8], depth: usize) -> Option<usize> {
    let is_basic = |code: &u8| label_of(*code).is_some();
    match signature {
        _ if depth > MAX_NESTING => None,
        [b'a', b'{', key, rest @ ..] if is_basic(key) => {
            let value = first(rest, depth + 2)?;
            (rest.get(value) == Some(&b'}')).then_some(value + 4)
        }
        [b'a', rest @ ..] => Some(1 + first(rest, depth + 1)?),
        [b'(', rest @ ..] => {
            let mut size = first(rest, depth + 1)?;
            while *rest.get(size)? != b')' {
                size += first(&rest[size..], depth + 1)?;
            }
            Some(size + 2)
        }
        [code, ..] if *code == b'v' || is_basic(code) => Some(1),
        _ => None,
    }
}

/// The complete types of a signature, as far as it is valid.
pub fn each(mut signature: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || signature.split_off(..first(signature, 0)?))
}

pub fn is_valid(signature: &[u8]) -> bool {
    signature.len() <= MAX_SIGNATURE && each(signature).map(<[u8]>::len).sum::<usize>() == signature.len()
}

pub fn is_single(signature: &[u8]) -> bool {
    signature.len() <= MAX_SIGNATURE && first(signature, 0) == Some(signature.len())
}
