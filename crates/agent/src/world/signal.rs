//! Signal dispositions, masks and sending.

use super::context::RSP;
use super::open_file::Object;
use super::scheduler::{ThreadId, Wait};
use super::user::{u32_at, u64_at};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

pub const DEFAULT: u64 = 0;
pub const IGNORE: u64 = 1;
const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
/// Nobody would continue a stopped receiver, so the signals that stop one do nothing.
const HARMLESS: u64 = bit(SIGCHLD)
    | bit(SIGCONT)
    | bit(SIGURG)
    | bit(SIGWINCH)
    | bit(SIGSTOP)
    | bit(SIGTSTP)
    | bit(SIGTTIN)
    | bit(SIGTTOU);
/// Those that an instruction can raise, which are delivered first.
pub const SYNCHRONOUS: u64 = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGILL) | bit(SIGTRAP) | bit(SIGFPE) | bit(SIGSYS);
/// The kernel clears the other `SA_*` bits, so that a program can tell which it knows.
const KNOWN_FLAGS: u64 = 0xdc00_0807;
const MOST_QUEUED: usize = 4096;

pub const fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn from_words([handler, flags, restorer, mask]: [u64; 4]) -> Self {
        Self { handler, flags: flags & KNOWN_FLAGS, restorer, mask: mask & !UNBLOCKABLE }
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn ignores(&self, signal: u32) -> bool {
        self.handler == IGNORE || self.handler == DEFAULT && HARMLESS & bit(signal) != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SignalInfo {
    pub signal: u32,
    pub code: i32,
    /// The start of `siginfo_t`'s union: an address, or a pid and uid and then a value or status.
    pub fields: [u64; 2],
}

impl SignalInfo {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self { signal: u32_at(bytes, 0), code: u32_at(bytes, 8) as i32, fields: [u64_at(bytes, 16), u64_at(bytes, 24)] }
    }

    pub fn words(&self) -> [u64; 16] {
        let mut words = [0; 16];
        words[..4].copy_from_slice(&[self.signal.into(), (self.code as u32).into(), self.fields[0], self.fields[1]]);
        words
    }
}

#[derive(Clone, Default)]
pub struct Pending {
    pub set: u64,
    queue: Vec<SignalInfo>,
}

impl Pending {
    pub fn add(&mut self, info: SignalInfo) {
        let queues = info.signal >= SIGRTMIN && self.queue.len() < MOST_QUEUED;
        if queues || self.set & bit(info.signal) == 0 {
            self.set |= bit(info.signal);
            self.queue.push(info);
        }
    }

    fn take(&mut self, wanted: u64) -> Option<SignalInfo> {
        let candidates = self.set & wanted;
        let first = if candidates & SYNCHRONOUS != 0 { candidates & SYNCHRONOUS } else { candidates };
        self.remove(|info| info.signal == first.trailing_zeros() + 1)
    }

    pub fn remove(&mut self, is_wanted: impl Fn(&SignalInfo) -> bool) -> Option<SignalInfo> {
        let info = self.queue.remove(self.queue.iter().position(is_wanted)?);
        if self.queue.iter().all(|other| other.signal != info.signal) {
            self.set &= !bit(info.signal);
        }
        Some(info)
    }

    fn discard(&mut self, signal: u32) {
        self.set &= !bit(signal);
        self.queue.retain(|info| info.signal != signal);
    }
}

#[derive(Clone, Copy, Default)]
pub struct SignalStack {
    pub base: u64,
    /// 0 when there is none.
    pub size: u64,
    pub disarms: bool,
}

impl SignalStack {
    pub fn from_words([base, flags, size]: [u64; 3]) -> Self {
        match flags as u32 {
            flags if flags & SS_DISABLE != 0 => Self::default(),
            flags => Self { base, size, disarms: flags & SS_AUTODISARM != 0 },
        }
    }

    pub fn holds(&self, rsp: u64) -> bool {
        !self.disarms && rsp > self.base && rsp - self.base <= self.size
    }

    pub fn words(&self, rsp: u64) -> [u64; 3] {
        let state = if self.size == 0 { SS_DISABLE } else { u32::from(self.holds(rsp)) * SS_ONSTACK };
        [self.base, (state | (u32::from(self.disarms) * SS_AUTODISARM)).into(), self.size]
    }
}

#[derive(Clone, Default)]
pub struct ThreadSignals {
    pub mask: u64,
    /// The mask to go back to when a call that waits under another one ends.
    pub saved_mask: Option<u64>,
    pub pending: Pending,
    pub stack: SignalStack,
}

impl ThreadSignals {
    pub fn set_mask(&mut self, mask: u64) {
        self.mask = mask & !UNBLOCKABLE;
    }

    pub fn restore_mask(&mut self) {
        if let Some(mask) = self.saved_mask.take() {
            self.mask = mask;
        }
    }
}

fn valid(signal: u64) -> Result<u32> {
    if (1..=64).contains(&(signal as u32)) { Ok(signal as u32) } else { Err(EINVAL) }
}

impl World {
    pub(super) fn action(&mut self, signal: u32) -> &mut Action {
        &mut self.process().inherited.actions[signal as usize - 1]
    }

    pub(super) fn pending_signals(&self) -> u64 {
        self.threads[self.scheduler.current].signals.pending.set | self.processes[self.active].pending.set
    }

    pub(super) fn unblocked_signals(&self) -> u64 {
        self.pending_signals() & !self.threads[self.scheduler.current].signals.mask
    }

    pub(super) fn take_signal(&mut self, wanted: u64) -> Option<SignalInfo> {
        self.thread().signals.pending.take(wanted).or_else(|| self.process().pending.take(wanted))
    }

    /// If a signal would interrupt a wait now, whether its handler asks for the call to restart.
    pub(super) fn interruption(&mut self) -> Option<bool> {
        while self.unblocked_signals() != 0 {
            let signal = self.unblocked_signals().trailing_zeros() + 1;
            let action = *self.action(signal);
            if !action.ignores(signal) {
                return Some(action.has(SA_RESTART));
            }
            self.take_signal(bit(signal));
        }
        None
    }

    /// Sends to a thread or, without one, to any thread of the process.
    pub(super) fn send_signal(&mut self, process: usize, thread: Option<ThreadId>, info: SignalInfo) {
        let addressed = |id, of| of == process && thread.is_none_or(|thread| thread == id);
        let mut candidates = self.threads.iter().filter(|(id, one)| addressed(*id, one.process));
        let taker = candidates.find(|(_, one)| one.signals.mask & bit(info.signal) == 0).map(|(id, _)| id);
        drop(candidates);
        if taker.is_some() && self.processes[process].inherited.actions[info.signal as usize - 1].ignores(info.signal) {
            return;
        }
        match thread {
            Some(thread) => self.threads[thread].signals.pending.add(info),
            None => self.processes[process].pending.add(info),
        }
        if let Some(taker) = taker {
            return self.wake(taker);
        }
        self.wake_all(|thread| thread.waiting == Some(Wait::Signal));
        let signalfds = self.files.iter().filter(|(_, file)| matches!(file.object, Object::SignalFd { .. }));
        for file in signalfds.map(|(id, _)| id).collect::<Vec<_>>() {
            self.notify(file, POLLIN);
        }
    }

    pub(super) fn signal_from_self(&mut self, signal: u32, code: i32) -> SignalInfo {
        let sender = u64::from(self.process().pid) | u64::from(self.identity().uids[0]) << 32;
        SignalInfo { signal, code, fields: [sender, 0] }
    }

    /// `EPIPE`, and the signal that goes with it.
    pub(super) fn broken_pipe(&mut self) -> Errno {
        let info = self.signal_from_self(SIGPIPE, SI_USER);
        self.send_signal(self.active, Some(self.scheduler.current), info);
        EPIPE
    }

    pub(super) fn find_thread(&self, tid: u32) -> Option<ThreadId> {
        self.threads.iter().find(|(_, thread)| thread.tid == tid).map(|(id, _)| id)
    }

    pub(super) fn process_of(&self, tid: u32) -> Option<usize> {
        self.find_thread(tid).map(|thread| self.threads[thread].process)
    }

    /// Signal 0 only asks whether the process is there.
    pub(super) fn signal_process(&mut self, pid: u32, info: SignalInfo) -> Answer {
        match self.process_of(pid) {
            _ if info.signal > 64 => return Err(EINVAL),
            None => self.signal_neighbour(pid, info.signal)?,
            Some(_) if info.signal == 0 => {}
            Some(process) => self.send_signal(process, None, info),
        }
        Ok(0)
    }

    /// With a `pid`, the thread has to be that process's.
    fn signal_thread(&mut self, pid: Option<u64>, tid: u64, info: SignalInfo) -> Answer {
        let is_elsewhere = |process: usize| pid.is_some_and(|pid| pid as u32 != self.processes[process].pid);
        match self.find_thread(tid as u32) {
            _ if tid as i32 <= 0 || pid.is_some_and(|pid| pid as i32 <= 0) => Err(EINVAL),
            Some(thread) if is_elsewhere(self.threads[thread].process) => Err(ESRCH),
            Some(thread) if (1..=64).contains(&info.signal) => {
                self.send_signal(self.threads[thread].process, Some(thread), info);
                Ok(0)
            }
            _ => self.signal_process(tid as u32, info),
        }
    }

    pub(super) fn kill(&mut self, [pid, signal, ..]: Arguments) -> Answer {
        let info = self.signal_from_self(signal as u32, SI_USER);
        let group = match pid as i32 {
            pid @ 1.. => return self.signal_process(pid as u32, info),
            -1 => None,
            0 => Some(self.identity().group),
            group => Some(group.unsigned_abs()),
        };
        let mut pids = self.relatives_in(group);
        if group == Some(self.identity().group) {
            pids.push(self.process().pid);
        }
        pids.into_iter().map(|pid| self.signal_process(pid, info)).reduce(Result::or).unwrap_or(Err(ESRCH))
    }

    pub(super) fn tkill(&mut self, [tid, signal, ..]: Arguments) -> Answer {
        let info = self.signal_from_self(signal as u32, SI_TKILL);
        self.signal_thread(None, tid, info)
    }

    pub(super) fn tgkill(&mut self, [pid, tid, signal, ..]: Arguments) -> Answer {
        let info = self.signal_from_self(signal as u32, SI_TKILL);
        self.signal_thread(Some(pid), tid, info)
    }

    fn queued_info(&self, signal: u64, address: u64) -> Result<SignalInfo> {
        Ok(SignalInfo { signal: signal as u32, ..SignalInfo::from_bytes(&self.user.array::<32>(address)?) })
    }

    pub(super) fn rt_sigqueueinfo(&mut self, [pid, signal, address, ..]: Arguments) -> Answer {
        self.signal_process(pid as u32, self.queued_info(signal, address)?)
    }

    pub(super) fn rt_tgsigqueueinfo(&mut self, [pid, tid, signal, address, ..]: Arguments) -> Answer {
        self.signal_thread(Some(pid), tid, self.queued_info(signal, address)?)
    }

    pub(super) fn rt_sigaction(&mut self, [signal, new, old, size, ..]: Arguments) -> Answer {
        let signal = valid(signal)?;
        if size != 8 || new != 0 && UNBLOCKABLE & bit(signal) != 0 {
            return Err(EINVAL);
        }
        let Action { handler, flags, restorer, mask } = *self.action(signal);
        if new != 0 {
            let action = Action::from_words(self.user.words(new)?);
            *self.action(signal) = action;
            if action.ignores(signal) {
                self.process().pending.discard(signal);
                self.thread().signals.pending.discard(signal);
            }
        }
        self.user.offer_words(old, [handler, flags, restorer, mask]).and(Ok(0))
    }

    pub(super) fn rt_sigprocmask(&mut self, [how, new, old, size, ..]: Arguments) -> Answer {
        if size != 8 {
            return Err(EINVAL);
        }
        let mask = self.thread().signals.mask;
        if new != 0 {
            let given = self.user.u64(new)?;
            let changed = match how as u32 {
                SIG_BLOCK => mask | given,
                SIG_UNBLOCK => mask & !given,
                SIG_SETMASK => given,
                _ => return Err(EINVAL),
            };
            self.thread().signals.set_mask(changed);
        }
        self.user.offer_words(old, [mask]).and(Ok(0))
    }

    pub(super) fn rt_sigpending(&mut self, [address, size, ..]: Arguments) -> Answer {
        let set = (self.pending_signals() & self.thread().signals.mask).to_le_bytes();
        self.user.put(address, set.get(..size as usize).ok_or(EINVAL)?).and(Ok(0))
    }

    pub(super) fn sigaltstack(&mut self, [new, old, ..]: Arguments) -> Answer {
        let (stack, rsp) = (self.thread().signals.stack, self.thread().context.registers[RSP]);
        if new != 0 {
            let words @ [_, flags, size] = self.user.words(new)?;
            match flags as u32 & !SS_AUTODISARM {
                _ if stack.holds(rsp) => return Err(EPERM),
                0 | SS_ONSTACK if size < MINSIGSTKSZ.into() => return Err(ENOMEM),
                0 | SS_ONSTACK | SS_DISABLE => self.thread().signals.stack = SignalStack::from_words(words),
                _ => return Err(EINVAL),
            }
        }
        self.user.offer_words(old, stack.words(rsp)).and(Ok(0))
    }
}
