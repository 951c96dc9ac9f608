//! What a description is compiled to: a table of types that refer to each other by index.

use std::ops::Range;

use super::checksum::Checksum;
use crate::codec::{Format, Style, Symbol, Usage, Value};
use crate::sequence::Descriptor;

/// Of one struct, or of a message with its frame.
pub(super) const MAX_MEMBERS: usize = 128;
pub(super) const MAX_MEASURES: usize = 16;
pub(super) const MAX_NESTING: usize = 32;
/// In one message.
pub(super) const MAX_VALUES: usize = 1 << 16;

/// An index into the table of types. 0 is no type.
pub(super) type TypeId = u32;

#[derive(Clone, Debug)]
pub(super) enum Type {
    /// It stands for a name that is not declared yet, and at index 0.
    Pending,
    Integer(Integer),
    String(Text),
    Array(Array),
    Sized(Format, TypeId),
    Struct(Struct),
    Union(Format, Vec<Arm>),
    Descriptor(Descriptor),
    Handle(u16, Usage, Base),
}

/// How the handles of a resource are written.
#[derive(Clone, Copy, Debug)]
pub(super) enum Base {
    Integer(Format),
    Bytes(u8),
}

#[derive(Clone, Debug)]
pub(super) struct Integer {
    pub format: Format,
    pub signed: bool,
    pub zigzag: bool,
    pub domain: Domain,
}

/// The values that are generated.
#[derive(Clone, Debug)]
pub(super) enum Domain {
    Any,
    /// The least, and how many more there are.
    Range(u64, u64),
    Enum(Vec<(Symbol, u64)>),
    Flags(Vec<(Symbol, u64)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Count {
    /// As far as the bytes go, or as many as another field says.
    Open,
    Fixed(u32),
    Prefix(Format),
}

#[derive(Clone, Debug)]
pub(super) struct Text {
    pub style: Style,
    pub count: Count,
    /// What ends it; empty if nothing does.
    pub ending: Vec<u8>,
    pub pad: u8,
    pub most: u32,
    pub examples: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    pub element: TypeId,
    pub count: Count,
    /// Of those generated.
    pub most: u32,
    pub is_optional: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Arm {
    pub name: Symbol,
    pub tag: u64,
    pub layout: TypeId,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Struct {
    pub members: Vec<Member>,
    /// In the order in which they are derived: sizes and counts from the inside out, then checksums.
    pub measures: Vec<Measure>,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub name: Symbol,
    pub ty: TypeId,
    pub rule: Rule,
    /// The fewest bytes that the members after it take.
    pub tail: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Free,
    Constant(u64),
    Literal(Vec<u8>),
    /// With `None` it is any.
    Tag(Option<u64>),
    /// It must name a resource of its type, by which messages with one tag are told apart.
    Target,
    Counter(u32),
    Descriptors,
    Measured,
    Align(u8),
    /// In a frame, until a message takes its place.
    Body,
}

/// A member whose value follows from others.
#[derive(Clone, Debug)]
pub(super) struct Measure {
    pub member: usize,
    pub format: Format,
    pub part: Range<usize>,
    pub what: Measured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measured {
    Size { bias: i64, is_frame: bool },
    Count,
    Checksum(Checksum),
}

impl Integer {
    pub fn plain(format: Format, signed: bool) -> Self {
        Self { format, signed, zigzag: false, domain: Domain::Any }
    }

    pub fn bits(&self) -> u8 {
        self.format.max().count_ones() as u8
    }

    /// The value of the bits that a message holds.
    pub fn value(&self, raw: u64) -> u64 {
        let unused = 64 - self.bits();
        match (self.zigzag, self.signed) {
            (true, _) => raw >> 1 ^ (raw & 1).wrapping_neg(),
            (_, true) => ((raw << unused) as i64 >> unused) as u64,
            _ => raw,
        }
    }

    pub fn raw(&self, value: u64) -> u64 {
        (if self.zigzag { value << 1 ^ (value as i64 >> 63) as u64 } else { value }) & self.format.max()
    }

    pub fn node(&self, value: u64) -> Value {
        Value::Integer { value, bits: self.bits(), signed: self.signed }
    }
}

impl Text {
    pub fn node_style(&self) -> Style {
        if matches!((self.style, self.count), (Style::Bytes, Count::Fixed(_))) { Style::Fixed } else { self.style }
    }
}

impl Array {
    pub fn node(&self) -> Value {
        let (least, most) = match self.count {
            Count::Fixed(count) => (count, count),
            _ if self.is_optional => (0, 1),
            _ => (0, MAX_VALUES as u32),
        };
        Value::List { element: self.element, least, most }
    }
}
