//! Timers: timerfd, POSIX timers, `setitimer` and `alarm`.

use super::open_file::{FileId, Object};
use super::signal::SignalInfo;
use super::user::{Span, duration, timespec, timeval, total, u32_at, u64_at};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

#[derive(Clone, Copy, Default)]
pub struct Timer {
    pub deadline: Option<u64>,
    pub interval: u64,
}

impl Timer {
    /// How many times it has expired since it was last asked.
    fn expire(&mut self, now: u64) -> u64 {
        let Some(deadline) = self.deadline.filter(|&deadline| deadline <= now) else { return 0 };
        let count = 1 + (now - deadline).checked_div(self.interval).unwrap_or(0);
        self.deadline = (self.interval > 0).then(|| deadline.saturating_add(count.saturating_mul(self.interval)));
        count
    }

    /// An `itimerspec` or `itimerval`.
    fn setting(&self, now: u64, format: fn(u64) -> [u64; 2]) -> [u64; 4] {
        let left = self.deadline.map_or(0, |deadline| deadline.saturating_sub(now));
        let ([a, b], [c, d]) = (format(self.interval), format(left));
        [a, b, c, d]
    }
}

pub struct TimerFd {
    pub timer: Timer,
    pub clock: u32,
    pub expirations: u64,
}

pub struct SignalTimer {
    /// `None` for the timer of `alarm` and `setitimer`.
    pub id: Option<u32>,
    pub timer: Timer,
    pub clock: u32,
    /// 0 for none.
    pub signal: u32,
    pub value: u64,
    pub tid: Option<u32>,
    pub overruns: u32,
}

impl SignalTimer {
    pub fn alarm(timer: Timer) -> Self {
        Self { id: None, timer, clock: CLOCK_MONOTONIC, signal: SIGALRM, value: 0, tid: None, overruns: 0 }
    }
}

impl World {
    pub(super) fn timer_deadlines(&self) -> impl Iterator<Item = u64> {
        let of_files = self.files.iter().filter_map(|(_, file)| match &file.object {
            // One that has expired unread changes nothing that a thread waits for by expiring again.
            Object::TimerFd(timerfd) if timerfd.expirations == 0 => timerfd.timer.deadline,
            _ => None,
        });
        of_files.chain(self.processes.iter().flat_map(|process| &process.timers).filter_map(|one| one.timer.deadline))
    }

    pub(super) fn fire_timers(&mut self) {
        let now = self.clock.now;
        let due = |timerfd: &TimerFd| timerfd.expirations == 0 && timerfd.timer.deadline.is_some_and(|at| at <= now);
        let files = self.files.iter().filter(|(_, file)| matches!(&file.object, Object::TimerFd(one) if due(one)));
        for file in files.map(|(id, _)| id).collect::<Vec<_>>() {
            if let Ok(timerfd) = self.timerfd(file) {
                timerfd.expirations = timerfd.timer.expire(now);
            }
            self.notify(file, POLLIN);
        }
        for process in 0..self.processes.len() {
            for index in 0..self.processes[process].timers.len() {
                self.fire_signal_timer(process, index);
            }
        }
    }

    fn fire_signal_timer(&mut self, process: usize, index: usize) {
        let timer = &mut self.processes[process].timers[index];
        let count = timer.timer.expire(self.clock.now);
        if count == 0 || timer.signal == 0 {
            return;
        }
        let (id, signal, value, tid) = (timer.id, timer.signal, timer.value, timer.tid);
        let thread = tid.and_then(|tid| self.find_thread(tid));
        let Some(id) = id else {
            return self.send_signal(process, thread, SignalInfo { signal, code: SI_KERNEL, fields: [0; 2] });
        };
        // A timer has one signal pending at most, which counts the expiries that it stands for.
        let pending = match thread {
            Some(thread) => &mut self.threads[thread].signals.pending,
            None => &mut self.processes[process].pending,
        };
        let earlier = pending.remove(|info| info.code == SI_TIMER && info.fields[0] as u32 == id);
        let overruns = (earlier.map_or(0, |info| (info.fields[0] >> 32) + 1) + count - 1).min(i32::MAX as u64);
        self.processes[process].timers[index].overruns = overruns as u32;
        let fields = [u64::from(id) | overruns << 32, value];
        self.send_signal(process, thread, SignalInfo { signal, code: SI_TIMER, fields });
    }

    /// Reads an `itimerspec` (`unit` 1) or `itimerval` (`unit` 1000).
    fn read_timer(&mut self, address: u64, unit: u64, clock: u32, absolute: bool) -> Result<Timer> {
        let [a, b, c, d] = self.user.words(address)?;
        let (interval, value) = (duration([a, b], unit)?, duration([c, d], unit)?);
        let delay = self.clock.until(clock, value, absolute)?;
        Ok(self.start_timer((value != 0).then_some(delay), interval))
    }

    pub(super) fn start_timer(&mut self, delay: Option<u64>, interval: u64) -> Timer {
        let deadline = delay.map(|delay| self.clock.now.saturating_add(delay));
        self.clock.remind(deadline.unwrap_or(u64::MAX));
        Timer { deadline, interval }
    }

    fn timerfd(&mut self, file: FileId) -> Result<&mut TimerFd> {
        match &mut self.files[file].object {
            Object::TimerFd(timerfd) => Ok(timerfd),
            _ => Err(EINVAL),
        }
    }

    /// The timerfd, with the expirations that nobody has been told of.
    fn current_timerfd(&mut self, file: FileId) -> Result<&mut TimerFd> {
        let now = self.clock.now;
        let timerfd = self.timerfd(file)?;
        timerfd.expirations += timerfd.timer.expire(now);
        Ok(timerfd)
    }

    pub(super) fn timerfd_create(&mut self, [clock, flags, ..]: Arguments) -> Answer {
        let clock = clock as u32;
        if ![CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME].contains(&clock) {
            return Err(EINVAL);
        }
        self.install_anonymous(
            Object::TimerFd(TimerFd { timer: Timer::default(), clock, expirations: 0 }),
            flags as u32,
        )
    }

    pub(super) fn timerfd_settime(&mut self, [fd, flags, new, old, ..]: Arguments) -> Answer {
        let (file, now) = (self.file(fd)?, self.clock.now);
        if flags as u32 & !(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET) != 0 {
            return Err(EINVAL);
        }
        let clock = self.timerfd(file)?.clock;
        let timer = self.read_timer(new, 1, clock, flags as u32 & TFD_TIMER_ABSTIME != 0)?;
        let timerfd = self.current_timerfd(file)?;
        let previous = core::mem::replace(timerfd, TimerFd { timer, clock, expirations: 0 }).timer;
        self.skip_to(now);
        self.user.offer_words(old, previous.setting(now, timespec)).and(Ok(0))
    }

    pub(super) fn timerfd_gettime(&mut self, [fd, address, ..]: Arguments) -> Answer {
        let timer = self.current_timerfd(self.file(fd)?)?.timer;
        self.user.put_words(address, timer.setting(self.clock.now, timespec)).and(Ok(0))
    }

    pub(super) fn read_timerfd(&mut self, file: FileId, spans: &[Span]) -> Answer {
        if total(spans) < 8 {
            return Err(EINVAL);
        }
        let timerfd = self.current_timerfd(file)?;
        let (expirations, next) = (core::mem::take(&mut timerfd.expirations), timerfd.timer.deadline);
        if expirations == 0 {
            return Err(self.wait_for(file));
        }
        self.clock.remind(next.unwrap_or(u64::MAX));
        self.user.scatter(spans, 0, &expirations.to_le_bytes()).and(Ok(8))
    }

    fn signal_timer(&mut self, id: u64) -> Result<&mut SignalTimer> {
        self.process().timers.iter_mut().find(|timer| timer.id == Some(id as u32)).ok_or(EINVAL)
    }

    fn alarm_timer(&mut self) -> &mut Timer {
        let timers = &mut self.process().timers;
        let index = timers.iter().position(|timer| timer.id.is_none()).unwrap_or_else(|| {
            timers.push(SignalTimer::alarm(Timer::default()));
            timers.len() - 1
        });
        &mut timers[index].timer
    }

    pub(super) fn alarm(&mut self, [seconds, ..]: Arguments) -> Answer {
        let seconds = u64::from(seconds as u32);
        let timer = self.start_timer((seconds != 0).then_some(seconds * SECOND), 0);
        let previous = core::mem::replace(self.alarm_timer(), timer);
        Ok(previous.deadline.map_or(0, |deadline| ((deadline - self.clock.now + SECOND / 2) / SECOND).max(1)))
    }

    pub(super) fn getitimer(&mut self, [which, address, ..]: Arguments) -> Answer {
        let timer = match which as u32 {
            ITIMER_REAL => *self.alarm_timer(),
            which if which <= ITIMER_PROF => Timer::default(),
            _ => return Err(EINVAL),
        };
        self.user.put_words(address, timer.setting(self.clock.now, timeval)).and(Ok(0))
    }

    pub(super) fn setitimer(&mut self, [which, new, old, ..]: Arguments) -> Answer {
        let timer = if new == 0 { Timer::default() } else { self.read_timer(new, 1000, CLOCK_MONOTONIC, false)? };
        if old != 0 || which as u32 > ITIMER_PROF {
            self.getitimer([which, old, 0, 0, 0, 0])?;
        }
        if which as u32 == ITIMER_REAL {
            *self.alarm_timer() = Timer { interval: timer.deadline.map_or(0, |_| timer.interval), ..timer };
        }
        Ok(0)
    }

    pub(super) fn timer_create(&mut self, [clock, event, result, ..]: Arguments) -> Answer {
        self.clock.read(clock as u32)?;
        let process = self.process();
        let id = process.timers.iter().filter_map(|timer| Some(timer.id? + 1)).fold(process.next_timer, u32::max);
        process.next_timer = id + 1;
        let mut timer =
            SignalTimer { id: Some(id), clock: clock as u32, value: id.into(), ..SignalTimer::alarm(Timer::default()) };
        if event != 0 {
            let event = self.user.array::<20>(event)?;
            (timer.value, timer.signal) = (u64_at(&event, 0), u32_at(&event, 8));
            match u32_at(&event, 12) {
                SIGEV_NONE => timer.signal = 0,
                _ if !(1..=64).contains(&timer.signal) => return Err(EINVAL),
                SIGEV_SIGNAL => {}
                SIGEV_THREAD_ID if self.process_of(u32_at(&event, 16)) == Some(self.active) => {
                    timer.tid = Some(u32_at(&event, 16))
                }
                _ => return Err(EINVAL),
            }
        }
        self.user.put_u32(result, id)?;
        self.process().timers.push(timer);
        Ok(0)
    }

    pub(super) fn timer_settime(&mut self, [id, flags, new, old, ..]: Arguments) -> Answer {
        let (clock, now) = (self.signal_timer(id)?.clock, self.clock.now);
        if new == 0 {
            return Err(EINVAL);
        }
        let timer = self.read_timer(new, 1, clock, flags as u32 & TIMER_ABSTIME != 0)?;
        let previous = core::mem::replace(&mut self.signal_timer(id)?.timer, timer);
        self.skip_to(now);
        self.user.offer_words(old, previous.setting(now, timespec)).and(Ok(0))
    }

    pub(super) fn timer_gettime(&mut self, [id, address, ..]: Arguments) -> Answer {
        let timer = self.signal_timer(id)?.timer;
        self.user.put_words(address, timer.setting(self.clock.now, timespec)).and(Ok(0))
    }

    pub(super) fn timer_getoverrun(&mut self, [id, ..]: Arguments) -> Answer {
        Ok(self.signal_timer(id)?.overruns.into())
    }

    pub(super) fn timer_delete(&mut self, [id, ..]: Arguments) -> Answer {
        let id = self.signal_timer(id)?.id;
        self.process().timers.retain(|timer| timer.id != id);
        Ok(0)
    }
}
