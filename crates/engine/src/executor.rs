//! A snapshot that outlives the loss of its target.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use ipcsnap_message::Sequence;
use ipcsnap_snapshot::{self as snapshot, Block, Notable, Report, Snapshot, Trace};
use ipcsnap_snapshot::{Comparisons, Site, states};

use crate::batch::Batch;
use crate::feedback::kinds;
use crate::oracle::Oracles;
use crate::setup::Launcher;
use crate::{Error, Result};

/// So many losses, each within `QUIET_RUNS` of the one before, end the campaign.
const MAX_LOSSES: u32 = 10;
const QUIET_RUNS: u64 = 1000;
/// So many mutants, and all that probes see of them, fit in the ring.
const COMPARED_AT_ONCE: usize = 8;

/// Counts over all launches. Runs that examine a sequence again are left out of `runs` and `messages`.
#[derive(Clone, Default)]
pub struct Totals {
    pub runs: u64,
    /// Those that began after a prefix.
    pub prefix_runs: u64,
    pub messages: u64,
    pub restarts: u64,
    pub refused: BTreeMap<String, u64>,
    pub stops: BTreeMap<String, u64>,
}

pub struct Executor {
    /// Its timeout is the one past which a run is a hang.
    pub launcher: Launcher,
    snapshot: Snapshot,
    covered: HashSet<Block>,
    /// Once some are left out of traces, the covered blocks that are not.
    traced: Option<Vec<Block>>,
    program: Vec<u8>,
    kinds: Vec<u8>,
    /// The part of the batch that the snapshot holds.
    loaded: Option<Range<usize>>,
    /// `messages` and `refused` are those of earlier launches.
    totals: Totals,
    messages_aside: u64,
    losses: u32,
    runs_at_last_loss: u64,
}

impl Executor {
    pub fn new(launcher: Launcher) -> Result<Self> {
        Ok(Self {
            snapshot: launcher.snapshot()?,
            launcher,
            covered: HashSet::new(),
            traced: None,
            program: Vec::new(),
            kinds: Vec::new(),
            loaded: None,
            totals: Totals::default(),
            messages_aside: 0,
            losses: 0,
            runs_at_last_loss: 0,
        })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn hang_timeout(&self) -> Duration {
        self.launcher.options.limits.timeout
    }

    pub fn runs(&self) -> u64 {
        self.totals.runs
    }

    pub fn totals(&self) -> Totals {
        let (mut totals, counters) = (self.totals.clone(), self.snapshot.counters());
        totals.messages += counters.messages.saturating_sub(self.messages_aside);
        for (call, count) in counters.refused {
            *totals.refused.entry(call).or_default() += count;
        }
        for (reason, count) in counters.stops {
            *totals.stops.entry(reason).or_default() += count;
        }
        totals
    }

    /// Of this launch, with those of runs that examine a sequence again.
    pub fn messages_played(&self) -> u64 {
        self.snapshot.counters().messages
    }

    /// For this launch and later ones.
    pub fn heed(&mut self, oracles: Oracles) -> Result<()> {
        self.launcher.oracles = oracles.into();
        self.launcher.brief(&mut self.snapshot)
    }

    /// Plays on until a run is notable; `None` when the batch is done. The index is into `batch`.
    pub fn play(&mut self, batch: &mut Batch, timeout: Duration) -> Result<Option<Notable>> {
        if std::mem::take(&mut batch.is_new) {
            self.loaded = None;
        }
        if std::mem::take(&mut batch.has_new_prefix) || !batch.is_after_prefix {
            self.snapshot.drop_prefix();
        }
        while !batch.unplayed.is_empty() {
            self.hold_prefix(batch)?;
            self.snapshot.set_timeout(timeout);
            let loaded = self.loaded.take().unwrap_or_else(|| self.load(batch));
            let played = self.snapshot.play_batch();
            // Which run lost the target is not known, so the rest of the batch goes with it.
            let Some(notable) = self.survive(played)? else { break };
            let notable = notable.map(|notable| Notable { index: loaded.start + notable.index, ..notable });
            let next = notable.as_ref().map_or(loaded.end, |notable| notable.index + 1);
            self.totals.runs += (next - batch.unplayed.start) as u64;
            self.totals.prefix_runs += if batch.is_after_prefix { (next - batch.unplayed.start) as u64 } else { 0 };
            batch.unplayed.start = next;
            self.loaded = (next < loaded.end).then_some(loaded);
            if notable.is_some() {
                return Ok(notable);
            }
        }
        Ok(None)
    }

    /// Where the state after the prefix cannot be kept, the sequences are played whole.
    fn hold_prefix(&mut self, batch: &mut Batch) -> Result<()> {
        if batch.is_after_prefix && !self.snapshot.holds_prefix() {
            // A busy machine must not decide this.
            self.snapshot.set_timeout(self.hang_timeout());
            let held = if self.launcher.options.live { Ok(false) } else { self.snapshot.hold_prefix(&batch.prefix) };
            if self.survive(held)? != Some(true) {
                (batch.is_after_prefix, self.loaded) = (false, None);
            }
        }
        Ok(())
    }

    /// Hands over as much of the batch as fits. A sequence that would never fit is passed over.
    fn load(&mut self, batch: &mut Batch) -> Range<usize> {
        self.snapshot.clear_batch();
        let mut loaded = batch.unplayed.clone();
        let (before, is_in_step) = batch.kinds_before();
        batch.for_unplayed(|index, sequence| {
            self.launcher.write_program(sequence, &mut self.program);
            self.kinds.clone_from(&before);
            self.kinds.extend(kinds(&batch.protocol, if is_in_step { &sequence.steps } else { &[] }));
            match self.snapshot.push_with_kinds(&self.program, &self.kinds) {
                true => {}
                false if index > loaded.start => loaded.end = index,
                false => loaded.start += 1,
            }
            index < loaded.end
        });
        batch.unplayed.start = loaded.start;
        loaded
    }

    /// Plays one sequence as a batch would. That is much cheaper than a trace, as only new blocks trap.
    pub fn probe(&mut self, sequence: &Sequence) -> Result<Option<Notable>> {
        self.probe_with_kinds(sequence, &[], self.hang_timeout())
    }

    fn probe_with_kinds(&mut self, sequence: &Sequence, kinds: &[u8], timeout: Duration) -> Result<Option<Notable>> {
        self.loaded = None;
        let played = self.aside(sequence, timeout, |snapshot, program| {
            snapshot.drop_prefix();
            snapshot.clear_batch();
            if snapshot.push_with_kinds(program, kinds) { snapshot.play_batch() } else { Ok(None) }
        });
        Ok(played?.flatten())
    }

    /// Plays the run of a batch that was cut off once more, and counts this one in its place.
    pub fn play_again(&mut self, batch: &Batch, cut_off: &Notable, timeout: Duration) -> Result<Option<Notable>> {
        let (sequence, aside, restarts) = (&*batch.get(cut_off.index), self.messages_aside, self.totals.restarts);
        let notable =
            self.probe_with_kinds(sequence, &Vec::from_iter(kinds(&batch.protocol, &sequence.steps)), timeout)?;
        if self.totals.restarts == restarts {
            self.messages_aside = aside + u64::from(cut_off.report.messages_read);
        }
        Ok(notable.map(|notable| Notable { index: cut_off.index, ..notable }))
    }

    pub fn state_table(&mut self) -> &mut [u8; states::SIZE] {
        self.snapshot.state_table()
    }

    /// The comparisons in these blocks, sorted if the blocks are.
    pub fn sites_in(&mut self, blocks: &[Block]) -> Vec<Site> {
        self.snapshot.sites_in(blocks)
    }

    /// What each sequence compares at `sites`; nothing if the target was lost.
    pub fn compare(&mut self, sequences: &[Sequence], sites: &[Site], timeout: Duration) -> Result<Vec<Comparisons>> {
        let mut runs = Vec::new();
        for sequences in sequences.chunks(COMPARED_AT_ONCE) {
            let programs = Vec::from_iter(sequences.iter().map(|sequence| self.launcher.program_of(sequence)));
            let programs = Vec::from_iter(programs.iter().map(Vec::as_slice));
            self.snapshot.set_timeout(timeout);
            let played = self.snapshot.compare(&programs, sites);
            let Some(played) = self.survive(played)? else { return Ok(Vec::new()) };
            runs.extend(played);
        }
        Ok(runs)
    }

    /// `None` if the run lost the target.
    pub fn run(&mut self, sequence: &Sequence, timeout: Duration) -> Result<Option<Report>> {
        self.aside(sequence, timeout, Snapshot::run)
    }

    /// The same, and the report says what the receiver holds at the end.
    pub fn weigh(&mut self, sequence: &Sequence, timeout: Duration) -> Result<Option<Report>> {
        self.aside(sequence, timeout, Snapshot::weigh)
    }

    /// `None` if the run lost the target.
    pub fn trace(&mut self, sequence: &Sequence) -> Result<Option<Trace>> {
        let traced = self.traced.take();
        let trace = match &traced {
            Some(blocks) => self.trace_among(sequence, blocks),
            None => self.aside(sequence, self.hang_timeout(), Snapshot::trace),
        };
        self.traced = traced;
        trace
    }

    /// See [`Snapshot::trace_among`].
    pub fn trace_among(&mut self, sequence: &Sequence, blocks: &[Block]) -> Result<Option<Trace>> {
        self.aside(sequence, self.hang_timeout(), |snapshot, program| snapshot.trace_among(program, blocks))
    }

    /// Leaves `blocks`, which are sorted, out of all later traces.
    pub fn stop_tracing(&mut self, blocks: &[Block]) {
        let traced = self.traced.get_or_insert_with(|| self.covered.iter().copied().collect());
        if !blocks.is_empty() {
            traced.retain(|block| blocks.binary_search(block).is_err());
        }
    }

    pub fn traces_everything(&self) -> bool {
        self.traced.is_none()
    }

    pub fn hits_among(&mut self, sequence: &Sequence, blocks: &[Block]) -> Result<Vec<Block>> {
        Ok(self.trace_among(sequence, blocks)?.map(|trace| trace.blocks).unwrap_or_default())
    }

    pub fn covered(&self) -> impl Iterator<Item = Block> {
        self.covered.iter().copied()
    }

    fn aside<T>(
        &mut self,
        sequence: &Sequence,
        timeout: Duration,
        play: impl FnOnce(&mut Snapshot, &[u8]) -> snapshot::Result<T>,
    ) -> Result<Option<T>> {
        self.launcher.write_program(sequence, &mut self.program);
        self.snapshot.set_timeout(timeout);
        let before = self.snapshot.counters().messages;
        let played = play(&mut self.snapshot, &self.program);
        self.messages_aside += self.snapshot.counters().messages - before;
        self.survive(played)
    }

    /// Stops `blocks` from making a run notable, on this launch and later ones.
    pub fn cover(&mut self, blocks: &[Block]) {
        let fresh: Vec<Block> = blocks.iter().copied().filter(|&block| self.covered.insert(block)).collect();
        self.snapshot.cover(&fresh);
        self.traced.iter_mut().for_each(|traced| traced.extend(&fresh));
    }

    fn survive<T>(&mut self, played: snapshot::Result<T>) -> Result<Option<T>> {
        let Err(snapshot::Error::Lost(cause)) = played else { return Ok(Some(played?)) };
        let quiet = self.totals.runs - self.runs_at_last_loss > QUIET_RUNS;
        (self.losses, self.runs_at_last_loss) = (if quiet { 1 } else { self.losses + 1 }, self.totals.runs);
        if self.losses == MAX_LOSSES {
            return Err(Error::KeepsGettingLost { times: MAX_LOSSES, cause });
        }
        self.restart(&cause).map(|()| None)
    }

    pub fn restart(&mut self, cause: &str) -> Result<()> {
        if (self.totals.restarts + 1).is_power_of_two() {
            tracing::warn!("restart {} of the target: {cause}", self.totals.restarts + 1);
        }
        let mut snapshot = self.launcher.snapshot()?;
        snapshot.state_table().copy_from_slice(self.snapshot.state_table());
        self.totals = Totals { restarts: self.totals.restarts + 1, ..self.totals() };
        (self.snapshot, self.loaded, self.messages_aside) = (snapshot, None, 0);
        self.snapshot.cover(&Vec::from_iter(self.covered.iter().copied()));
        Ok(())
    }
}
