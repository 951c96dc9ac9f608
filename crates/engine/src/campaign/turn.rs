//! A turn: a number of mutants of one entry, and what comes of each.

use std::time::{Duration, Instant};

use ipcsnap_message::{Freedom, Recipe, Sequence};
use ipcsnap_snapshot::{End, Notable};

use super::Campaign;
use crate::batch::Batch;
use crate::queue::Turn;
use crate::{Fault, Kind, Result};

/// A batch is sized to take about this long, so that the status and a request to stop are never far off.
const BATCH_TIME: Duration = Duration::from_millis(50);
/// Batches cut a run off at this many times what its parent or the slowest seed took, and no sooner than the floor.
/// Only a run that also outlasts the real timeout is a hang.
const SHORT_TIMEOUT_FACTOR: u32 = 10;
const SHORT_TIMEOUT_FLOOR: Duration = Duration::from_millis(10);

/// Once so many runs have been cut off twice, the target is known to have slow ones.
const DOUBTED_CUT_OFFS: u32 = 64;

/// What came of a batch.
#[derive(Default)]
pub struct Harvest {
    /// The indices of the sequences that entered the queue.
    pub kept: Vec<usize>,
    /// Runs that took far longer than others, for which their parent is charged.
    pub slow: u64,
}

impl Campaign<'_> {
    /// The clock decides how a turn is cut into batches, but nothing about which runs it makes or what comes of them.
    pub(super) fn take_turn(&mut self, turn: Turn, batch: &mut Batch) -> Result<()> {
        let parent = &self.queue.entries()[turn.parent];
        let (freedom, mut pace) = (Freedom { kept: turn.kept, has_threads: parent.has_threads }, parent.time);
        batch.share(&parent.sequence.steps[..turn.kept], self.settings.prefixes);
        // The kept steps stay in it from one mutant to the next.
        let (mut whole, began) = (Sequence { steps: parent.sequence.steps[..turn.kept].to_vec() }, Instant::now());
        self.stage = "havoc";
        let (mut left, mut slow, mut recipes, mut winners) = (turn.runs, 0, Vec::new(), Vec::<Recipe>::new());
        while let count @ 1.. = left.min(fitting(pace)).min(self.runs_left()) {
            recipes.clear();
            batch.refill(count as usize, |out| {
                let (parent, donor) = self.queue.parent_and_donor(turn);
                recipes.push(self.mutator.mutate_within(
                    freedom,
                    parent,
                    donor,
                    if turn.kept > 0 { &mut whole } else { out },
                ));
                if turn.kept > 0 {
                    whole.steps[turn.kept..].clone_into(&mut out.steps);
                }
            });
            let start = Instant::now();
            let harvest = self.play(batch, turn.parent)?;
            winners.extend(harvest.kept.iter().map(|&index| recipes[index]));
            (left, slow, pace) = (left - count, slow + harvest.slow, start.elapsed() / count as u32);
        }
        winners.into_iter().for_each(|recipe| self.mutator.reward(recipe));
        self.prefix_time += if turn.kept > 0 { began.elapsed() } else { Duration::ZERO };
        self.queue.end_turn(turn, slow);
        Ok(())
    }

    /// Plays sequences that some other stage has made of `parent`.
    pub(super) fn play_all(&mut self, sequences: &[Sequence], parent: usize) -> Result<Harvest> {
        let (mut batch, mut rest) = (Batch::new(&self.scene.protocol), sequences.iter().cloned());
        batch.refill(sequences.len().min(self.runs_left() as usize), |out| *out = rest.next().unwrap_or_default());
        self.play(&mut batch, parent)
    }

    fn play(&mut self, batch: &mut Batch, parent: usize) -> Result<Harvest> {
        let (mut harvest, timeout) = (Harvest::default(), self.short_timeout(self.queue.entries()[parent].time));
        while !self.is_over()
            && let Some(notable) = self.executor.play(batch, timeout)?
        {
            // A busy machine cuts off quick runs too, which must leave no mark if a seed is to repeat its campaign.
            let is_doubtful = matches!(notable.report.end, End::Hang { .. }) && self.cut_offs < DOUBTED_CUT_OFFS;
            let notable = if is_doubtful { self.executor.play_again(batch, &notable, timeout)? } else { Some(notable) };
            let Some(notable) = notable else { continue };
            self.cut_offs += u32::from(is_doubtful && matches!(notable.report.end, End::Hang { .. }));
            let (index, entries) = (notable.index, self.queue.entries().len());
            harvest.slow += u64::from(self.examine(&batch.get(index), notable, parent)?);
            harvest.kept.extend((self.queue.entries().len() > entries).then_some(index));
            self.tick()?;
        }
        self.tick().and(Ok(harvest))
    }

    /// Returns whether the run was a slow one.
    fn examine(&mut self, sequence: &Sequence, notable: Notable, parent: usize) -> Result<bool> {
        if notable.report.observed.is_suspect {
            self.consult_oracles(sequence, Some(parent), false)?;
        }
        match Fault::of(&notable.report) {
            Some(hang) if hang.kind == Kind::Hang => return self.examine_slow(&hang, sequence, &notable, parent),
            Some(fault) => {
                let is_slow = matches!(fault.kind, Kind::StackOverflow | Kind::OutOfMemory);
                return self.on_fault(fault, sequence, &notable.new_blocks, Some(parent)).map(|()| is_slow);
            }
            None if notable.new_blocks.is_empty() => {
                self.states.offer(self.executor.state_table(), sequence, &notable.report, parent, self.queue.turns());
            }
            None => self.admit_mutant(sequence, &notable.new_blocks, parent)?,
        }
        Ok(false)
    }

    /// Gives a run that its batch cut off the whole timeout, unless such runs have been looked into enough.
    fn examine_slow(&mut self, hang: &Fault, sequence: &Sequence, cut_off: &Notable, parent: usize) -> Result<bool> {
        if let Some(index) = self.ledger.position(hang).filter(|&index| self.ledger.findings[index].confirmed) {
            self.ledger.findings[index].count += 1;
            return Ok(true);
        }
        let count = self.slow_places.entry(hang.id()).or_default();
        *count += 1;
        if cut_off.new_blocks.is_empty() && !count.is_power_of_two() {
            return Ok(true);
        }
        let Some(notable) = self.executor.probe(sequence)? else { return Ok(false) };
        let Some(fault) = Fault::of(&notable.report) else { return self.examine(sequence, notable, parent) };
        self.on_fault(fault, sequence, &notable.new_blocks, Some(parent))?;
        // Or each run that comes this way would be given the whole timeout again.
        self.executor.cover(&cut_off.new_blocks);
        Ok(true)
    }

    pub(super) fn short_timeout(&self, parent_time: Duration) -> Duration {
        let timeout = parent_time.max(self.slowest_seed) * SHORT_TIMEOUT_FACTOR;
        timeout.max(SHORT_TIMEOUT_FLOOR).min(self.executor.hang_timeout())
    }
}

fn fitting(pace: Duration) -> u64 {
    (BATCH_TIME.as_nanos() / pace.as_nanos().max(1)).max(1) as u64
}
