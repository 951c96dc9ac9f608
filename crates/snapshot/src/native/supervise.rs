//! Runs the target between the steps of a replay, seeing each of its calls.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use ipcsnap_sys::procfs::Fields;
use ipcsnap_sys::ptrace::{Call, Event, Stop, Stopped};
use ipcsnap_sys::{Pid, process};
use nix::sys::signal::{SIGKILL, kill};

use super::Replay;
use crate::launch::READS;
use crate::traffic::{Object, ProcessId, locate};
use crate::{End, Result};

/// How long other processes may keep a step going, once the receiver is idle.
const NEIGHBOUR_PATIENCE: Duration = Duration::from_millis(100);
/// While the target is busy, time passes in steps of this length.
const BUSY_TICK: Duration = Duration::from_millis(25);
/// What being traced costs the receiver at each stop, and the most that a step is forgiven for it.
const STOP_COST: Duration = Duration::from_micros(30);
const MAX_STOP_COST: Duration = Duration::from_secs(1);
/// A step that gets little of the processor is a hang after this long, beyond its timeout.
const STARVED_PATIENCE: Duration = Duration::from_secs(20);
/// The signals by which a broker ends a child that has misbehaved.
const DISMISSALS: [i32; 5] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGABRT];

impl Replay {
    /// Whether it is the receiver, or was started by one of its handlers.
    pub(super) fn is_family(&self, process: ProcessId) -> bool {
        process == self.receiver
            || process >= self.first_newborn && self.launch.tree.descends_from(process, self.receiver)
    }

    /// Runs until the step is done with, or the run has ended.
    pub(super) fn settle(&mut self) -> Result<()> {
        (self.stops, self.step_began) = (0, (Instant::now(), self.work_done()));
        loop {
            self.run_until_idle()?;
            if self.fate.end.is_some() {
                return Ok(());
            }
            let moved = std::mem::take(&mut self.has_drained)
                | self.collect()
                | self.sender.flush()
                | self.end_dismissed_sender();
            if !moved && !self.clock.expire() && !self.let_time_pass()? && !self.clock.expire() {
                self.fate.on_idle();
                return Ok(());
            }
        }
    }

    pub(super) fn run_until_idle(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut counted = began;
        while self.fate.end.is_none() {
            // A busy thread may be spinning until a sleeping one wakes.
            if counted.elapsed() > BUSY_TICK {
                self.clock.admit(BUSY_TICK);
                self.clock.expire();
                counted = Instant::now();
            }
            self.pump()?;
            let waits_for_all = began.elapsed() < NEIGHBOUR_PATIENCE;
            let included: Vec<bool> =
                (0..self.launch.tree.processes.len()).map(|id| waits_for_all || self.is_family(id)).collect();
            if self.fate.end.is_none() && self.is_overdue() {
                self.hang()?;
            } else if self.launch.is_idle(|process| included[process]) {
                break;
            }
        }
        Ok(())
    }

    fn work_done(&self) -> Duration {
        let family = self.launch.tree.alive().filter(|&(id, _)| self.is_family(id));
        family.filter_map(|(_, member)| process::cpu_time(member.pid).ok()).sum()
    }

    fn is_overdue(&self) -> bool {
        let (began, work_before) = self.step_began;
        let forgiven = (STOP_COST * self.stops).min(MAX_STOP_COST);
        self.work_done().saturating_sub(work_before + forgiven) > self.timeout
            || began.elapsed().saturating_sub(STARVED_PATIENCE) > self.timeout
    }

    fn hang(&mut self) -> Result<()> {
        let family: Vec<ProcessId> =
            self.launch.tree.alive().map(|(id, _)| id).filter(|&id| self.is_family(id)).collect();
        // The youngest first: a parent that waits after `vfork` cannot be stopped.
        let mut stack = None;
        for &process in family.iter().rev() {
            self.hold(process)?;
            let threads = self.launch.tree.threads_of(process).filter_map(|tid| self.launch.stopped.get(&tid));
            let is_blocked = |thread: &&Stopped| thread.interrupted_call().is_ok_and(|call| call.is_some());
            if let Some(thread) =
                threads.min_by_key(is_blocked).filter(|thread| process == self.receiver || !is_blocked(thread))
            {
                (stack, self.fate.halted) = (self.fate.stack(thread, 0).ok(), Some(thread.tid()));
                break;
            }
        }
        self.fate.end.get_or_insert(End::Hang { stack: stack.unwrap_or_else(|| [].into()) });
        Ok(())
    }

    /// The sender is stopped, so it would never act on the signal.
    fn end_dismissed_sender(&mut self) -> bool {
        let is_dismissed = |status: Fields| DISMISSALS.iter().any(|&signal| status.has_signal("ShdPnd", signal));
        let sender = &self.launch.tree.processes[self.sender_id];
        let killed = sender.is_alive()
            && Fields::status(self.sender.tid()).is_ok_and(is_dismissed)
            && kill(sender.pid, SIGKILL).is_ok();
        self.launch.held.retain(|tid| !killed || self.launch.tree.threads[tid].process != self.sender_id);
        killed
    }

    /// Stops every thread of a process, unless the run ends first.
    pub(super) fn hold(&mut self, process: ProcessId) -> Result<()> {
        let began = Instant::now();
        while self.fate.end.is_none() && began.elapsed() < STARVED_PATIENCE {
            let threads: Vec<Pid> = self.launch.tree.threads_of(process).collect();
            if threads.into_iter().filter(|&tid| self.launch.want_held(tid)).count() == 0 {
                break;
            }
            self.pump()?;
        }
        Ok(())
    }

    pub(super) fn release(&mut self, included: impl Fn(ProcessId) -> bool) {
        let tree = &self.launch.tree;
        let threads: Vec<_> =
            self.launch.stopped.extract_if(.., |tid, _| included(tree.threads[tid].process)).collect();
        threads.into_iter().for_each(|(_, thread)| self.launch.resume(thread, 0));
    }

    fn pump(&mut self) -> Result<()> {
        while self.fate.end.is_none()
            && let Some(event) = self.launch.next_event()?
        {
            self.on_event(event)?;
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event) -> Result<()> {
        let Some(process) = self.launch.tree.threads.get(&event.tid()).map(|thread| thread.process) else {
            return self.launch.handle(event);
        };
        self.stops = self.stops.saturating_add(1);
        match event {
            Event::Stopped(thread, Stop::Signal(signal)) if self.is_family(process) => {
                let signal = self.fate.on_signal(&thread, signal, process).unwrap_or(signal);
                self.unless_halted(thread).into_iter().for_each(|thread| self.launch.resume(thread, signal));
                return Ok(());
            }
            Event::Stopped(thread, Stop::Syscall) => {
                // It fails if the thread has been killed, or has passed a bad pointer.
                let _ = self.on_call(&thread, process);
                let event = self.unless_halted(thread).map(|thread| Event::Stopped(thread, Stop::Syscall));
                return event.map_or(Ok(()), |event| self.launch.handle(event));
            }
            Event::Gone(tid, status) => {
                self.clock.forget(tid);
                if self.launch.tree.processes[process].pid == tid {
                    self.fate.on_death(process, status);
                    if process == self.sender_id {
                        self.collect();
                        self.sender.died();
                    }
                }
            }
            Event::Stopped(..) => {}
        }
        self.launch.handle(event)
    }

    fn on_call(&mut self, thread: &Stopped, process: ProcessId) -> io::Result<()> {
        let registers = thread.registers()?;
        let (call, result) = (Call::in_registers(&registers), registers.rax as i64);
        if !thread.is_returning()? {
            self.fate.on_entry(thread.tid(), registers.rsp);
            if self.is_family(process) {
                let _ = self.observe_entry(thread, &call, process);
            }
            if self.fate.halted == Some(thread.tid()) {
                return thread.postpone_call();
            }
            if [libc::SYS_execve, libc::SYS_execveat].contains(&call.number) {
                forestall_exec(thread, &call)?;
            }
            return self.clock.on_entry(thread, &call, self.step);
        }
        if process == self.receiver {
            self.fate.on_return(thread, &call, result)?;
        }
        if READS.contains(&call.number) && result >= 0 {
            self.note_read(thread.tid(), &call, result as usize)?;
        }
        self.clock.on_return(thread, &call, result)?;
        // The clock may have given the call another result.
        if self.is_family(process) {
            self.observe_return(thread, thread.registers()?.rax as i64, process)
        } else {
            Ok(())
        }
    }

    fn note_read(&mut self, tid: Pid, call: &Call, result: usize) -> io::Result<()> {
        let (flags, packets) = match call.number {
            libc::SYS_recvfrom => (call.args[3], 1),
            libc::SYS_recvmsg => (call.args[2], 1),
            libc::SYS_recvmmsg => (call.args[3], result),
            _ => (0, 1),
        };
        if flags as i32 & libc::MSG_PEEK == 0 {
            let amount = if self.channel.transport.keeps_boundaries() { packets } else { result };
            self.sender.note_read(
                &self.launch.traffic.sockets,
                Object::of(tid, call.fd())?,
                amount,
                self.channel.input,
            );
        }
        Ok(())
    }
}

/// No real program starts from a handler: where one would, the process ends with status 0.
fn forestall_exec(thread: &Stopped, call: &Call) -> io::Result<()> {
    let (folder, path) =
        if call.number == libc::SYS_execve { (libc::AT_FDCWD, call.args[0]) } else { (call.fd(), call.args[1]) };
    let path = thread.memory().string(path).unwrap_or_default();
    let program = locate(thread.tid(), folder, &path, true).and_then(|file| file.metadata());
    match program.map_err(|error| error.raw_os_error()) {
        Ok(program) if !program.is_file() || program.mode() & 0o111 == 0 => thread.answer((-libc::EACCES).into()),
        // What lies behind /proc/self cannot be seen from outside, and is most likely a program.
        Err(Some(errno)) if !path.starts_with(b"/proc/") => thread.answer((-errno).into()),
        _ => thread.set_call(&Call { number: libc::SYS_exit_group, args: [0; 6] }),
    }
}
