//! A campaign's clock and counts, and telling them to the observer and the folder.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Campaign, Event};
use crate::executor::Executor;
use crate::folder::{Job, Progress, unix_time};
use crate::{Coverage, DEFAULT_TIMEOUT, Kind, Result, Summary};

const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_SUMMARY: u64 = 4;
const TICKS_PER_PLOT_POINT: u64 = 20;
const DENSE_PLOT_SECONDS: f64 = 120.0;
/// The recent rate is an average in which older runs fade over about this long.
const RECENT_SECONDS: f64 = 5.0;

pub struct Status {
    /// What earlier campaigns in the folder counted.
    earlier: Summary,
    target: String,
    progress: Progress,
    turns_this_cycle: usize,
    fuzzing_since: Option<Instant>,
    last_tick: Instant,
    runs_at_last_tick: u64,
    ticks: u64,
    announced_refusals: BTreeSet<String>,
}

impl Status {
    pub fn new(earlier: Summary, receiver: &str) -> Self {
        let program = receiver.split(' ').next().and_then(|path| path.rsplit('/').next());
        Self {
            target: program.unwrap_or_default().to_owned(),
            progress: Progress { started: unix_time(), recent_execs_per_sec: 0.0, ..earlier.progress.clone() },
            earlier,
            turns_this_cycle: 0,
            fuzzing_since: None,
            last_tick: Instant::now(),
            runs_at_last_tick: 0,
            ticks: 0,
            announced_refusals: BTreeSet::new(),
        }
    }

    pub fn start_clock(&mut self) {
        self.last_tick = Instant::now();
        self.fuzzing_since = Some(self.last_tick);
    }

    /// `None` until the seeds have been played.
    pub fn elapsed(&self) -> Option<Duration> {
        self.fuzzing_since.map(|start| start.elapsed())
    }

    pub fn seconds(&self) -> f64 {
        ((self.earlier.seconds + self.elapsed().unwrap_or_default().as_secs_f64()) * 1000.0).round() / 1000.0
    }

    pub fn executions(&self, executor: &Executor) -> u64 {
        self.earlier.executions.saturating_add(executor.runs())
    }

    pub fn note_turn(&mut self, entry: usize, queue_length: usize) {
        self.progress.current_entry = entry;
        self.turns_this_cycle += 1;
        if self.turns_this_cycle >= queue_length {
            self.turns_this_cycle = 0;
            self.progress.cycles += 1;
            self.progress.cycles_without_finds += 1;
        }
    }

    pub fn note_find(&mut self) {
        (self.progress.last_find, self.progress.cycles_without_finds) = (unix_time(), 0);
    }

    pub fn note_finding(&mut self, kind: &Kind) {
        *(if *kind == Kind::Hang { &mut self.progress.last_hang } else { &mut self.progress.last_crash }) = unix_time();
    }

    fn update_rate(&mut self, runs: u64) {
        let seconds = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed().as_secs_f64();
        let rate = (runs - std::mem::replace(&mut self.runs_at_last_tick, runs)) as f64 / seconds;
        let window = self.elapsed().unwrap_or_default().as_secs_f64().min(RECENT_SECONDS).max(seconds);
        let recent = &mut self.progress.recent_execs_per_sec;
        *recent = (*recent + (rate - *recent) * seconds / window).round();
    }
}

impl Campaign<'_> {
    /// Cheap, unless it is time to say something.
    pub(super) fn tick(&mut self) -> Result<()> {
        if self.status.last_tick.elapsed() < TICK {
            return Ok(());
        }
        self.status.update_rate(self.executor.runs());
        self.status.ticks += 1;
        let summary = self.summary();
        self.announce_refusals(&summary);
        (self.observer)(Event::Status(&summary));
        if self.status.ticks.is_multiple_of(TICKS_PER_SUMMARY) {
            // Most happens early, and a short campaign is to have a plot too.
            let is_early = summary.seconds < DENSE_PLOT_SECONDS;
            self.folder.publish(&summary, is_early || self.status.ticks.is_multiple_of(TICKS_PER_PLOT_POINT))?;
        }
        Ok(())
    }

    pub(super) fn publish(&mut self) -> Result<()> {
        self.folder.publish(&self.summary(), true)
    }

    pub(super) fn publish_last(&mut self) -> Result<Summary> {
        self.status.update_rate(self.executor.runs());
        let mut summary = self.summary();
        summary.jobs[0].running = false;
        self.announce_refusals(&summary);
        self.folder.publish(&summary, true)?;
        Ok(summary)
    }

    fn announce_refusals(&mut self, summary: &Summary) {
        for call in summary.refused.keys().filter(|&call| self.status.announced_refusals.insert(call.clone())) {
            tracing::warn!("refused: {call}. It is not modelled, so code that depends on it is not reached");
        }
    }

    /// With the timeout, if the seeds have set it.
    pub(super) fn replay_options(&self) -> String {
        let (timeout, given) = (self.executor.hang_timeout(), &self.settings.replay_options);
        let is_implied = self.settings.setup.timeout.is_some() || timeout == DEFAULT_TIMEOUT;
        if is_implied { given.clone() } else { format!("--timeout {} {given}", timeout.as_millis()) }
    }

    pub(super) fn summary(&self) -> Summary {
        let (earlier, totals) = (&self.status.earlier, self.executor.totals());
        let (seconds, executions) = (self.status.seconds(), self.status.executions(&self.executor));
        let snapshot = self.executor.snapshot();
        let mut summary = Summary {
            seconds,
            executions,
            messages: earlier.messages.saturating_add(totals.messages),
            execs_per_sec: Summary::rate(executions, seconds),
            edges: self.queue.block_count(),
            blocks: snapshot.block_count(),
            queue: self.queue.entries().len(),
            stability: self.queue.stability(),
            restarts: earlier.restarts.saturating_add(totals.restarts),
            tracker: snapshot.tracker().to_string(),
            coverage: match self.settings.setup.coverage {
                Coverage::Auto if snapshot.is_instrumented() || self.queue.has_counts() => Coverage::Sancov,
                Coverage::Auto => Coverage::Breakpoints,
                chosen => chosen,
            }
            .to_string(),
            protocol: self.scene.protocol.name().into(),
            target: self.status.target.clone(),
            channel: self.scene.role.to_string(),
            after: self.scene.after,
            seed: self.settings.seed,
            timeout_ms: self.executor.hang_timeout().as_millis() as u64,
            prefix_executions: earlier.prefix_executions.saturating_add(totals.prefix_runs),
            prefix_seconds: earlier.prefix_seconds + self.prefix_time.as_millis() as f64 / 1000.0,
            comparison_seconds: earlier.comparison_seconds + self.solver.time.as_millis() as f64 / 1000.0,
            hot_pages: snapshot.counters().hot_pages,
            refused: totals.refused,
            oracles: self.executor.launcher.oracles.names(),
            stops: totals.stops,
            diagnosis: Vec::new(),
            message_types: self.chores.traffic.types(),
            jobs: vec![Job {
                name: self.settings.name.clone(),
                running: true,
                core: self.chores.placement.core(),
                executions,
                recent_execs_per_sec: self.status.progress.recent_execs_per_sec,
                edges: self.queue.block_count(),
            }],
            replay_options: self.replay_options(),
            progress: Progress {
                pending: self.queue.pending(),
                max_depth: self.queue.entries().iter().map(|entry| entry.depth).max().unwrap_or(0),
                updated: unix_time(),
                ..self.status.progress.clone()
            },
            findings: self.ledger.findings.clone(),
        };
        summary.count_reasons(earlier);
        summary.count_messages(&earlier.message_types);
        Summary { diagnosis: self.diagnose(&summary), ..summary }
    }
}
