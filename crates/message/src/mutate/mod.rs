//! Mutation of sequences.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::{Protocol, Seed, Sequence, Step};

pub struct Mutator(Xoshiro256PlusPlus);

impl Mutator {
    /// `seeds` are the recorded sequences: their messages, types and replies are material for every mutation.
    pub fn new(_protocol: &Protocol, _seeds: &[Seed], seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Pass the same `out` each time: its buffers are used again.
    pub fn mutate(&mut self, parent: &Sequence, _donor: &Sequence, out: &mut Sequence) {
        out.clone_from(parent);
        let [step, at, value, ..] = self.0.next_u64().to_le_bytes();
        if let Some(Step::Send(send)) = out.steps.get_mut(usize::from(step) % parent.steps.len().max(1)) {
            let at = usize::from(at) % send.bytes.len().max(1);
            send.bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = value);
        }
    }
}

/// Offers simpler forms of a sequence, in a fixed order, the biggest cuts first.
pub struct Trimmer {
    best: Sequence,
}

impl Trimmer {
    pub fn new(_protocol: &Protocol, sequence: Sequence) -> Self {
        Self { best: sequence }
    }

    /// Goes on from `candidate`, the last one offered, which proved as good as the original.
    pub fn keep(&mut self, candidate: Sequence) {
        self.best = candidate;
    }

    pub fn finish(self) -> Sequence {
        self.best
    }
}

impl Iterator for Trimmer {
    type Item = Sequence;

    fn next(&mut self) -> Option<Sequence> {
        None
    }
}
