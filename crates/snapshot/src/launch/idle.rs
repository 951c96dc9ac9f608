//! Tells when processes have nothing to do.

use std::time::Duration;

use ipcsnap_sys::Pid;
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::ptrace::Call;

use super::Launch;
use super::waits::Timeout;
use crate::traffic::ProcessId;

impl Launch {
    /// Whether there was a moment, just now, at which every thread of these processes was blocked or held.
    pub fn is_idle(&mut self, included: impl Fn(ProcessId) -> bool) -> bool {
        self.output.drain();
        // One look is not enough: a thread may wake one that was seen earlier, and then block itself.
        let look = || self.free_threads(&included).map(times_blocked).collect::<Option<Vec<_>>>();
        self.starting.is_none() && look().is_some_and(|first| look() == Some(first))
    }

    /// The calls that the threads of these processes are blocked in.
    pub fn blocking_calls(&self, included: impl Fn(ProcessId) -> bool) -> Vec<(Pid, Call)> {
        let call = |tid| {
            let mut call = procfs::blocking_call(tid)?;
            if call.number == libc::SYS_restart_syscall {
                call.number = self.tree.threads[&tid].last_interrupted?;
            }
            Some((tid, call))
        };
        self.free_threads(&included).filter_map(call).collect()
    }

    /// Those of them that will time out within `horizon`.
    pub fn timed_calls(&self, included: impl Fn(ProcessId) -> bool, horizon: Duration) -> Vec<Call> {
        let ends_soon = |(tid, call): &(Pid, Call)| {
            Timeout::of(call, Memory(*tid)).is_some_and(|timeout| timeout.remaining(Duration::ZERO) <= horizon)
        };
        self.blocking_calls(included).into_iter().filter(ends_soon).map(|(_, call)| call).collect()
    }

    fn free_threads(&self, included: &impl Fn(ProcessId) -> bool) -> impl Iterator<Item = Pid> {
        let threads = self.tree.threads.iter().filter(|(_, thread)| included(thread.process) && !thread.job_stopped);
        threads.map(|(&tid, _)| tid).filter(|tid| !self.held.contains(tid))
    }
}

/// `None` unless it is blocked now.
fn times_blocked(tid: Pid) -> Option<u64> {
    let status = Fields::status(tid).ok()?;
    let is_blocked = status.get("State")?.starts_with('S') || has_left_its_threads(&status);
    status.number("voluntary_ctxt_switches").filter(|_| is_blocked)
}

/// A leader that has exited stays a zombie, and reports nothing, while its other threads run.
pub(super) fn has_left_its_threads(status: &Fields) -> bool {
    status.get("State").is_some_and(|state| state.starts_with('Z'))
        && status.number("Pid") == status.number("Tgid")
        && status.number("Threads") > Some(1)
}
