//! Inserting, removing and moving steps, so that references, counters and connections stay right.
//!
//! While steps move, a reference holds the label of its producer instead of the number of a reply. A label is the
//! message's number in the sequence that it came from, with that sequence's index among the sources above it. Source 0
//! is the sequence being changed, whose references therefore are labels already.

use std::ops::Range;

use crate::field::Role;
use crate::sequence::{Send, Sequence, Step};

const SOURCE_SHIFT: u32 = 16;
/// Spare messages beyond this many are freed.
const MOST_SPARES: usize = 1024;

#[derive(Default)]
pub(crate) struct Rearranger {
    /// One for each step; 0 for those that are no message.
    labels: Vec<u32>,
    /// Removed messages, kept for their buffers.
    spares: Vec<Send>,
}

impl Rearranger {
    /// Makes `out` equal to `source` without freeing a buffer.
    pub fn copy(&mut self, source: &Sequence, out: &mut Sequence) {
        self.copy_after(0, source, out);
    }

    /// The same where so many steps are equal already.
    pub fn copy_after(&mut self, equal: usize, source: &Sequence, out: &mut Sequence) {
        while out.steps.len() > source.steps.len() {
            self.recycle(out.steps.pop());
        }
        for (index, step) in source.steps.iter().enumerate().skip(equal) {
            match (out.steps.get_mut(index), step) {
                (Some(Step::Send(old)), Step::Send(send)) => old.clone_from(send),
                (Some(old), _) => {
                    let old = std::mem::replace(old, self.duplicate(step));
                    self.recycle(Some(old));
                }
                (None, _) => out.steps.push(self.duplicate(step)),
            }
        }
    }

    pub fn spare(&mut self) -> Send {
        self.spares.pop().unwrap_or_else(|| Send::new(Vec::new()))
    }

    fn duplicate(&mut self, step: &Step) -> Step {
        let Step::Send(send) = step else { return step.clone() };
        let mut copy = self.spare();
        copy.clone_from(send);
        Step::Send(copy)
    }

    pub fn recycle(&mut self, step: Option<Step>) {
        if let Some(Step::Send(send)) = step.filter(|_| self.spares.len() < MOST_SPARES) {
            self.spares.push(send);
        }
    }

    /// Comes before the changes, and [`Self::finish`] after them.
    pub fn begin(&mut self, out: &Sequence) {
        self.labels.clear();
        self.labels.extend(labels(out, 0));
    }

    /// A step that no reference names yet.
    pub fn insert(&mut self, out: &mut Sequence, at: usize, step: Step) {
        out.steps.insert(at, step);
        self.labels.insert(at, 0);
    }

    /// Inserts `steps` of `sources[source]`.
    pub fn import(&mut self, out: &mut Sequence, at: usize, sources: &[&Sequence], source: usize, steps: Range<usize>) {
        let base = (source as u32) << SOURCE_SHIFT;
        let labelled = sources[source].steps.iter().zip(labels(sources[source], base));
        for (step, label) in labelled.take(steps.end).skip(steps.start) {
            let mut step = self.duplicate(step);
            let references = step.send_mut().into_iter().flat_map(|send| &mut send.references);
            references.filter(|reference| reference.reply != 0).for_each(|reference| reference.reply |= base);
            out.steps.push(step);
            self.labels.push(label);
        }
        self.rotate(out, at..out.steps.len(), steps.len());
    }

    /// Inserts `steps` at `at`, `times` over. References follow the latest copy of their producer.
    pub fn repeat(&mut self, out: &mut Sequence, at: usize, steps: Range<usize>, times: usize) {
        for index in (0..times).flat_map(|_| steps.clone()) {
            let step = self.duplicate(&out.steps[index]);
            out.steps.push(step);
            self.labels.push(self.labels[index]);
        }
        self.rotate(out, at..out.steps.len(), steps.len() * times);
    }

    /// Moves the last `count` of `steps` before the others.
    pub fn rotate(&mut self, out: &mut Sequence, steps: Range<usize>, count: usize) {
        out.steps[steps.clone()].rotate_right(count);
        self.labels[steps].rotate_right(count);
    }

    pub fn remove(&mut self, out: &mut Sequence, steps: Range<usize>) {
        self.labels.drain(steps.clone());
        out.steps.drain(steps).for_each(|step| self.recycle(Some(step)));
    }

    /// Numbers the references again. One whose producer is gone takes the latest earlier message of the same type, and
    /// is dropped if there is none. A step on a connection that is not open yet moves to the newest one.
    pub fn finish(&self, out: &mut Sequence, sources: &[&Sequence]) {
        let mut newest = 0u8;
        for index in 0..out.steps.len() {
            let (earlier, [step, ..]) = out.steps.split_at_mut(index) else { break };
            match step.connection_mut() {
                Some(connection) => *connection = newest.min(*connection),
                None => newest = newest.saturating_add((*step == Step::Connect).into()),
            }
            let Step::Send(send) = step else { continue };
            send.references.retain_mut(|reference| {
                let label = reference.reply;
                if label == 0 {
                    return true;
                }
                let producer = self.labels[..index].iter().rposition(|other| *other == label).or_else(|| {
                    let source = sources.get((label >> SOURCE_SHIFT) as usize)?;
                    let wanted = source.producer(label & ((1 << SOURCE_SHIFT) - 1))?.message_type();
                    earlier.iter().rposition(|step| step.send().is_some_and(|send| send.message_type() == wanted))
                });
                reference.reply =
                    producer.map_or(0, |last| earlier[..=last].iter().filter_map(Step::send).count()) as u32;
                producer.is_some()
            });
        }
    }
}

fn labels(sequence: &Sequence, base: u32) -> impl Iterator<Item = u32> {
    sequence.steps.iter().scan(base, |last, step| {
        Some(step.send().map_or(0, |_| {
            *last += 1;
            *last
        }))
    })
}

impl Sequence {
    /// Removes the other steps, and says whether there were any.
    pub(crate) fn keep_steps(&mut self, mut is_kept: impl FnMut(&Step) -> bool) -> bool {
        let (original, mut rearranger) = (self.clone(), Rearranger::default());
        rearranger.begin(self);
        for (index, _) in original.steps.iter().enumerate().rev().filter(|(_, step)| !is_kept(step)) {
            rearranger.remove(self, index..index + 1);
        }
        if self.steps.len() == original.steps.len() {
            return false;
        }
        rearranger.finish(self, &[&original]);
        self.recount(&original);
        true
    }

    /// Makes the counters of each connection count up from the first one of `original`.
    pub(crate) fn recount(&mut self, original: &Self) {
        let Some(first) = original.sends().find_map(|send| send.get(Role::Counter)) else { return };
        for connection in 0..=self.sends().map(|send| send.connection).max().unwrap_or(0) {
            let mut next = first;
            for send in self.sends_mut().filter(|send| send.connection == connection) {
                next = next.wrapping_add(send.set(Role::Counter, next).into());
            }
        }
    }
}
