//! The common ways to mark where a self-contained value, such as a JSON text, ends.

use std::ops::Range;

use ipcsnap_message::codec::{Format, Mismatch, Wire};

const CONTENT_LENGTH: &[u8] = b"Content-Length: ";
const BLANK_LINE: &[u8] = b"\r\n\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Envelope {
    Delimiter(&'static [u8]),
    /// The size of what follows.
    Length(Format),
    /// The header of the Language Server Protocol.
    ContentLength,
    /// Each write is a message.
    Bare,
}

impl Envelope {
    /// In the order in which they are tried on a recording.
    pub const NAMES: [(&str, Self); 12] = [
        ("u32le", Self::Length(Format::U32Le)),
        ("u32be", Self::Length(Format::U32Be)),
        ("u64le", Self::Length(Format::U64Le)),
        ("u64be", Self::Length(Format::U64Be)),
        ("u16le", Self::Length(Format::U16Le)),
        ("u16be", Self::Length(Format::U16Be)),
        ("leb128", Self::Length(Format::Leb128)),
        ("content-length", Self::ContentLength),
        ("crlf", Self::Delimiter(b"\r\n")),
        ("line", Self::Delimiter(b"\n")),
        ("nul", Self::Delimiter(b"\0")),
        ("packet", Self::Bare),
    ];

    /// Where the content of the message that begins `bytes` lies. It may end past them.
    fn content(self, bytes: &[u8]) -> Option<Range<usize>> {
        let counted = |start: usize, size: u64| start..start.saturating_add(size as usize);
        match self {
            Self::Delimiter(end) => Some(0..bytes.windows(end.len()).position(|window| window == end)?),
            Self::Length(format) => format.read(bytes).map(|(size, width)| counted(width, size)),
            Self::ContentLength => {
                let (size, width) = Format::Decimal.read(bytes.strip_prefix(CONTENT_LENGTH)?)?;
                let end = CONTENT_LENGTH.len() + width;
                bytes[end..].starts_with(BLANK_LINE).then(|| counted(end + BLANK_LINE.len(), size))
            }
            Self::Bare => Some(0..bytes.len()),
        }
    }

    fn trailer(self) -> &'static [u8] {
        if let Self::Delimiter(end) = self { end } else { b"" }
    }

    pub fn frame(self, bytes: &[u8]) -> Option<usize> {
        Some(self.content(bytes)?.end.saturating_add(self.trailer().len()))
    }

    pub fn open(self, message: &[u8]) -> Result<Range<usize>, Mismatch> {
        let is_all = |content: &Range<usize>| content.end.saturating_add(self.trailer().len()) == message.len();
        self.content(message).filter(is_all).ok_or(Mismatch::new(0, "one whole message"))
    }

    pub fn wrap(
        self,
        wire: &mut Wire,
        content: impl FnOnce(&mut Wire) -> Result<(), Mismatch>,
    ) -> Result<(), Mismatch> {
        let size = match self {
            Self::Length(format) => Some(wire.reserve(format)),
            Self::ContentLength => {
                wire.bytes(CONTENT_LENGTH);
                let size = wire.reserve(Format::Decimal);
                wire.bytes(BLANK_LINE);
                Some(size)
            }
            Self::Delimiter(_) | Self::Bare => None,
        };
        let start = wire.position();
        content(wire)?;
        if let Some(size) = size {
            wire.length(size, start..wire.position(), true)
                .ok_or(Mismatch::new(0, "no more than its length can count"))?;
        }
        wire.bytes(self.trailer());
        Ok(())
    }
}
