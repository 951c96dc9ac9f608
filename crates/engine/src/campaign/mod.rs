//! A campaign: mutate, play, keep what is new, report what goes wrong.

mod admit;
mod begin;
mod census;
mod chores;
mod diagnosis;
mod faults;
mod share;
mod status;
mod traffic;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ipcsnap_message::{Mutator, Seed, Sequence};
use ipcsnap_snapshot::Notable;

use self::chores::Chores;
use self::status::Status;
use crate::executor::{Batch, Executor};
use crate::finding::{Known, Ledger};
use crate::folder::Folder;
use crate::queue::{Queue, RUNS_PER_TURN};
use crate::{Fault, Finding, Kind, Result, Scene, Setup, Summary};

/// A batch is sized to take about this long, so that the status and a request to stop are never far off.
const BATCH_TIME: Duration = Duration::from_millis(50);
/// Batches cut a run off at this many times what its parent or the slowest seed took, and no sooner than the floor.
/// Only a run that also outlasts the real timeout is a hang.
const SHORT_TIMEOUT_FACTOR: u32 = 10;
const SHORT_TIMEOUT_FLOOR: Duration = Duration::from_millis(10);
const TURNS_PER_RECHECK: u64 = 256;

#[derive(Clone)]
pub struct Settings {
    pub setup: Setup,
    pub folder: PathBuf,
    /// Of the first job's instance in the folder. The others add their numbers to it.
    pub name: String,
    pub jobs: usize,
    pub seed: u64,
    /// These two limits count from this start, also when it resumes a campaign.
    pub time: Option<Duration>,
    pub runs: Option<u64>,
    pub until: Until,
    pub inputs: Vec<PathBuf>,
    /// Folders of sequence files that are followed as the queues of other jobs are.
    pub corpora: Vec<PathBuf>,
    pub known: Vec<PathBuf>,
    /// Kept in the folder, for people to read.
    pub command_line: String,
    pub replay_options: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Limit,
    Finding,
    ConfirmedFinding,
}

impl Until {
    pub(crate) fn is_met_by(self, finding: &Finding) -> bool {
        match self {
            Self::Limit => false,
            Self::Finding => !finding.known,
            Self::ConfirmedFinding => !finding.known && finding.confirmed,
        }
    }
}

pub enum Event<'a> {
    /// The snapshot is taken, and the seeds are about to be played.
    Started { summary: &'a Summary, scene: &'a Scene, resumed: bool },
    /// A few times a second.
    Status(&'a Summary),
    /// A new finding, or an earlier one that is now confirmed.
    Finding { finding: &'a Finding, summary: &'a Summary },
}

/// One job of a campaign, in the calling thread.
pub fn run_job(settings: &Settings, observer: &mut dyn FnMut(Event)) -> Result<Summary> {
    let (mut campaign, seeds) = Campaign::open(settings, observer)?;
    let outcome = campaign.begin(seeds).and_then(|()| campaign.mutate());
    let summary = campaign.publish_last();
    match outcome.and_then(|()| campaign.take_census()) {
        Err(error) if !error.is_interruption() => Err(error),
        _ => summary,
    }
}

struct Campaign<'a> {
    settings: &'a Settings,
    observer: &'a mut dyn FnMut(Event),
    scene: Scene,
    seeds: Vec<Seed>,
    folder: Folder,
    executor: Executor,
    queue: Queue,
    ledger: Ledger,
    known: Known,
    status: Status,
    chores: Chores,
    slowest_seed: Duration,
    /// How often runs were cut off at each place without being a known hang.
    slow_places: HashMap<String, u64>,
    has_enough_findings: bool,
}

impl Campaign<'_> {
    fn mutate(&mut self) -> Result<()> {
        let mut mutator = Mutator::new(&self.scene.protocol, &self.seeds, self.settings.seed);
        let mut batch = Batch::default();
        self.status.start_clock();
        while self.runs_left() > 0 {
            self.take_turn(&mut mutator, &mut batch)?;
            self.do_chores(batch.first())?;
            if self.queue.turns().is_multiple_of(TURNS_PER_RECHECK) {
                self.recheck((self.queue.turns() / TURNS_PER_RECHECK) as usize % self.queue.entries().len())?;
            }
        }
        Ok(())
    }

    /// The clock decides how a turn is cut into batches, but nothing about which runs it makes or what comes of them.
    fn take_turn(&mut self, mutator: &mut Mutator, batch: &mut Batch) -> Result<()> {
        let turn = self.queue.begin_turn();
        self.status.note_turn(turn.parent, self.queue.entries().len());
        let mut pace = self.queue.entries()[turn.parent].time;
        let timeout = self.short_timeout(pace);
        let (mut left, mut timeouts) = (RUNS_PER_TURN as u64, 0);
        loop {
            let fitting = (BATCH_TIME.as_nanos() / pace.as_nanos().max(1)).max(1) as u64;
            let count = left.min(fitting).min(self.runs_left());
            if count == 0 {
                break;
            }
            batch.refill(count as usize, timeout, |out| {
                let (parent, donor) = self.queue.parent_and_donor(turn);
                mutator.mutate(parent, donor, out);
            });
            let start = Instant::now();
            while let Some(notable) = self.executor.play(batch)? {
                timeouts += u64::from(self.examine(batch.get(notable.index), notable, turn.parent)?);
                self.tick()?;
                if self.is_over() {
                    return Ok(());
                }
            }
            (left, pace) = (left - count, start.elapsed() / count as u32);
            self.tick()?;
        }
        self.queue.end_turn(turn, timeouts);
        Ok(())
    }

    /// Returns whether the run was one of those that take far longer than others, for which its parent is charged.
    fn examine(&mut self, sequence: &Sequence, notable: Notable, parent: usize) -> Result<bool> {
        match Fault::of(&notable.report) {
            Some(hang) if hang.kind == Kind::Hang => return self.examine_slow(&hang, sequence, &notable, parent),
            Some(fault) => {
                let is_slow = matches!(fault.kind, Kind::StackOverflow | Kind::OutOfMemory);
                return self.on_fault(fault, sequence, &notable.new_blocks, Some(parent)).map(|()| is_slow);
            }
            None if notable.new_blocks.is_empty() => {}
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

    fn short_timeout(&self, parent_time: Duration) -> Duration {
        let timeout = parent_time.max(self.slowest_seed) * SHORT_TIMEOUT_FACTOR;
        timeout.max(SHORT_TIMEOUT_FLOOR).min(self.executor.hang_timeout())
    }

    fn runs_left(&self) -> u64 {
        if self.is_over() { 0 } else { self.settings.runs.unwrap_or(u64::MAX) - self.executor.runs() }
    }

    fn is_over(&self) -> bool {
        let is_late = self.settings.time.zip(self.status.elapsed()).is_some_and(|(limit, elapsed)| elapsed >= limit);
        is_late || self.has_enough_findings || self.settings.setup.is_stopped()
    }
}
