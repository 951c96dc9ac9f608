//! A campaign: mutate, play, keep what is new, report what goes wrong.

mod admit;
mod begin;
mod census;
mod chores;
mod diagnosis;
mod faults;
mod oracles;
mod share;
mod solve;
mod status;
mod traffic;
mod turn;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use ipcsnap_message::{Mutator, Seed};

use self::chores::Chores;
use self::oracles::Watching;
use self::solve::Solver;
use self::status::Status;
use crate::batch::Batch;
use crate::executor::Executor;
use crate::feedback::States;
use crate::finding::{Known, Ledger};
use crate::folder::Folder;
use crate::queue::Queue;
use crate::{Finding, Result, Scene, Setup, Summary};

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
    pub dictionaries: Vec<PathBuf>,
    /// Whether runs that share a long prefix start from a snapshot after it.
    pub prefixes: bool,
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
    mutator: Mutator,
    solver: Solver,
    states: States,
    /// What made the sequences that are being played, for the names of their files.
    stage: &'static str,
    ledger: Ledger,
    known: Known,
    status: Status,
    chores: Chores,
    watching: Watching,
    slowest_seed: Duration,
    /// Of the turns whose mutants share a prefix.
    prefix_time: Duration,
    /// How often runs were cut off at each place without being a known hang.
    slow_places: HashMap<String, u64>,
    /// Runs that were cut off, and again when they were repeated.
    cut_offs: u32,
    has_enough_findings: bool,
}

impl Campaign<'_> {
    fn mutate(&mut self) -> Result<()> {
        let mut batch = Batch::new(&self.scene.protocol);
        self.status.start_clock();
        self.solver.start_clock(self.settings);
        self.solve_waiting()?;
        while self.runs_left() > 0 {
            let turn = self.queue.begin_turn();
            self.status.note_turn(turn.parent, self.queue.entries().len());
            self.take_turn(turn, &mut batch)?;
            self.sample_leaks(batch.whole_sequences(), turn.parent)?;
            self.solve_after(turn)?;
            self.admit_newcomer()?;
            self.do_chores(batch.first().as_deref())?;
            if self.queue.turns().is_multiple_of(TURNS_PER_RECHECK) {
                self.recheck((self.queue.turns() / TURNS_PER_RECHECK) as usize % self.queue.entries().len())?;
            }
        }
        Ok(())
    }

    fn runs_left(&self) -> u64 {
        if self.is_over() { 0 } else { self.settings.runs.unwrap_or(u64::MAX) - self.executor.runs() }
    }

    fn is_over(&self) -> bool {
        let is_late = self.settings.time.zip(self.status.elapsed()).is_some_and(|(limit, elapsed)| elapsed >= limit);
        is_late || self.has_enough_findings || self.settings.setup.is_stopped()
    }
}
