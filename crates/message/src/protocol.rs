//! How a channel's bytes are read as messages.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::field::{Field, Kind, Role};
use crate::framing::{Framing, Preamble};
use crate::infer;
use crate::number::Slot;
use crate::sequence::Send;
use crate::spoken::Spoken;
use crate::traffic::{Stream, Transfer, Transport};

/// Its `Display` form is one line that tells the user how messages are read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    pub(crate) source: Source,
    pub(crate) transport: Transport,
    pub(crate) preamble: Preamble,
    pub(crate) framing: Framing,
    /// At most one slot for each role.
    #[serde(deserialize_with = "crate::check::short_list")]
    pub(crate) header: Vec<(Role, Slot)>,
    /// If there is one, it takes the place of the preamble, the framing and the header.
    pub(crate) spoken: Option<Spoken>,
}

/// Where the fields of messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Source {
    Bytes,
    Inferred,
}

impl Source {
    pub const NAMES: [(&str, Self); 2] = [("bytes", Self::Bytes), ("inferred", Self::Inferred)];
}

impl Protocol {
    /// Learns the framing and the header from the conversations of one channel.
    pub fn infer(conversations: &[Vec<Transfer>], transport: Transport) -> Self {
        infer::protocol(conversations, transport)
    }

    /// No structure: each write is a message.
    pub fn bytes(transport: Transport) -> Self {
        Self {
            source: Source::Bytes,
            transport,
            preamble: Preamble::NONE,
            framing: Framing::Writes,
            header: Vec::new(),
            spoken: None,
        }
    }

    pub fn name(&self) -> &str {
        self.spoken.as_ref().map_or(Source::NAMES[self.source as usize].0, |spoken| &spoken.name)
    }

    /// The same, on another channel.
    pub fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// How many messages the sender wrote, or began to.
    pub fn count(&self, conversation: &[Transfer]) -> usize {
        self.split(&Stream::of(conversation, true)).len()
    }

    /// Where message `after + 1` begins in the last write, which is the sender's pending one; `None` if not yet.
    pub fn boundary(&self, conversation: &[Transfer], after: u32) -> Option<usize> {
        let pending = conversation.last().filter(|write| write.from_sender)?;
        let stream = Stream::of(conversation, true);
        let start = self.split(&stream).get(after as usize)?.start;
        Some(start.saturating_sub(stream.bytes.len() - pending.bytes.len()))
    }

    /// The messages of a stream; together they are all of it.
    pub(crate) fn split(&self, stream: &Stream) -> Vec<Range<usize>> {
        let mut ends = if self.transport.packets { stream.write_ends.clone() } else { self.preamble.ends(stream) };
        let mut start = ends.last().copied().unwrap_or(0);
        let codec = self.spoken.as_ref().and_then(|spoken| spoken.codec.as_ref());
        while start < stream.bytes.len() {
            let rest = &stream.bytes[start..];
            start = match codec.map(|codec| codec.frame(rest, true)) {
                Some(Some(size)) => start + size.clamp(1, rest.len()),
                Some(None) => stream.write_end(start),
                None => self.framing.end(stream, start),
            };
            ends.push(start);
        }
        ends.into_iter().scan(0, |start, end| Some(std::mem::replace(start, end)..end)).collect()
    }

    /// Whether the receiver will take `send` for one message, as far as is cheaply known.
    #[inline]
    pub fn is_one_message(&self, send: &Send) -> bool {
        match (send.frame(), self.framing) {
            (Some((_, frame)), _) => !frame.pinned,
            (None, Framing::Length(_)) => self.preamble != Preamble::NONE,
            (None, Framing::Delimited(end)) => {
                send.bytes.iter().position(|&byte| byte == end) == send.bytes.len().checked_sub(1)
            }
            (None, Framing::Fixed(size)) => send.bytes.len() == size as usize,
            (None, Framing::Writes) => true,
        }
    }

    /// Marks the lengths and the header of a message that has no fields yet.
    pub(crate) fn mark_header(&self, send: &mut Send) {
        if self.framing.rule().is_some_and(|rule| !rule.mark(send)) {
            return;
        }
        for &(role, slot) in &self.header {
            let at = slot.start() + self.header_shift(&send.bytes, slot.start());
            if send.is_plain(&(at..at + slot.format.width())) {
                send.mark(Field::new(at, slot.format.width(), Kind::Header(role, slot.format)));
            }
        }
    }

    /// How far a length that is wider than its least has moved the header's byte `place`.
    pub(crate) fn header_shift(&self, message: &[u8], place: usize) -> usize {
        let length = self.framing.rule().map(|rule| rule.slot).filter(|slot| slot.start() < place);
        length.and_then(|slot| Some(slot.read(message)?.1 - slot.format.width())).unwrap_or(0)
    }

    pub(crate) fn is_big_endian(&self) -> bool {
        let length = self.framing.rule().map(|rule| rule.slot);
        length.iter().chain(self.header.iter().map(|(_, slot)| slot)).any(|slot| slot.format.is_big_endian())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let part = self.framing.rule().and_then(|rule| rule.part);
        let is_repeated = |role| self.header.iter().filter(|(other, _)| *other == role).count() > 1;
        if self.framing == Framing::Fixed(0) || part.is_some_and(|part| part.align == 0) {
            return Err("a framing with a size or an alignment of 0".into());
        }
        match self.header.iter().find(|(role, slot)| is_repeated(*role) || !slot.format.is_fixed()) {
            Some((role, _)) => Err(format!("a {} that is given twice, or has no fixed width", role.name())),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} at {}", self.format.name(), self.at)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(spoken) = &self.spoken {
            let kinds = spoken.codec.as_ref().map_or(0, |codec| codec.forms().len());
            return write!(out, "{}, with {kinds} kind(s) of message", spoken.name);
        }
        match self.preamble {
            Preamble::NONE => {}
            Preamble::Writes(1) => write!(out, "one opening write, then ")?,
            Preamble::Writes(count) => write!(out, "{count} opening writes, then ")?,
            Preamble::Lines => write!(out, "lines of text, then ")?,
        }
        match self.framing {
            Framing::Writes => write!(out, "each write is a message")?,
            Framing::Delimited(byte) => write!(out, "messages end with '{}'", byte.escape_ascii())?,
            Framing::Fixed(size) => write!(out, "messages of {size} bytes")?,
            Framing::Length(rule) => match (rule.uncounted, rule.part) {
                (0, None) => write!(out, "length {} counts the whole message", rule.slot)?,
                (header, None) => write!(out, "length {} counts all after byte {header}", rule.slot)?,
                (header, Some(part)) => {
                    write!(out, "lengths {} and {} count all after byte {header}", part.slot, rule.slot)?;
                }
            },
        }
        self.header.iter().try_for_each(|(role, slot)| write!(out, ", {} {slot}", role.name()))
    }
}
