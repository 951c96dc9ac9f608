//! Steps that change or shrink shared memory behind the receiver's back.

use super::values::edge_value;
use super::{MOST_STEPS, Mutator};
use crate::alteration::{Alteration, MemoryChange};
use crate::sequence::{Descriptor, Sequence, Step};

/// One mutant in this many gets such a step, if it passes memory or the receiver is known to hand some out.
const RARITY: usize = 12;
/// Otherwise only a handler that no recording has reached might do so.
const RARITY_UNSEEN: usize = 256;
/// The most system calls that a handler is taken to make between a check and a use.
const MOST_CALLS: usize = 12;

/// Its size and its content.
fn memory(descriptor: &Descriptor) -> Option<(u64, &[u8])> {
    match descriptor {
        Descriptor::Memfd { size, content, .. } | Descriptor::File { size, content, writable: true } => {
            Some((*size, content))
        }
        _ => None,
    }
}

impl Mutator {
    /// Lets mutants change shared memory. `is_handed_out` says that the receiver was seen to pass descriptors.
    pub fn alter_shared_memory(&mut self, is_handed_out: bool) {
        self.alters = self.protocol.transport.descriptors.then_some(is_handed_out);
    }

    #[inline]
    pub(super) fn maybe_alter(&mut self, out: &mut Sequence) {
        if let Some(is_handed_out) = self.alters
            && self.dice.one_in(RARITY)
            && out.steps.len() < MOST_STEPS
        {
            self.alter(out, is_handed_out);
        }
    }

    fn alter(&mut self, out: &mut Sequence, is_handed_out: bool) -> Option<()> {
        let passes =
            |step: &Step| step.send().is_some_and(|send| send.descriptors.iter().any(|one| memory(one).is_some()));
        let first = out.steps.iter().position(passes);
        let received = match first {
            Some(_) => is_handed_out && self.dice.one_in(2),
            None => (is_handed_out || self.dice.chance(RARITY, RARITY_UNSEEN)).then_some(true)?,
        };
        // Just before a message: between it and the earlier ones, or in the midst of its handler.
        let from = first.filter(|_| !received).unwrap_or(0);
        let at =
            self.dice.choose((from.max(self.kept)..out.steps.len()).filter(|&at| out.steps[at].send().is_some()))?;
        let calls = if at == from || self.dice.one_in(3) { 1 + self.dice.magnitude(MOST_CALLS) } else { 0 };
        let known = out.steps[..at + usize::from(calls > 0)].iter().filter_map(Step::send);
        let known = known.flat_map(|send| &send.descriptors).filter_map(memory).filter(|_| !received).rev();
        let index = self.dice.magnitude(if received { 4 } else { known.clone().count() }) - 1;
        let (size, content) = known.clone().nth(index).unwrap_or((4096, &[]));
        let change = if self.dice.one_in(3) {
            MemoryChange::Resize { size: *self.dice.pick(&[0, 0, 0, size / 2, size.min(8192) / 2]) }
        } else {
            self.overwriting(size, content)
        };
        out.steps.insert(at, Step::Alter(Alteration { received, index: index as u8, calls: calls as u8, change }));
        Some(())
    }

    /// Lengths and offsets lie near the start, or where there is something other than zeros.
    fn overwriting(&mut self, size: u64, content: &[u8]) -> MemoryChange {
        let width = *self.dice.pick(&[1, 2, 4, 4, 4, 8]);
        let start = self.dice.below(content.len());
        let used = content[start..].iter().position(|&byte| byte != 0).filter(|_| self.dice.one_in(2));
        let near = self.dice.magnitude(size.min(4096) as usize) - 1;
        let offset = used.map_or(near, |ahead| start + ahead) / width * width;
        let max = u64::MAX >> (64 - 8 * width);
        let value = if self.dice.one_in(4) { self.dice.word() & max } else { edge_value(&mut self.dice, max) };
        MemoryChange::Write { offset: offset as u64, value, width: width as u8 }
    }
}
