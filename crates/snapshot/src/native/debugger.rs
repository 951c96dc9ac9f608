//! Hands a receiver that has halted at its fault to a debugger.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use ipcsnap_sys::Pid;
use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::ptrace::Stopped;
use nix::sys::signal::{SIGSTOP, kill};

use super::Replay;
use crate::error::Doing;
use crate::{End, Error, Result};

const STOP_PATIENCE: Duration = Duration::from_secs(10);

impl Replay {
    /// Keeps a thread that has come to where the debugger is to start, and ends the run there.
    pub(super) fn unless_halted(&mut self, thread: Stopped) -> Option<Stopped> {
        if self.fate.halted != Some(thread.tid()) {
            return Some(thread);
        }
        self.fate.end.get_or_insert(End::Idle);
        self.launch.held.insert(thread.tid());
        self.launch.stopped.insert(thread.tid(), thread);
        None
    }

    /// Returns when the user leaves gdb.
    pub(super) fn debug(&mut self) -> Result<()> {
        let tid = self.fate.halted.or_else(|| self.launch.tree.threads_of(self.receiver).next());
        let ended =
            || Error::Launch("the receiver ended before there was a fault to stop at; replay it with --native".into());
        let (tid, process) =
            tid.and_then(|tid| Some((tid, self.launch.tree.threads.get(&tid)?.process))).ok_or_else(ended)?;
        (self.fate.end, self.fate.halted, self.fate.halt_at) = (None, None, None);
        self.hold(process)?;
        let pid = self.launch.tree.processes[process].pid;
        self.let_go(pid, tid).doing("hand the receiver to gdb")?;

        // gdb numbers the threads in the order of this folder.
        let tasks = procfs::path(pid, "task").read_dir().doing("list the receiver's threads")?;
        let number = tasks.flatten().position(|task| task.file_name() == *tid.to_string()).unwrap_or(0) + 1;
        let status = Command::new("gdb")
            .args(["-q", "-iex", "set libthread-db-search-path /dev/null", "-iex", "set confirm off"])
            .args(["-p", &pid.to_string(), "-ex", &format!("thread {number}"), "-ex", "backtrace 24"])
            .status();
        status
            .map(drop)
            .map_err(|cause| Error::Launch(format!("could not start gdb: {cause}; install it, or use --native")))
    }

    /// The process is left stopped by job control, with no thread a step further.
    fn let_go(&mut self, pid: Pid, first: Pid) -> io::Result<()> {
        kill(pid, SIGSTOP)?;
        self.launch.stopped.remove(&first).ok_or(io::ErrorKind::NotFound)?.detach()?;
        let began = Instant::now();
        while !Fields::status(first)?.get("State").is_some_and(|state| state.starts_with('T')) {
            if began.elapsed() > STOP_PATIENCE {
                return Err(io::ErrorKind::TimedOut.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let tree = &self.launch.tree;
        let mut others =
            self.launch.stopped.extract_if(.., |tid, _| tree.processes[tree.threads[tid].process].pid == pid);
        others.try_for_each(|(_, thread)| thread.detach())
    }
}
