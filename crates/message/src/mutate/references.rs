//! Changes to references: another producer, no producer, or a new reference where the recording had none.

use super::Mutator;
use crate::check::MAX_FIELDS;
use crate::edit::Owner;
use crate::seed::Seed;
use crate::sequence::{Reference, Send, Step};

/// A place in replies from which the recorded sender took a value, and where it put it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Outlet {
    /// The type of the message that is answered so; `None` for reply 0.
    producer: Option<u64>,
    from: u32,
    to: u32,
    width: u32,
}

pub(super) fn outlets(seeds: &[Seed]) -> Vec<Outlet> {
    let mut outlets = Vec::new();
    for sequence in seeds.iter().map(|seed| &seed.sequence) {
        for &Reference { reply, from, to, width } in sequence.sends().flat_map(|send| &send.references) {
            outlets.push(Outlet { producer: sequence.producer(reply).map(Send::message_type), from, to, width });
        }
    }
    outlets.sort_unstable();
    outlets.dedup();
    outlets
}

impl Mutator {
    pub(super) fn change_reference(&mut self, send: &mut Send, earlier: &[Step]) -> Option<()> {
        let earlier = earlier.iter().filter_map(Step::send);
        if send.references.is_empty() || self.dice.one_in(4) {
            return self.add_reference(send, earlier);
        }
        let index = self.dice.below(send.references.len());
        let reference = &mut send.references[index];
        if self.dice.one_in(4) {
            // What is left is the recorded value: stale, or another's.
            let place = self.dice.within(reference.target());
            send.references.remove(index);
            if self.dice.one_in(2) && send.is_plain(&(place..place + 1)) {
                send.bytes[place] ^= 1 << self.dice.below(8);
            }
            return Some(());
        }
        let producer = earlier.clone().nth((reference.reply as usize).wrapping_sub(1));
        let wanted = producer.map(Send::message_type).filter(|_| self.dice.chance(3, 4));
        let others = earlier.zip(1..).filter(|(other, reply)| {
            *reply != reference.reply && wanted.is_none_or(|wanted| other.message_type() == wanted)
        });
        reference.reply = self.dice.choose(others)?.1;
        Some(())
    }

    fn add_reference<'a>(&mut self, send: &mut Send, earlier: impl Iterator<Item = &'a Send> + Clone) -> Option<()> {
        let outlets = &self.recorded.outlets;
        let body = send.content(Owner::Body, &self.protocol.framing).start;
        let (reply, from, to, width) = if !outlets.is_empty() && self.dice.chance(7, 8) {
            let Outlet { producer, from, to, width } = *self.dice.pick(outlets);
            let producers = earlier.zip(1..).filter(|(other, _)| Some(other.message_type()) == producer);
            let reply = if producer.is_some() { self.dice.choose(producers)?.1 } else { 0 };
            (reply, from as usize, to as usize, width as usize)
        } else {
            // A handle that the recorded sender never used is likely one of the first words of a reply.
            let width = *self.dice.pick(&[4, 4, 4, 8]);
            (self.dice.below(earlier.count() + 1), body + 4 * self.dice.below(3), body, width)
        };
        let to = match self.dice.below(4) {
            0 => body + self.dice.below(send.bytes.len().saturating_sub(body).min(32)),
            1 => to + width * self.dice.within(1..3),
            _ => to,
        };
        let missing = (to + width).saturating_sub(send.bytes.len());
        if (1..=2 * width).contains(&missing) && self.may_resize() {
            self.scratch.clear();
            self.scratch.resize(missing, 0);
            let end = send.content(Owner::Body, &self.protocol.framing).end;
            self.put(send, end..end, Owner::Body)?;
        }
        let target = to..to + width;
        let fits = target.end <= send.content(Owner::Body, &self.protocol.framing).end && send.is_plain(&target);
        (fits && send.references.len() < MAX_FIELDS).then(|| send.refer(Reference::new(reply, from, target)))
    }
}
