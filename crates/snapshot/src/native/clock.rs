//! Lets time pass without waiting for it. The kernel is given no timeout: a wait is ended here, when
//! enough time has been let pass, so a busy machine changes nothing. Clocks read ahead by as much.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use ipcsnap_sys::Pid;
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::ptrace::{self, Call, Stopped};

use super::timers::TIME_LEFT;
use crate::launch::waits::{self, Timeout, is_sleep, read_time, write_time};

/// A call with a timeout.
struct Wait {
    call: Call,
    deadline: Duration,
    /// The step in which it began.
    step: u32,
    /// False from an interruption until the call is made again.
    is_inside: bool,
    /// It has been interrupted in order to end it.
    expiring: bool,
}

#[derive(Default)]
pub(super) struct Clock {
    /// The time that has been let pass since the boundary.
    now: Duration,
    /// How far the target's clocks are ahead of the real ones.
    skew: Duration,
    waits: HashMap<Pid, Wait>,
    /// Times that were changed in a thread's memory for the length of its call.
    borrowed: HashMap<Pid, (u64, Duration)>,
}

impl Clock {
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn skip(&mut self, time: Duration) {
        self.now += time;
        self.skew += time;
    }

    /// Counts time that has really passed.
    pub fn admit(&mut self, time: Duration) {
        self.now += time;
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.waits.values().map(|wait| wait.deadline).min()
    }

    /// The first end of a sleep that one of these threads began in `step`.
    pub fn end_of_sleep(&self, step: u32, included: impl Fn(Pid) -> bool) -> Option<Duration> {
        let sleeps =
            self.waits.iter().filter(|&(&tid, wait)| wait.step == step && is_sleep(&wait.call) && included(tid));
        sleeps.map(|(_, wait)| wait.deadline).min()
    }

    /// Ends the waits that are due. Returns whether there were any.
    pub fn expire(&mut self) -> bool {
        let due =
            self.waits.iter_mut().filter(|(_, wait)| wait.deadline <= self.now && wait.is_inside && !wait.expiring);
        let interrupt = |(&tid, wait): (&Pid, &mut Wait)| {
            wait.expiring = true;
            ptrace::interrupt(tid)
        };
        due.map(interrupt).filter(Result::is_ok).count() > 0
    }

    pub fn is_timing(&self, tid: Pid) -> bool {
        self.waits.contains_key(&tid)
    }

    pub fn forget(&mut self, tid: Pid) {
        self.waits.remove(&tid);
    }

    pub fn on_entry(&mut self, thread: &Stopped, call: &Call, step: u32) -> io::Result<()> {
        let (tid, memory) = (thread.tid(), thread.memory());
        let resumed = self.waits.remove(&tid).filter(|wait| wait.call == *call);
        let begun = || {
            let deadline = self.now + Timeout::of(call, memory)?.remaining(self.skew);
            Some(Wait { call: *call, deadline, step, is_inside: true, expiring: false })
        };
        // One whose time is up already is left to the kernel.
        if let Some(wait) = resumed.or_else(|| begun().filter(|wait| wait.deadline > self.now)) {
            thread.set_call(&waits::for_ever(*call))?;
            self.waits.insert(tid, Wait { is_inside: true, expiring: false, ..wait });
        }
        let sets_timer = [libc::SYS_timerfd_settime, libc::SYS_timer_settime].contains(&call.number);
        if sets_timer && call.args[1] & libc::TIMER_ABSTIME as u64 != 0 && !self.skew.is_zero() {
            let at = call.args[2].wrapping_add(TIME_LEFT);
            if let Some(moment) = read_time(memory, at, 1).filter(|moment| !moment.is_zero()) {
                write_time(memory, at, 1, moment.saturating_sub(self.skew).max(Duration::from_nanos(1)))?;
                self.borrowed.insert(tid, (at, moment));
            }
        }
        Ok(())
    }

    pub fn on_return(&mut self, thread: &Stopped, call: &Call, result: i64) -> io::Result<()> {
        let (tid, memory) = (thread.tid(), thread.memory());
        if let Some((at, moment)) = self.borrowed.remove(&tid) {
            write_time(memory, at, 1, moment)?;
        }
        if let Some(wait) = self.waits.remove(&tid).filter(|wait| wait.is_inside) {
            return self.leave_wait(thread, wait, result);
        }
        if result >= 0 && !self.skew.is_zero() { self.read_ahead(thread, call, result) } else { Ok(()) }
    }

    fn leave_wait(&mut self, thread: &Stopped, wait: Wait, result: i64) -> io::Result<()> {
        thread.set_call(&wait.call)?;
        if let Some((at, unit)) = waits::remainder(&wait.call) {
            // The place may be null or read-only.
            let _ = write_time(thread.memory(), at, unit, wait.deadline.saturating_sub(self.now));
        }
        if !ptrace::is_restart(result) && result != -i64::from(libc::EINTR) {
            return Ok(());
        }
        if wait.expiring {
            return thread.answer(time_out(&wait.call, thread.memory())?);
        }
        self.waits.insert(thread.tid(), Wait { is_inside: false, ..wait });
        // With its timeout the call would not have obeyed `SA_RESTART`.
        thread.restart_only_if_unhandled()
    }

    fn read_ahead(&self, thread: &Stopped, call: &Call, result: i64) -> io::Result<()> {
        let (memory, [first, second, ..]) = (thread.memory(), call.args);
        let add = |at, unit| {
            read_time(memory, at, unit).map_or(Ok(()), |time| write_time(memory, at, unit, time + self.skew))
        };
        let counts_work =
            |clock| clock < 0 || [libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID].contains(&clock);
        match call.number {
            libc::SYS_clock_gettime if !counts_work(first as i32) => add(second, 1),
            libc::SYS_gettimeofday => add(first, 1000),
            libc::SYS_time => {
                let now = std::time::UNIX_EPOCH.elapsed().unwrap_or(Duration::from_secs(result as u64));
                let seconds = (now + self.skew).as_secs();
                if first != 0 {
                    memory.write_words(first, [seconds])?;
                }
                thread.answer(seconds as i64)
            }
            _ => Ok(()),
        }
    }
}

/// Leaves an interrupted call's arguments as a timeout would, and gives its result.
fn time_out(call: &Call, memory: Memory) -> io::Result<i64> {
    let [count, reads, writes, exceptions, ..] = call.args;
    Ok(match call.number {
        libc::SYS_futex => (-libc::ETIMEDOUT).into(),
        libc::SYS_rt_sigtimedwait | libc::SYS_semtimedop => (-libc::EAGAIN).into(),
        libc::SYS_select | libc::SYS_pselect6 => {
            let nothing = vec![0; (count as u32 as usize).min(1 << 20).div_ceil(64) * 8];
            [reads, writes, exceptions]
                .into_iter()
                .filter(|&set| set != 0)
                .try_for_each(|set| memory.write(set, &nothing))?;

            0
        }
        _ => 0,
    })
}
