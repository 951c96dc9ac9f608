//! When an idle receiver's threads wait for each other, by one rule for the agent and for native replay.

use crate::linux::*;

/// What a contended lock holds, in glibc and in Rust.
const CONTENDED: u32 = 2;
/// Where glibc's mutex keeps the id of the thread that holds it.
const OWNER_AT: u64 = 8;

/// A thread that waits on a futex, with no timeout.
#[derive(Clone, Copy)]
pub struct Waiter {
    pub tid: u32,
    pub arguments: [u64; 6],
}

impl Waiter {
    fn operation(&self) -> u32 {
        self.arguments[1] as u32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
    }

    fn inherits_priority(&self) -> bool {
        matches!(self.operation(), FUTEX_LOCK_PI | FUTEX_LOCK_PI2)
    }

    pub fn wants_lock(&self) -> bool {
        self.arguments[2] as u32 == CONTENDED || self.inherits_priority()
    }

    /// The waiter that it waits for: the one that holds its lock, or that it joins.
    fn awaited(&self, all: &[Self], read: &impl Fn(u64) -> Option<u32>) -> Option<usize> {
        let tid = match self.arguments {
            [address, ..] if self.inherits_priority() => read(address)? & FUTEX_TID_MASK,
            [address, ..] if self.wants_lock() && self.operation() == FUTEX_WAIT => read(address + OWNER_AT)?,
            [_, _, value, ..] if !self.is_private() => value as u32,
            _ => return None,
        };
        all.iter().position(|other| other.tid == tid)
    }

    fn is_private(&self) -> bool {
        self.arguments[1] as u32 & FUTEX_PRIVATE_FLAG != 0
    }
}

/// The index of a waiter that will wait for ever. `is_all` says that nothing else in the process can run or wake:
/// there is no other thread, and no timer. `is_left` says that the sender has hung up, after which to rest is right.
pub fn stuck(waiters: &[Waiter], is_all: bool, is_left: bool, read: impl Fn(u64) -> Option<u32>) -> Option<usize> {
    let awaited = |&index: &usize| waiters[index].awaited(waiters, &read);
    let mut locking = (0..waiters.len()).filter(|&index| waiters[index].wants_lock());
    let is_in_cycle =
        |index: &usize| core::iter::successors(awaited(index), awaited).take(waiters.len()).any(|next| next == *index);
    locking.clone().find(is_in_cycle).or_else(|| {
        // Another process may wake a futex that is not private.
        let is_closed =
            is_all && (0..waiters.len()).all(|index| waiters[index].is_private() || awaited(&index).is_some());
        let first = (!is_left).then(|| (0..waiters.len()).find(|index| awaited(index).is_none()).unwrap_or(0));
        locking.next().or(first).filter(|_| is_closed && !waiters.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    /// Each waiter is its id, the holder of what it waits on, and the value that it expects.
    fn verdict(threads: &[(u32, u64, u32)], is_all: bool, is_left: bool) -> Option<usize> {
        let waiter = |&(tid, holder, value): &(u32, u64, u32)| Waiter {
            tid,
            arguments: [holder << 8, (FUTEX_WAIT | FUTEX_PRIVATE_FLAG).into(), value.into(), 0, 0, 0],
        };
        stuck(&Vec::from_iter(threads.iter().map(waiter)), is_all, is_left, |address| Some((address >> 8) as u32))
    }

    #[test]
    fn a_cycle_of_locks_is_stuck_whatever_other_threads_do() {
        assert_eq!(verdict(&[(5, 6, 2), (6, 7, 2), (7, 6, 2)], false, false), Some(1));
        assert_eq!(verdict(&[(5, 5, 2)], false, true), Some(0));
        assert_eq!(verdict(&[(5, 9, 2), (6, 5, 2)], false, false), None);
    }

    #[test]
    fn threads_that_all_rest_are_stuck_only_while_the_sender_is_there() {
        let resting = [(5, 0, 0), (6, 0, 0)];
        assert_eq!(
            [(true, false), (true, true), (false, false)].map(|(all, left)| verdict(&resting, all, left)),
            [Some(0), None, None]
        );
    }
}
