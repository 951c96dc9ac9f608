//! Finding the type, the counter and the count of descriptors: integers at one place in every message.

use std::collections::HashSet;

use super::{is_before_text, is_text};
use crate::field::Role;
use crate::framing::Framing;
use crate::number::{Format, Slot};
use crate::protocol::Protocol;
use crate::seed::Dialogue;
use crate::sequence::Send;
use crate::traffic::Transfer;

const HEADER_BYTES: usize = 48;
const SAMPLED_MESSAGES: usize = 256;

pub(super) fn infer(protocol: &Protocol, conversations: &[&[Transfer]]) -> Vec<(Role, Slot)> {
    let rule = protocol.framing.rule();
    let framed = |writes: &&[Transfer]| -> Vec<Send> {
        let dialogue = Dialogue::new(protocol, writes);
        let sends = dialogue.sends.into_iter().skip(dialogue.opening).take(SAMPLED_MESSAGES);
        let is_whole = |send: &Send| match rule {
            Some(rule) => rule.counted(&send.bytes).is_some_and(|counted| counted.end == send.bytes.len()),
            None => !send.bytes.is_empty(),
        };
        sends.filter(is_whole).collect()
    };
    let conversations: Vec<_> = conversations.iter().map(framed).collect();
    let is_textual = conversations.iter().flatten().all(|send| is_text(&send.bytes));
    if is_textual || matches!(protocol.framing, Framing::Delimited(_)) {
        return Vec::new();
    }
    let taken = rule.iter().flat_map(|rule| [Some(rule.slot), rule.part.map(|part| part.slot)]).flatten().collect();
    let mut table = Table { protocol, conversations, taken };
    let mut header = Vec::new();
    for (_, role) in Role::NAMES {
        let found = match role {
            Role::Type => table.type_slot(),
            Role::Counter => table.slots().find(|slot| table.messages().count() >= 3 && table.counts_up(*slot)),
            Role::DescriptorCount => table.slots().find(|slot| table.counts_descriptors(*slot)),
        };
        table.taken.extend(found);
        header.extend(found.map(|slot| (role, slot)));
    }
    header
}

/// The messages as rows, to be read by column.
struct Table<'a> {
    protocol: &'a Protocol,
    conversations: Vec<Vec<Send>>,
    taken: Vec<Slot>,
}

impl Table<'_> {
    fn messages(&self) -> impl Iterator<Item = &Send> {
        self.conversations.iter().flatten()
    }

    fn value(&self, send: &Send, slot: Slot) -> Option<u64> {
        let shift = self.protocol.header_shift(&send.bytes, slot.start());
        Some(slot.read(send.bytes.get(shift..)?)?.0)
    }

    fn column(&self, slot: Slot) -> Option<Vec<u64>> {
        self.messages().map(|send| self.value(send, slot)).collect()
    }

    /// The free places where an integer may lie: the earliest first, and there the widest.
    fn slots(&self) -> impl Iterator<Item = Slot> {
        let is_big = self.protocol.is_big_endian();
        let is_order_known = self.taken.iter().any(|slot| slot.format.width() > 1);
        let formats = [(4, is_big), (4, !is_big), (2, is_big), (2, !is_big), (1, is_big)].into_iter();
        let formats = formats.filter(move |(_, big)| *big == is_big || !is_order_known);
        let all = (0..HEADER_BYTES as u8).flat_map(move |at| {
            formats.clone().map(move |(width, big)| Slot { at, format: Format::fixed(width, big) })
        });
        all.filter(|slot| {
            let follows_field = self.taken.iter().any(|taken| taken.end() == slot.start());
            (slot.start().is_multiple_of(slot.format.width()) || follows_field)
                && !self.taken.iter().any(|taken| taken.overlaps(*slot))
        })
    }

    fn type_slot(&self) -> Option<Slot> {
        let scored = self.slots().filter_map(|slot| Some((self.likeness_to_type(slot)?, slot)));
        scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, slot)| slot)
    }

    fn likeness_to_type(&self, slot: Slot) -> Option<f32> {
        let column = self.column(slot)?;
        let (least, most) = (*column.iter().min()?, *column.iter().max()?);
        let distinct = column.iter().collect::<HashSet<_>>().len();
        // Where only the low byte varies, the others are a part of the type if they are zero or nearly so.
        let is_narrow = most < 256 || (most < 4096 && most - least < 128 && distinct > 1);
        if !is_narrow {
            return None;
        }
        let header_end = self.protocol.framing.rule().map_or(0, |rule| rule.slot.end().max(rule.uncounted.into()));
        let beside_length =
            self.taken.iter().any(|length| length.end() == slot.start() || slot.end() == length.start());
        let sizes: HashSet<_> =
            column.iter().zip(self.messages()).map(|(value, send)| (value, send.bytes.len())).collect();
        let traits = [
            (distinct > 1, 4.0),
            (most > 0, 1.0),
            (most < 256, 0.75),
            (beside_length, 1.0),
            (distinct > 1 && distinct < column.len(), 0.5),
            (distinct > 1 && distinct < column.len() && sizes.len() == distinct, 0.5),
            (slot.start() > header_end && header_end > 0 && !beside_length, -2.0),
            (self.counts_up(slot), -(column.len() as f32 / 2.0).min(4.5)),
            (self.counts_descriptors(slot), -2.0),
            (
                column.iter().zip(self.messages()).any(|(value, send)| is_before_text(&send.bytes, slot.end(), *value)),
                -3.0,
            ),
        ];
        let score: f32 = traits.iter().filter(|(holds, _)| *holds).map(|(_, weight)| weight).sum();
        Some(score + slot.format.width() as f32 / 16.0 - slot.start() as f32 / 6.0)
    }

    fn counts_up(&self, slot: Slot) -> bool {
        let mut pairs = self.conversations.iter().flat_map(|sends| sends.windows(2)).peekable();
        pairs.peek().is_some()
            && pairs.all(|pair| {
                let values = self.value(&pair[0], slot).zip(self.value(&pair[1], slot));
                values.is_some_and(|(earlier, later)| (earlier + 1) & slot.format.max() == later)
            })
    }

    fn counts_descriptors(&self, slot: Slot) -> bool {
        self.messages().map(|send| send.descriptors.len()).collect::<HashSet<_>>().len() > 1
            && self.messages().all(|send| self.value(send, slot) == Some(send.descriptors.len() as u64))
    }
}
