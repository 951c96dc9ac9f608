//! One launch of the target, under ptrace. It belongs to the thread that started it.

mod calls;
mod divert;
mod gate;
mod guard;
mod identity;
mod idle;
mod output;
mod repeatable;
mod stages;
mod tree;
pub(crate) mod waits;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use calls::Verdict;
pub(crate) use calls::{READS, filter_rules};
use divert::Diversions;
pub(crate) use gate::Gate;
use ipcsnap_sys::Pid;
use ipcsnap_sys::procfs::Fields;
use ipcsnap_sys::ptrace::{self, Event, Status, Stop, Stopped};
use output::Output;
use stages::Stage;
pub(crate) use tree::Timers;
use tree::{Thread, Tree};

use crate::error::Doing;
use crate::role::Origin;
use crate::sandbox::Sandbox;
use crate::traffic::Traffic;
use crate::{Boundary, Error, Result, Target};

/// The first and longest waits for an event, between looks at whether the target is idle.
const SHORTEST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(10);

/// Runs a launch on a thread of its own, which then has no other children to confuse with it.
pub(crate) fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("launch".into()).spawn_scoped(scope, work).doing("start a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub(crate) struct Launch {
    pub target: Target,
    pub sandbox: Sandbox,
    pub tree: Tree,
    pub traffic: Traffic,
    pub output: Output,
    pub gate: Option<Gate>,
    /// Past the boundary: every call stops, and no traffic is recorded.
    pub replaying: bool,
    /// Threads that are kept stopped. They are in `stopped`, unless they have been taken from there.
    pub held: BTreeSet<Pid>,
    pub stopped: BTreeMap<Pid, Stopped>,
    pub started: Instant,
    pub stage_began: Instant,
    boundary: Option<Boundary>,
    pub diversions: Diversions,
    stage: Stage,
    /// The program that the init has been asked for, until it has made the child.
    starting: Option<Origin>,
    /// Threads that are to be held at their next stop.
    wanted: BTreeSet<Pid>,
    /// Events of threads whose birth has not been reported yet.
    unclaimed: BTreeMap<Pid, Event>,
    /// Events to handle before waiting for more.
    ready: VecDeque<Event>,
    queued_connects: Vec<Stopped>,
    last_event: Instant,
    last_look: Instant,
}

impl Launch {
    pub fn start(target: &Target, boundary: Option<&Boundary>) -> Result<Self> {
        stages::check(target)?;
        let (output, writer) = Output::new().doing("make a pipe")?;
        let sandbox = Sandbox::best(target, &writer)?;
        let now = Instant::now();
        let mut launch = Self {
            target: target.clone(),
            diversions: Diversions::new(&sandbox.private),
            sandbox,
            tree: Tree::default(),
            traffic: Traffic::default(),
            output,
            gate: None,
            replaying: false,
            held: BTreeSet::new(),
            stopped: BTreeMap::new(),
            started: now,
            stage_began: now,
            boundary: boundary.cloned(),
            stage: Stage::Setup,
            starting: None,
            wanted: BTreeSet::new(),
            unclaimed: BTreeMap::new(),
            ready: VecDeque::new(),
            queued_connects: Vec::new(),
            last_event: now,
            last_look: now,
        };
        launch.begin(if target.setup.is_some() { Origin::Setup } else { Origin::Command })?;
        Ok(launch)
    }

    /// Lets the target run until it falls quiet for a moment, or for a few milliseconds at most.
    pub fn run_a_little(&mut self) -> Result<()> {
        while let Some(event) = self.next_event()? {
            self.handle(event)?;
        }
        self.close_gate_on_silence();
        self.advance_stage()
    }

    /// The time since any thread last stopped or ended.
    pub fn quiet_for(&self) -> Duration {
        self.last_event.elapsed()
    }

    /// `None` when it is time to look at the target's state instead.
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        if self.target.stop.load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let event = match self.ready.pop_front() {
            None if self.last_look.elapsed() < LONGEST_WAIT => {
                let wait = (self.quiet_for() / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT);
                self.sandbox.waiter.next(wait).doing("wait for the target")?
            }
            ready => ready,
        };
        *(if event.is_some() { &mut self.last_event } else { &mut self.last_look }) = Instant::now();
        Ok(event)
    }

    pub fn handle(&mut self, event: Event) -> Result<()> {
        let tid = event.tid();
        match event {
            _ if tid == self.sandbox.init => self.on_init_event(event)?,
            _ if !self.tree.threads.contains_key(&tid) => drop(self.unclaimed.insert(tid, event)),
            Event::Gone(_, status) => self.on_death(tid, status)?,
            Event::Stopped(thread, stop) => self.on_stop(thread, stop)?,
        }
        if !self.queued_connects.is_empty() && !self.is_connecting() {
            self.ready.extend(self.queued_connects.drain(..).map(|thread| Event::Stopped(thread, Stop::Seccomp)));
        }
        Ok(())
    }

    fn on_init_event(&mut self, event: Event) -> Result<()> {
        let Event::Stopped(init, stop) = event else {
            let reason = self.sandbox.failure().unwrap_or("the target killed it".into());
            return Err(Error::Lost(format!("the sandbox's init ended: {reason}")));
        };
        if let (Stop::Birth { child, .. }, Some(origin)) = (stop, self.starting) {
            self.starting = None;
            self.tree.add_root(child, origin, self.target.seed);
            self.ready.extend(self.unclaimed.remove(&child));
        }
        init.resume(0).doing("resume the sandbox's init")
    }

    fn on_death(&mut self, tid: Pid, status: Status) -> Result<()> {
        self.forget_stop(tid);
        let is_root = self.tree.remove(tid, status).is_some_and(|process| process.parent.is_none());
        match is_root.then(|| self.sandbox.failure()).flatten() {
            Some(reason) => Err(self.failure(&reason)),
            None => Ok(()),
        }
    }

    fn forget_stop(&mut self, tid: Pid) {
        self.held.remove(&tid);
        self.stopped.remove(&tid);
        self.wanted.remove(&tid);
    }

    fn thread_mut(&mut self, tid: Pid) -> io::Result<&mut Thread> {
        self.tree.threads.get_mut(&tid).ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// A request to a stopped thread fails only if it has been killed, which is reported next; so
    /// such failures are passed over.
    fn on_stop(&mut self, thread: Stopped, stop: Stop) -> Result<()> {
        let tid = thread.tid();
        let Ok(state) = self.thread_mut(tid) else { return Ok(()) };
        state.job_stopped = false;
        let mut signal = 0;
        match stop {
            Stop::Seccomp => match self.on_entry(&thread).unwrap_or(Verdict::Proceed) {
                Verdict::Proceed => {}
                Verdict::Answer(result) => drop(thread.answer(result)),
                Verdict::Await(pending) => drop(self.thread_mut(tid).map(|state| state.pending = Some(pending))),
                Verdict::Queue => {
                    self.queued_connects.push(thread);
                    return Ok(());
                }
                Verdict::Hold => {
                    let _ = thread.postpone_call().map(|()| self.hold(thread));
                    return Ok(());
                }
            },
            Stop::Syscall => {
                let (pending, own_call) = (state.pending.take(), state.own_call.take());
                let _ = pending.map(|pending| self.on_return(&thread, pending));
                let _ = own_call.map(|call| thread.set_call(&call));
            }
            Stop::Birth { child, vfork } => {
                self.tree.add_child(tid, child, vfork);
                self.ready.extend(self.unclaimed.remove(&child));
            }
            Stop::Exec { former } => self.on_exec(&thread, former)?,
            Stop::Signal(number) => {
                signal = number;
                let call = thread.interrupted_call().ok().flatten().map(|call| call.number);
                state.last_interrupted =
                    call.filter(|&call| call != libc::SYS_restart_syscall).or(state.last_interrupted);
            }
            Stop::Interrupted | Stop::JobControl => {
                let _ = thread.rearm_call(state.last_interrupted);
                if self.wanted.contains(&tid) {
                    self.hold(thread);
                    return Ok(());
                }
                if stop == Stop::JobControl {
                    let _ = self.thread_mut(tid).map(|state| state.job_stopped = true).and_then(|()| thread.listen());
                    return Ok(());
                }
            }
        }
        self.resume(thread, signal);
        Ok(())
    }

    fn on_exec(&mut self, thread: &Stopped, former: Pid) -> Result<()> {
        const CODE_SEGMENT_64: u64 = 0x33;
        if let Some(state) = self.tree.threads.remove(&former) {
            self.tree.threads.insert(thread.tid(), state);
        }
        let (Some(state), Ok(registers)) = (self.tree.threads.get_mut(&thread.tid()), thread.registers()) else {
            return Ok(());
        };
        let process = &mut self.tree.processes[state.process];
        (process.holds_parent, state.own_call) = (false, None);
        process.timers.posix.clear();
        process.refresh_command_line();
        if registers.cs != CODE_SEGMENT_64 {
            let problem = format!("`{}` is a 32-bit program; build it for x86-64", process.command_line);
            return Err(self.failure(&problem));
        }
        let _ = repeatable::prepare_program(thread.memory(), registers.rsp, &mut state.random);
        Ok(())
    }

    fn hold(&mut self, thread: Stopped) {
        self.wanted.remove(&thread.tid());
        self.held.insert(thread.tid());
        self.stopped.insert(thread.tid(), thread);
    }

    pub fn resume(&mut self, thread: Stopped, signal: i32) {
        let tid = thread.tid();
        self.held.remove(&tid);
        if self.wanted.contains(&tid) {
            let _ = ptrace::interrupt(tid);
        }
        let awaits_result =
            self.tree.threads.get(&tid).is_some_and(|state| state.pending.is_some() || state.own_call.is_some());
        let _ = if self.replaying || awaits_result { thread.resume_until_call(signal) } else { thread.resume(signal) };
    }

    /// Asks for a thread to be held. Returns whether there is still that to wait for.
    pub fn want_held(&mut self, tid: Pid) -> bool {
        let can_stop = self.tree.threads.contains_key(&tid)
            && !self.held.contains(&tid)
            && !Fields::status(tid).is_ok_and(|status| idle::has_left_its_threads(&status));
        if can_stop && self.wanted.insert(tid) {
            let _ = ptrace::interrupt(tid);
        }
        can_stop
    }
}
