//! Makes a sequence as small and plain as it can be while something still holds of it.

use std::ops::Range;

use crate::codec::Tree;
use crate::edit::Owner;
use crate::framing::Framing;
use crate::protocol::Protocol;
use crate::sequence::{Descriptor, Send, Sequence, Step};
use crate::spoken::Speaker;
use crate::trim::Trimmer;

/// A range is tried whole, then in halves, and so on down to this many pieces.
const MOST_PIECES: usize = 32;

/// `holds` is asked of each candidate. Once it answers `None`, the method that asked returns.
pub struct Minimizer<'a> {
    protocol: &'a Protocol,
    speaker: Option<Speaker>,
    pub best: Sequence,
}

type Holds<'a> = &'a mut dyn FnMut(&Sequence) -> Option<bool>;

impl<'a> Minimizer<'a> {
    pub fn new(protocol: &'a Protocol, sequence: Sequence) -> Self {
        Self { protocol, speaker: protocol.speaker(), best: sequence }
    }

    /// Until no step can be removed.
    pub fn remove_steps(&mut self, holds: Holds) -> Option<()> {
        loop {
            let before = self.best.steps.len();
            self.trim(holds, true)?;
            if self.best.steps.len() == before {
                return Some(());
            }
        }
    }

    /// Removes steps and descriptors, and shortens strings and bodies from their ends.
    pub fn shorten(&mut self, holds: Holds) -> Option<()> {
        self.trim(holds, false)
    }

    fn trim(&mut self, holds: Holds, only_steps: bool) -> Option<()> {
        let mut trimmer = Trimmer::new(self.protocol, self.best.clone());
        while let Some(candidate) = trimmer.next() {
            if only_steps && candidate.steps.len() == self.best.steps.len() {
                break;
            }
            if holds(&candidate)? {
                self.best = candidate.clone();
                trimmer.keep(candidate);
            }
        }
        Some(())
    }

    /// Cuts bytes from the middle, makes the rest zeros, and makes steps and descriptors plain. The last step
    /// comes first, as it is the one that matters most to a reader.
    pub fn simplify(&mut self, holds: Holds) -> Option<()> {
        for index in (0..self.best.steps.len()).rev() {
            self.simplify_step(holds, index)?;
            let Some(send) = self.best.steps[index].send() else { continue };
            for descriptor in 0..send.descriptors.len() {
                self.simplify_descriptor(holds, index, descriptor)?;
            }
            for owner in self.owners(index) {
                self.cut_within(holds, index, owner)?;
            }
            self.clear_bytes(holds, index)?;
        }
        Some(())
    }

    fn simplify_step(&mut self, holds: Holds, index: usize) -> Option<()> {
        let plainer = |step: &mut Step| match step {
            Step::Send(send) => send.wait = true,
            Step::Alter(alteration) => alteration.calls = 0,
            Step::Advance { nanoseconds } if *nanoseconds >= 2_000_000_000 => {
                *nanoseconds = *nanoseconds / 2_000_000_000 * 1_000_000_000
            }
            _ => {}
        };
        while self.attempt(holds, index, plainer)? {}
        Some(())
    }

    fn simplify_descriptor(&mut self, holds: Holds, index: usize, descriptor: usize) -> Option<()> {
        let changes: [fn(&mut Descriptor); 4] = [
            |one| *one = Descriptor::Null,
            |one| {
                if let Descriptor::Memfd { seals, .. } = one {
                    *seals = 0;
                }
            },
            |one| {
                if let Descriptor::Memfd { size, .. } | Descriptor::File { size, .. } = one {
                    *size /= 2;
                }
            },
            |one| one.content_mut().into_iter().for_each(|content| *content = content[..content.len() / 2].into()),
        ];
        for change in changes {
            while self.attempt_on_message(holds, index, |send| change(&mut send.descriptors[descriptor]))? {}
        }
        Some(())
    }

    fn owners(&self, index: usize) -> Vec<Owner> {
        let send = self.best.steps[index].send().filter(|_| !matches!(self.protocol.framing, Framing::Fixed(_)));
        send.map_or(Vec::new(), Send::owners)
    }

    fn cut_within(&mut self, holds: Holds, index: usize, owner: Owner) -> Option<()> {
        let framing = self.protocol.framing;
        // From the end, so that a cut moves nothing that is still to be tried.
        let content = |best: &Sequence| best.steps[index].send().map_or(0..0, |send| send.content(owner, &framing));
        for size in piece_sizes(content(&self.best).len()) {
            for piece in pieces(content(&self.best), size).rev() {
                self.attempt_on_message(holds, index, |send| {
                    if send.is_plain(&piece) && send.is_directly_in(owner, &piece) && piece.len() < send.bytes.len() {
                        send.replace(piece.clone(), &[], owner);
                    }
                })?;
            }
        }
        Some(())
    }

    fn clear_bytes(&mut self, holds: Holds, index: usize) -> Option<()> {
        let body = self.best.steps[index].send()?.content(Owner::Body, &self.protocol.framing);
        for piece in piece_sizes(body.len()).flat_map(|size| pieces(body.clone(), size)) {
            self.attempt_on_message(holds, index, |send| {
                if send.is_plain(&piece) {
                    send.bytes[piece.clone()].fill(0);
                }
            })?;
        }
        Some(())
    }

    fn attempt_on_message(&mut self, holds: Holds, index: usize, change: impl Fn(&mut Send)) -> Option<bool> {
        self.attempt(holds, index, |step| step.send_mut().into_iter().for_each(&change))
    }

    /// Whether the step was changed for good. A message that its protocol could read stays one.
    fn attempt(&mut self, holds: Holds, index: usize, change: impl Fn(&mut Step)) -> Option<bool> {
        let mut step = self.best.steps[index].clone();
        change(&mut step);
        if step == self.best.steps[index] {
            return Some(false);
        }
        let mut candidate = self.best.clone();
        candidate.steps[index] = step;
        self.speaker.iter_mut().for_each(|speaker| speaker.seal(&mut candidate));
        let is_kept = candidate != self.best
            && self.is_readable(&candidate.steps[index]) >= self.is_readable(&self.best.steps[index])
            && holds(&candidate)?;
        if is_kept {
            self.best = candidate;
        }
        Some(is_kept)
    }

    fn is_readable(&self, step: &Step) -> bool {
        let (Some(speaker), Some(send)) = (&self.speaker, step.send()) else { return true };
        speaker.decode(send, speaker.form_of(send), &mut Tree::default()).is_ok()
    }
}

impl Send {
    /// The counted strings and the body, the innermost first.
    pub(crate) fn owners(&self) -> Vec<Owner> {
        let mut spans = Vec::from_iter(self.lengths().filter(|(_, length)| !length.frame));
        spans.sort_by_key(|(_, length)| length.counted());
        spans.into_iter().map(|(index, _)| Owner::Span(index)).chain([Owner::Body]).collect()
    }

    /// Whether no span within `owner` holds `range`.
    pub(crate) fn is_directly_in(&self, owner: Owner, range: &Range<usize>) -> bool {
        let holds = |owner: &Owner| match *owner {
            Owner::Span(index) => {
                self.fields[index].length().is_some_and(|length| length.span().contains(&range.start))
            }
            Owner::Body => true,
        };
        self.owners().into_iter().find(holds) == Some(owner)
    }
}

fn piece_sizes(length: usize) -> impl Iterator<Item = usize> {
    let sizes = std::iter::successors(Some(length.next_power_of_two()), |size| Some(size / 2));
    sizes.take_while(move |&size| size > 0 && size * MOST_PIECES >= length)
}

fn pieces(range: Range<usize>, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}
