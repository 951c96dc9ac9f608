//! The sequences worth mutating, and whose turn it is.
//!
//! Most turns go by stride scheduling: each entry is charged for the work that its turn did, less if it is
//! promising, and the one that has been charged least goes next. Work is counted, never timed, so the order repeats.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use ipcsnap_message::Sequence;
use ipcsnap_snapshot::Block;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const RUNS_PER_TURN: u64 = 128;
/// What a run costs besides its calls.
pub const COST_OF_RESET: u64 = 16;
/// From this many steps on, most of an entry's turns change only its last ones. Such a turn is longer, to pay for
/// the snapshot after its prefix.
const LONG_SEQUENCE: usize = 12;
const RUNS_PER_PREFIX: u64 = 512;
/// A run that is cut off by the timeout, or uses up its stack or memory, takes about as long as this many others.
const RUNS_PER_TIMEOUT: u64 = 1000;
/// An entry that has been there for a tenth of the campaign gets ten times its share, and so on up to this.
const MAX_CATCH_UP: f64 = 16.0;

#[derive(Default)]
pub struct Entry {
    /// The number in its file's name.
    pub id: usize,
    pub sequence: Sequence,
    pub is_seed: bool,
    /// How many mutated entries lie between it and a seed.
    pub depth: u32,
    pub cost: u64,
    pub messages_read: u32,
    /// The receiver switched between threads.
    pub has_threads: bool,
    /// It passes comparisons that others fail, though it has no block of its own.
    pub is_deep: bool,
    /// Its last reply does not look like an error.
    pub ends_well: bool,
    /// The receiver exited or hung up.
    pub rejected: bool,
    /// `None` for a seed that faults.
    pub fingerprint: Option<Fingerprint>,
    pub unstable: bool,
    /// How long one run took. It sets timeouts and the size of batches, and never the order.
    pub time: Duration,
}

/// Hashes of what a run did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    /// Its replies and its end.
    pub outcome: u64,
    pub blocks: u64,
}

impl Entry {
    fn cost_after(&self, kept: usize) -> u64 {
        self.cost - self.cost * kept as u64 / self.sequence.steps.len().max(1) as u64
    }

    /// Parsers have many ways to fail, so such entries are often most of the queue, and little lies behind them.
    fn is_dead_end(&self) -> bool {
        self.rejected && self.messages_read <= 1
    }
}

#[derive(Default)]
struct Standing {
    /// The blocks that no earlier entry hit.
    discoveries: Vec<Block>,
    /// How many turns the queue had given before it came.
    added_at: u64,
    turns: u64,
    /// Turns outside the stride order that it must sit out, for its timeouts or for costing more than a seed.
    suspended: u64,
}

#[derive(Clone, Copy)]
pub struct Turn {
    pub parent: usize,
    /// How many of its steps all the mutants share.
    pub kept: usize,
    pub runs: u64,
    /// About what they will cost.
    pub work: u64,
    /// Entries found during a turn are no donors in it, so it does not matter how it is cut into batches.
    donors: usize,
    by_stride: bool,
}

pub struct Queue {
    entries: Vec<Entry>,
    standings: Vec<Standing>,
    seeds: Vec<usize>,
    /// How many entries have a block of their own, and how many of those hit each block.
    discoverers: u32,
    holders: HashMap<Block, u32>,
    /// How many of those are hit counts.
    counts: usize,
    charges: BinaryHeap<Reverse<(u64, usize)>>,
    /// The charge of the entry that went last, at which new ones start.
    level: u64,
    total_cost: u64,
    seed_cost: u64,
    turns: u64,
    random: Xoshiro256PlusPlus,
}

impl Queue {
    pub fn new(seed: u64) -> Self {
        Self {
            entries: Vec::new(),
            standings: Vec::new(),
            seeds: Vec::new(),
            discoverers: 0,
            holders: HashMap::new(),
            counts: 0,
            charges: BinaryHeap::new(),
            level: 0,
            total_cost: 0,
            seed_cost: 0,
            turns: 0,
            // The mutator starts from the same seed.
            random: Xoshiro256PlusPlus::seed_from_u64(!seed),
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn mark_unstable(&mut self, index: usize) {
        self.entries[index].unstable = true;
    }

    /// How many entries hit it.
    pub fn holders(&self, block: Block) -> u32 {
        self.holders.get(&block).copied().unwrap_or(0)
    }

    pub fn block_count(&self) -> usize {
        self.holders.len() - self.counts
    }

    pub fn has_counts(&self) -> bool {
        self.counts > 0
    }

    pub fn turns(&self) -> u64 {
        self.turns
    }

    /// How many entries have not had a turn.
    pub fn pending(&self) -> usize {
        self.standings.iter().filter(|standing| standing.turns == 0).count()
    }

    /// The percentage of entries that have always run the same way.
    pub fn stability(&self) -> f64 {
        let unstable = self.entries.iter().filter(|entry| entry.unstable).count();
        100.0 - 100.0 * unstable as f64 / self.entries.len().max(1) as f64
    }

    pub fn add(&mut self, entry: Entry, blocks: &[Block]) {
        let mut discoveries = Vec::new();
        let is_discoverer = blocks.iter().any(|block| !self.holders.contains_key(block));
        for &block in blocks.iter().filter(|_| is_discoverer) {
            let holders = self.holders.entry(block).or_default();
            *holders += 1;
            if *holders == 1 {
                self.counts += usize::from(block.is_count());
                discoveries.push(block);
            }
        }
        self.discoverers += u32::from(is_discoverer);
        let index = self.entries.len();
        if entry.is_seed {
            self.seeds.push(index);
            self.seed_cost += entry.cost;
        }
        self.total_cost += entry.cost;
        self.charges.push(Reverse((self.level, index)));
        self.standings.push(Standing { discoveries, added_at: self.turns, ..Standing::default() });
        self.entries.push(entry);
    }

    /// Blocks have no hit counts, so state that a long conversation builds up earns an entry nothing. One turn in four
    /// therefore goes to a seed or to a long conversation, whatever it has been charged.
    pub fn begin_turn(&mut self) -> Turn {
        self.turns += 1;
        let reserved = match self.turns % 8 {
            0 if !self.seeds.is_empty() => Some(self.seeds[(self.turns / 8) as usize % self.seeds.len()]),
            4 => self.long_conversation(),
            _ => None,
        };
        let reserved = reserved.filter(|&index| {
            let suspended = &mut self.standings[index].suspended;
            std::mem::replace(suspended, suspended.saturating_sub(1)) == 0
        });
        let parent = reserved.unwrap_or_else(|| {
            let Reverse((charge, index)) = self.charges.pop().expect("the queue has an entry between turns");
            self.level = charge;
            index
        });
        let kept = self.choose_prefix(parent);
        let (entry, runs) = (&self.entries[parent], if kept > 0 { RUNS_PER_PREFIX } else { RUNS_PER_TURN });
        let work = runs * (COST_OF_RESET + entry.cost_after(kept));
        Turn { parent, kept, runs, work, donors: self.entries.len(), by_stride: reserved.is_none() }
    }

    /// A trimmed entry needs all its steps for what the last ones do, so a change to an early one mostly loses that.
    fn choose_prefix(&mut self, index: usize) -> usize {
        let steps = &self.entries[index].sequence.steps;
        if steps.len() < LONG_SEQUENCE || self.random.random_ratio(1, 8) {
            return 0;
        }
        let reach = [1, 1, 1, 2, 2, 4, 4, steps.len() / 2][self.random.random_range(0..8)];
        let most = steps.len() - self.random.random_range(1..=reach);
        // The receiver is idle only after a message that is waited for.
        steps[..most].iter().rposition(|step| step.send().is_some_and(|send| send.wait)).map_or(0, |last| last + 1)
    }

    /// Of a few entries, the one that the receiver read most of.
    fn long_conversation(&mut self) -> Option<usize> {
        let drawn = [(); 6].map(|()| self.random.random_range(0..self.entries.len()));
        drawn.into_iter().max_by_key(|&index| self.entries[index].messages_read)
    }

    /// The turn's parent, and another entry to take messages from.
    pub fn parent_and_donor(&mut self, turn: Turn) -> (&Sequence, &Sequence) {
        let mut draw = || &self.entries[self.random.random_range(0..turn.donors)];
        let donor = Some(draw()).filter(|donor| donor.ends_well && !donor.is_dead_end()).unwrap_or_else(draw);
        (&self.entries[turn.parent].sequence, &donor.sequence)
    }

    pub fn end_turn(&mut self, turn: Turn, timeouts: u64) {
        let lost_runs = timeouts * RUNS_PER_TIMEOUT;
        self.standings[turn.parent].turns += 1;
        if !turn.by_stride {
            let seeds_worth = self.entries[turn.parent].cost_after(turn.kept) * (turn.runs / RUNS_PER_TURN)
                / self.mean_seed_cost().unwrap_or(u64::MAX);
            self.standings[turn.parent].suspended = seeds_worth.saturating_sub(1) + lost_runs / RUNS_PER_TURN;
            return;
        }
        // A mutant costs more than a tiny parent does: it has a reset, and messages from others.
        let cost = 1.0 + self.entries[turn.parent].cost_after(turn.kept) as f64 / self.usual_cost();
        let charge = cost * (turn.runs + lost_runs) as f64 / self.promise(turn.parent);
        self.charges.push(Reverse((self.level + charge.ceil() as u64, turn.parent)));
    }

    fn promise(&self, index: usize) -> f64 {
        let standing = &self.standings[index];
        let rarest = standing.discoveries.iter().map(|block| self.holders[block]).min();
        // Entries with no block of their own get less than the others in all, however many they are.
        let others = self.entries.len() as f64 - f64::from(self.discoverers);
        let share = if self.entries[index].is_deep {
            0.5
        } else {
            0.4 * (f64::from(self.discoverers.max(1)) / others).min(1.0)
        };
        let rarity = rarest.map_or(share, |holders| 1.0 / f64::from(holders).sqrt());
        let catch_up = (self.turns as f64 / (self.turns - standing.added_at) as f64).min(MAX_CATCH_UP);
        let welcome = match &self.entries[index] {
            entry if entry.is_dead_end() => 0.125,
            entry if entry.rejected => 0.5,
            entry if !entry.ends_well && !entry.is_seed => 0.5,
            _ => 1.0,
        };
        rarity * catch_up * welcome
    }

    fn mean_seed_cost(&self) -> Option<u64> {
        self.seed_cost.checked_div(self.seeds.len() as u64).filter(|&cost| cost > 0)
    }

    /// The seeds bound it, as one huge entry can raise the mean far above all the others.
    fn usual_cost(&self) -> f64 {
        let mean = self.total_cost / self.entries.len() as u64;
        mean.clamp(1, self.mean_seed_cost().unwrap_or(u64::MAX)) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(entries: impl IntoIterator<Item = Entry>) -> Queue {
        let mut queue = Queue::new(1);
        entries.into_iter().for_each(|entry| queue.add(entry, &[]));
        queue
    }

    fn costing(cost: u64) -> Entry {
        Entry { cost, ..Entry::default() }
    }

    /// How many of 4,000 turns each entry gets.
    fn shares(queue: &mut Queue, timeouts: impl Fn(usize) -> u64) -> Vec<u32> {
        let mut shares = vec![0; queue.entries().len()];
        for _ in 0..4000 {
            let turn = queue.begin_turn();
            shares[turn.parent] += 1;
            queue.end_turn(turn, timeouts(turn.parent));
        }
        shares
    }

    #[test]
    fn a_cheap_entry_gets_more_turns_than_a_costly_one() {
        let shares = shares(&mut queue_of([10, 10, 10, 1000].map(costing)), |_| 0);
        assert!(shares[0] > shares[3] * 3 / 2 && shares[3] > 0, "{shares:?}");
    }

    #[test]
    fn a_parent_of_hangs_gets_few_turns_even_as_a_seed() {
        let mut queue = queue_of([Entry { is_seed: true, ..costing(10) }, costing(10)]);
        let shares = shares(&mut queue, |parent| if parent == 0 { 20 } else { 0 });
        assert!(shares[0] * 10 < shares[1] && shares[0] > 0, "{shares:?}");
    }

    #[test]
    fn a_seed_keeps_its_turns_in_a_large_queue() {
        let seed = Entry { is_seed: true, ..costing(500) };
        let shares = shares(&mut queue_of([seed].into_iter().chain((0..1000).map(|_| costing(10)))), |_| 0);
        assert!(shares[0] >= 500, "{}", shares[0]);
    }

    #[test]
    fn one_very_long_conversation_does_not_take_most_of_the_work() {
        let reading = |messages_read| Entry { messages_read, ..costing(messages_read.into()) };
        let seed = Entry { is_seed: true, ..reading(8) };
        let shares = shares(&mut queue_of([reading(400), seed].into_iter().chain([3; 16].map(reading))), |_| 0);
        let others_work = shares[1] * 8 + shares[2..].iter().sum::<u32>() * 3;
        assert!(shares[0] > 0 && shares[0] * 400 < others_work / 2, "{shares:?}");
    }

    #[test]
    fn entries_that_are_rejected_at_once_get_few_turns() {
        let rejected = || Entry { rejected: true, messages_read: 1, ..costing(2) };
        let shares = shares(
            &mut queue_of([Entry { messages_read: 4, ends_well: true, ..costing(8) }, rejected(), rejected()]),
            |_| 0,
        );
        assert!(shares[0] > 2 * (shares[1] + shares[2]) && shares[1] > 0, "{shares:?}");
    }

    #[test]
    fn a_late_entry_catches_up() {
        let mut queue = queue_of([10; 8].map(costing));
        (0..10).for_each(|_| drop(shares(&mut queue, |_| 0)));
        queue.add(costing(10), &[]);
        let shares = shares(&mut queue, |_| 0);
        assert!(shares[8] > 2 * shares[0], "{shares:?}");
    }
}
