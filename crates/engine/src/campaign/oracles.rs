//! When a campaign asks the oracles: for a run that the agent suspects, for each new entry, and for a sample.

use ipcsnap_message::{Seed, Sequence, WordSource};

use super::Campaign;
use crate::oracle::{Inquiry, Oracle};
use crate::stage::Stage;
use crate::{Result, Survey};

/// Mutants are looked at for leaks with one message in this many.
const LEAK_SHARE: u64 = 8;
/// Counted for each such look, whose runs cost more than their messages.
const MESSAGES_PER_LOOK: u64 = 64;

pub struct Watching {
    /// The receiver was recorded passing descriptors.
    hands_out_descriptors: bool,
    /// How many of the seeds, from the first, were recorded.
    recorded_seeds: usize,
    /// The count of messages at which the next sample is due.
    next_sample: u64,
}

impl Watching {
    pub fn new(survey: &Survey) -> Self {
        let mut transfers = survey.conversations.iter().flatten();
        let hands_out_descriptors = transfers.any(|transfer| !transfer.from_sender && !transfer.descriptors.is_empty());
        Self { hands_out_descriptors, recorded_seeds: survey.seeds.len(), next_sample: 0 }
    }
}

impl Campaign<'_> {
    pub(super) fn teach_oracles(&mut self) -> Result<()> {
        let recorded = self.seeds.iter().take(self.watching.recorded_seeds);
        let recorded = Vec::from_iter(recorded.map(|Seed { sequence, .. }| sequence.clone()));
        self.executor.heed(self.executor.launcher.oracles.presuming())?;
        let timeout = self.executor.hang_timeout();
        let mut stage = Stage::Running(&mut self.executor, timeout);
        let oracles = stage.oracles().taught(&mut stage, &recorded)?;
        if oracles.is_on(Oracle::SharedMemory) {
            self.mutator.alter_shared_memory(self.watching.hands_out_descriptors);
        }
        self.executor.heed(oracles)?;
        // No mutation would guess the name of a link that is already there, and the program does not hold it.
        for link in self.executor.snapshot().links() {
            self.mutator.dictionary.add(WordSource::Comparison, &link);
            self.mutator.dictionary.add(WordSource::Comparison, &[&link[..], b"/x"].concat());
        }
        Ok(())
    }

    /// Plays `sequence` by itself, and deals with all that is wrong with it.
    pub(super) fn consult_oracles(&mut self, sequence: &Sequence, parent: Option<usize>, leaks: bool) -> Result<()> {
        if !self.executor.launcher.oracles.judge_runs() {
            return Ok(());
        }
        let (timeout, ledger) = (self.executor.hang_timeout(), &self.ledger);
        let is_known = |fault: &_| ledger.position(fault).is_some_and(|index| ledger.findings[index].confirmed);
        let inquiry = Inquiry { only: None, leaks, is_known: &is_known };
        let examined = Stage::Running(&mut self.executor, timeout).examine(sequence, inquiry)?;
        let mut faults = examined.into_iter().flat_map(|(_, faults)| faults).filter(|fault| fault.kind.is_oracle());
        faults.try_for_each(|fault| self.on_fault(fault, sequence, &[], parent))
    }

    /// A leak need not reach new code: a descriptor too many is enough. `mutants` are those of the last turn.
    pub(super) fn sample_leaks(&mut self, mutants: &[Sequence], parent: usize) -> Result<()> {
        if !self.executor.launcher.oracles.seeks_leaks() || self.executor.totals().messages < self.watching.next_sample
        {
            return Ok(());
        }
        let passed = |sequence: &Sequence| sequence.sends().map(|send| send.descriptors.len()).sum::<usize>();
        let usual = passed(&self.queue.entries()[parent].sequence);
        let generous = mutants.iter().rfind(|mutant| passed(mutant) > usual && self.queue.turns().is_multiple_of(2));
        let Some(mutant) = generous.or(mutants.last()) else { return Ok(()) };
        let before = self.executor.messages_played();
        self.consult_oracles(mutant, Some(parent), true)?;
        let spent = self.executor.messages_played().saturating_sub(before) + MESSAGES_PER_LOOK;
        self.watching.next_sample = self.executor.totals().messages + spent * LEAK_SHARE;
        Ok(())
    }
}
