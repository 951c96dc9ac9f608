//! Where one message ends and the next begins.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::field::{Field, Kind, Length, is_printable};
use crate::number::Slot;
use crate::sequence::Send;
use crate::traffic::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Framing {
    /// Each write is a message.
    Writes,
    /// Each message ends with this byte.
    Delimited(u8),
    /// Each message has this size.
    Fixed(u32),
    Length(LengthRule),
}

/// A message is `uncounted` bytes, then its part if it has one, then as many bytes as the length in `slot` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LengthRule {
    pub slot: Slot,
    /// 0 if the length counts the whole message. A length of varying width is one byte here.
    pub uncounted: u8,
    pub part: Option<Part>,
}

/// A stretch between header and body that has a length of its own, and is padded to a multiple of `align` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub slot: Slot,
    pub align: u8,
}

/// What opens a conversation before the framing applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Preamble {
    /// This many writes, each a message.
    Writes(u8),
    /// Lines of text, each a message. A NUL byte may come first.
    Lines,
}

impl LengthRule {
    /// The bytes that the length counts in the message which begins `bytes`. They may not all be there.
    pub fn counted(&self, bytes: &[u8]) -> Option<Range<usize>> {
        let (value, width) = self.slot.read(bytes)?;
        let growth = width - self.slot.format.width();
        let mut start = usize::from(self.uncounted);
        if start > self.slot.start() {
            start += growth;
        }
        if let Some(part) = self.part {
            let end = start + u32::try_from(part.slot.read(bytes)?.0).ok()? as usize;
            start = end.checked_next_multiple_of(part.align.into())?;
        }
        let end = start + u32::try_from(value).ok()? as usize;
        (end >= self.slot.end() + growth).then_some(start..end)
    }

    /// Marks the lengths of a message that has no fields yet, and says whether the rule fits it.
    pub fn mark(&self, send: &mut Send) -> bool {
        let Some(counted) = self.counted(&send.bytes).filter(|span| span.end == send.bytes.len()) else { return false };
        let length = |slot: Slot, span: Range<usize>, frame| {
            let width = slot.format.encode(span.len() as u64).len();
            Field::new(slot.start(), width, Kind::Length(Length::new(slot.format, span, frame)))
        };
        send.mark(length(self.slot, counted.clone(), true));
        if let Some(Part { slot, align }) = self.part {
            let start = usize::from(self.uncounted);
            let end = start + slot.read(&send.bytes).map_or(0, |(value, _)| value as usize);
            send.mark(length(slot, start..end, false));
            if align > 1 {
                send.mark(Field::new(end, counted.start - end, Kind::Padding(align)));
            }
        }
        if send.check(0).is_err() {
            send.fields.clear();
        }
        !send.fields.is_empty()
    }
}

impl Preamble {
    pub const NONE: Self = Self::Writes(0);

    /// Where each of its messages ends.
    pub fn ends(self, stream: &Stream) -> Vec<usize> {
        if let Self::Writes(count) = self {
            return stream.write_ends.iter().copied().take(count.into()).collect();
        }
        let mut ends = Vec::new();
        let mut start = usize::from(stream.bytes.first() == Some(&0));
        while let Some(size) = line(&stream.bytes[start..]) {
            if ends.is_empty() && start == 1 && stream.write_end(0) == 1 {
                ends.push(1);
            }
            start += size;
            ends.push(start);
        }
        ends
    }
}

/// The size of the line of text that begins `bytes`.
fn line(bytes: &[u8]) -> Option<usize> {
    let text = bytes.iter().take_while(|byte| is_printable(**byte)).count();
    let ending = [&b"\r\n"[..], b"\n"].into_iter().find(|ending| bytes[text..].starts_with(ending))?;
    (text >= 2 && bytes[0].is_ascii_alphabetic()).then_some(text + ending.len())
}

impl Framing {
    /// Where the message that begins at `start` ends. One that is unfinished ends with the stream, and one whose length
    /// makes no sense ends with its write.
    pub fn end(&self, stream: &Stream, start: usize) -> usize {
        let rest = &stream.bytes[start..];
        let size = match self {
            Self::Writes => None,
            Self::Delimited(end) => Some(rest.iter().position(|byte| byte == end).map_or(rest.len(), |last| last + 1)),
            Self::Fixed(size) => Some(*size as usize),
            Self::Length(rule) if rest.len() < usize::from(rule.uncounted).max(rule.slot.end()) => Some(rest.len()),
            Self::Length(rule) => rule.counted(rest).map(|span| span.end),
        };
        size.map_or_else(|| stream.write_end(start), |size| start + size.clamp(1, rest.len()))
    }

    pub fn rule(&self) -> Option<&LengthRule> {
        if let Self::Length(rule) = self { Some(rule) } else { None }
    }

    /// The size of what ends `message` and is no part of its body.
    pub fn terminator(&self, message: &[u8]) -> usize {
        match (self, message) {
            (Self::Delimited(b'\n') | Self::Writes | Self::Length(_), [.., b'\r', b'\n']) => 2,
            (Self::Delimited(delimiter), [.., last]) if last == delimiter => 1,
            _ => 0,
        }
    }
}
