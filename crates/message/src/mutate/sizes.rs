//! Growing and shrinking bodies and strings, and the lengths that count them.

use std::ops::Range;

use super::values::{edge_value, nudged};
use super::{LONGEST_MESSAGE, Mutator};
use crate::check::MAX_FIELDS;
use crate::edit::Owner;
use crate::field::{Field, Kind, Length, is_printable};
use crate::framing::Framing;
use crate::number::Format;
use crate::sequence::{Send, Sequence};

/// What lengths and padding may add to a message when its content grows.
const SLACK: usize = 64;
/// Guessing stops in a message with this many fields.
const MOST_GUESSED_FIELDS: usize = MAX_FIELDS / 16;

impl Mutator {
    /// The body, or a counted string or blob.
    pub(super) fn pick_owner(&mut self, send: &Send) -> Owner {
        let spans = send.lengths().filter(|(_, length)| !length.frame);
        let span = self.dice.choose(spans).filter(|_| self.dice.chance(4, 5));
        span.map_or(Owner::Body, |(index, _)| Owner::Span(index))
    }

    pub(super) fn may_resize(&mut self) -> bool {
        !matches!(self.protocol.framing, Framing::Fixed(_)) || self.dice.one_in(32)
    }

    pub(super) fn resize(&mut self, send: &mut Send) -> Option<()> {
        self.may_resize().then_some(())?;
        let owner = self.pick_owner(send);
        let mut content = send.content(owner, &self.protocol.framing);
        // Where the length counts the header too, only the shortest message hints at where that ends.
        if owner == Owner::Body && send.frame().is_some_and(|(_, frame)| frame.start == 0) && self.dice.chance(7, 8) {
            content.start = self.recorded.shortest_message.min(16).clamp(content.start, content.end);
        }
        let mut size = self.other_size(content.len(), send.bytes.len());
        if owner == Owner::Body && self.recorded.is_in_words && self.dice.chance(3, 4) {
            size = (size + content.len() % 4).next_multiple_of(4).saturating_sub((4 - content.len() % 4) % 4);
        }
        let removed = content.len().saturating_sub(size);
        let last = content.end - removed;
        let at = if self.dice.chance(2, 3) { last } else { self.dice.within(content.start..last + 1) };
        let at = if send.is_plain(&(at..at)) { at } else { last };
        (size != content.len() && removed < send.bytes.len()).then_some(())?;
        self.fill_scratch(&send.bytes[content.start..at.max(content.start)], size.saturating_sub(content.len()));
        self.put(send, at..at + removed, owner)
    }

    /// Most sizes do not depend on the old one, so that a long message is as likely to get short again.
    pub(super) fn other_size(&mut self, old: usize, message: usize) -> usize {
        match self.dice.below(32) {
            0..=5 => old + self.dice.magnitude(16),
            6..=11 => old.saturating_sub(self.dice.magnitude(16)),
            12..=13 => self.dice.below(3),
            14..=16 => self.dice.below(old),
            17..=21 => self.dice.magnitude(128),
            22..=24 => self.dice.within(32..320),
            25 => self.dice.within(256..2200),
            _ => {
                let largest = if self.dice.one_in(48) {
                    17
                } else if self.dice.one_in(4) {
                    13
                } else {
                    10
                };
                let near = (1usize << self.dice.within(4..largest)) + *self.dice.pick(&[0, 1, 2, 2, 3, 3, 4, 10]) - 2;
                if self.dice.one_in(4) { near.saturating_sub(message - old) } else { near }
            }
        }
    }

    /// Makes `count` bytes that could follow `before`.
    pub(super) fn fill_scratch(&mut self, before: &[u8], count: usize) {
        let is_text = matches!(self.protocol.framing, Framing::Delimited(_))
            || before.last().is_some_and(|last| is_printable(*last));
        self.scratch.clear();
        match self.dice.below(8) {
            0..=1 if !before.is_empty() => {
                let period = if self.dice.one_in(2) { before.len() } else { 1 << self.dice.below(5) };
                self.scratch.extend_from_slice(&before[before.len().saturating_sub(period)..]);
                self.repeat_scratch(count);
            }
            2..=3 if !is_text => self.scratch.resize(count, 0),
            4 if !is_text => {
                self.scratch.resize(count, 0);
                self.dice.fill(&mut self.scratch);
            }
            5 if !is_text => self.scratch.resize(count, *self.dice.pick(&[1, 0x7f, 0x80, 0xff])),
            5 => self.scratch.resize(count, self.dice.within(0x20..0x7f) as u8),
            _ => self.scratch.resize(count, b'A'),
        }
    }

    pub(super) fn repeat_scratch(&mut self, count: usize) {
        while (1..count).contains(&self.scratch.len()) {
            self.scratch.extend_from_within(..self.scratch.len().min(count - self.scratch.len()));
        }
        self.scratch.truncate(count);
    }

    /// Replaces `range` with the scratch bytes, or with as many of them as the lengths and the limits allow.
    pub(super) fn put(&mut self, send: &mut Send, range: Range<usize>, owner: Owner) -> Option<()> {
        let wanted = self.scratch.len().saturating_sub(range.len());
        let mut growth =
            wanted.min(self.room.min(LONGEST_MESSAGE.saturating_sub(send.bytes.len())).saturating_sub(SLACK));
        let is_padded = send.fields.iter().any(|field| matches!(field.kind, Kind::Padding(_)));
        for field in &mut send.fields {
            let own_end = field.range().end;
            let Kind::Length(length) = &mut field.kind else { continue };
            if length.pinned || range.start < length.start as usize || (length.end as usize) < range.end {
                continue;
            }
            // A byte that was never seen above 127 may be the start of a varint. The receiver will tell.
            let passes_127 = length.counted() < 128 && length.counted() + growth as u64 >= 128;
            let may_be_varint = !length.frame && !is_padded && own_end == length.start as usize;
            if length.format == Format::U8 && passes_127 && may_be_varint {
                length.format = *self.dice.pick(&[Format::U8, Format::Leb128, Format::Bincode]);
            }
            let spare = length.format.max().saturating_sub(length.counted());
            growth = growth.min(usize::try_from(spare).unwrap_or(usize::MAX));
        }
        (growth > 0 || wanted == 0).then_some(())?;
        self.scratch.truncate(range.len() + growth);
        let old_size = send.bytes.len();
        send.replace(range, &self.scratch, owner);
        self.room = (self.room + old_size).saturating_sub(send.bytes.len());
        Some(())
    }

    pub(super) fn shrink_longest(&mut self, out: &mut Sequence) -> Option<()> {
        let send = out.sends_mut().max_by_key(|send| send.bytes.len())?;
        let spans =
            send.lengths().filter(|(_, length)| !length.frame && length.counted() * 2 > send.bytes.len() as u64);
        let owner = spans.last().map_or(Owner::Body, |(index, _)| Owner::Span(index));
        let content = send.content(owner, &self.protocol.framing);
        let start = content.start + self.recorded.mean_message + self.dice.magnitude(content.len());
        (start < content.end && self.may_resize()).then(|| send.replace(start..content.end, &[], owner))
    }

    /// Gives a length a wrong value, or a wrong one its right value again.
    pub(super) fn falsify_length(&mut self, send: &mut Send) -> Option<()> {
        let (index, &length) = self.dice.choose(send.lengths())?;
        if length.pinned && self.dice.one_in(2) {
            send.pin(index, None);
            return Some(());
        }
        (self.room > SLACK && (!length.frame || self.dice.one_in(4))).then_some(())?;
        let max = if length.format.is_fixed() || self.dice.one_in(2) { length.format.max() } else { u32::MAX.into() };
        let value = match self.dice.below(8) {
            0..=2 => nudged(&mut self.dice, length.counted()),
            3..=5 => edge_value(&mut self.dice, max),
            6 => self.dice.magnitude(8192) as u64 - 1,

            _ => length.counted() ^ 1 << self.dice.below(max.count_ones() as usize),
        };
        send.pin(index, Some(value & max));
        Some(())
    }

    /// Makes an integer count the rest of the body. A type of message that was never recorded may need such a length,
    /// and if the receiver takes it, later changes keep it right.
    pub(super) fn guess_length(&mut self, send: &mut Send) -> Option<()> {
        let body = send.content(Owner::Body, &self.protocol.framing);
        let width = *self.dice.pick(&[1, 2, 2, 4, 4, 4, 4, 8]);
        let at = body.start + self.dice.below(4) * *self.dice.pick(&[1, 2, 4, 4]);
        let start = at + width + *self.dice.pick(&[0, 0, 0, 0, 0, 2, 4, 8]);
        let is_counted = send.lengths().any(|(_, length)| !length.frame && length.span().contains(&at));
        let is_binary = !matches!(self.protocol.framing, Framing::Delimited(_));
        (is_binary && !is_counted && send.fields.len() < MOST_GUESSED_FIELDS && at <= body.end).then_some(())?;
        let mut end = body.end;
        if start >= end {
            self.may_resize().then_some(())?;
            let count = start - end + self.dice.magnitude(64);
            self.fill_scratch(&[], count);
            self.put(send, end..end, Owner::Body)?;
            end = send.content(Owner::Body, &self.protocol.framing).end;
        }
        let format = Format::fixed(width, self.protocol.is_big_endian());
        let fits = start <= end && (end - start) as u64 <= format.max();
        if fits && send.is_plain(&(at..start)) && send.is_plain(&(end..end)) {
            send.mark(Field::new(at, width, Kind::Length(Length::new(format, start..end, false))));
            send.settle();
        }
        Some(())
    }
}
