//! `poll` and `select`.

use super::open_file::{READABLE, WRITABLE};
use super::scheduler::{Restart, Wait};
use super::user::{duration, timespec, timeval, u32_at};
use super::{Answer, Arguments, BLOCKED, World};
use crate::abi::ring::Gap;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

/// A timeout in milliseconds, of which a negative one is none.
pub fn milliseconds(timeout: u64) -> Option<u64> {
    u64::try_from(timeout as i32).ok().map(|timeout| timeout * 1_000_000)
}

impl World {
    fn wait_for_any(&mut self, watched: usize) -> Errno {
        if watched == 0 { self.sleep() } else { self.block(Wait::Files, Restart::Never) }
    }

    /// A signal comes before a timeout, even one of 0.
    fn has_waited_in_peace(&mut self, timeout: Option<u64>) -> bool {
        self.timed_out(timeout) && self.interruption().is_none()
    }

    fn poll_until(&mut self, address: u64, count: u64, timeout: Option<u64>) -> Answer {
        if u64::from(count as u32) > self.limit(RLIMIT_NOFILE) {
            return Err(EINVAL);
        }
        let mut bytes = self.user.bytes(address, count as u32 as usize * 8)?;
        let (mut ready, mut watched, mut awaits_frozen) = (0, 0, false);
        for record in bytes.as_chunks_mut::<8>().0 {
            let (fd, wanted) = (u32_at(record, 0), u32_at(record, 4) & 0xffff);
            let events = match self.file(fd.into()) {
                _ if (fd as i32) < 0 => 0,
                Err(_) => POLLNVAL,
                Ok(file) => {
                    self.subscribe(file);
                    watched += 1;
                    awaits_frozen |= wanted & POLLIN != 0 && self.has_asked_frozen_peer(file);
                    self.readiness(file) & (wanted | POLLERR | POLLHUP)
                }
            };
            record[6..].copy_from_slice(&(events as u16).to_le_bytes());
            ready += u64::from(events != 0);
        }
        self.user.put(address, &bytes)?;
        if ready > 0 || self.has_waited_in_peace(timeout) {
            return Ok(ready);
        }
        if awaits_frozen {
            self.host.note(Gap::FrozenPeer);
        }
        Err(self.wait_for_any(watched))
    }

    pub(super) fn poll(&mut self, [address, count, timeout, ..]: Arguments) -> Answer {
        self.poll_until(address, count, milliseconds(timeout))
    }

    pub(super) fn ppoll(&mut self, [address, count, timeout_at, mask, mask_size, _]: Arguments) -> Answer {
        let timeout = self.user.timeout(timeout_at)?;
        self.wait_under_mask(mask, mask_size)?;
        let answer = self.poll_until(address, count, timeout);
        self.report_time_left(answer, timeout_at, timeout, timespec)
    }

    fn report_time_left(
        &mut self,
        answer: Answer,
        address: u64,
        timeout: Option<u64>,
        format: fn(u64) -> [u64; 2],
    ) -> Answer {
        if answer != Err(BLOCKED) && self.deadline_after(timeout).is_some() {
            // The kernel does not fail the call over a timeout in read-only memory.
            let _ = self.user.put_words(address, format(self.time_left()));
        }
        answer
    }

    fn select_until(&mut self, [count, read, write, except, ..]: Arguments, timeout: Option<u64>) -> Answer {
        let count = usize::try_from(count as i32).map_err(|_| EINVAL)?;
        // The kernel looks no further than the size of the descriptor table.
        let highest = self.process().descriptors.iter().last().map_or(0, |(fd, _)| fd as usize);
        let count = count.min((highest + 1).next_power_of_two().max(64));
        let conditions = [(read, READABLE | POLLHUP | POLLERR), (write, WRITABLE | POLLERR), (except, POLLPRI)];
        let (mut ready, mut watched, mut results) = (0, 0, Vec::new());
        for (address, wanted) in conditions.into_iter().filter(|&(address, _)| address != 0) {
            let mut set = self.user.bytes(address, count.div_ceil(64) * 8)?;
            for (index, byte) in set.iter_mut().enumerate() {
                let asked = core::mem::take(byte);
                for bit in (0..8).filter(|bit| asked >> bit & 1 != 0 && index * 8 + bit < count) {
                    let file = self.entry((index * 8 + bit) as u64)?.file;
                    self.subscribe(file);
                    watched += 1;
                    *byte |= u8::from(self.readiness(file) & wanted != 0) << bit;
                }
                ready += u64::from(byte.count_ones());
            }
            results.push((address, set));
        }
        if ready == 0 && !self.has_waited_in_peace(timeout) {
            return Err(self.wait_for_any(watched));
        }
        results.iter().try_for_each(|(address, set)| self.user.put(*address, set)).and(Ok(ready))
    }

    pub(super) fn select(&mut self, arguments @ [.., timeout_at, _]: Arguments) -> Answer {
        const MICROSECONDS: i64 = 1_000_000;
        // Here alone the kernel accepts more than a second's worth of microseconds.
        let normal = |[seconds, rest]: [u64; 2]| {
            [seconds.wrapping_add((rest as i64 / MICROSECONDS) as u64), (rest as i64 % MICROSECONDS) as u64]
        };
        let timeout = (timeout_at != 0).then(|| duration(normal(self.user.words(timeout_at)?), 1000)).transpose()?;
        let answer = self.select_until(arguments, timeout);
        self.report_time_left(answer, timeout_at, timeout, timeval)
    }

    pub(super) fn pselect6(&mut self, arguments @ [.., timeout_at, mask_at]: Arguments) -> Answer {
        let timeout = self.user.timeout(timeout_at)?;
        if mask_at != 0 {
            let [mask, size] = self.user.words(mask_at)?;
            self.wait_under_mask(mask, size)?;
        }
        let answer = self.select_until(arguments, timeout);
        self.report_time_left(answer, timeout_at, timeout, timespec)
    }
}
