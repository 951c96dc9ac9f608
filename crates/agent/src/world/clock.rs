//! Virtual time: it creeps when the target looks at it, and jumps when a sequence lets it pass.

use super::scheduler::{Restart, Wait};
use super::user::{duration, timespec, timeval};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};

/// What a look at the clock costs, so that a loop that waits for it ends.
const READING_NANOSECONDS: u64 = 1000;

/// Once `CLOCK_SGI_CYCLE`.
const UNUSED_CLOCK: u32 = 10;

pub struct Clock {
    /// Nanoseconds since the snapshot. Every deadline in the world is on this scale.
    pub now: u64,
    /// The part of them that was not skipped.
    busy: u64,
    /// No deadline is earlier.
    earliest: u64,
    /// What each clock showed at the snapshot, by id.
    origins: [u64; 12],
}

impl Clock {
    pub fn new(origins: [u64; 12]) -> Self {
        Self { now: 0, busy: 0, earliest: u64::MAX, origins }
    }

    pub fn remind(&mut self, deadline: u64) {
        self.earliest = self.earliest.min(deadline);
    }

    pub fn has_reminder(&self) -> bool {
        self.earliest != u64::MAX
    }

    pub fn read(&self, id: u32) -> Result<u64> {
        let (id, elapsed) = match id {
            CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => (id, self.busy),
            // The CPU clock of some process or thread.
            _ if (id as i32) < 0 => (CLOCK_PROCESS_CPUTIME_ID, self.busy),
            UNUSED_CLOCK => return Err(EINVAL),
            _ => (id, self.now),
        };
        Ok(self.origins.get(id as usize).ok_or(EINVAL)?.saturating_add(elapsed))
    }

    /// How long it is until clock `id` shows `time`, or `time` itself if that is not `absolute`.
    pub fn until(&self, id: u32, time: u64, absolute: bool) -> Result<u64> {
        let shown = self.read(id)?;
        Ok(if absolute { time.saturating_sub(shown) } else { time })
    }

    pub fn wall_time(&self) -> u64 {
        self.origins[CLOCK_REALTIME as usize].saturating_add(self.now)
    }
}

impl World {
    pub(super) fn elapse(&mut self, nanoseconds: u64) {
        self.clock.busy += nanoseconds;
        self.skip_to(self.clock.now.saturating_add(nanoseconds));
    }

    pub(super) fn skip_to(&mut self, time: u64) {
        let now = self.clock.now.max(time);
        self.clock.now = now;
        if self.clock.earliest <= now {
            self.wake_all(|thread| thread.progress.deadline.is_some_and(|deadline| deadline <= now));
            self.fire_timers();
            self.clock.earliest = self.find_next_deadline().unwrap_or(u64::MAX);
        }
    }

    pub(super) fn find_next_deadline(&self) -> Option<u64> {
        let waiting = self.threads.iter().filter(|(_, thread)| thread.waiting.is_some());
        waiting.filter_map(|(_, thread)| thread.progress.deadline).chain(self.timer_deadlines()).min()
    }

    fn look_at_clock(&mut self, id: u32) -> Result<u64> {
        self.elapse(READING_NANOSECONDS);
        self.clock.read(id)
    }

    pub(super) fn clock_gettime(&mut self, [id, address, ..]: Arguments) -> Answer {
        let time = self.look_at_clock(id as u32)?;
        self.user.put_words(address, timespec(time)).and(Ok(0))
    }

    pub(super) fn gettimeofday(&mut self, [address, zone, ..]: Arguments) -> Answer {
        let time = self.look_at_clock(CLOCK_REALTIME)?;
        self.user.offer_words(address, timeval(time))?;
        self.user.offer_words(zone, [0]).and(Ok(0))
    }

    pub(super) fn time(&mut self, [address, ..]: Arguments) -> Answer {
        let seconds = self.look_at_clock(CLOCK_REALTIME)? / SECOND;
        self.user.offer_words(address, [seconds]).and(Ok(seconds))
    }

    pub(super) fn times(&mut self, [address, ..]: Arguments) -> Answer {
        const CLOCK_TICK: u64 = SECOND / 100;
        let used = self.look_at_clock(CLOCK_PROCESS_CPUTIME_ID)?;
        self.user.offer_words(address, [used / CLOCK_TICK, 0, 0, 0])?;
        Ok(self.clock.read(CLOCK_MONOTONIC)? / CLOCK_TICK)
    }

    pub(super) fn getrusage(&mut self, [whose, address, ..]: Arguments) -> Answer {
        let used = match whose as i32 {
            RUSAGE_CHILDREN => 0,
            whose if whose as u32 <= RUSAGE_THREAD => self.look_at_clock(CLOCK_PROCESS_CPUTIME_ID)?,
            _ => return Err(EINVAL),
        };
        let mut usage = [0; 18];
        usage[..2].copy_from_slice(&timeval(used));
        self.user.put_words(address, usage).and(Ok(0))
    }

    /// Waits for the current call's deadline and nothing else.
    pub(super) fn sleep(&mut self) -> Errno {
        self.block(self.player.sleep(), Restart::Never)
    }

    /// The time that the current call has left.
    pub(super) fn time_left(&mut self) -> u64 {
        self.thread().progress.deadline.unwrap_or(0).saturating_sub(self.clock.now)
    }

    pub(super) fn clock_nanosleep(&mut self, [id, flags, request, remainder, ..]: Arguments) -> Answer {
        if [CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE].contains(&(id as u32)) {
            return Err(EOPNOTSUPP);
        }
        let absolute = flags as u32 & TIMER_ABSTIME != 0;
        let timeout = self.clock.until(id as u32, duration(self.user.words(request)?, 1)?, absolute)?;
        if self.timed_out(Some(timeout)) {
            return Ok(0);
        }
        let error = self.sleep();
        if error == EINTR && !absolute {
            self.user.offer_words(remainder, timespec(self.time_left()))?;
        }
        Err(error)
    }

    pub(super) fn nanosleep(&mut self, [request, remainder, ..]: Arguments) -> Answer {
        self.clock_nanosleep([CLOCK_MONOTONIC.into(), 0, request, remainder, 0, 0])
    }

    /// The earliest end of a sleep that a thread began in this step. A forked child waits for no other process's.
    pub(super) fn end_of_new_sleep(&self) -> Option<u64> {
        let wait: Wait = self.player.sleep();
        let sleepers = self.threads.iter().filter(|(_, thread)| thread.waiting == Some(wait));
        sleepers
            .filter(|(_, thread)| thread.process == self.active || !self.is_forked())
            .filter_map(|(_, thread)| thread.progress.deadline)
            .min()
    }
}
