//! Simpler forms of a sequence, for the engine to try.

use std::cmp::Reverse;

use crate::edit::Owner;
use crate::field::Role;
use crate::framing::Framing;
use crate::protocol::Protocol;
use crate::rearrange::Rearranger;
use crate::sequence::{Send, Sequence};
use crate::spoken::Speaker;

/// Offers simpler forms of a sequence, in a fixed order, the biggest cuts first. Lengths, references and counters are
/// right in each.
pub struct Trimmer {
    framing: Framing,
    speaker: Option<Speaker>,
    best: Sequence,
    /// The cuts of `best` that are still to be offered, the next one last.
    pending: Vec<Cut>,
    offered: Option<Cut>,
}

/// Cuts are offered in their order. It runs from the end of the sequence, so that a cut that is kept does not renumber
/// those to come; and through halving sizes, so that each length is found by bisection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cut {
    Steps { count: Reverse<usize>, start: Reverse<usize> },
    Descriptor { step: usize, index: Reverse<usize> },
    Content { step: usize, index: usize },
    Tail { step: usize, owner: Owner, count: Reverse<usize> },
}

impl Trimmer {
    pub fn new(protocol: &Protocol, sequence: Sequence) -> Self {
        let mut trimmer = Self {
            framing: protocol.framing,
            speaker: protocol.speaker(),
            best: Sequence::default(),
            pending: Vec::new(),
            offered: None,
        };
        trimmer.keep(sequence);
        trimmer
    }

    /// Goes on from `candidate`, the last one offered, which proved as good as the original.
    pub fn keep(&mut self, candidate: Sequence) {
        self.best = candidate;
        self.pending = self.cuts();
        self.pending.retain(|cut| Some(*cut) > self.offered);
        self.pending.sort_unstable_by_key(|cut| Reverse(*cut));
    }

    pub fn finish(self) -> Sequence {
        self.best
    }

    fn cuts(&self) -> Vec<Cut> {
        let steps = self.best.steps.len();
        let mut cuts = Vec::new();
        for count in powers_up_to(steps.saturating_sub(1)) {
            cuts.extend(
                (0..steps).step_by(count).map(|start| Cut::Steps { count: Reverse(count), start: Reverse(start) }),
            );
        }
        for (step, send) in self.best.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.send()?))) {
            for (index, descriptor) in send.descriptors.iter().enumerate() {
                cuts.push(Cut::Descriptor { step, index: Reverse(index) });
                cuts.extend(
                    descriptor.content().filter(|content| !content.is_empty()).map(|_| Cut::Content { step, index }),
                );
            }
            let spans = send.lengths().filter(|(_, length)| !length.frame).map(|(index, _)| Owner::Span(index));
            for owner in spans.chain([Owner::Body]).filter(|_| !matches!(self.framing, Framing::Fixed(_))) {
                let counts = powers_up_to(self.tail(send, owner).len());
                cuts.extend(counts.map(|count| Cut::Tail { step, owner, count: Reverse(count) }));
            }
        }
        cuts
    }

    /// What can be cut from the end of `owner` without touching a field or another span.
    fn tail(&self, send: &Send, owner: Owner) -> std::ops::Range<usize> {
        let content = send.content(owner, &self.framing);
        let field_ends = send.fields.iter().map(|field| field.range().end);
        let others = send.lengths().filter(|(index, length)| !length.frame && Owner::Span(*index) != owner);
        let span_ends = others.map(|(_, length)| length.span()).filter(|span| span.start >= content.start);
        let ends = field_ends
            .filter(|end| *end <= content.end)
            .chain(span_ends.map(|span| span.end.min(content.end)).filter(|_| owner == Owner::Body));
        ends.fold(content.start.max(1), usize::max).min(content.end)..content.end
    }
}

impl Iterator for Trimmer {
    type Item = Sequence;

    fn next(&mut self) -> Option<Sequence> {
        let cut = self.pending.pop()?;
        self.offered = Some(cut);
        let mut candidate = self.best.clone();
        match cut {
            Cut::Steps { count: Reverse(count), start: Reverse(start) } => {
                let mut rearranger = Rearranger::default();
                rearranger.begin(&candidate);
                rearranger.remove(&mut candidate, start..self.best.steps.len().min(start + count));
                rearranger.finish(&mut candidate, &[&self.best]);
                candidate.recount(&self.best);
                self.speaker.iter_mut().for_each(|speaker| speaker.renumber(&mut candidate, &mut Vec::new()));
            }
            Cut::Descriptor { step, index: Reverse(index) } => {
                let send = candidate.steps[step].send_mut()?;
                send.descriptors.remove(index);
                send.set(Role::DescriptorCount, send.descriptors.len() as u64);
            }
            Cut::Content { step, index } => {
                *candidate.steps[step].send_mut()?.descriptors[index].content_mut()? = [].into()
            }
            Cut::Tail { step, owner, count: Reverse(count) } => {
                let send = candidate.steps[step].send_mut()?;
                let end = self.tail(send, owner).end;
                send.replace(end - count..end, &[], owner);
            }
        }
        self.speaker.iter_mut().for_each(|speaker| speaker.seal(&mut candidate));
        Some(candidate)
    }
}

fn powers_up_to(limit: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|exponent| 1 << exponent).take_while(move |power| *power <= limit)
}
