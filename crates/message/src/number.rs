//! The ways in which a message writes an integer.

use std::io::Write;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    U8,
    U16Le,
    U16Be,
    U32Le,
    U32Be,
    U64Le,
    U64Be,
    /// Seven bits a byte, the lowest first, as in protobuf and postcard.
    Leb128,
    /// One byte up to 250; past that a marker, then a little-endian integer of 2, 4 or 8 bytes.
    Bincode,
    /// ASCII digits.
    Decimal,
    U24Le,
    U24Be,
    U40Le,
    U40Be,
    U48Le,
    U48Be,
    U56Le,
    U56Be,
}

use Format::*;

/// The bytes of one integer.
pub struct Encoded {
    bytes: [u8; 20],
    width: usize,
}

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.width]
    }
}

impl Format {
    pub const NAMES: [(&str, Self); 18] = [
        ("u8", U8),
        ("u16le", U16Le),
        ("u16be", U16Be),
        ("u32le", U32Le),
        ("u32be", U32Be),
        ("u64le", U64Le),
        ("u64be", U64Be),
        ("leb128", Leb128),
        ("bincode", Bincode),
        ("decimal", Decimal),
        ("u24le", U24Le),
        ("u24be", U24Be),
        ("u40le", U40Le),
        ("u40be", U40Be),
        ("u48le", U48Le),
        ("u48be", U48Be),
        ("u56le", U56Le),
        ("u56be", U56Be),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// The integer of 1, 2, 4 or 8 bytes.
    pub fn fixed(width: usize, big_endian: bool) -> Self {
        match (width, big_endian) {
            (1, _) => U8,
            (2, false) => U16Le,
            (2, true) => U16Be,
            (4, false) => U32Le,
            (4, true) => U32Be,
            (_, false) => U64Le,
            (_, true) => U64Be,
        }
    }

    pub fn is_fixed(self) -> bool {
        !matches!(self, Leb128 | Bincode | Decimal)
    }

    pub fn is_big_endian(self) -> bool {
        matches!(self, U16Be | U32Be | U64Be | U24Be | U40Be | U48Be | U56Be)
    }

    /// The fewest bytes that a value takes.
    pub fn width(self) -> usize {
        match self {
            U8 | Leb128 | Bincode | Decimal => 1,
            U16Le | U16Be => 2,
            U32Le | U32Be => 4,
            U64Le | U64Be => 8,
            U24Le | U24Be => 3,
            U40Le | U40Be => 5,
            U48Le | U48Be => 6,
            U56Le | U56Be => 7,
        }
    }

    pub fn max(self) -> u64 {
        if self.is_fixed() { u64::MAX >> (64 - 8 * self.width()) } else { u64::MAX }
    }

    /// A fixed format keeps the low bits of a value that is too large for it.
    pub fn encode(self, value: u64) -> Encoded {
        let mut bytes = [0; 20];
        let mut width = self.width();
        match self {
            Leb128 => {
                width = (value | 1).ilog2() as usize / 7 + 1;
                for (index, byte) in bytes[..width].iter_mut().enumerate() {
                    *byte = (value >> (7 * index)) as u8 | 0x80;
                }
                bytes[width - 1] &= 0x7f;
            }
            Bincode => {
                (bytes[0], width) = match value {
                    0..=250 => (value as u8, 1),
                    251..=0xffff => (251, 3),
                    0x1_0000..=0xffff_ffff => (252, 5),
                    _ => (253, 9),
                };
                bytes[1..9].copy_from_slice(&value.to_le_bytes());
            }
            Decimal => {
                width = value.checked_ilog10().unwrap_or(0) as usize + 1;
                write!(&mut bytes[..], "{value}").expect("a u64 has twenty digits at most");
            }
            _ => self.write(value, &mut bytes[..width]),
        }
        Encoded { bytes, width }
    }

    /// Fills `out`, which is as wide as this fixed format.
    #[inline]
    pub fn write(self, value: u64, out: &mut [u8]) {
        let ordered = if self.is_big_endian() { value.swap_bytes() >> (64 - 8 * out.len()) } else { value };
        // A copy of a known size is one store, where any other is a call.
        let bytes = ordered.to_le_bytes();
        match out.len() {
            1 => out.copy_from_slice(&bytes[..1]),
            2 => out.copy_from_slice(&bytes[..2]),
            4 => out.copy_from_slice(&bytes[..4]),
            8 => out.copy_from_slice(&bytes),
            width => out.copy_from_slice(&bytes[..width]),
        }
    }

    /// The integer at the start of `bytes`, and its width. Only the shortest encoding of a value is one.
    #[inline]
    pub fn read(self, bytes: &[u8]) -> Option<(u64, usize)> {
        Some(match self {
            U8 => ((*bytes.first()?).into(), 1),
            U16Le => (u16::from_le_bytes(*bytes.first_chunk()?).into(), 2),
            U16Be => (u16::from_be_bytes(*bytes.first_chunk()?).into(), 2),
            U32Le => (u32::from_le_bytes(*bytes.first_chunk()?).into(), 4),
            U32Be => (u32::from_be_bytes(*bytes.first_chunk()?).into(), 4),
            U64Le => (u64::from_le_bytes(*bytes.first_chunk()?), 8),
            U64Be => (u64::from_be_bytes(*bytes.first_chunk()?), 8),
            Leb128 | Bincode | Decimal => self.read_varying(bytes)?,
            _ => (self.read_odd(bytes.get(..self.width())?), self.width()),
        })
    }

    fn read_odd(self, bytes: &[u8]) -> u64 {
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.is_big_endian() { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
    }

    fn read_varying(self, bytes: &[u8]) -> Option<(u64, usize)> {
        let value = match self {
            Leb128 => {
                let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
                bytes[..=last].iter().rfold(0, |value: u64, byte| value << 7 | u64::from(byte & 0x7f))
            }
            Bincode => match *bytes.first()? {
                marker @ 251..=253 => Self::fixed(2 << (marker - 251), false).read(&bytes[1..])?.0,
                small => small.into(),
            },
            _ => {
                let mut digits = bytes.iter().take(21).take_while(|byte| byte.is_ascii_digit());
                digits.try_fold(0u64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))?
            }
        };
        let encoded = self.encode(value);
        bytes.starts_with(&encoded).then_some((value, encoded.len()))
    }
}

/// Where an integer lies in every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub at: u8,
    pub format: Format,
}

impl Slot {
    pub fn start(self) -> usize {
        self.at.into()
    }

    /// Where it ends when it is at its shortest.
    pub fn end(self) -> usize {
        self.start() + self.format.width()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start() < other.end() && other.start() < self.end()
    }

    pub fn read(self, message: &[u8]) -> Option<(u64, usize)> {
        self.format.read(message.get(self.start()..)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn encodings_match_their_specifications() {
        assert_eq!(*Leb128.encode(300), [0xac, 0x02]);
        assert_eq!(*Bincode.encode(250), [250]);
        assert_eq!(*Bincode.encode(251), [251, 251, 0]);
        assert_eq!(*Bincode.encode(0x1_0000), [252, 0, 0, 1, 0]);
        assert_eq!(*U16Be.encode(0x1_0203), [2, 3]);
        assert_eq!(*Decimal.encode(120), *b"120");
    }

    #[test]
    fn padded_and_unfinished_encodings_are_not_read() {
        assert_eq!(Leb128.read(&[0x81, 0x00]), None);
        assert_eq!(Leb128.read(&[0xff; 12]), None);
        assert_eq!(Bincode.read(&[251, 5, 0]), None);
        assert_eq!(Decimal.read(b"012"), None);
        assert_eq!(Decimal.read(b"x"), None);
        assert_eq!(U32Le.read(&[1, 2, 3]), None);
    }

    proptest! {
        #[test]
        fn every_format_reads_what_it_wrote(value: u64, shift in 0..64u32) {
            for (name, format) in Format::NAMES {
                let value = (value >> shift) & format.max();
                let encoded = format.encode(value);
                prop_assert_eq!(format.read(&encoded), Some((value, encoded.len())));
                prop_assert_eq!(format.name(), name);
            }
        }
    }
}
