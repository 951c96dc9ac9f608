//! Threads and processes starting and ending.
//!
//! A forked child runs first, in a layer of memory of its own, until it exits, executes a program
//! or has to wait. No program is really executed: the child ends there, with status 0.

use super::context::{RAX, RSP};
use super::identity::Identity;
use super::open_file::{FileId, Object};
use super::process::Process;
use super::reaping::child_info;
use super::scheduler::{Progress, Thread, ThreadId, Wait};
use super::signal::{IGNORE, Pending, SignalStack, ThreadSignals};
use super::space::AddressSpace;
use super::{Answer, Arguments, NO_RETURN, World};
use crate::abi::ring::End;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

const MOST_THREADS: usize = 4096;
const MOST_FORKS: usize = 256;

/// A process other than the receiver: frozen since the snapshot, or forked in this run.
pub struct Relative {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    /// As `wait` gives it, once the process has ended.
    pub status: Option<u32>,
}

/// A process that waits for its forked child to leave the processor.
struct Suspended {
    process: usize,
    /// `None` where the child shares its memory.
    space: Option<AddressSpace>,
}

pub struct Family {
    pub relatives: Vec<Relative>,
    suspended: Vec<Suspended>,
    next_pid: u32,
}

impl Family {
    pub fn new(relatives: Vec<Relative>, next_pid: u32) -> Self {
        Self { relatives, suspended: Vec::new(), next_pid }
    }

    pub fn has_ended(&self, pid: u32) -> bool {
        self.relatives.iter().all(|relative| relative.pid != pid || relative.status.is_some())
    }
}

#[derive(Default)]
struct CloneRequest {
    flags: u32,
    stack: u64,
    parent_tid: u64,
    child_tid: u64,
    tls: u64,
    pidfd: u64,
}

impl World {
    pub(super) fn clone(&mut self, [flags, stack, parent_tid, child_tid, tls, _]: Arguments) -> Answer {
        self.start_task(CloneRequest { flags: flags as u32, stack, parent_tid, child_tid, tls, pidfd: parent_tid })
    }

    pub(super) fn clone3(&mut self, [address, size, ..]: Arguments) -> Answer {
        if size < 64 {
            return Err(EINVAL);
        }
        let [flags, pidfd, child_tid, parent_tid, _, stack, stack_size, tls] = self.user.words(address)?;
        let stack = stack.wrapping_add(stack_size);
        self.start_task(CloneRequest { flags: flags as u32, stack, parent_tid, child_tid, tls, pidfd })
    }

    pub(super) fn fork(&mut self, _: Arguments) -> Answer {
        self.start_task(CloneRequest::default())
    }

    pub(super) fn vfork(&mut self, _: Arguments) -> Answer {
        self.start_task(CloneRequest { flags: CLONE_VM | CLONE_VFORK, ..CloneRequest::default() })
    }

    fn start_task(&mut self, request: CloneRequest) -> Answer {
        let has = |flag| request.flags & flag != 0;
        if has(CLONE_THREAD) && !has(CLONE_SIGHAND) || has(CLONE_SIGHAND) && !has(CLONE_VM) {
            return Err(EINVAL);
        }
        if self.threads.iter().count() >= MOST_THREADS || !has(CLONE_THREAD) && self.processes.len() > MOST_FORKS {
            return Err(EAGAIN);
        }
        let tid = self.family.next_pid;
        self.family.next_pid += 1;
        if has(CLONE_PARENT_SETTID) {
            self.user.put_u32(request.parent_tid, tid)?;
        }
        let process = if has(CLONE_THREAD) { self.active } else { self.add_child(tid) };
        if has(CLONE_PIDFD) {
            let fd = self.install_anonymous(Object::Process { pid: tid }, O_CLOEXEC)?;
            self.user.put_u32(request.pidfd, fd as u32)?;
        }
        let thread = self.copy_thread(&request, tid, process);
        self.processes[process].ready.push_back(thread);
        if !has(CLONE_THREAD) {
            let place = self.thread().context.place();
            self.watcher.spawned_at = (request.stack != 0 && has(CLONE_VFORK)).then_some(place);
            self.enter_child(process, has(CLONE_VM));
        }
        if has(CLONE_CHILD_SETTID) {
            // The kernel, too, lets a bad address pass here.
            let _ = self.user.put_u32(request.child_tid, tid);
        }
        Ok(tid.into())
    }

    fn copy_thread(&mut self, request: &CloneRequest, tid: u32, process: usize) -> ThreadId {
        let has = |flag| request.flags & flag != 0;
        self.spill_vectors();
        let parent = self.thread();
        let mut context = parent.context.clone();
        context.registers[RAX] = 0;
        if request.stack != 0 {
            context.registers[RSP] = request.stack;
        }
        if has(CLONE_SETTLS) {
            context.fs_base = request.tls;
        }
        let stack = if has(CLONE_VM) && !has(CLONE_VFORK) { SignalStack::default() } else { parent.signals.stack };
        let thread = Thread {
            tid,
            process,
            context,
            waiting: None,
            in_call: false,
            progress: Progress::default(),
            signals: ThreadSignals { mask: parent.signals.mask, saved_mask: None, pending: Pending::default(), stack },
            clear_tid: if has(CLONE_CHILD_CLEARTID) { request.child_tid } else { 0 },
            robust_list: 0,
            name: parent.name,
            random: parent.random.split(),
        };
        self.threads.insert(thread)
    }

    fn add_child(&mut self, pid: u32) -> usize {
        let parent = self.process();
        let (descriptors, mut inherited) = (parent.descriptors.clone(), parent.inherited.clone());
        inherited.identity.parent = parent.pid;
        inherited.identity.settings.retain(|setting| setting.0 != PR_SET_PDEATHSIG);
        self.family.relatives.push(Relative {
            pid,
            parent: inherited.identity.parent,
            group: inherited.identity.group,
            status: None,
        });
        for (_, entry) in descriptors.iter() {
            self.retain(entry.file);
        }
        self.processes.push(Process::new(pid, descriptors, inherited));
        self.processes.len() - 1
    }

    fn enter_child(&mut self, child: usize, shares_memory: bool) {
        self.pass_turn(0);
        let space = (!shares_memory).then(|| {
            let parents = self.space.clone();
            self.host.enter_child(&self.space.begin_layer());
            parents
        });
        self.family.suspended.push(Suspended { process: self.active, space });
        self.active = child;
    }

    /// Whether the active process is a child that was forked in this run.
    pub(super) fn is_forked(&self) -> bool {
        !self.family.suspended.is_empty()
    }

    /// Gives the processor and the memory back to the parent. The child never runs again.
    pub(super) fn leave_child(&mut self) {
        self.remove_threads_of(self.active);
        self.process().timers.clear();
        let Suspended { process, space } = self.family.suspended.pop().expect("a child has a parent");
        if let Some(space) = space {
            self.host.leave_child();
            self.space = space;
        }
        self.active = process;
    }

    fn remove_threads_of(&mut self, process: usize) {
        let threads = self.threads.iter().filter(|(_, thread)| thread.process == process);
        threads.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.remove_thread(id));
    }

    /// Some other thread must be left.
    fn remove_thread(&mut self, id: ThreadId) {
        self.threads.remove(id);
        self.scheduler.vector_owner.take_if(|owner| *owner == id);
        if self.scheduler.current == id {
            self.scheduler.running = false;
            self.scheduler.current = self.threads.iter().next().expect("another thread").0;
        }
    }

    pub(super) fn end_child(&mut self, status: u32) {
        let (child, pid) = (self.active, self.process().pid);
        self.leave_child();
        self.bury(Some(child), pid, status);
    }

    /// The live sender, which is the active process, has ended.
    pub(super) fn end_sender(&mut self, status: u32) {
        let (sender, pid) = (self.active, self.process().pid);
        self.remove_threads_of(sender);
        self.process().ready.clear();
        self.process().timers.clear();
        self.bury(Some(sender), pid, status);
    }

    /// The other processes of a group, or all of them.
    pub(super) fn relatives_in(&self, group: Option<u32>) -> Vec<u32> {
        let own = self.processes[self.active].pid;
        let others = self.family.relatives.iter().filter(|one| one.pid != own && one.status.is_none());
        others.filter(|one| group.is_none_or(|group| group == one.group)).map(|one| one.pid).collect()
    }

    /// Closes what a process held, and tells its parent.
    fn bury(&mut self, process: Option<usize>, pid: u32, status: u32) {
        if let Some(process) = process {
            for (_, entry) in core::mem::take(&mut self.processes[process].descriptors).iter() {
                self.release(entry.file);
            }
        }
        self.fs.locks.release_process(pid, None);
        let Some(index) = self.family.relatives.iter().position(|relative| relative.pid == pid) else { return };
        self.family.relatives[index].status = Some(status);
        let watching =
            self.files.iter().filter(|(_, file)| matches!(file.object, Object::Process { pid: of } if of == pid));
        for file in watching.map(|(id, _)| id).collect::<Vec<FileId>>() {
            self.notify(file, POLLIN);
        }
        let parent = self.family.relatives[index].parent;
        let Some(parent) = self.processes.iter().position(|process| process.pid == parent) else { return };
        let inherited = &self.processes[parent].inherited;
        let (action, uid) = (inherited.actions[SIGCHLD as usize - 1], inherited.identity.uids[0]);
        if action.handler == IGNORE || action.has(SA_NOCLDWAIT) {
            self.family.relatives.remove(index);
        }
        self.send_signal(parent, None, child_info(pid, uid, status));
        self.wake_all(|thread| matches!(thread.waiting, Some(Wait::Child | Wait::Lock)));
    }

    /// The identity of a process. A frozen one is taken to be like the receiver.
    pub(super) fn identity_of(&mut self, pid: u64) -> Result<&mut Identity> {
        let pid = if pid as u32 == 0 { self.process().pid } else { pid as u32 };
        let is_relative = self.family.relatives.iter().any(|relative| relative.pid == pid);
        let forked = || self.processes.iter().position(|process| process.pid == pid).unwrap_or(0);
        let process = self.process_of(pid).or(is_relative.then(forked)).ok_or(ESRCH)?;
        Ok(&mut self.processes[process].inherited.identity)
    }

    pub(super) fn relative(&mut self, pid: u32) -> Option<&mut Relative> {
        self.family.relatives.iter_mut().find(|relative| relative.pid == pid)
    }

    /// A process that does not run dies of the signals that are meant to end one, and ignores the rest.
    pub(super) fn signal_neighbour(&mut self, pid: u32, signal: u32) -> Result<()> {
        let relative = self.family.relatives.iter().find(|relative| relative.pid == pid).ok_or(ESRCH)?;
        if relative.status.is_none() && [SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGABRT].contains(&signal) {
            self.sender_may_have_died(pid);
            self.bury(self.processes.iter().position(|process| process.pid == pid), pid, signal);
        }
        Ok(())
    }

    pub(super) fn exit_group(&mut self, [status, ..]: Arguments) -> Answer {
        let status = status as u32 & 0xff;
        if !self.is_forked() || self.process().fault.is_some() {
            self.end_run(End::Exited { status: status as i32 });
        } else {
            self.end_child(status << 8);
        }
        Err(NO_RETURN)
    }

    pub(super) fn exit(&mut self, arguments: Arguments) -> Answer {
        if self.threads.iter().filter(|(_, thread)| thread.process == self.active).count() == 1 {
            return self.exit_group(arguments);
        }
        // The kernel gives up on a damaged list just as quietly.
        let _ = self.abandon_robust_locks();
        let clear_tid = self.thread().clear_tid;
        if clear_tid != 0 && self.user.put_u32(clear_tid, 0).is_ok() {
            self.futex_wake(clear_tid, u32::MAX, 1);
        }
        self.remove_thread(self.scheduler.current);
        Err(NO_RETURN)
    }

    pub(super) fn set_tid_address(&mut self, [address, ..]: Arguments) -> Answer {
        self.thread().clear_tid = address;
        Ok(self.thread().tid.into())
    }

    pub(super) fn execveat(&mut self, [directory, path, _, _, flags, _]: Arguments) -> Answer {
        let program = self.resolve_at(directory, path, flags as u32)?;
        if self.fs.stat(program).kind() != S_IFREG {
            return Err(EACCES);
        }
        self.check_access(program, X_OK)?;
        self.exit_group([0; 6])
    }

    pub(super) fn execve(&mut self, [path, ..]: Arguments) -> Answer {
        self.execveat([AT_FDCWD as u64, path, 0, 0, 0, 0])
    }
}
