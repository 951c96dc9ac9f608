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
        let (index, form) = timeout_argument(call)?;
        let value = call.args[index];
        Some(match form {
            Form::Milliseconds => Self::After(Duration::from_millis(u64::try_from(value as i32).ok()?)),
            Form::Length { unit } => Self::After(read_time(memory, value, unit)?),
            Form::Moment { clock } => Self::At(read_time(memory, value, 1)?, ClockId::from_raw(clock)),
        })
    }
}

enum Form {
    Milliseconds,
    /// The address of a time whose fraction counts in `unit` nanoseconds.
    Length {
        unit: u64,
    },
    Moment {
        clock: i32,
    },
}

fn timeout_argument(call: &Call) -> Option<(usize, Form)> {
    const TIMESPEC: Form = Form::Length { unit: 1 };
    let [first, second, ..] = call.args.map(|argument| argument as i32);
    Some(match call.number {
        libc::SYS_nanosleep => (0, TIMESPEC),
        libc::SYS_clock_nanosleep if second & libc::TIMER_ABSTIME != 0 => (2, Form::Moment { clock: first }),
        libc::SYS_clock_nanosleep | libc::SYS_ppoll | libc::SYS_rt_sigtimedwait => (2, TIMESPEC),
        libc::SYS_poll => (2, Form::Milliseconds),
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => (3, Form::Milliseconds),
        SYS_EPOLL_PWAIT2 | libc::SYS_semtimedop => (3, TIMESPEC),
        libc::SYS_select => (4, Form::Length { unit: 1000 }),
        libc::SYS_pselect6 => (4, TIMESPEC),
        libc::SYS_futex => match (second & libc::FUTEX_CMD_MASK, second & libc::FUTEX_CLOCK_REALTIME) {
            (libc::FUTEX_WAIT, _) => (3, TIMESPEC),
            (libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI2, 0) => (3, Form::Moment { clock: libc::CLOCK_MONOTONIC }),
            (libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, _) => {
                (3, Form::Moment { clock: libc::CLOCK_REALTIME })
            }
            _ => return None,
        },
        _ => return None,
    })
}

/// The same wait, with no timeout.
pub(crate) fn for_ever(mut call: Call) -> Call {
    match timeout_argument(&call) {
        _ if [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&call.number) => call.number = libc::SYS_pause,
        Some((index, Form::Milliseconds)) => call.args[index] = u64::MAX,
        Some((index, _)) => call.args[index] = 0,
        None => {}
    }
    call
}

/// The address and unit of the place where the call reports the time that it had left.
pub(crate) fn remainder(call: &Call) -> Option<(u64, u64)> {
    match (call.number, timeout_argument(call)?) {
        (libc::SYS_nanosleep | libc::SYS_clock_nanosleep, (index, Form::Length { unit })) => {
            Some((call.args[index + 1], unit))
        }
        (libc::SYS_select | libc::SYS_pselect6 | libc::SYS_ppoll, (index, Form::Length { unit })) => {
            Some((call.args[index], unit))
        }
        _ => None,
    }
}

/// A valid `timespec` or `timeval`, whose second word counts in `unit` nanoseconds.
pub(crate) fn read_time(memory: Memory, address: u64, unit: u64) -> Option<Duration> {
    // The kernel's own time is 63 bits of nanoseconds.
    const MAX_SECONDS: u64 = i64::MAX as u64 / 1_000_000_000;
    let [seconds, fraction] = memory.words(Some(address).filter(|&address| address != 0)?).ok()?;
    // The kernel refuses the others, except that `select` takes any number of microseconds.
    let is_valid = seconds as i64 >= 0 && fraction as i64 >= 0 && (unit > 1 || fraction < 1_000_000_000);
    let fraction = Duration::from_nanos(fraction.checked_mul(unit)?);
    is_valid.then(|| Duration::from_secs(seconds.min(MAX_SECONDS)) + fraction)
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
