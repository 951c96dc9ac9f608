//! What a blocking call waits for, and for how long.

use std::time::Duration;

use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::ptrace::Call;
use nix::time::ClockId;

const SYS_EPOLL_PWAIT2: i64 = 441;

/// A length of time, or a moment on some clock.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Timeout {
    After(Duration),
    At(Duration, ClockId),
}

impl Timeout {
    /// `skew` is how far ahead the caller believes the clocks to be.
    pub fn remaining(self, skew: Duration) -> Duration {
        match self {
            Self::After(length) => length,
            Self::At(moment, clock) => moment.saturating_sub(clock.now().map_or(Duration::ZERO, Duration::from) + skew),
        }
    }

    pub fn of(call: &Call, memory: Memory) -> Option<Self> {
        let [first, second, third, fourth, fifth, _] = call.args;
        let milliseconds = |value: u64| Some(Self::After(Duration::from_millis(u64::try_from(value as i32).ok()?)));
        let after = |address| read_time(memory, address, 1).map(Self::After);
        let at = |address, clock| Some(Self::At(read_time(memory, address, 1)?, ClockId::from_raw(clock)));
        match call.number {
            libc::SYS_nanosleep => after(first),
            libc::SYS_clock_nanosleep if second as i32 & libc::TIMER_ABSTIME != 0 => at(third, first as i32),
            libc::SYS_clock_nanosleep | libc::SYS_ppoll | libc::SYS_rt_sigtimedwait => after(third),
            libc::SYS_poll => milliseconds(third),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => milliseconds(fourth),
            SYS_EPOLL_PWAIT2 | libc::SYS_semtimedop => after(fourth),
            libc::SYS_select => read_time(memory, fifth, 1000).map(Self::After),
            libc::SYS_pselect6 => after(fifth),
            libc::SYS_futex => match (second as i32 & libc::FUTEX_CMD_MASK, second as i32 & libc::FUTEX_CLOCK_REALTIME)
            {
                (libc::FUTEX_WAIT, _) => after(fourth),
                (libc::FUTEX_WAIT_BITSET, 0) => at(fourth, libc::CLOCK_MONOTONIC),
                (libc::FUTEX_WAIT_BITSET, _) => at(fourth, libc::CLOCK_REALTIME),
                _ => None,
            },
            _ => None,
        }
    }
}

/// A `timespec` or `timeval`, whose second word counts in `unit` nanoseconds.
pub(crate) fn read_time(memory: Memory, address: u64, unit: u64) -> Option<Duration> {
    // The kernel's own time is 63 bits of nanoseconds.
    const MAX_SECONDS: u64 = i64::MAX as u64 / 1_000_000_000;
    let [seconds, fraction] = memory.words(Some(address).filter(|&address| address != 0)?).ok()?;
    Some(Duration::from_secs(seconds.min(MAX_SECONDS)) + Duration::from_nanos(fraction.checked_mul(unit)?))
}

pub(crate) fn write_time(memory: Memory, address: u64, unit: u64, time: Duration) -> std::io::Result<()> {
    memory.write_words(address, [time.as_secs(), u64::from(time.subsec_nanos()) / unit])
}

/// Whether the call waits for any of several descriptors.
pub(crate) fn watches_descriptors(call: &Call) -> bool {
    match call.number {
        libc::SYS_poll | libc::SYS_ppoll => call.args[1] != 0,
        libc::SYS_select | libc::SYS_pselect6 => call.fd() != 0,
        number => [libc::SYS_epoll_wait, libc::SYS_epoll_pwait, SYS_EPOLL_PWAIT2].contains(&number),
    }
}

/// Whether the call waits for nothing but time.
pub(crate) fn is_sleep(call: &Call) -> bool {
    match call.number {
        libc::SYS_poll | libc::SYS_ppoll | libc::SYS_select | libc::SYS_pselect6 => !watches_descriptors(call),
        number => [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&number),
    }
}
