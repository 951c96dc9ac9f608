//! Changes to the order of the receiver's threads.

use super::{MOST_STEPS, Mutator};
use crate::sequence::{Sequence, Step};

const MOST_CHOICES: usize = 48;

impl Mutator {
    /// Most races take one or two switches, between a worker that is busy with one message and the handler of the next.
    pub(super) fn change_schedule(&mut self, out: &mut Sequence) -> Option<()> {
        let index = self.pick_message(out).filter(|_| out.steps.len() < MOST_STEPS)?;
        if self.dice.chance(3, 4) {
            let count = *self.dice.pick(&[1, 1, 1, 2, 2, 4]);
            out.steps[index..].iter_mut().filter_map(Step::send_mut).take(count).for_each(|send| send.wait = false);
        }
        let existing = (self.kept..out.steps.len()).filter(|&at| matches!(out.steps[at], Step::Schedule { .. }));
        let at = self.dice.choose(existing).filter(|_| self.dice.chance(3, 4)).unwrap_or_else(|| {
            out.steps.insert(index, Step::Schedule { choices: Vec::new() });
            index
        });
        let Step::Schedule { choices } = &mut out.steps[at] else { return None };
        let reach = 2 + self.dice.magnitude(MOST_CHOICES - 2);
        for _ in 0..*self.dice.pick(&[1, 2, 2, 2, 3, 4]) {
            let place = self.dice.below(reach);
            choices.resize(choices.len().max(place + 1), 0);
            choices[place] = if choices[place] == 0 { *self.dice.pick(&[1, 1, 1, 2, 3]) } else { 0 };
        }
        Some(())
    }
}
