//! The checksums that a field may hold.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Checksum {
    /// That of zlib and Ethernet.
    Crc32,
    Adler32,
    /// RFC 1071.
    Internet,
    Sum,
    Xor,
}

impl Checksum {
    pub const NAMES: [(&str, Self); 5] = [
        ("crc32", Self::Crc32),
        ("adler32", Self::Adler32),
        ("internet", Self::Internet),
        ("sum", Self::Sum),
        ("xor", Self::Xor),
    ];

    /// Of `part` of a message, with the checksum's `own` bytes, eight at most, taken as zeros.
    pub fn of(self, message: &[u8], part: Range<usize>, own: Range<usize>) -> u64 {
        let own = own.start.clamp(part.start, part.end)..own.end.clamp(part.start, part.end);
        let pieces = [&message[part.start..own.start], &[0; 8][..own.len()], &message[own.end..part.end]];
        let bytes = pieces.into_iter().flatten().map(|byte| u64::from(*byte));
        match self {
            Self::Crc32 => {
                let mut hasher = crc32fast::Hasher::new();
                pieces.iter().for_each(|piece| hasher.update(piece));
                hasher.finalize().into()
            }
            Self::Adler32 => {
                let (low, high) =
                    bytes.fold((1, 0), |(low, high), byte| ((low + byte) % 65521, (high + low + byte) % 65521));
                high << 16 | low
            }
            Self::Internet => {
                let mut sum: u64 = bytes.zip([8, 0].into_iter().cycle()).map(|(byte, shift)| byte << shift).sum();
                while sum > 0xffff {
                    sum = (sum & 0xffff) + (sum >> 16);
                }
                !sum & 0xffff
            }
            Self::Sum => bytes.sum(),
            Self::Xor => bytes.fold(0, |all, byte| all ^ byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Checksum::*;

    #[test]
    fn checksums_match_their_published_examples() {
        assert_eq!(Crc32.of(b"123456789", 0..9, 9..9), 0xcbf4_3926);
        assert_eq!(Adler32.of(b"Wikipedia", 0..9, 9..9), 0x11e6_0398);
        assert_eq!(Internet.of(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7], 0..8, 8..8), !0xddf2 & 0xffff);
        assert_eq!(Sum.of(&[1, 2, 200, 4], 0..4, 2..3), 7);
    }
}
