//! A receiver with the agent in it, which plays programs from its snapshot.

mod agent_image;
mod briefing;
mod code;
mod inject;
mod keeper;
mod link;
mod options;
mod threads;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use code::Block;
use inject::Injected;
use ipcsnap_agent::abi::ring::{self, Answer, Command, Gap, PROGRAMS, Place, Run, Stop};
use ipcsnap_image::Registers;
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::{PAGE_SIZE, Pid};
use keeper::Keeper;
pub use options::{Options, Reset, trackers};

use crate::text::escape;
use crate::{Boundary, End, Error, Frame, Report, Result, Target};

/// The batch has the first half of the ring's programs, and runs aside from it the second.
const HALF: usize = (PROGRAMS.end - PROGRAMS.start) / 2;
/// The reset is audited this often at most, and for no more than one part in `AUDIT_SHARE` of the time.
const AUDIT_INTERVAL: Duration = Duration::from_secs(2);
const AUDIT_SHARE: u32 = 200;
/// In a run's cost, this many bytes count as much as a system call.
const BYTES_PER_CALL: u64 = 128;

/// A run of a batch that hit a new block or ended badly.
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
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub runs: u64,
    pub messages: u64,
    pub hot_pages: u64,
    /// What runs asked for and did not get, and how often.
    pub refused: Vec<(String, u64)>,
}

/// Dropping it ends the launch.
pub struct Snapshot {
    target: Injected,
    tracker: Reset,
    timeout: Duration,

    /// Where each program of the batch ends.
    batch: Vec<usize>,
    played: usize,
    counters: Counters,
    gaps: BTreeMap<Gap, u64>,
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
            counters: Counters::default(),
            gaps: BTreeMap::new(),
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
        Counters { refused: self.gaps.iter().map(|(gap, count)| (name(gap), *count)).collect(), ..self.counters }
    }

    /// Stops these blocks from making a run notable.
    pub fn cover(&mut self, blocks: &[Block]) {
        self.target.code.cover(blocks);
    }

    pub fn clear_batch(&mut self) {
        self.batch.clear();
        self.played = 0;
    }

    /// False if the batch has no room for it.
    pub fn push(&mut self, program: &[u8]) -> bool {
        let end = self.write_program(self.batch.last().copied().unwrap_or(0)..HALF, program);
        self.batch.extend(end);
        end.is_some()
    }

    /// Returns where it ends, if it fits.
    fn write_program(&mut self, room: Range<usize>, program: &[u8]) -> Option<usize> {
        let place = self.target.link.ring.bytes_mut()[PROGRAMS][room.clone()].get_mut(..4 + program.len())?;
        place[..4].copy_from_slice(&(program.len() as u32).to_le_bytes());
        place[4..].copy_from_slice(program);
        Some(room.start + place.len())
    }

    /// Plays on until a run is notable; `None` when the batch is done.
    pub fn play_batch(&mut self) -> Result<Option<Notable>> {
        let Some(&end) = self.batch.last().filter(|_| self.played < self.batch.len()) else { return Ok(None) };
        if Instant::now() >= self.next_audit {
            self.audit()?;
        }
        let start = self.played.checked_sub(1).map_or(0, |previous| self.batch[previous]);
        let (runs, stopped_at, _) = self.play(start..end, Stop::WhenNotable)?;
        self.played += runs;
        if runs == 0 || self.played > self.batch.len() || stopped_at.is_none() && self.played < self.batch.len() {
            return Err(link::damaged());
        }
        Ok(stopped_at.map(|run| {
            let new_blocks = self.target.code.take_hits(&run.hits);
            Notable { index: self.played - 1, report: self.report(run), new_blocks }
        }))
    }

    /// Resets the receiver, and compares all its writable memory with the snapshot.
    pub fn audit(&mut self) -> Result<()> {
        let began = Instant::now();
        self.target.link.post(&Command::Audit)?;
        let Answer::Audited { first_difference } = self.target.link.answer()? else { return Err(link::damaged()) };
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

    /// Times each whole cycle, run and reset, inside the receiver.
    pub fn time_runs(&mut self, programs: &[&[u8]]) -> Result<Vec<Duration>> {
        let programs = self.write_aside(programs)?;
        Ok(self.play(programs, Stop::Timed)?.2.into_iter().map(Duration::from_nanos).collect())
    }

    fn write_aside(&mut self, programs: &[&[u8]]) -> Result<Range<usize>> {
        let end = programs.iter().try_fold(HALF, |start, program| self.write_program(start..2 * HALF, program));
        let mib = HALF >> 20;
        Ok(HALF..end.ok_or_else(|| Error::Launch(format!("a sequence may hold {mib} MiB at most; shorten it")))?)
    }

    fn play_aside(&mut self, program: &[u8]) -> Result<Trace> {
        let program = self.write_aside(&[program])?;
        let run = self.play(program, Stop::Always)?.1.ok_or_else(link::damaged)?;
        let (cost, preempted) = (run.calls.saturating_add(run.bytes_moved / BYTES_PER_CALL), run.preempted);
        Ok(Trace { blocks: self.target.code.take_hits(&run.hits), report: self.report(run), cost, preempted })
    }

    /// Returns how many runs were played, the one that the agent stopped at, and the times.
    fn play(&mut self, programs: Range<usize>, stop: Stop) -> Result<(usize, Option<Run>, Vec<u64>)> {
        let (start, end, timeout_ticks) = (programs.start as u32, programs.end as u32, link::ticks(self.timeout));
        self.target.link.post(&Command::Play { start, end, stop, timeout_ticks })?;
        let Answer::Played { runs, messages, hot_pages, gaps, stopped_at, nanoseconds } = self.target.link.answer()?
        else {
            return Err(link::damaged());
        };
        self.counters.runs += u64::from(runs);
        self.counters.messages = self.counters.messages.saturating_add(messages);
        self.counters.hot_pages = hot_pages.into();
        for ring::GapCount { gap, count } in gaps {
            self.gaps.entry(gap).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
        }
        Ok((runs as usize, stopped_at, nanoseconds))
    }

    /// The run must not have been reset yet.
    fn report(&mut self, run: Run) -> Report {
        let end = match run.end {
            ring::End::Idle => End::Idle,
            ring::End::HungUp => End::HungUp,
            ring::End::Exited { status } => End::Exited(status),
            ring::End::Killed { signal, code, address, place } => {
                End::Killed { signal, code, address, stack_pointer: place.rsp, stack: self.stack(place) }
            }
            ring::End::Panic { place } => End::Panic { stack: self.stack(place) },
            ring::End::Hang { place } => End::Hang { stack: self.stack(place) },
            ring::End::OutOfMemory { place } => End::OutOfMemory { stack: self.stack(place) },
        };
        let starts = run.reply_starts.iter().map(|&start| start as usize);
        let ends = starts.clone().skip(1).chain([run.replies.len()]);
        let replies = starts.zip(ends).map(|(start, end)| run.replies.get(start..end).unwrap_or_default().to_vec());
        let replies = [self.target.greeting.clone()].into_iter().chain(replies).collect();
        Report { end, replies, sent: run.sent, messages_read: run.messages_read, output: run.output }
    }

    fn stack(&mut self, Place { rip, rsp, rbp }: Place) -> Arc<[Frame]> {
        let Injected { code, modules, thread, .. } = &mut self.target;
        // A stack is read upwards, so one page at a time is enough to keep.
        let (mut loaded, mut page) = (None, [0; PAGE_SIZE as usize]);
        let mut read = |address: u64| {
            let start = address / PAGE_SIZE * PAGE_SIZE;
            if loaded != Some(start) {
                loaded = Memory(*thread).read(start, &mut page).ok().and(Some(start));
            }
            let word = page[(address - loaded?) as usize..].first_chunk()?;
            Some(code.original_address(u64::from_le_bytes(*word)))
        };
        modules.stack(Registers { rip: code.original_address(rip), rsp, rbp }, &mut read)
    }
}
