//! Changes that keep a message's size: bits, bytes, integers and the type.

use std::ops::Range;

use super::Mutator;
use super::dice::Dice;
use crate::field::{Kind, Role, overlap};
use crate::number::Format;
use crate::sequence::{Send, Sequence, Step};

/// The fixed fields of a long message are mostly in its first bytes.
const FRONT: usize = 64;

/// A value at which code often goes wrong, for an integer whose largest value is `max`.
pub(super) fn edge_value(dice: &mut Dice, max: u64) -> u64 {
    let nudge = dice.below(3) as u64;
    let value = match dice.below(8) {
        0 => nudge,
        1 => max.wrapping_sub(nudge),
        2 => max.wrapping_sub(dice.magnitude(64) as u64),
        3 => max / 2 + nudge,
        4 => *dice.pick(&[10, 100, 127, 128, 255, 256, 1000, 1024, 4096, 10_000, 32_768, 65_535, 65_536, 1 << 32]),
        // Times the size of an element, it wraps to a small number.
        5 => (max >> dice.within(1..7)) + 1 + dice.below(3) as u64,
        _ => (1u64 << dice.below(max.count_ones() as usize)) + nudge - 1,
    };
    value & max
}

pub(super) fn nudged(dice: &mut Dice, value: u64) -> u64 {
    let step = dice.magnitude(32) as u64;
    if dice.one_in(2) { value.wrapping_add(step) } else { value.wrapping_sub(step) }
}

impl Mutator {
    /// A place for `width` raw bytes. It is never on a length or padding, and seldom on the header or a reference,
    /// which is then dropped.
    pub(super) fn pick_place(&mut self, send: &mut Send, width: usize) -> Option<Range<usize>> {
        let last = (send.bytes.len() - self.protocol.framing.terminator(&send.bytes)).checked_sub(width)?;
        (0..4).find_map(|_| {
            let limit = if last > FRONT && self.dice.one_in(2) { FRONT } else { last + width };
            let anywhere = self.dice.below(limit);
            // Integers are mostly aligned to the start of the message, its end, or the field before them.
            let start = match self.dice.below(8) {
                _ if width == 1 || !width.is_power_of_two() => anywhere,
                0 => anywhere,
                1 => last.saturating_sub(anywhere & !(width - 1)),
                2..=4 => anywhere & !(width.min(4) - 1),
                _ => {
                    let ends = send.fields.iter().map(|field| field.range().end);
                    let ends = ends.chain(send.lengths().map(|(_, length)| length.end as usize));
                    let edge = ends.filter(|end| *end <= anywhere).max().unwrap_or(0);
                    edge + ((anywhere - edge) & !(width.min(4) - 1))
                }
            };
            let place = start.min(last)..start.min(last) + width;
            self.claim(send, &place).then_some(place)
        })
    }

    fn claim(&mut self, send: &mut Send, place: &Range<usize>) -> bool {
        let mut is_guarded = send.references.iter().any(|reference| overlap(&reference.target(), place));
        for field in send.fields.iter_mut().filter(|field| overlap(&field.range(), place)) {
            match field.kind {
                Kind::Header(..) | Kind::Handle(_) => is_guarded = true,
                // The high half of a length may be a field of its own that was always zero.
                Kind::Length(length) => match field.low_half().filter(|half| !overlap(&half.range(), place)) {
                    Some(half) if self.dice.one_in(if length.frame { 16 } else { 4 }) => *field = half,
                    _ => return false,
                },
                Kind::Padding(_) if field.width > 0 => return false,
                Kind::Padding(_) => {}
            }
        }
        if is_guarded {
            if !self.dice.one_in(5) {
                return false;
            }
            send.references.retain(|reference| !overlap(&reference.target(), place));
        }
        true
    }

    pub(super) fn flip_bit(&mut self, send: &mut Send) -> Option<()> {
        let place = self.pick_place(send, 1)?;
        send.bytes[place.start] ^= 1 << self.dice.below(8);
        Some(())
    }

    pub(super) fn set_byte(&mut self, send: &mut Send) -> Option<()> {
        let place = self.pick_place(send, 1)?;
        send.bytes[place.start] ^= self.dice.within(1..256) as u8;
        Some(())
    }

    pub(super) fn change_integer(&mut self, send: &mut Send) -> Option<()> {
        let width = *self.dice.pick(&[1, 1, 2, 2, 4, 4, 4, 4, 4, 8]);
        let place = self.pick_place(send, width)?;
        if self.change_written_integer(send, place.start).is_some() {
            return Some(());
        }
        // Of two readings, the smaller is mostly the right one.
        let usual = self.protocol.is_big_endian();
        let reading = |big| {
            let format = Format::fixed(width, big);
            (format, format.read(&send.bytes[place.start..]).map_or(0, |(value, _)| value))
        };
        let ((format, old), (other, other_old)) = (reading(usual), reading(!usual));
        let is_other = self.dice.chance(if other_old < old { 8 } else { 1 }, 16);
        let (format, old) = if is_other { (other, other_old) } else { (format, old) };
        let value = self.other_value(send, old, format.max());
        format.write(value, &mut send.bytes[place]);
        Some(())
    }

    pub(super) fn other_value(&mut self, send: &Send, old: u64, max: u64) -> u64 {
        let value = match self.dice.below(16) {
            0 if let Some(number) = self.dictionary.number(&mut self.dice) => number,
            0..=4 => edge_value(&mut self.dice, max),
            5..=8 => nudged(&mut self.dice, old),
            9..=11 => self.dice.magnitude(64) as u64 - 1,
            12 => self.dice.magnitude(1 << 16) as u64,
            13 => {
                let sizes = send.lengths().map(|(_, length)| length.counted()).chain([send.bytes.len() as u64]);
                (self.dice.choose(sizes).unwrap_or(0) + self.dice.below(3) as u64).wrapping_sub(1)
            }
            14 => old.wrapping_neg(),
            _ => self.dice.word(),
        };
        if value & max == old { (old ^ 1) & max } else { value & max }
    }

    pub(super) fn change_type(&mut self, send: &mut Send, donor: &Sequence) -> Option<()> {
        let old = send.get(Role::Type)?;
        let types = &self.recorded.types;
        let seen = if types.is_empty() { old } else { *self.dice.pick(types) };
        let (least, most) = (*types.first().unwrap_or(&old), *types.last().unwrap_or(&old));
        let value = match self.dice.below(16) {
            0..=1 => seen,
            2..=3 => self.dice.choose(donor.sends()).and_then(|other| other.get(Role::Type)).unwrap_or(seen),
            4..=6 => seen.wrapping_add(self.dice.below(5) as u64).wrapping_sub(2),
            7..=10 => {
                least.saturating_sub(4).wrapping_add(self.dice.below((most - least).min(256) as usize + 16) as u64)
            }
            11..=12 => nudged(&mut self.dice, old),
            13..=14 => old & !0xff | self.dice.below(256) as u64,
            _ => edge_value(&mut self.dice, u32::MAX.into()),
        };
        send.set(Role::Type, value);
        (send.get(Role::Type) != Some(old)).then_some(())
    }

    /// Copies bytes from another message, mostly to the place that they have there: so one message comes to name the
    /// object that another made.
    pub(super) fn borrow_bytes(&mut self, send: &mut Send, earlier: &[Step], donor: &Sequence) -> Option<()> {
        let source = if self.dice.one_in(2) { earlier } else { &donor.steps };
        let source = &self.dice.choose(source.iter().filter_map(Step::send))?.bytes;
        let width = if self.dice.one_in(4) { self.dice.magnitude(32) } else { *self.dice.pick(&[1, 2, 4, 4, 4, 8]) };
        let last = source.len().checked_sub(width)?;
        let place = self.pick_place(send, width)?;
        let from = match self.dice.below(4) {
            0 => self.dice.below(last + 1),
            1 => self.dice.below(last + 1) & !3,
            _ => place.start.min(last),
        };
        let (old, new) = (&mut send.bytes[place], &source[from..from + width]);
        (old != new).then(|| old.copy_from_slice(new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_of_one_bit_has_edge_values() {
        let mut dice = Dice::new(1);
        assert!((0..1000).all(|_| edge_value(&mut dice, 1) <= 1));
    }
}
