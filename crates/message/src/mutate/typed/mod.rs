//! Mutation with a codec: generated messages, and changes to the typed values of one message at a time.
//!
//! Only a message that is about to change is decoded. The others are followed by their marked fields.

mod generate;
mod handles;
mod nodes;
mod plan;

use plan::Plan;

use super::Mutator;
use super::odds::Table;
use super::steps::MOVES;
use crate::codec::Tree;
use crate::protocol::Protocol;
use crate::seed::Seed;
use crate::sequence::Sequence;
use crate::spoken::Speaker;

pub(super) struct Typed {
    speaker: Speaker,
    plan: Plan,
    /// The message being changed or made, and one that it borrows from.
    tree: Tree,
    other: Tree,
    orphans: Vec<usize>,
    /// How much of the handshake lies before the boundary.
    greeted: usize,
    /// Whether handles may be wrong on purpose.
    is_wild: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Generate,
    Insert,
    Rearrange,
    Change,
}

const STARTS: Table<Start, 4> = Table {
    first: MOVES.end(),
    options: [(Start::Generate, 1), (Start::Insert, 8), (Start::Rearrange, 7), (Start::Change, 16)],
};

impl Typed {
    pub fn new(protocol: &Protocol, seeds: &[Seed]) -> Option<Box<Self>> {
        let (mut speaker, mut tree) = (protocol.speaker()?, Tree::default());
        plan::learn_outlets(&mut speaker, seeds, &mut tree);
        Some(Box::new(Self {
            plan: Plan::new(&speaker, &mut tree),
            greeted: protocol.spoken.as_ref()?.start.greeted as usize,
            speaker,
            tree,
            other: Tree::default(),
            orphans: Vec::new(),
            is_wild: false,
        }))
    }

    /// Makes derived fields right.
    pub fn seal(&mut self, sequence: &mut Sequence) {
        self.speaker.seal(sequence);
    }

    pub fn is_narrowed(&self) -> bool {
        self.speaker.allowed.is_narrowed()
    }

    /// Whether the campaign's scope has room for it.
    pub fn allows(&mut self, sequence: &Sequence) -> bool {
        (!self.speaker.allowed.is_single || sequence.sends().count() <= 1)
            && sequence.sends().all(|send| self.speaker.allows(send, &mut self.tree))
    }

    /// How many leading steps are the handshake.
    fn greeting(&self, sequence: &Sequence) -> usize {
        self.speaker.greeting(sequence.steps.iter().map_while(|step| step.send())).0
    }
}

impl Mutator {
    /// Makes a valid sequence from the protocol alone: what is left of the handshake, then a few messages, each after
    /// those that make its resources. With no codec it is empty.
    pub fn generate(&mut self, out: &mut Sequence) {
        self.rearranger.copy(&Sequence::default(), out);
        let Some(mut typed) = self.typed.take() else { return };
        (self.room, typed.is_wild) = (super::MOST_BYTES, false);
        self.generate_whole(&mut typed, out);
        self.typed = Some(typed);
    }

    /// `out` is a copy of `parent`.
    pub(super) fn mutate_typed(
        &mut self,
        typed: &mut Typed,
        parent: &Sequence,
        donor: &Sequence,
        out: &mut Sequence,
        is_bloated: bool,
    ) {
        typed.is_wild = true;
        self.greeting = typed.greeting(out);
        let is_long = is_bloated || out.steps.len() > self.kept + 2 * self.recorded.mean_steps + 24;
        let mut changes = *self.dice.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 5]);
        let mut focus = None;
        let is_empty = self.greeting == out.steps.len();
        let choice = match is_empty {
            true => Start::Insert,
            false if typed.speaker.allowed.is_single => Start::Change,
            false => self.odds.choose(&mut self.dice, &STARTS),
        };
        match choice {
            Start::Generate if self.kept == 0 => {
                self.rearranger.copy(&Sequence::default(), out);
                self.generate_whole(typed, out);
            }
            Start::Insert if !is_long || is_empty || self.dice.one_in(8) => {
                focus = self.insert_generated(typed, parent, out)
            }
            Start::Generate | Start::Insert | Start::Rearrange => {
                focus = self.rearrange(parent, donor, out, is_bloated);
                if !self.renumber(typed, parent, out) {
                    focus = None;
                }
            }
            Start::Change => {}
        }
        changes *= usize::from(choice == Start::Change || self.dice.chance(2, 5));
        for _ in 0..changes {
            // A message may have no value to change.
            for _ in 0..3 {
                let Some(index) = focus.filter(|_| self.dice.chance(2, 3)).or_else(|| self.pick_message(out)) else {
                    break;
                };
                let is_changed = if self.dice.one_in(12) { None } else { self.change_typed(typed, out, index, donor) };
                let is_changed = is_changed.unwrap_or_else(|| (0..8).any(|_| self.change(out, index, donor).is_some()));
                focus = is_changed.then_some(index);
                if is_changed {
                    break;
                }
            }
        }
        // A change to its bytes may have given a message another type.
        if typed.is_narrowed() && !typed.allows(out) {
            self.rearranger.copy(parent, out);
        }
    }

    pub(super) fn disturb_typed(&mut self, typed: &mut Typed, parent: &Sequence, donor: &Sequence, out: &mut Sequence) {
        if typed.speaker.allowed.is_single {
            return;
        }
        // A copy of the start of a sequence makes no connection whose handshake lies before the boundary.
        self.may_copy_connection = typed.greeted == 0;
        if self.protocol.transport.listening && self.dice.one_in(4) {
            self.generate_connection(typed, out);
        } else {
            self.disturb(parent, donor, out);
        }
    }

    /// Mends the sender's own handles after steps were moved, and says whether every step kept its place.
    fn renumber(&mut self, typed: &mut Typed, parent: &Sequence, out: &mut Sequence) -> bool {
        if !typed.plan.has_numbered || self.dice.one_in(32) {
            return true;
        }
        typed.speaker.renumber(out, &mut typed.orphans);
        if typed.orphans.is_empty() || typed.orphans.len() == out.steps.len() {
            return true;
        }
        self.rearranger.begin(out);
        typed.orphans.iter().rev().for_each(|index| self.rearranger.remove(out, *index..index + 1));
        self.rearranger.finish(out, &[]);
        out.recount(parent);
        false
    }
}
