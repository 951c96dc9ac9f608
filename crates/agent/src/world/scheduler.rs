//! Every thread of the target on one kernel thread, switched at system calls.
//!
//! A call that cannot finish leaves its thread waiting, and is made again when the thread wakes.

use super::context::{Context, RAX, RIP};
use super::signal::ThreadSignals;
use super::{Answer, Arguments, BLOCKED, NO_RETURN, World, table};
use crate::abi::random::Random;
use crate::abi::ring::{End, TICK_NANOSECONDS};
use crate::linux::{Errno, errno::*};
use alloc::boxed::Box;

pub type ThreadId = u32;

/// A thread that has made this many calls without waiting lets the others run.
const CALLS_PER_TURN: u32 = 4096;
/// The time that passes when a thread yields, so that one which spins on a sleeper gets its way.
const YIELD_NANOSECONDS: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// For one of the files that list the thread as a waiter.
    Files,
    Futex,
    /// For time alone; since this step of the program.
    Sleep {
        step: u32,
    },
    Signal,
    Child,
    Lock,
}

/// Whether a call starts again after a handler, or fails with `EINTR`. A handler asks with `SA_RESTART`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Always,
    IfAsked,
    Never,
}

/// What a call remembers between attempts.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub deadline: Option<u64>,
    pub bytes: usize,
}

pub struct Thread {
    pub tid: u32,
    pub process: usize,
    pub context: Box<Context>,
    pub waiting: Option<Wait>,
    /// It has to make the call in `rax` before it can go on.
    pub in_call: bool,
    pub progress: Progress,
    pub signals: ThreadSignals,
    pub clear_tid: u64,
    pub robust_list: u64,
    pub name: [u8; 16],
    pub random: Random,
}

#[derive(Default)]
pub struct Scheduler {
    pub current: ThreadId,
    /// Whether `current` is still entitled to the processor.
    pub running: bool,
    /// Whose vector state the processor holds; every other thread's is in its context.
    pub vector_owner: Option<ThreadId>,
    calls_this_turn: u32,
    /// Whether the schedule has yet to be asked who runs after the last call.
    is_at_choice: bool,
}

impl World {
    /// The context to run next, with its vector state loaded. `None` when the run is over or no thread can run.
    #[inline]
    pub fn next_context(&mut self) -> Option<&mut Context> {
        loop {
            if self.end.is_some() {
                return None;
            }
            if !self.player.choices.is_empty() {
                self.follow_schedule();
            }
            if !self.scheduler.running {
                let next = self.process().ready.pop_front()?;
                self.record.switches += u64::from(next != self.scheduler.current);
                self.scheduler = Scheduler {
                    current: next,
                    running: true,
                    calls_this_turn: 0,
                    is_at_choice: false,
                    ..self.scheduler
                };
            }
            if self.thread().in_call {
                self.system_call();
            } else if self.unblocked_signals() != 0 {
                self.deliver_signal();
            } else {
                break;
            }
        }
        if self.scheduler.vector_owner != Some(self.scheduler.current) {
            self.spill_vectors();
            self.host.load_vectors(&self.threads[self.scheduler.current].context.vectors);
            self.scheduler.vector_owner = Some(self.scheduler.current);
        }
        Some(&mut self.thread().context)
    }

    /// Breakpoints and ticks are no moments of choice, as they do not repeat.
    #[cold]
    fn follow_schedule(&mut self) {
        let is_running = self.scheduler.running;
        let others = self.process().ready.len().saturating_sub(usize::from(!is_running));
        if is_running && !core::mem::take(&mut self.scheduler.is_at_choice) || others == 0 {
            return;
        }
        let Some(choice) = self.player.choices.pop().and_then(|choice| choice.checked_sub(1)) else { return };
        self.pass_turn(0);
        let ready = &mut self.process().ready;
        let chosen = ready.remove(usize::from(choice) % others + usize::from(!is_running));
        chosen.into_iter().for_each(|chosen| ready.push_front(chosen));
    }

    /// Makes every context complete, and leaves the processor's vector state to nobody.
    pub fn spill_vectors(&mut self) {
        if let Some(owner) = self.scheduler.vector_owner.take() {
            self.host.save_vectors(&mut self.threads[owner].context.vectors);
        }
    }

    /// The current thread came to the agent by a real signal, which put its vector state in its context.
    pub fn vectors_were_saved(&mut self) {
        self.scheduler.vector_owner = None;
    }

    /// Makes the call that the current thread's registers describe.
    #[inline]
    pub fn system_call(&mut self) {
        let context = &self.threads[self.scheduler.current].context;
        let (number, arguments) = (context.registers[RAX] as u32, context.arguments());
        self.record.calls += 1;
        self.scheduler.is_at_choice = true;
        if self.process().fault.is_some() {
            self.forget_fault_if_recovered();
        }
        let handler = table::handler(number);
        match if self.watcher.is_on { self.watched_call(number, arguments, handler) } else { handler(self, arguments) }
        {
            Err(BLOCKED) => self.thread().in_call = true,
            Err(NO_RETURN) => {}
            answer => {
                self.complete(self.scheduler.current, answer);
                self.scheduler.calls_this_turn += 1;
                if self.scheduler.calls_this_turn >= CALLS_PER_TURN {
                    self.pass_turn(YIELD_NANOSECONDS);
                }
            }
        }
    }

    pub(super) fn complete(&mut self, id: ThreadId, answer: Answer) {
        let thread = &mut self.threads[id];
        thread.context.registers[RAX] = answer.unwrap_or_else(|error| u64::from(error.0).wrapping_neg());
        thread.in_call = false;
        thread.progress = Progress::default();
        // After `EINTR` the temporary mask stays until the handler that caused it has been entered.
        if answer != Err(EINTR) {
            thread.signals.restore_mask();
        }
    }

    /// The deadline of the current call: `timeout` from its first attempt.
    pub(super) fn deadline_after(&mut self, timeout: Option<u64>) -> Option<u64> {
        let now = self.clock.now;
        let progress = &mut self.thread().progress;
        progress.deadline = progress.deadline.or(timeout.map(|timeout| now.saturating_add(timeout)));
        progress.deadline
    }

    /// Whether the current call, which may wait for `timeout`, has waited long enough.
    pub(super) fn timed_out(&mut self, timeout: Option<u64>) -> bool {
        self.deadline_after(timeout).is_some_and(|deadline| deadline <= self.clock.now)
    }

    /// Leaves the current thread waiting, at most until its call's deadline, unless a signal interrupts it.
    pub(super) fn block(&mut self, wait: Wait, restart: Restart) -> Errno {
        match self.interruption() {
            Some(is_asked) if restart == Restart::Always || is_asked && restart == Restart::IfAsked => {
                let thread = self.thread();
                thread.context.registers[RIP] -= 2;
                (thread.in_call, thread.progress) = (false, Progress::default());
                NO_RETURN
            }
            Some(_) => EINTR,
            None => {
                let thread = self.thread();
                thread.waiting = Some(wait);
                if let Some(deadline) = thread.progress.deadline {
                    self.clock.remind(deadline);
                }
                self.scheduler.running = false;
                BLOCKED
            }
        }
    }

    pub(super) fn wake(&mut self, id: ThreadId) {
        let thread = &mut self.threads[id];
        let process = &mut self.processes[thread.process];
        match thread.waiting.take() {
            None => return,
            Some(Wait::Futex) => process.futex_waiters.retain(|waiter| waiter.thread != id),
            Some(_) => {}
        }
        process.ready.push_back(id);
    }

    pub(super) fn wake_all(&mut self, wanted: impl Fn(&Thread) -> bool) {
        let sleepers = self.threads.iter().filter(|(_, thread)| thread.waiting.is_some() && wanted(thread));
        for id in sleepers.map(|(id, _)| id).collect::<alloc::vec::Vec<_>>() {
            self.wake(id);
        }
    }

    /// Puts the current thread behind the others that can run.
    pub(super) fn pass_turn(&mut self, elapsed: u64) {
        self.elapse(elapsed);
        if core::mem::take(&mut self.scheduler.running) {
            let current = self.scheduler.current;
            self.process().ready.push_back(current);
        }
    }

    /// The current thread has run for a whole tick without a call.
    pub fn preempt(&mut self) {
        // A lone thread loses nothing but time, so its run still repeats.
        if self.threads.iter().nth(1).is_some() || self.clock.has_reminder() {
            self.record.preempted = true;
            self.pass_turn(TICK_NANOSECONDS);
        }
    }

    pub fn hang(&mut self) {
        let place = self.thread().context.place();
        self.finish(End::Hang { place });
    }

    pub fn panic(&mut self) {
        let place = self.thread().context.place();
        self.finish(End::Panic { place });
    }

    pub(super) fn sched_yield(&mut self, _: Arguments) -> Answer {
        self.pass_turn(YIELD_NANOSECONDS);
        Ok(0)
    }
}
