//! A receiver with the agent in it, which plays programs from its snapshot.

mod agent_image;
mod briefing;
mod code;
mod inject;
mod keeper;
mod link;
mod observe;
mod options;
mod places;
mod probes;
mod stack;
mod threads;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

pub use code::Block;
use inject::Injected;
use ipcsnap_agent::abi::ring::{self, Answer, CEILINGS, Command, Gap, PROGRAMS, Run, STATES, Stop};
use ipcsnap_agent::abi::states;
use ipcsnap_agent::abi::watch::KnownStop;
use ipcsnap_sys::Pid;
use keeper::Keeper;
pub use options::{Coverage, Options, Reset, trackers};
pub use probes::{Compared, Comparisons, Operands, Site, Test};

use crate::rewrite::Rewriting;
use crate::stops::Variables;
use crate::text::escape;
use crate::{Boundary, End, Error, Observed, Report, Result, Target, Vigil};

/// The batch has the first half of the ring's programs, and runs aside from it the second.
const HALF: usize = (PROGRAMS.end - PROGRAMS.start) / 2;
/// The reset is audited this often at most, and for no more than one part in `AUDIT_SHARE` of the time.
const AUDIT_INTERVAL: Duration = Duration::from_secs(2);
const AUDIT_SHARE: u32 = 200;
/// In a run's cost, this many bytes count as much as a system call.
const BYTES_PER_CALL: u64 = 128;

/// A run of a batch that hit a new block, showed a new state or ended badly.
#[derive(Debug)]
pub struct Notable {
    pub index: usize,
    pub report: Report,
    pub new_blocks: Vec<Block>,
}

#[derive(Debug)]
pub struct Trace {
    pub report: Report,
    /// All that the run hit, in order.
    pub blocks: Vec<Block>,
    /// Counted, not timed.
    pub cost: u64,
    /// A thread spun until it was preempted, so the run may not repeat.
    pub preempted: bool,
    /// More than one thread ran.
    pub has_threads: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub runs: u64,
    pub messages: u64,
    pub hot_pages: u64,
    /// What runs asked for and did not get, and how often.
    pub refused: Vec<(String, u64)>,
    /// The deliberate stops of batches, by reason.
    pub stops: BTreeMap<String, u64>,
}

/// Dropping it ends the launch.
pub struct Snapshot {
    target: Injected,
    tracker: Reset,
    timeout: Duration,

    /// Where each program of the batch ends.
    batch: Vec<usize>,
    played: usize,
    holds_prefix: bool,
    counters: Counters,
    gaps: BTreeMap<Gap, u64>,
    vigil: Vigil,
    stop_variables: Variables,
    /// As the agent has them, each with its reason.
    known_stops: Vec<(KnownStop, String)>,
    next_audit: Instant,
    _keeper: Keeper,
}

impl Snapshot {
    pub fn take(target: &Target, boundary: &Boundary, options: &Options) -> Result<Self> {
        let (tracker, kind) = options.reset.resolve()?;
        let (keeper, target) = Keeper::start(target, boundary, options, kind)?;
        let mut snapshot = Self {
            target,
            tracker,
            timeout: options.limits.timeout,

            batch: Vec::new(),
            played: 0,
            holds_prefix: false,
            counters: Counters::default(),
            gaps: BTreeMap::new(),
            vigil: Vigil::default(),
            stop_variables: Variables::default(),
            known_stops: Vec::new(),
            next_audit: Instant::now() + AUDIT_INTERVAL,
            _keeper: keeper,
        };
        let failure = |cause: &str| Error::Launch(format!("could not take the snapshot: {cause}"));
        let (run, opaque) = match snapshot.target.link.answer() {
            Ok(Answer::Ready { run, opaque }) => (run, opaque),
            Err(Error::Lost(cause)) => return Err(failure(&cause)),
            other => return other.and(Err(link::damaged())),
        };
        snapshot.target.code.take_hits(&run.hits);
        let problem = match run.end {
            ring::End::Idle => None,
            ring::End::HungUp => Some("has closed the channel; try a smaller --after"),
            ring::End::Hang { .. } => Some("never waits, so there is no telling when it is done with a message"),
            _ => Some("ends when its threads resume, before any message; try another --after"),
        };
        if let Some(problem) = problem {
            return Err(failure(&format!("the receiver {problem}")));
        }
        snapshot.target.warnings.extend(opaque.iter().map(|name| {
            let name = escape(&String::from_utf8_lossy(name));
            format!("descriptor {name} is not modelled: writes to it are dropped, and a handler that reads it gets no further")
        }));
        Ok(snapshot)
    }

    pub fn tracker(&self) -> Reset {
        self.tracker
    }

    pub fn block_count(&self) -> usize {
        self.target.code.block_count()
    }

    /// The thread that the agent runs on.
    pub fn pid(&self) -> i32 {
        self.target.thread.as_raw()
    }

    /// That of a live sender's agent.
    pub fn senders_pid(&self) -> Option<i32> {
        self.target.senders_thread.map(Pid::as_raw)
    }

    /// Reply 0.
    pub fn greeting(&self) -> &[u8] {
        &self.target.greeting
    }

    pub fn warnings(&self) -> &[String] {
        &self.target.warnings
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub fn counters(&self) -> Counters {
        let name = |gap: &Gap| match *gap {
            Gap::Call { number } => {
                syscalls::Sysno::new(number as usize).map_or(format!("call {number}"), |call| call.name().into())
            }
            Gap::FrozenPeer => "waiting for a frozen process".into(),
            Gap::WaitingChild => "a forked child that waits".into(),
            Gap::OpaqueDescriptor => "a descriptor that is not modelled".into(),
        };
        Counters {
            refused: self.gaps.iter().map(|(gap, count)| (name(gap), *count)).collect(),
            ..self.counters.clone()
        }
    }

    /// Stops these blocks, and these counts and lower ones, from making a run notable.
    pub fn cover(&mut self, blocks: &[Block]) {
        self.target.code.cover(blocks);
        let ceilings = &mut self.target.link.ring.bytes_mut()[CEILINGS];
        for (tally, ceiling) in blocks.iter().filter_map(|block| block.tally_and_ceiling()) {
            ceilings[tally] = ceilings[tally].max(ceiling);
        }
    }

    /// Whether any file that is loaded at the snapshot gives hit counts.
    pub fn is_instrumented(&self) -> bool {
        self.target.code.layout.instrumented.as_ref().is_some_and(|files| !files.is_empty())
    }

    pub fn clear_batch(&mut self) {
        self.batch.clear();
        self.played = 0;
    }

    /// The table by which a run's [`states`] are judged.
    pub fn state_table(&mut self) -> &mut [u8; states::SIZE] {
        self.target.link.ring.bytes_mut()[STATES].as_mut_array().expect("room for the table")
    }

    /// False if the batch has no room for it.
    pub fn push(&mut self, program: &[u8]) -> bool {
        self.push_with_kinds(program, &[])
    }

    /// The same for a run whose states count. `kinds` has one for each message.
    pub fn push_with_kinds(&mut self, program: &[u8], kinds: &[u8]) -> bool {
        let end = self.write_program(self.batch.last().copied().unwrap_or(0)..HALF, program, kinds, self.holds_prefix);
        self.batch.extend(end);
        end.is_some()
    }

    /// Returns where it ends, if it fits.
    fn write_program(
        &mut self,
        room: Range<usize>,
        program: &[u8],
        kinds: &[u8],
        follows_prefix: bool,
    ) -> Option<usize> {
        let program = self.target.rewriting.as_mut().map_or(program, |all| all.program(program, follows_prefix));
        let size = 8 + kinds.len() + program.len();
        let mut place = self.target.link.ring.bytes_mut()[PROGRAMS][room.clone()].get_mut(..size)?;
        for part in [kinds, program] {
            place.split_off_mut(..4)?.copy_from_slice(&(part.len() as u32).to_le_bytes());
            place.split_off_mut(..part.len())?.copy_from_slice(part);
        }
        Some(room.start + size)
    }

    /// Has batches start where `program` ends, until anything else is played. False if that state cannot be kept.
    pub fn hold_prefix(&mut self, program: &[u8]) -> Result<bool> {
        if Instant::now() >= self.next_audit {
            self.audit()?;
        }
        let Range { start, end } = self.write_aside(&[program])?;
        self.target.rewriting.iter_mut().for_each(Rewriting::keep_as_prefix);
        let timeout_ticks = link::ticks(self.timeout);
        let command = Command::HoldPrefix { start: start as u32, end: end as u32, timeout_ticks };
        let Answer::Held { is_held, hits } = self.ask(&command)? else { return Err(link::damaged()) };
        self.target.code.take_hits(&hits);
        self.holds_prefix = is_held;
        Ok(is_held)
    }

    pub fn holds_prefix(&self) -> bool {
        self.holds_prefix
    }

    /// The next batch starts from the snapshot.
    pub fn drop_prefix(&mut self) {
        self.holds_prefix = false;
    }

    /// The comparisons in these blocks, which must be covered.
    pub fn sites_in(&mut self, blocks: &[Block]) -> Vec<Site> {
        self.target.code.sites_in(blocks, &self.target.modules)
    }

    /// The read-only data of the files that these blocks are in.
    pub fn constants_near(&self, blocks: &[Block]) -> Vec<&[u8]> {
        self.target.code.pieces_with(blocks).filter_map(|start| self.target.modules.constants(start)).collect()
    }

    /// Plays each program for the operands at `sites`, which are distinct. How the runs end is not looked at.
    pub fn compare(&mut self, programs: &[&[u8]], sites: &[Site]) -> Result<Vec<Comparisons>> {
        // The sites may be those of an earlier launch.
        self.sites_in(&Vec::from_iter(sites.iter().map(|site| site.block())));
        let armed = Vec::from_iter(sites.iter().filter_map(|&site| self.target.code.probes.get(site)));
        let Range { start, end } = self.write_aside(programs)?;
        let (probes, timeout_ticks) = (armed.iter().map(|&(_, probe, _)| probe).collect(), link::ticks(self.timeout));
        let command = Command::Compare { start: start as u32, end: end as u32, probes, timeout_ticks };
        match self.ask(&command)? {
            Answer::Compared { runs, hits } if runs.len() == programs.len() => {
                self.target.code.take_hits(&hits);
                Ok(runs.iter().map(|samples| probes::read(&armed, samples)).collect())
            }
            _ => Err(link::damaged()),
        }
    }

    fn ask(&mut self, command: &Command) -> Result<Answer> {
        self.holds_prefix &= command.keeps_prefix();
        self.target.link.post(command)?;
        self.target.link.answer()
    }

    /// Plays on until a run is notable; `None` when the batch is done.
    pub fn play_batch(&mut self) -> Result<Option<Notable>> {
        let Some(&end) = self.batch.last().filter(|_| self.played < self.batch.len()) else { return Ok(None) };
        if !self.holds_prefix && Instant::now() >= self.next_audit {
            self.audit()?;
        }
        let start = self.played.checked_sub(1).map_or(0, |previous| self.batch[previous]);
        let (runs, stopped_at, _) = self.play(start..end, Stop::WhenNotable)?;
        self.played += runs;
        if runs == 0 || self.played > self.batch.len() || stopped_at.is_none() && self.played < self.batch.len() {
            return Err(link::damaged());
        }
        let Some(run) = stopped_at else { return Ok(None) };
        let (new_blocks, is_suspect) = (self.target.code.take_hits(&run.hits), run.is_suspect);
        let report = self.report(run, Observed { is_suspect, ..Observed::default() })?;
        if let End::Stopped { reason } = &report.end {
            *self.counters.stops.entry(reason.clone()).or_default() += 1;
        }
        Ok(Some(Notable { index: self.played - 1, report, new_blocks }))
    }

    /// Resets the receiver, and compares all its writable memory with the snapshot.
    pub fn audit(&mut self) -> Result<()> {
        let began = Instant::now();
        let Answer::Audited { first_difference } = self.ask(&Command::Audit)? else { return Err(link::damaged()) };
        self.next_audit = Instant::now() + AUDIT_INTERVAL.max(began.elapsed() * AUDIT_SHARE);
        first_difference.map_or(Ok(()), |page| Err(Error::Lost(format!("a reset left the page at {page:#x} changed"))))
    }

    pub fn run(&mut self, program: &[u8]) -> Result<Report> {
        self.play_aside(program).map(|trace| trace.report)
    }

    /// Plays with every breakpoint armed.
    pub fn trace(&mut self, program: &[u8]) -> Result<Trace> {
        self.target.code.arm_covered(true);
        let trace = self.play_aside(program);
        self.target.code.arm_covered(false);
        trace
    }

    /// Times each whole cycle, and its reset alone, inside the receiver.
    pub fn time_runs(&mut self, programs: &[&[u8]]) -> Result<Vec<[Duration; 2]>> {
        let programs = self.write_aside(programs)?;
        Ok(self
            .play(programs, Stop::Timed)?
            .2
            .as_chunks()
            .0
            .iter()
            .map(|times| times.map(Duration::from_nanos))
            .collect())
    }

    fn write_aside(&mut self, programs: &[&[u8]]) -> Result<Range<usize>> {
        let end =
            programs.iter().try_fold(HALF, |start, program| self.write_program(start..2 * HALF, program, &[], false));
        let mib = HALF >> 20;
        Ok(HALF..end.ok_or_else(|| Error::Launch(format!("a sequence may hold {mib} MiB at most; shorten it")))?)
    }

    fn play_aside(&mut self, program: &[u8]) -> Result<Trace> {
        let program = self.write_aside(&[program])?;
        let mut run = self.play(program, Stop::Always)?.1.ok_or_else(link::damaged)?;
        let observed = self.observed(std::mem::take(&mut run.events), std::mem::take(&mut run.descriptors));
        let (cost, preempted) = (run.calls.saturating_add(run.bytes_moved / BYTES_PER_CALL), run.preempted);
        Ok(Trace {
            has_threads: run.has_threads,
            blocks: self.target.code.take_hits(&run.hits),
            report: self.report(run, observed)?,
            cost,
            preempted,
        })
    }

    /// Returns how many runs were played, the one that the agent stopped at, and the times.
    fn play(&mut self, programs: Range<usize>, stop: Stop) -> Result<(usize, Option<Run>, Vec<u64>)> {
        let (start, end, timeout_ticks) = (programs.start as u32, programs.end as u32, link::ticks(self.timeout));
        let after_prefix = self.holds_prefix && stop == Stop::WhenNotable;
        let command = Command::Play { start, end, stop, after_prefix, timeout_ticks };
        let Answer::Played { runs, messages, hot_pages, gaps, stops, stopped_at, nanoseconds } = self.ask(&command)?
        else {
            return Err(link::damaged());
        };
        self.count_stops(&stops);
        self.counters.runs += u64::from(runs);
        self.counters.messages = self.counters.messages.saturating_add(messages);
        self.counters.hot_pages = hot_pages.into();
        for ring::GapCount { gap, count } in gaps {
            self.gaps.entry(gap).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
        }
        Ok((runs as usize, stopped_at, nanoseconds))
    }

    /// The run must not have been reset yet.
    fn report(&mut self, run: Run, observed: Observed) -> Result<Report> {
        let end = match run.end {
            ring::End::Idle => End::Idle,
            ring::End::HungUp => End::HungUp,
            ring::End::Exited { status } => End::Exited(status),
            ring::End::Killed { signal, code, address, place } => {
                End::killed((signal, code, address), self.registers(place), self.stack(place), &self.target.modules)
            }
            ring::End::Panic { place } => End::Panic { stack: self.stack(place) },
            ring::End::Hang { place } => End::Hang { stack: self.stack(place) },
            ring::End::Deadlock { place } => End::Deadlock { stack: self.stack(place) },
            ring::End::OutOfMemory { place } => End::OutOfMemory { stack: self.stack(place) },
        };
        let starts = run.reply_starts.iter().map(|&start| start as usize);
        let ends = starts.clone().skip(1).chain([run.replies.len()]);
        let replies = starts.zip(ends).map(|(start, end)| run.replies.get(start..end).unwrap_or_default().to_vec());
        let replies = [self.target.greeting.clone()].into_iter().chain(replies).collect();
        let (sent, messages_read, output) = (run.sent, run.messages_read, run.output);
        let mut report = Report { end, replies, sent, messages_read, output, observed };
        self.excuse(run.end, &mut report).and(Ok(report))
    }
}
