//! Waiting for the calling thread's own tracees, so that other threads can trace theirs.

use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use super::Stopped;
use crate::{Pid, check};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(i32),
    Killed(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// At the entry of a call that the filter traces.
    Seccomp,
    /// At the entry of a call or its return, after `resume_until_call`.
    Syscall,
    /// It has made a thread or process. After `vfork` it waits for the child to run a program or end.
    Birth { child: Pid, vfork: bool },
    /// It has loaded a program, and taken its leader's id in place of `former`.
    Exec { former: Pid },
    /// By `interrupt`, or because it is new.
    Interrupted,
    /// By `SIGSTOP` or its kin.
    JobControl,
    /// About to get this signal.
    Signal(i32),
}

impl Stop {
    fn decode(tid: Pid, code: i32) -> Self {
        // If it has been killed meanwhile, this names no thread, and its death is reported next.
        let named = || Pid::from_raw(nix::sys::ptrace::getevent(tid).unwrap_or(i32::MAX.into()) as i32);
        match (code >> 8, code & 0xff) {
            (libc::PTRACE_EVENT_SECCOMP, _) => Self::Seccomp,
            (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_CLONE, _) => Self::Birth { child: named(), vfork: false },
            (libc::PTRACE_EVENT_VFORK, _) => Self::Birth { child: named(), vfork: true },
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec { former: named() },
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Self::JobControl,
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Self::Syscall,
            (_, signal) => Self::Signal(signal),
        }
    }
}

#[derive(Debug)]
pub enum Event {
    Stopped(Stopped, Stop),
    /// A thread or child has ended. A process's leader ends last.
    Gone(Pid, Status),
}

impl Event {
    pub fn tid(&self) -> Pid {
        match self {
            Self::Stopped(thread, _) => thread.tid,
            Self::Gone(tid, _) => *tid,
        }
    }
}

/// Interrupts a wait. It is ignored by default, so nothing else has a use for it.
const ALARM: Signal = Signal::SIGURG;

extern "C" fn on_alarm(_: i32) {}

pub struct Waiter {
    alarm: Timer,
}

impl Waiter {
    pub fn new() -> io::Result<Self> {
        let action = SigAction::new(SigHandler::Handler(on_alarm), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        unsafe { sigaction(ALARM, &action) }?;
        SigSet::from(ALARM).thread_unblock()?;
        let thread_id = nix::unistd::gettid().as_raw();
        let event = SigEvent::new(SigevNotify::SigevThreadId { signal: ALARM, thread_id, si_value: 0 });
        Ok(Self { alarm: Timer::new(ClockId::CLOCK_MONOTONIC, event)? })
    }

    /// The next event, unless `timeout` passes first. Fails with `ECHILD` when no child or tracee is left.
    pub fn next(&mut self, timeout: Duration) -> io::Result<Option<Event>> {
        let ready = wait_any(libc::WNOHANG)?;
        if ready.is_some() || timeout.is_zero() {
            return Ok(ready);
        }
        // It repeats, because the first signal may come before the wait has begun.
        let repeating = Expiration::IntervalDelayed(timeout.into(), timeout.max(Duration::from_micros(200)).into());
        self.alarm.set(repeating, TimerSetTimeFlags::empty())?;
        let event = wait_any(0);
        self.alarm.set(Expiration::OneShot(Duration::ZERO.into()), TimerSetTimeFlags::empty())?;
        event
    }
}

fn wait_any(flags: i32) -> io::Result<Option<Event>> {
    let mut status = 0;
    // SAFETY: the call writes one int.
    let tid = match check(unsafe { libc::waitpid(-1, &raw mut status, flags | libc::__WALL | libc::__WNOTHREAD) }) {
        Ok(0) => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(None),
        result => Pid::from_raw(result? as i32),
    };
    Ok(Some(if libc::WIFSTOPPED(status) {
        Event::Stopped(Stopped { tid, tracer_only: PhantomData }, Stop::decode(tid, status >> 8))
    } else if libc::WIFEXITED(status) {
        Event::Gone(tid, Status::Exited(libc::WEXITSTATUS(status)))
    } else {
        Event::Gone(tid, Status::Killed(libc::WTERMSIG(status)))
    }))
}

/// The next stop of one thread. If it dies this fails with `ESRCH`, and leaves the death to a `Waiter`.
pub(super) fn for_stop(tid: Pid) -> io::Result<Stop> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    loop {
        let flags = libc::WSTOPPED | libc::__WALL;
        // SAFETY: the call writes one `siginfo_t`.
        match check(unsafe { libc::waitid(libc::P_PID, tid.as_raw() as libc::id_t, info.as_mut_ptr(), flags) }) {
            // SAFETY: the call has filled it in, as for `SIGCHLD`.
            Ok(_) => return Ok(Stop::decode(tid, unsafe { info.assume_init().si_status() })),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(_) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    }
}
