//! The fields of a message: those of its bytes that are known to mean something.
//!
//! They are kept in order and never overlap. The spans that lengths count nest, and so make the message a tree.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::codec::Usage;
use crate::number::Format;
use crate::sequence::Send;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Field {
    pub at: u32,
    pub width: u8,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Length(Length),
    /// An integer of a fixed width.
    Header(Role, Format),
    /// Zeros up to the next multiple of this many bytes from the start of the message.
    Padding(u8),
    Handle(Handle),
}

/// It names a resource of the protocol's codec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Handle {
    pub resource: u16,
    pub usage: Usage,
    /// `None` for a string of bytes.
    pub format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Role {
    Type,
    Counter,
    DescriptorCount,
}

impl Role {
    pub const NAMES: [(&str, Self); 3] =
        [("type", Self::Type), ("counter", Self::Counter), ("descriptor-count", Self::DescriptorCount)];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// An integer that counts the bytes `start..end` of its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Length {
    pub format: Format,
    pub start: u32,
    pub end: u32,
    /// It counts to the end of the message: the receiver finds the next message by it.
    pub frame: bool,
    /// Its value was set on purpose, and no longer follows the span.
    pub pinned: bool,
}

impl Length {
    pub fn new(format: Format, span: Range<usize>, frame: bool) -> Self {
        Self { format, start: span.start as u32, end: span.end as u32, frame, pinned: false }
    }

    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn counted(&self) -> u64 {
        (self.end - self.start).into()
    }
}

impl Field {
    pub fn new(at: usize, width: usize, kind: Kind) -> Self {
        Self { at: at as u32, width: width as u8, kind }
    }

    pub fn range(&self) -> Range<usize> {
        self.at as usize..self.at as usize + usize::from(self.width)
    }

    pub fn length(&self) -> Option<&Length> {
        if let Kind::Length(length) = &self.kind { Some(length) } else { None }
    }

    /// The same length in half of its bytes, if it is of four or eight and fits.
    pub fn low_half(&self) -> Option<Self> {
        let length = self.length().filter(|length| matches!(length.format.width(), 4 | 8) && !length.pinned)?;
        let (width, is_big) = (self.width / 2, length.format.is_big_endian());
        let format = Format::fixed(width.into(), is_big);
        let at = self.at + u32::from(if is_big { width } else { 0 });
        (length.counted() <= format.max()).then_some(Self {
            at,
            width,
            kind: Kind::Length(Length { format, ..*length }),
        })
    }

    /// The value that a length should have. One of varying width that counts itself may have two, and takes the smaller.
    pub fn derived(&self, length: &Length) -> u64 {
        if length.format.is_fixed() || !length.span().contains(&self.range().start) {
            return length.counted();
        }
        let others = length.counted().saturating_sub(self.width.into());
        (others + 1..).find(|total| others + length.format.encode(*total).len() as u64 == *total).unwrap_or(others)
    }

    pub fn format(&self) -> Option<Format> {
        match self.kind {
            Kind::Length(Length { format, .. }) | Kind::Header(_, format) => Some(format),
            Kind::Padding(_) => None,
            Kind::Handle(handle) => handle.format,
        }
    }

    pub fn value(&self, message: &[u8]) -> Option<u64> {
        let (value, width) = self.format()?.read(message.get(self.range())?)?;
        (width == usize::from(self.width)).then_some(value)
    }
}

/// An empty range overlaps another if it lies strictly inside it.
pub(crate) fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

pub(crate) fn is_printable(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte)
}

impl Send {
    pub(crate) fn lengths(&self) -> impl Iterator<Item = (usize, &Length)> + Clone {
        self.fields.iter().enumerate().filter_map(|(index, field)| Some((index, field.length()?)))
    }

    pub(crate) fn frame(&self) -> Option<(usize, &Length)> {
        self.lengths().find(|(_, length)| length.frame)
    }

    fn header(&self, wanted: Role) -> Option<&Field> {
        self.fields.iter().find(|field| matches!(field.kind, Kind::Header(role, _) if role == wanted))
    }

    pub(crate) fn get(&self, role: Role) -> Option<u64> {
        self.header(role)?.value(&self.bytes)
    }

    /// Whether the message has such a field.
    pub(crate) fn set(&mut self, role: Role, value: u64) -> bool {
        let Some((range, Some(format))) = self.header(role).map(|field| (field.range(), field.format())) else {
            return false;
        };
        format.write(value, &mut self.bytes[range]);
        true
    }

    /// Equal for messages of one type: the form, or else the type field, the first word of a text, or the first byte.
    pub fn message_type(&self) -> u64 {
        if self.form != 0 {
            return !u64::from(self.form);
        }
        self.get(Role::Type).unwrap_or_else(|| {
            let word = self.bytes.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
            self.bytes.iter().take(word.clamp(1, 8)).fold(0, |value, byte| value << 8 | u64::from(*byte))
        })
    }

    /// Whether `range` is inside the message, and clear of every field, reference and edge of a span.
    pub(crate) fn is_plain(&self, range: &Range<usize>) -> bool {
        let inside = |edge: u32| range.start < edge as usize && (edge as usize) < range.end;
        range.end <= self.bytes.len()
            && !self.fields.iter().any(|field| overlap(&field.range(), range))
            && !self.references.iter().any(|reference| overlap(&reference.target(), range))
            && !self.lengths().any(|(_, length)| inside(length.start) || inside(length.end))
    }

    /// Adds a field over plain bytes, and gives its index.
    pub(crate) fn mark(&mut self, field: Field) -> usize {
        let index = self.fields.partition_point(|other| (other.at, other.width) <= (field.at, field.width));
        self.fields.insert(index, field);
        index
    }
}
