//! A timerfd that another process made.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::Duration;

use nix::sys::time::TimeSpec;

use crate::check;

/// The time until it next expires, which is zero if it is off, and its interval.
pub fn get(timer: BorrowedFd) -> io::Result<(Duration, Duration)> {
    let mut setting = setting(Duration::ZERO, Duration::ZERO);
    // SAFETY: the call writes one `itimerspec`.
    check(unsafe { libc::timerfd_gettime(timer.as_raw_fd(), &raw mut setting) })?;
    Ok((TimeSpec::from(setting.it_value).into(), TimeSpec::from(setting.it_interval).into()))
}

pub fn set(timer: BorrowedFd, remaining: Duration, interval: Duration) -> io::Result<()> {
    // SAFETY: the call reads one `itimerspec`, and the pointer for the old one is null.
    check(unsafe { libc::timerfd_settime(timer.as_raw_fd(), 0, &setting(remaining, interval), ptr::null_mut()) })
        .map(drop)
}

fn setting(remaining: Duration, interval: Duration) -> libc::itimerspec {
    libc::itimerspec { it_value: *TimeSpec::from(remaining).as_ref(), it_interval: *TimeSpec::from(interval).as_ref() }
}
