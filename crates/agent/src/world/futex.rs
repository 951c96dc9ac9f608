//! Futexes, between the threads of one process.

use super::scheduler::{Restart, ThreadId, Wait};
use super::{Answer, Arguments, BLOCKED, World};
use crate::linux::{errno::*, *};

const ANY: u32 = u32::MAX;
const ROBUST_HEAD_SIZE: u64 = 24;

pub struct FutexWaiter {
    pub thread: ThreadId,
    address: u64,
    bits: u32,
}

impl World {
    pub(super) fn futex(&mut self, [address, operation, value, timeout, other, extra]: Arguments) -> Answer {
        let (operation, value, extra) = (operation as u32, value as u32, extra as u32);
        let clock = if operation & FUTEX_CLOCK_REALTIME != 0 { CLOCK_REALTIME } else { CLOCK_MONOTONIC };
        if address % 4 != 0 {
            return Err(EINVAL);
        }
        match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
            FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if extra == 0 => Err(EINVAL),
            FUTEX_WAIT => self.futex_wait(address, value, ANY, self.user.timeout(timeout)?),
            FUTEX_WAIT_BITSET => self.futex_wait(address, value, extra, self.timeout_until(clock, timeout)?),
            FUTEX_WAKE => Ok(self.futex_wake(address, ANY, at_least_one(value))),
            FUTEX_WAKE_BITSET => Ok(self.futex_wake(address, extra, at_least_one(value))),
            FUTEX_CMP_REQUEUE if self.user.u32(address)? != extra => Err(EAGAIN),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => self.futex_requeue(address, value, other, timeout as u32),
            FUTEX_WAKE_OP => {
                let also = self.futex_operate(other, extra)?;
                let woken = self.futex_wake(address, ANY, at_least_one(value));
                Ok(woken + if also { self.futex_wake(other, ANY, at_least_one(timeout as u32)) } else { 0 })
            }
            FUTEX_LOCK_PI => self.futex_lock(address, self.timeout_until(CLOCK_REALTIME, timeout)?),
            FUTEX_LOCK_PI2 => self.futex_lock(address, self.timeout_until(clock, timeout)?),
            FUTEX_TRYLOCK_PI => {
                self.futex_lock(address, Some(0)).map_err(|error| if error == ETIMEDOUT { EAGAIN } else { error })
            }
            FUTEX_UNLOCK_PI => self.futex_unlock(address),
            _ => Err(self.refuse(ENOSYS)),
        }
    }

    fn timeout_until(&self, clock: u32, address: u64) -> Result<Option<u64>> {
        self.user.timeout(address)?.map(|time| self.clock.until(clock, time, true)).transpose()
    }

    fn futex_wait(&mut self, address: u64, expected: u32, bits: u32, timeout: Option<u64>) -> Answer {
        let has_waited = self.thread().progress.deadline.is_some();
        let changed = self.user.u32(address)? != expected;
        if (has_waited || !changed) && self.timed_out(timeout) {
            return Err(ETIMEDOUT);
        }
        if changed {
            return Err(EAGAIN);
        }
        self.join_waiters(address, bits, if timeout.is_some() { Restart::Never } else { Restart::IfAsked })
    }

    fn join_waiters(&mut self, address: u64, bits: u32, restart: Restart) -> Answer {
        let error = self.block(Wait::Futex, restart);
        if error == BLOCKED {
            let thread = self.scheduler.current;
            self.process().futex_waiters.push(FutexWaiter { thread, address, bits });
        }
        Err(error)
    }

    fn first_waiter(&mut self, address: u64, bits: u32) -> Option<&mut FutexWaiter> {
        self.process().futex_waiters.iter_mut().find(|waiter| waiter.address == address && waiter.bits & bits != 0)
    }

    pub(super) fn futex_wake(&mut self, address: u64, bits: u32, most: u32) -> u64 {
        let mut woken = 0;
        while woken < most
            && let Some(&mut FutexWaiter { thread, .. }) = self.first_waiter(address, bits)
        {
            self.wake(thread);
            self.complete(thread, Ok(0));
            woken += 1;
        }
        woken.into()
    }

    fn futex_requeue(&mut self, address: u64, to_wake: u32, other: u64, to_move: u32) -> Answer {
        if (to_wake as i32) < 0 || (to_move as i32) < 0 {
            return Err(EINVAL);
        }
        let woken = self.futex_wake(address, ANY, to_wake);
        let waiters = self.process().futex_waiters.iter_mut().filter(|waiter| waiter.address == address);
        Ok(waiters.take(to_move as usize).fold(woken, |count, waiter| {
            waiter.address = other;
            count + 1
        }))
    }

    /// Carries out an encoded `FUTEX_OP`, and says whether its comparison holds.
    fn futex_operate(&mut self, address: u64, encoded: u32) -> Result<bool> {
        let (argument, comparand) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
        let argument = if encoded >> 31 != 0 { 1 << (argument & 31) } else { argument };
        let old = self.user.u32(address)? as i32;
        let results = [argument, old.wrapping_add(argument), old | argument, old & !argument, old ^ argument];
        self.user.put_u32(address, *results.get((encoded >> 28 & 7) as usize).ok_or(ENOSYS)? as u32)?;
        let order = old.cmp(&comparand);
        let verdicts = [order.is_eq(), order.is_ne(), order.is_lt(), order.is_le(), order.is_gt(), order.is_ge()];
        verdicts.get((encoded >> 24 & 15) as usize).copied().ok_or(ENOSYS)
    }

    fn futex_lock(&mut self, address: u64, timeout: Option<u64>) -> Answer {
        let (word, tid) = (self.user.u32(address)?, self.thread().tid);
        match word & FUTEX_TID_MASK {
            0 => self.user.put_u32(address, word | tid).and(Ok(0)),
            owner if owner == tid => Err(EDEADLK),
            _ => {
                self.user.put_u32(address, word | FUTEX_WAITERS)?;
                if self.timed_out(timeout) { Err(ETIMEDOUT) } else { self.join_waiters(address, ANY, Restart::Always) }
            }
        }
    }

    fn futex_unlock(&mut self, address: u64) -> Answer {
        if self.user.u32(address)? & FUTEX_TID_MASK != self.thread().tid {
            return Err(EPERM);
        }
        self.hand_over(address, 0).and(Ok(0))
    }

    /// Gives a priority-inheriting lock to its first waiter, or to nobody.
    fn hand_over(&mut self, address: u64, flags: u32) -> Result<()> {
        let heir = self.first_waiter(address, ANY).map(|waiter| waiter.thread);
        self.user.put_u32(address, flags | heir.map_or(0, |thread| self.threads[thread].tid | FUTEX_WAITERS))?;
        self.futex_wake(address, ANY, 1);
        Ok(())
    }

    /// Marks the robust mutexes that the current thread dies with.
    pub(super) fn abandon_robust_locks(&mut self) -> Result<()> {
        const ROBUST_LIST_LIMIT: usize = 2048;
        let (head, tid) = (self.thread().robust_list, self.thread().tid);
        if head == 0 {
            return Ok(());
        }
        let [mut entry, offset] = self.user.words(head)?;
        for _ in 0..ROBUST_LIST_LIMIT {
            let (node, inherits_priority) = (entry & !1, entry & 1 != 0);
            if node == head {
                break;
            }
            let address = node.wrapping_add(offset);
            let word = self.user.u32(address)?;
            if word & FUTEX_TID_MASK == tid && inherits_priority {
                self.hand_over(address, FUTEX_OWNER_DIED)?;
            } else if word & FUTEX_TID_MASK == tid {
                self.user.put_u32(address, word & FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
                self.futex_wake(address, ANY, 1);
            }
            entry = self.user.u64(node)?;
        }
        Ok(())
    }

    pub(super) fn set_robust_list(&mut self, [head, length, ..]: Arguments) -> Answer {
        if length != ROBUST_HEAD_SIZE {
            return Err(EINVAL);
        }
        self.thread().robust_list = head;
        Ok(0)
    }

    pub(super) fn get_robust_list(&mut self, [_, head, length, ..]: Arguments) -> Answer {
        self.user.put_words(head, [self.thread().robust_list])?;
        self.user.put_words(length, [ROBUST_HEAD_SIZE]).and(Ok(0))
    }
}

/// The kernel wakes a waiter before it looks at the count.
fn at_least_one(count: u32) -> u32 {
    (count as i32).max(1) as u32
}
