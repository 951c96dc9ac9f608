//! Whether a receiver that has fallen idle is in fact stuck.

use super::World;
use super::scheduler::ThreadId;
use crate::abi::deadlock::{Waiter, stuck};
use crate::abi::ring::End;
use alloc::vec::Vec;

impl World {
    #[inline]
    pub(super) fn deadlock(&mut self) -> Option<End> {
        if self.process().futex_waiters.is_empty() || !self.player.has_started() { None } else { self.find_deadlock() }
    }

    fn find_deadlock(&mut self) -> Option<End> {
        let waiter =
            |id: ThreadId| Waiter { tid: self.threads[id].tid, arguments: self.threads[id].context.arguments() };
        let waiting = self.processes[self.active].futex_waiters.iter().map(|waiter| waiter.thread);
        let untimed = waiting.filter(|&id| self.threads[id].progress.deadline.is_none());
        let is_all =
            untimed.clone().count() == self.threads.iter().filter(|(_, one)| one.process == self.active).count();
        if !is_all && !untimed.clone().any(|id| waiter(id).wants_lock()) {
            return None;
        }
        let mut ids: Vec<ThreadId> = untimed.collect();
        ids.sort_unstable_by_key(|&id| self.threads[id].tid);
        let waiters: Vec<Waiter> = ids.iter().copied().map(waiter).collect();
        let is_all = is_all && self.find_next_deadline().is_none();
        let is_left = self.player.connections[0].messages.is_none();
        let index = stuck(&waiters, is_all, is_left, |address| self.user.u32(address).ok())?;
        Some(End::Deadlock { place: self.threads[ids[index]].context.place() })
    }
}
