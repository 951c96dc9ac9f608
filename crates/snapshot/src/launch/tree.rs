//! The processes and threads of a launch.

use std::collections::BTreeMap;

use ipcsnap_agent::abi::random::Random;
use ipcsnap_sys::ptrace::{Call, Status};
use ipcsnap_sys::{Pid, procfs};

use super::calls::Pending;
use super::identity::Identity;
use crate::role::{Lineage, Origin};
use crate::text::escape;
use crate::traffic::ProcessId;

/// The kinds of timer that a process has asked the kernel for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timers {
    pub alarm: bool,
    pub descriptors: bool,
    pub posix: Vec<u64>,
}

impl Timers {
    pub fn any(&self) -> bool {
        self.alarm || self.descriptors || !self.posix.is_empty()
    }
}

pub(crate) struct Process {
    pub pid: Pid,
    pub lineage: Lineage,
    pub parent: Option<ProcessId>,
    /// Escaped.
    pub command_line: String,
    pub status: Option<Status>,
    /// Made by `vfork`: its parent cannot be stopped until it runs a program or ends.
    pub holds_parent: bool,
    pub timers: Timers,
    children: u32,
}

impl Process {
    /// Programs rewrite their command lines to say what part they play.
    pub fn refresh_command_line(&mut self) {
        if let Some(line) = procfs::command_line(self.pid).ok().filter(|line| !line.is_empty()) {
            self.command_line = escape(line.trim_end());
        }
    }

    pub fn is_alive(&self) -> bool {
        self.status.is_none()
    }
}

pub(crate) struct Thread {
    pub process: ProcessId,
    /// Each thread has its own, so that what it draws does not depend on how threads interleave.
    pub random: Random,
    pub identity: Identity,
    /// What to note when the call that it is in returns.
    pub pending: Option<Pending>,
    /// What to put back then, if its paths were diverted.
    pub own_call: Option<Call>,
    /// The call that `restart_syscall` would go on with.
    pub last_interrupted: Option<i64>,
    pub job_stopped: bool,
}

#[derive(Default)]
pub(crate) struct Tree {
    /// Those that have ended too.
    pub processes: Vec<Process>,
    pub threads: BTreeMap<Pid, Thread>,
}

impl Tree {
    pub fn add_root(&mut self, pid: Pid, origin: Origin, seed: u64) {
        let process = self.add_process(pid, Lineage { origin, births: Vec::new() }, None);
        self.add_thread(pid, process, Random(Random(seed).split().0 ^ origin as u64).split(), Identity::ours());
    }

    pub fn add_child(&mut self, parent: Pid, tid: Pid, vfork: bool) {
        let Some(thread) = self.threads.get_mut(&parent) else { return };
        let (mut process, random, identity) = (thread.process, thread.random.split(), thread.identity);
        let parent = &mut self.processes[process];
        if !procfs::path(parent.pid, format_args!("task/{tid}")).exists() {
            parent.children += 1;
            let (mut lineage, command_line) = (parent.lineage.clone(), parent.command_line.clone());
            let descriptors = parent.timers.descriptors;
            lineage.births.push(parent.children);
            process = self.add_process(tid, lineage, Some(process));
            let child = &mut self.processes[process];
            (child.command_line, child.holds_parent, child.timers.descriptors) = (command_line, vfork, descriptors);
        }
        self.add_thread(tid, process, random, identity);
    }

    fn add_process(&mut self, pid: Pid, lineage: Lineage, parent: Option<ProcessId>) -> ProcessId {
        let (command_line, timers) = Default::default();
        let process =
            Process { pid, lineage, parent, command_line, status: None, holds_parent: false, timers, children: 0 };
        self.processes.push(process);
        self.processes.len() - 1
    }

    fn add_thread(&mut self, tid: Pid, process: ProcessId, random: Random, identity: Identity) {
        self.threads.insert(
            tid,
            Thread {
                process,
                random,
                identity,
                pending: None,
                own_call: None,
                last_interrupted: None,
                job_stopped: false,
            },
        );
    }

    /// Returns the thread's process, if that has ended with it.
    pub fn remove(&mut self, tid: Pid, status: Status) -> Option<&Process> {
        let process = &mut self.processes[self.threads.remove(&tid)?.process];
        (process.pid == tid).then(|| {
            process.status = Some(status);
            &*process
        })
    }

    pub fn threads_of(&self, process: ProcessId) -> impl Iterator<Item = Pid> {
        self.threads.iter().filter(move |(_, thread)| thread.process == process).map(|(&tid, _)| tid)
    }

    pub fn alive(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.processes.iter().enumerate().filter(|(_, process)| process.is_alive())
    }

    pub fn origin(&self, process: ProcessId) -> Origin {
        self.processes[process].lineage.origin
    }

    pub fn any_alive(&self, origin: Origin) -> bool {
        self.alive().any(|(_, process)| process.lineage.origin == origin)
    }

    pub fn root(&self, origin: Origin) -> Option<&Process> {
        self.processes.iter().find(|process| process.lineage.origin == origin)
    }

    pub fn descends_from(&self, process: ProcessId, ancestor: ProcessId) -> bool {
        std::iter::successors(self.processes[process].parent, |&id| self.processes[id].parent).any(|id| id == ancestor)
    }
}
