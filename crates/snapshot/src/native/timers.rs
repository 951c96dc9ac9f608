//! The timers that the kernel keeps for a process, read and set by injected calls.

use std::io;
use std::path::Path;
use std::time::Duration;

use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::ptrace::Injection;

use crate::launch::Timers;
use crate::launch::waits::{read_time, write_time};

/// The interval comes first in an `itimerspec` or `itimerval`, then this many bytes on, the time left.
pub(super) const TIME_LEFT: u64 = 16;
const TFD_IOC_SET_TICKS: u64 = 0x4008_5400;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Alarm,
    Posix(u64),
    Descriptor(u64),
}

impl Kind {
    /// Nanoseconds in the fraction of its times.
    fn unit(self) -> u64 {
        if matches!(self, Self::Alarm) { 1000 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timer {
    kind: Kind,
    pub left: Duration,
    interval: Duration,
}

impl Timer {
    /// Those that are running.
    pub fn all(process: &mut Injection, timers: &Timers) -> Vec<Self> {
        let tid = process.memory().0;
        let is_timer = |&fd: &i32| {
            procfs::descriptor_path(tid, fd).read_link().is_ok_and(|name| name == Path::new("anon_inode:[timerfd]"))
        };
        let descriptors = timers.descriptors.then(|| procfs::descriptors(tid).ok()).flatten().unwrap_or_default();
        let kinds = (timers.alarm.then_some(Kind::Alarm).into_iter())
            .chain(timers.posix.iter().map(|&id| Kind::Posix(id)))
            .chain(descriptors.into_iter().filter(is_timer).map(|fd| Kind::Descriptor(fd as u64)));
        kinds.filter_map(|kind| Self::get(process, kind)).filter(|timer| !timer.left.is_zero()).collect()
    }

    fn get(process: &mut Injection, kind: Kind) -> Option<Self> {
        let at = process.scratch(32).ok()?;
        let (number, which) = match kind {
            Kind::Alarm => (libc::SYS_getitimer, libc::ITIMER_REAL as u64),
            Kind::Posix(id) => (libc::SYS_timer_gettime, id),
            Kind::Descriptor(fd) => (libc::SYS_timerfd_gettime, fd),
        };
        process.call(number, &[which, at]).ok()?;
        let time = |address| read_time(process.memory(), address, kind.unit());
        Some(Self { kind, left: time(at + TIME_LEFT)?, interval: time(at)? })
    }

    /// Brings it forward by `time`. If that makes it due, it fires at once.
    pub fn hasten(&self, process: &mut Injection, time: Duration) -> io::Result<()> {
        // Zero would turn it off.
        let mut left = self.left.saturating_sub(time).max(Duration::from_micros(1));
        // Setting a timerfd clears the expirations that have not been read, so they are counted here.
        let mut unread = match self.kind {
            Kind::Descriptor(fd) => Fields::descriptor(process.memory().0, fd as i32)?.number("ticks").unwrap_or(0),
            _ => 0,
        };
        if unread > 0
            && let Some(late) = time.checked_sub(self.left)
            && let Some(periods) = late.as_nanos().checked_div(self.interval.as_nanos())
        {
            unread += 1 + periods as u64;
            left = self.interval - Duration::from_nanos((late.as_nanos() % self.interval.as_nanos()) as u64);
        }
        let at = process.scratch(32)?;
        write_time(process.memory(), at, self.kind.unit(), self.interval)?;
        write_time(process.memory(), at + TIME_LEFT, self.kind.unit(), left)?;
        match self.kind {
            Kind::Alarm => process.call(libc::SYS_setitimer, &[libc::ITIMER_REAL as u64, at]),
            Kind::Posix(id) => process.call(libc::SYS_timer_settime, &[id, 0, at]),
            Kind::Descriptor(fd) => process.call(libc::SYS_timerfd_settime, &[fd, 0, at]),
        }?;
        if let (Kind::Descriptor(fd), 1..) = (self.kind, unread) {
            process.memory().write_words(at, [unread])?;
            // A kernel without checkpoint support refuses it.
            let _ = process.call(libc::SYS_ioctl, &[fd, TFD_IOC_SET_TICKS, at]);
        }
        Ok(())
    }
}
