//! A change that the sender makes to memory that it shares with the receiver.

use super::wire::wire;
use alloc::vec::Vec;

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Change {
        Resize { size: u64 },
        /// The first `width` bytes of `value`, lowest first, if they lie within the file.
        Write { offset: u64, value: u64, width: u8 },
    }
}

wire! {
    /// Seals hold against it. With no such memory it does nothing.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Alteration {
        /// Whether it is one of the unlinked, writable files that the receiver has handed out in this run, or one
        /// of those that messages have carried.
        pub received: bool,
        /// Counted back from the latest, modulo their number.
        pub index: u8,
        /// It waits until so many more of the receiver's system calls have succeeded.
        pub calls: u8,
        pub change: Change,
    }
}

impl Alteration {
    pub fn choose<'a, T>(&self, memories: &'a [T]) -> Option<&'a T> {
        memories.iter().rev().nth(usize::from(self.index).checked_rem(memories.len())?)
    }
}

/// The alterations that wait for their call.
#[derive(Default)]
pub struct Pending(Vec<Alteration>);

impl Pending {
    /// Returns it if it is due now.
    pub fn add(&mut self, alteration: Alteration) -> Option<Alteration> {
        self.0.extend((alteration.calls > 0).then_some(alteration));
        (alteration.calls == 0).then_some(alteration)
    }

    /// Counts a call, and returns those that are due.
    pub fn count_call(&mut self) -> Vec<Alteration> {
        let is_due = |alteration: &mut Alteration| {
            alteration.calls -= 1;
            alteration.calls == 0
        };
        self.0.extract_if(.., is_due).collect()
    }
}
