//! Putting the value that the receiver wished for in the place of the one that it found.

use std::ops::Range;

use super::locate::{Coding, Spot, Wish};
use super::strings::owner_of;
use super::{MOST_BYTES, MOST_STEPS, Mutator};
use crate::check::MAX_FIELDS;
use crate::dictionary::Source;
use crate::edit::Owner;
use crate::field::{is_printable, overlap};
use crate::sequence::{Descriptor, Reference, Send, Sequence};

const MOST_RECALLED: usize = 4096;

/// Bytes that the receiver has been seen to look for at one place in one type of message.
#[derive(PartialEq, Eq)]
pub(super) struct Recalled {
    message_type: u64,
    at: usize,
    bytes: Box<[u8]>,
}

/// A shorter value may be in a reply by chance.
const SHORTEST_TOKEN: usize = 4;

impl Mutator {
    /// `spot` is one that [`Mutator::locate`] gave for `out`. A value that is in one of the earlier `replies` is copied
    /// from there. `None` if it cannot be done.
    pub fn substitute(&mut self, out: &mut Sequence, spot: &Spot, wish: &Wish, replies: &[Vec<u8>]) -> Option<()> {
        self.within_scope(out, |mutator, out| mutator.put_wish(out, spot, wish, replies))
    }

    /// Takes a change back if it makes a sequence that the campaign may not send.
    fn within_scope(
        &mut self,
        out: &mut Sequence,
        change: impl FnOnce(&mut Self, &mut Sequence) -> Option<()>,
    ) -> Option<()> {
        let original = self.typed.as_ref().is_some_and(|typed| typed.is_narrowed()).then(|| out.clone());
        let changed = change(self, out);
        if let Some((typed, original)) = self.typed.as_mut().zip(original)
            && !typed.allows(out)
        {
            *out = original;
            return None;
        }
        changed
    }

    fn put_wish(&mut self, out: &mut Sequence, spot: &Spot, wish: &Wish, replies: &[Vec<u8>]) -> Option<()> {
        self.room = MOST_BYTES.saturating_sub(out.size());
        let earlier = out.steps.get(..spot.step)?.iter().filter_map(|step| step.send()).count();
        let (send, range) = (out.steps.get_mut(spot.step)?.send_mut()?, spot.range.clone());
        self.scratch.clear();
        match (spot.coding, wish) {
            (Coding::Number(format) | Coding::Content { format: Some(format), .. }, &Wish::Integer { wanted, .. }) => {
                self.scratch.extend_from_slice(&format.encode(wanted & format.max()));
            }
            (Coding::Hexadecimal, Wish::Integer { wanted, .. }) => {
                self.scratch.extend(format!("{wanted:0width$x}", width = range.len()).bytes());
            }
            (Coding::Size(owner), &Wish::Integer { found, wanted, .. }) => {
                let size = (range.len() as u64).checked_add(wanted)?.checked_sub(found)? as usize;
                let filler =
                    send.bytes[range.clone()].last().copied().filter(|&last| is_printable(last)).unwrap_or(b'A');
                self.scratch.extend_from_slice(&send.bytes[range.clone()]);
                self.scratch.resize(size, filler);
                (range.len() < send.bytes.len() + size).then_some(())?;
                self.put_resized(send, range, owner)?;
                return self.seal(out);
            }
            (Coding::DescriptorSize(index), Wish::Integer { wanted, .. }) => {
                let (Descriptor::Memfd { size, .. } | Descriptor::File { size, .. }) = &mut send.descriptors[index]
                else {
                    return None;
                };
                *size = Some(*wanted).filter(|&size| size <= 1 << 40)?;
                return Some(());
            }
            (_, Wish::Bytes { wanted, .. }) => self.scratch.extend_from_slice(wanted),
            _ => return None,
        }
        if spot.coding == Coding::Overwritten {
            self.scratch.resize(range.len(), 0);
        }
        if let Coding::Content { descriptor, .. } = spot.coding {
            let content = send.descriptors[descriptor].content_mut()?;
            let rest = content.get(range.start + self.scratch.len()..).unwrap_or_default();
            *content = [&content[..range.start], &self.scratch, rest].concat().into();
            return Some(());
        }
        if self.scratch.len() == range.len() {
            send.references.retain(|reference| !overlap(&reference.target(), &range));
            send.fields.retain(|field| field.length().is_none() || !overlap(&field.range(), &range));
            send.bytes[range.clone()].copy_from_slice(&self.scratch);
            refer_to_reply(send, range, replies.get(..=earlier).unwrap_or_default());
        } else {
            self.put_resized(send, range.clone(), owner_of(send, &range))?;
        }
        self.seal(out)
    }

    /// Replaces `range` with the scratch bytes, and keeps the fields and references that lie in the part they share.
    fn put_resized(&mut self, send: &mut Send, range: Range<usize>, owner: Owner) -> Option<()> {
        if self.replace_in_string(send, range.clone()).is_some() {
            return Some(());
        }
        let shared = send.bytes[range.clone()].iter().zip(&self.scratch).take_while(|(old, new)| old == new).count();
        let start = range.start + shared;
        let content = send.content(owner, &self.protocol.framing);
        (send.is_plain(&(start..start)) && content.start <= start && range.end <= content.end).then_some(())?;
        self.scratch.drain(..shared);
        self.put(send, start..range.end, owner)
    }

    fn seal(&mut self, out: &mut Sequence) -> Option<()> {
        self.typed.iter_mut().for_each(|typed| typed.seal(out));
        Some(())
    }

    /// The substitution that made `changed` has worked. What it leads to may show only with other messages or values.
    pub fn remember(&mut self, changed: &Sequence, spot: &Spot, wish: &Wish) -> Option<()> {
        match *wish {
            Wish::Integer { wanted, .. } => self.dictionary.add_number(wanted),
            Wish::Bytes { ref wanted, .. } => self.dictionary.add(Source::Comparison, wanted),
        }
        let keeps_size =
            matches!(spot.coding, Coding::Number(format) if format.is_fixed()) || spot.coding == Coding::Overwritten;
        let send =
            changed.steps.get(spot.step)?.send().filter(|_| keeps_size && self.recalled.len() < MOST_RECALLED)?;
        let bytes = send.bytes.get(spot.range.clone()).filter(|_| send.is_plain(&spot.range))?.into();
        let recalled = Recalled { message_type: send.message_type(), at: spot.range.start, bytes };
        (!self.recalled.contains(&recalled)).then(|| self.recalled.push(recalled))
    }

    pub(super) fn recall(&mut self, send: &mut Send) -> Option<()> {
        let (own, start) = (send.message_type(), self.dice.below(self.recalled.len()));
        let mut some = self.recalled[start..].iter().chain(&self.recalled[..start]).take(32);
        let any_type = self.dice.one_in(4);
        let Recalled { at, bytes, .. } = some.find(|recalled| any_type || recalled.message_type == own)?;
        let range = *at..at + bytes.len();
        (send.is_plain(&range) && send.bytes[range.clone()] != **bytes)
            .then(|| send.bytes[range].copy_from_slice(bytes))
    }

    /// Sends the message at `step` once more, right after it.
    pub fn say_again(&mut self, out: &mut Sequence, step: usize) -> Option<()> {
        self.within_scope(out, |mutator, out| mutator.repeat_once(out, step))
    }

    fn repeat_once(&mut self, out: &mut Sequence, step: usize) -> Option<()> {
        (out.steps.len() < MOST_STEPS && out.size() + out.steps.get(step)?.send()?.size() <= MOST_BYTES)
            .then_some(())?;
        let original = out.clone();
        self.rearranger.begin(out);
        self.rearranger.repeat(out, step + 1, step..step + 1, 1);
        self.rearranger.finish(out, &[&original]);
        out.recount(&original);
        self.seal(out)
    }
}

/// A token would be another on a later launch, or after other messages.
fn refer_to_reply(send: &mut Send, range: Range<usize>, replies: &[Vec<u8>]) -> Option<()> {
    let token = &send.bytes[range.clone()];
    (token.len() >= SHORTEST_TOKEN && send.is_plain(&range) && send.references.len() < MAX_FIELDS).then_some(())?;
    let place = |(reply, bytes): (usize, &Vec<u8>)| {
        Some((reply, bytes.windows(token.len()).position(|window| window == token)?))
    };
    let (reply, from) = replies.iter().enumerate().rev().find_map(place)?;
    send.refer(Reference::new(reply, from, range));
    Some(())
}
