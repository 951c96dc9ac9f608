//! When time is skipped, by the same rules as in the agent.

use std::time::Duration;

use ipcsnap_sys::Pid;

use super::Replay;
use super::timers::Timer;
use crate::Result;
use crate::traffic::ProcessId;

/// Long enough for a kernel timer that is due to have fired.
const FIRING_TIME: Duration = Duration::from_micros(100);

/// How often, and how far, time may jump for one purpose.
#[derive(Clone, Copy, Default)]
struct Allowance {
    jumps: u32,
    until: Duration,
}

impl Allowance {
    fn spend(&mut self, deadline: Option<Duration>) -> Option<Duration> {
        let deadline = deadline.filter(|&deadline| self.jumps > 0 && deadline <= self.until)?;
        self.jumps -= 1;
        Some(deadline)
    }
}

#[derive(Default)]
pub(super) struct Patience {
    /// For sleeps that a handler begins.
    sleeps: Allowance,
    /// For a receiver that has yet to read.
    unread: Allowance,
    advance: Option<Allowance>,
}

impl Patience {
    pub fn for_step(now: Duration) -> Self {
        Self {
            sleeps: Allowance { jumps: 8, until: now + Duration::from_secs(60) },
            unread: Allowance { jumps: 16, until: now + Duration::from_secs(1) },
            advance: None,
        }
    }

    pub fn advance_by(&mut self, now: Duration, nanoseconds: u64) {
        let end_of_time = Duration::from_nanos(i64::MAX as u64 / 2);
        self.advance =
            Some(Allowance { jumps: 512, until: (now + Duration::from_nanos(nanoseconds)).min(end_of_time) });
    }
}

impl Replay {
    /// With the target idle, skips to the next moment that this step is to see. Returns whether there was one.
    pub(super) fn let_time_pass(&mut self) -> Result<bool> {
        let in_handler = |tid| self.launch.tree.threads.get(&tid).is_some_and(|thread| self.is_family(thread.process));
        let end_of_sleep = self.clock.end_of_sleep(self.step, in_handler);
        let end_of_sleep = self.patience.sleeps.spend(end_of_sleep);
        if end_of_sleep.is_none() && self.patience.advance.is_none() && !self.sender.has_unread_input() {
            return Ok(false);
        }
        let timers = self.hold_timers()?;
        let now = self.clock.now();
        let soonest_timer = timers.iter().flat_map(|(.., timers)| timers).map(|timer| now + timer.left).min();
        let next = soonest_timer.into_iter().chain(self.clock.next_deadline()).min();
        let moment = end_of_sleep.or_else(|| match &mut self.patience.advance {
            Some(advance) => advance.spend(next).or_else(|| self.patience.advance.take().map(|advance| advance.until)),
            None => self.patience.unread.spend(next),
        });
        let skipped = moment.unwrap_or(now).saturating_sub(now);
        self.clock.skip(skipped);
        for (_, tid, timers) in timers.iter().filter(|_| moment.is_some()) {
            if let Some(mut injection) = self.launch.stopped.get(tid).and_then(|thread| thread.inject(None).ok()) {
                // It fails if the process has been killed meanwhile.
                let _ = timers.iter().try_for_each(|timer| timer.hasten(&mut injection, skipped));
            }
        }
        if soonest_timer.is_some() {
            std::thread::sleep(FIRING_TIME);
        }
        self.release(|process| timers.iter().any(|&(held, ..)| held == process));
        // Those that were held have to get back into their calls, even if no time has passed.
        self.run_until_idle()?;
        Ok(moment.is_some())
    }

    /// Holds each process that has timers, and reads them through one of its threads.
    pub(super) fn hold_timers(&mut self) -> Result<Vec<(ProcessId, Pid, Vec<Timer>)>> {
        let owners = self.launch.tree.alive().filter(|&(id, process)| id != self.sender_id && process.timers.any());
        let mut found = Vec::new();
        for id in owners.map(|(id, _)| id).collect::<Vec<_>>() {
            self.hold(id)?;
            let Some(thread) = self.launch.tree.threads_of(id).find_map(|tid| self.launch.stopped.get(&tid)) else {
                continue;
            };
            let timers = thread
                .inject(None)
                .map(|mut injection| Timer::all(&mut injection, &self.launch.tree.processes[id].timers));
            found.push((id, thread.tid(), timers.unwrap_or_default()));
        }
        Ok(found)
    }
}
