//! Sequences to be played in order. Their buffers are used again by the next batch.

use std::borrow::Cow;
use std::ops::Range;

use ipcsnap_message::{Protocol, Sequence, Step};

use crate::feedback::kinds;
use crate::translate;

pub struct Batch {
    pub protocol: Protocol,
    /// The steps that all the sequences begin with, and their program.
    shared: Vec<Step>,
    pub prefix: Vec<u8>,
    /// What follows those in each.
    tails: Vec<Sequence>,
    pub unplayed: Range<usize>,
    /// Whether runs start from a snapshot after the shared steps.
    pub is_after_prefix: bool,
    /// Whether the snapshot may hold another batch, and another prefix.
    pub is_new: bool,
    pub has_new_prefix: bool,
}

impl Batch {
    pub fn new(protocol: &Protocol) -> Self {
        let (protocol, (shared, prefix, tails, unplayed)) = (protocol.clone(), Default::default());
        Self { protocol, shared, prefix, tails, unplayed, is_after_prefix: false, is_new: true, has_new_prefix: true }
    }

    pub fn share(&mut self, steps: &[Step], by_snapshot: bool) {
        steps.clone_into(&mut self.shared);
        translate::write_steps(steps, &mut self.prefix);
        (self.is_after_prefix, self.has_new_prefix) = (by_snapshot && !steps.is_empty(), true);
    }

    /// `fill` gives each sequence but for the shared steps.
    pub fn refill(&mut self, count: usize, fill: impl FnMut(&mut Sequence)) {
        if self.tails.len() < count {
            self.tails.resize_with(count, Sequence::default);
        }
        self.tails[..count].iter_mut().for_each(fill);
        (self.unplayed, self.is_new) = (0..count, true);
    }

    pub fn first(&self) -> Option<Cow<'_, Sequence>> {
        (self.unplayed.end > 0).then(|| self.get(0))
    }

    /// None if they share a prefix.
    pub fn whole_sequences(&self) -> &[Sequence] {
        if self.shared.is_empty() { &self.tails[..self.unplayed.end] } else { &[] }
    }

    pub fn get(&self, index: usize) -> Cow<'_, Sequence> {
        match (&self.shared[..], &self.tails[index]) {
            ([], whole) => Cow::Borrowed(whole),
            (shared, tail) => Cow::Owned(Sequence { steps: [shared, &tail.steps].concat() }),
        }
    }

    /// The kinds of the messages before the snapshot that runs start from, and whether that is all of them.
    pub fn kinds_before(&self) -> (Vec<u8>, bool) {
        let steps = if self.is_after_prefix { &self.shared[..] } else { &[] };
        let kinds = Vec::from_iter(kinds(&self.protocol, steps));
        let is_all = kinds.len() == steps.iter().filter_map(Step::send).count();
        (kinds, is_all)
    }

    /// Gives `play` what is to be played of each sequence that has not been, for as long as it returns true.
    pub fn for_unplayed(&self, mut play: impl FnMut(usize, &Sequence) -> bool) {
        let is_split = !self.shared.is_empty() && !self.is_after_prefix;
        let mut whole = Sequence { steps: if is_split { self.shared.clone() } else { Vec::new() } };
        for index in self.unplayed.clone() {
            if is_split {
                whole.steps.truncate(self.shared.len());
                whole.steps.extend_from_slice(&self.tails[index].steps);
            }
            if !play(index, if is_split { &whole } else { &self.tails[index] }) {
                break;
            }
        }
    }
}
