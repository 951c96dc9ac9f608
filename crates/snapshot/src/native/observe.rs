//! Notes what the receiver does, for the oracles: the same events that the agent reports.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use ipcsnap_agent::abi::deadlock::{Waiter, stuck};
use ipcsnap_agent::abi::watch::{Act, MOST_EVENTS, PathArgument, path_arguments, program_of};
use ipcsnap_sys::Pid;
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::ptrace::{Call, Stopped};

use super::Replay;
use crate::traffic::{ProcessId, locate};
use crate::{End, Event, Result};

const MOST_LINKS: usize = 40;
/// Where `clone3` has the child's stack.
const STACK_AT: u64 = 40;

impl Replay {
    /// For a call of the receiver or of a handler's child.
    pub(super) fn observe_entry(&mut self, thread: &Stopped, call: &Call, process: ProcessId) -> io::Result<()> {
        let (memory, interest) = (thread.memory(), self.vigil.watch.interest);
        let word = |address| memory.word(address).ok();
        if interest.programs {
            let string = |address| (address != 0).then(|| memory.string(address).ok())?;
            if let Some(act) = program_of(call.number as u32, call.args, word, string) {
                let spawned_at = self.spawned_at.clone().filter(|_| self.launch.tree.processes[process].holds_parent);
                let stack = spawned_at.map_or_else(|| self.fate.stack(thread, 0), Ok)?;
                self.observed.events.push(Event::new(act, stack, &self.launch.sandbox.private));
            }
            let childs_stack = match call.number {
                libc::SYS_clone => Some(call.args[1]),
                libc::SYS_clone3 => word(call.args[0].wrapping_add(STACK_AT)),
                libc::SYS_fork | libc::SYS_vfork => Some(0),
                _ => None,
            };
            if let Some(stack) = childs_stack {
                self.spawned_at = (stack != 0).then(|| self.fate.stack(thread, 0)).transpose()?;
            }
        }
        let paths = path_arguments(call.number as u32, call.args, word).into_iter().flatten();
        for PathArgument { folder, address, follows, changes } in paths.filter(|_| interest.paths) {
            let given = memory.string(address).unwrap_or_default();
            if let Some(resolved) = resolve(thread.tid(), folder, &given, follows) {
                self.note_act(thread, Act::Path { given, resolved, changes })?;
            }
        }
        if call.number == libc::SYS_exit_group && process == self.receiver {
            self.take_stock();
        }
        Ok(())
    }

    pub(super) fn observe_return(&mut self, thread: &Stopped, result: i64, process: ProcessId) -> io::Result<()> {
        let interest = self.vigil.watch.interest;
        if interest.descriptors && process == self.receiver && self.observed.events.len() < MOST_EVENTS {
            let before = std::mem::replace(&mut self.descriptors, descriptors(thread.tid()));
            for fd in self.descriptors.clone().into_iter().filter(|fd| before.binary_search(fd).is_err()) {
                self.note_act(thread, Act::Opened { fd })?;
            }
        }
        if interest.writes {
            self.has_drained |= self.collect();
            let replies = self.replies[1..].iter().map(Vec::len).sum::<usize>() as u64;
            let written = (replies, self.launch.output.length() as u64);
            if std::mem::replace(&mut self.written, written) != written {
                self.note_act(thread, Act::Wrote { replies, output: written.1 })?;
            }
        }
        if result >= 0 && process == self.receiver {
            self.alterations.count_call().into_iter().for_each(|due| self.apply_alteration(due));
        }
        Ok(())
    }

    fn note_act(&mut self, thread: &Stopped, act: Act) -> io::Result<()> {
        if self.observed.events.len() < MOST_EVENTS {
            self.observed.events.push(Event::new(act, self.fate.stack(thread, 0)?, &self.launch.sandbox.private));
        }
        Ok(())
    }

    pub(super) fn take_stock(&mut self) {
        if let Some(tid) = self.launch.tree.threads_of(self.receiver).last() {
            self.observed.take_stock(&self.vigil, tid, || descriptors(tid));
        }
    }

    /// With the receiver idle: ends the run if it is in fact stuck.
    pub(super) fn find_deadlock(&mut self) -> Result<()> {
        let receiver = self.receiver;
        let calls = self.launch.blocking_calls(|process| process == receiver).into_iter();
        let untimed = calls.filter(|(tid, call)| call.number == libc::SYS_futex && !self.clock.is_timing(*tid));
        let waiter = |(tid, call): (Pid, Call)| {
            Some((tid, Waiter { tid: Fields::status(tid).ok()?.inner_tid()?, arguments: call.args }))
        };
        let (tids, waiters): (Vec<Pid>, Vec<Waiter>) = untimed.filter_map(waiter).unzip();
        let is_all = tids.len() == self.launch.tree.threads_of(receiver).count();
        let read = |address| Some(u32::from_le_bytes(*Memory(tids[0]).bytes(address, 4).ok()?.first_chunk()?));
        let Some(index) = stuck(&waiters, is_all, self.sender.has_left(), read) else { return Ok(()) };
        let has_timers =
            self.hold_timers()?.iter().any(|(process, _, timers)| *process == receiver && !timers.is_empty());
        if has_timers && stuck(&waiters, false, true, read).is_none() {
            return Ok(());
        }
        self.hold(receiver)?;
        if let Some(stack) = self.launch.stopped.get(&tids[index]).and_then(|thread| self.fate.stack(thread, 0).ok()) {
            self.fate.end.get_or_insert(End::Deadlock { stack });
            self.fate.halted = Some(tids[index]);
        }
        Ok(())
    }
}

/// In order.
pub(super) fn descriptors(tid: Pid) -> Vec<u32> {
    let mut numbers: Vec<u32> = procfs::descriptors(tid).unwrap_or_default().into_iter().map(|fd| fd as u32).collect();
    numbers.sort_unstable();
    numbers
}

/// The path from the thread's root with no links or dots in it, if the folder of its last step exists.
fn resolve(tid: Pid, folder: i32, given: &[u8], follows: bool) -> Option<Vec<u8>> {
    let root = procfs::path(tid, "root").read_link().ok()?;
    let start = match folder {
        _ if *given.first()? == b'/' => root.clone(),
        libc::AT_FDCWD => procfs::path(tid, "cwd").read_link().ok()?,
        _ => procfs::descriptor_path(tid, folder).read_link().ok()?,
    };
    // From the root, so that a link with an absolute target leads where it does for the thread.
    let mut path = [b"/", start.strip_prefix(&root).ok()?.as_os_str().as_bytes(), b"/", given].concat();
    let name_of = |path: &[u8], follows| {
        let file = locate(tid, libc::AT_FDCWD, path, follows).ok()?;
        let name = procfs::descriptor_path(Pid::this(), file.as_raw_fd()).read_link().ok()?;
        Some((Path::new("/").join(name.strip_prefix(&root).ok()?).into_os_string().into_vec(), file))
    };
    for _ in 0..MOST_LINKS {
        if let Some((name, _)) = name_of(&path, follows) {
            return Some(name);
        }
        // It is yet to be made, perhaps at the end of a link.
        let length = path.iter().rposition(|&byte| byte != b'/')? + 1;
        let (parent, last) = path[..length].split_at(path[..length].iter().rposition(|&byte| byte == b'/')? + 1);
        let (parent, folder) = name_of(parent, true)?;
        let parent = parent.strip_suffix(b"/").unwrap_or(&parent);
        match nix::fcntl::readlinkat(&folder, last).map(OsStringExt::into_vec) {
            Ok(target) if target.starts_with(b"/") => path = target,
            Ok(target) => path = [parent, b"/", &target].concat(),
            Err(_) => return Some([parent, b"/", last].concat()),
        }
    }
    None
}
