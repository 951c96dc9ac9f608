//! Mutation: a few changes to the order of the steps, then a few to the content of messages.

mod alterations;
mod descriptors;
pub(crate) mod dice;
mod locate;
mod odds;
mod references;
mod schedule;
mod sizes;
mod steps;
mod strings;
mod substitute;
mod typed;
mod values;

use std::mem::discriminant;
use std::ops::Range;

use dice::Dice;
pub use locate::{Spot, Wish};
pub use odds::Recipe;
use odds::{Odds, Table};
use references::Outlet;
use typed::Typed;

use crate::dictionary::Dictionary;
use crate::edit::Owner;
use crate::field::Role;
use crate::framing::{Framing, Preamble};
use crate::protocol::Protocol;
use crate::rearrange::Rearranger;
use crate::seed::Seed;
use crate::sequence::{Send, Sequence, Step};

/// No mutation takes a sequence past these. A recorded one that is past them only shrinks.
const MOST_STEPS: usize = 512;
const LONGEST_MESSAGE: usize = 80 << 10;
const MOST_BYTES: usize = 256 << 10;

/// Seeded: the same calls give the same sequences.
pub struct Mutator {
    pub dictionary: Dictionary,
    dice: Dice,
    odds: Odds,
    recalled: Vec<substitute::Recalled>,
    rearranger: Rearranger,
    protocol: Protocol,
    recorded: Recorded,
    /// The bytes that a change is about to put into a message.
    scratch: Vec<u8>,
    /// The sequence being made, as the last round left it.
    before: Sequence,
    /// How many more bytes the sequence being made may take.
    room: usize,
    /// If the protocol has a codec. It is taken out while it is at work.
    typed: Option<Box<Typed>>,
    /// How many steps of the sequence being made are that codec's handshake.
    greeting: usize,
    may_copy_connection: bool,
    /// `None` unless steps may change shared memory; then, whether the receiver is known to hand some out.
    alters: Option<bool>,
    /// How many of its steps are to stay as they are.
    kept: usize,
}

/// What a mutation may change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Freedom {
    /// So many leading steps, fewer than there are, are left as they are. `out` must begin with them already.
    pub kept: usize,
    /// The parent makes the receiver switch between threads, so their order may matter.
    pub has_threads: bool,
}

/// What the seeds say is usual.
struct Recorded {
    seeds: Vec<Seed>,
    /// The values of the type field, sorted.
    types: Vec<u64>,
    outlets: Vec<Outlet>,
    /// The types of the messages that carried descriptors.
    carriers: Vec<u64>,
    mean_steps: usize,
    mean_message: usize,
    shortest_message: usize,
    /// Whether every message is a whole number of four-byte words.
    is_in_words: bool,
    /// One integer in this many is taken for a varint. Bodies made of varints have few zeros in a row.
    varint_rarity: usize,
}

#[derive(Clone, Copy)]
enum Change {
    Bit,
    Byte,
    Integer,
    Type,
    Resize,
    String,
    Borrow,
    Reference,
    WrongLength,
    GuessLength,
    Descriptors,
    Word,
    Recall,
}

const CHANGES: Table<Change, 13> = Table {
    first: 0,
    options: [
        (Change::Integer, 24),
        (Change::Resize, 14),
        (Change::Type, 12),
        (Change::String, 12),
        (Change::Byte, 9),
        (Change::Bit, 7),
        (Change::Descriptors, 8),
        (Change::Reference, 6),
        (Change::Borrow, 5),
        (Change::WrongLength, 5),
        (Change::GuessLength, 3),
        (Change::Word, 8),
        (Change::Recall, 8),
    ],
};

/// What is done to the steps once the messages have been changed.
#[derive(Clone, Copy)]
enum Finish {
    Nothing,
    Disturb,
    Schedule,
}

/// How many rounds of changes a sequence gets. Some bugs lie several away from anything that is new.
const ROUNDS: Table<usize, 3> = Table { first: CHANGES.end(), options: [(1, 12), (2, 3), (4, 1)] };

const FINISHES: Table<Finish, 3> =
    Table { first: ROUNDS.end(), options: [(Finish::Nothing, 20), (Finish::Disturb, 1), (Finish::Schedule, 3)] };

impl Recorded {
    fn new(seeds: &[Seed]) -> Self {
        let sends = seeds.iter().flat_map(|seed| seed.sequence.sends());
        let set =
            |values: &mut dyn Iterator<Item = u64>| Vec::from_iter(values.collect::<std::collections::BTreeSet<_>>());
        let (count, sizes) = (sends.clone().count(), sends.clone().map(|send| send.bytes.len()));
        let has_wide_integer = |send: &Send| {
            let body = &send.bytes[send.content(Owner::Body, &Framing::Writes)];
            body.array_windows().any(|three| *three == [0; 3])
        };
        Self {
            varint_rarity: if sends.clone().filter(|send| has_wide_integer(send)).count() * 4 > count { 64 } else { 3 },
            seeds: seeds.to_vec(),
            types: set(&mut sends.clone().filter_map(|send| send.get(Role::Type))),
            outlets: references::outlets(seeds),
            carriers: set(&mut sends.filter(|send| !send.descriptors.is_empty()).map(Send::message_type)),
            mean_steps: count.div_ceil(seeds.len().max(1)),
            mean_message: sizes.clone().sum::<usize>() / count.max(1),
            shortest_message: sizes.clone().min().unwrap_or(0),
            is_in_words: count > 2 && sizes.clone().all(|size| size.is_multiple_of(4)),
        }
    }
}

impl Mutator {
    /// `seeds` are the recorded sequences: their messages, types and replies are material for every mutation.
    pub fn new(protocol: &Protocol, seeds: &[Seed], seed: u64) -> Self {
        Self {
            dictionary: Dictionary::default(),
            dice: Dice::new(seed),
            odds: Odds::new(),
            recalled: Vec::new(),
            kept: 0,
            rearranger: Rearranger::default(),
            protocol: protocol.clone(),
            recorded: Recorded::new(seeds),
            scratch: Vec::new(),
            before: Sequence::default(),
            room: 0,
            typed: Typed::new(protocol, seeds),
            greeting: 0,
            may_copy_connection: true,
            alters: None,
        }
    }

    /// Pass the same `out` each time: its buffers are used again.
    pub fn mutate(&mut self, parent: &Sequence, donor: &Sequence, out: &mut Sequence) -> Recipe {
        self.mutate_within(Freedom::default(), parent, donor, out)
    }

    pub fn mutate_within(
        &mut self,
        freedom: Freedom,
        parent: &Sequence,
        donor: &Sequence,
        out: &mut Sequence,
    ) -> Recipe {
        (self.kept, self.odds.recipe) = (freedom.kept, Recipe::default());
        self.rearranger.copy_after(self.kept, parent, out);
        let size = parent.size();
        self.room = MOST_BYTES.saturating_sub(size);
        self.mend_frames(out);
        let is_bloated = size > 8 * self.recorded.mean_steps * self.recorded.mean_message + 1024;
        let is_bloated = is_bloated && self.kept == 0;
        let mut typed = self.typed.take();
        let rounds = self.odds.choose(&mut self.dice, &ROUNDS);
        let mut before = std::mem::take(&mut self.before);
        for round in 0..rounds {
            // Steps are rearranged with their references numbered as in the sequence that the round began with.
            let parent = if round == 0 {
                parent
            } else {
                self.rearranger.copy(out, &mut before);
                &before
            };
            match &mut typed {
                Some(typed) => self.mutate_typed(typed, parent, donor, out, is_bloated),
                None => self.mutate_bytes(parent, donor, out, is_bloated),
            }
        }
        self.before = before;
        if is_bloated && self.dice.one_in(2) {
            self.shrink_longest(out);
        }
        match (self.odds.choose(&mut self.dice, &FINISHES), &mut typed) {
            (Finish::Disturb, Some(typed)) => self.disturb_typed(typed, parent, donor, out),
            (Finish::Disturb, None) => drop(self.disturb(parent, donor, out)),
            (Finish::Schedule, _) if freedom.has_threads => drop(self.change_schedule(out)),
            _ => {}
        }
        self.maybe_alter(out);
        typed.iter_mut().filter(|_| !self.dice.one_in(32)).for_each(|typed| typed.seal(out));
        self.restore_kept(parent, out);
        (self.typed, self.kept) = (typed, 0);
        self.odds.recipe
    }

    /// Counters and the like are derived for the whole sequence, which may have put right what the parent has wrong.
    fn restore_kept(&mut self, parent: &Sequence, out: &mut Sequence) {
        let kept = &parent.steps[..self.kept];
        match out.steps.get_mut(..self.kept) {
            Some(steps) if steps == kept => {}
            Some(steps) if steps.iter().zip(kept).all(|(one, other)| discriminant(one) == discriminant(other)) => {
                steps.clone_from_slice(kept);
            }
            _ => self.rearranger.copy(parent, out),
        }
    }

    /// A sequence that was made so has been kept.
    pub fn reward(&mut self, recipe: Recipe) {
        self.odds.reward(recipe);
    }

    fn mutate_bytes(&mut self, parent: &Sequence, donor: &Sequence, out: &mut Sequence, is_bloated: bool) {
        let mut changes = *self.dice.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 6]);
        let mut focus = None;
        if self.dice.chance(2, 5) || self.room == MOST_BYTES {
            focus = self.rearrange(parent, donor, out, is_bloated);
            changes *= usize::from(self.dice.chance(3, 5));
        }
        for _ in 0..changes {
            // Changes to one message add up to more than as many spread over several.
            let target = focus.filter(|_| self.dice.chance(2, 3)).or_else(|| self.pick_message(out));
            let Some(index) = target else { break };
            focus = target;
            // Not every change applies to every message.
            (0..8).find_map(|_| self.change(out, index, donor));
        }
    }

    /// A wrong frame hides all later messages, so it is seldom passed on.
    fn mend_frames(&mut self, out: &mut Sequence) {
        for send in out.steps.iter_mut().skip(self.kept).filter_map(Step::send_mut) {
            if let Some((index, _)) = send.frame().filter(|(_, frame)| frame.pinned && self.dice.chance(3, 4)) {
                send.pin(index, None);
            }
        }
    }

    /// The first step worth changing: the preamble is mostly left alone, as nothing after a broken one is read.
    fn first_step(&mut self, out: &Sequence) -> usize {
        if self.greeting > 0 && !self.dice.one_in(16) {
            return self.greeting.min(out.steps.len().saturating_sub(1));
        }
        if self.protocol.preamble == Preamble::NONE || self.dice.one_in(16) {
            return 0;
        }
        let is_framed = |send: &Send| match self.protocol.framing {
            Framing::Length(_) => send.frame().is_some(),
            _ => !send.bytes.ends_with(b"\n") && send.bytes != [0],
        };
        out.steps.iter().position(|step| step.send().is_some_and(is_framed)).unwrap_or(0)
    }

    /// The steps of the sequence being made that a change may touch.
    fn free_steps(&mut self, out: &Sequence) -> Range<usize> {
        let first = if self.kept > 0 { self.kept.min(out.steps.len()) } else { self.first_step(out) };
        first..out.steps.len()
    }

    /// The index of a step that is a message. Later ones are likelier: they meet more state, and spoil less.
    fn pick_message(&mut self, out: &Sequence) -> Option<usize> {
        let steps = self.free_steps(out);
        let mut start = self.dice.within(steps.clone());
        if self.dice.one_in(3) {
            start = start.max(self.dice.within(steps));
        }
        (start..out.steps.len()).chain(self.kept..start).find(|index| out.steps[*index].send().is_some())
    }

    fn change(&mut self, out: &mut Sequence, index: usize, donor: &Sequence) -> Option<()> {
        let (earlier, later) = out.steps.split_at_mut(index);
        let send = later.first_mut()?.send_mut()?;
        match self.odds.choose(&mut self.dice, &CHANGES) {
            Change::Bit => self.flip_bit(send),
            Change::Byte => self.set_byte(send),
            Change::Integer => self.change_integer(send),
            Change::Type => self.change_type(send, donor),
            Change::Resize => self.resize(send),
            Change::String => self.change_string(send, donor),
            Change::Borrow => self.borrow_bytes(send, earlier, donor),
            Change::Reference => self.change_reference(send, earlier),
            Change::WrongLength => self.falsify_length(send),
            Change::GuessLength => self.guess_length(send),
            Change::Descriptors => self.change_descriptors(send),
            Change::Word => self.put_word(send),
            Change::Recall => self.recall(send),
        }
    }
}
