//! The agent's side of the ring.

use super::sys::{self, call};
use crate::abi::layout::RING;
use crate::abi::ring::{AGENT, Answer, CEILINGS, ENGINE, MAILBOX, MAILBOX_LENGTH, PROGRAMS, PULSE, STATES, TURN};
use crate::abi::states;
use crate::abi::wire::Wire;
use crate::linux::{FUTEX_WAIT, FUTEX_WAKE};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

fn word(offset: usize) -> &'static AtomicU32 {
    // SAFETY: the ring is mapped before the agent starts, and both sides use these words atomically.
    unsafe { AtomicU32::from_ptr((RING.start as usize + offset) as *mut u32) }
}

fn bytes(area: Range<usize>, part: Range<usize>) -> &'static [u8] {
    // SAFETY: the engine writes to the ring only in its own turn, when the agent has let go of what it read.
    let area = unsafe { core::slice::from_raw_parts((RING.start as usize + area.start) as *const u8, area.len()) };
    area.get(part).unwrap_or_default()
}

/// The kinds of the messages and the program, for each run.
pub struct Programs(&'static [u8]);

impl Programs {
    pub fn at(start: u32, end: u32) -> Self {
        Self(bytes(PROGRAMS, start as usize..end as usize))
    }
}

impl Iterator for Programs {
    type Item = (&'static [u8], &'static [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut counted = || u32::take(&mut self.0).and_then(|length| self.0.split_off(..length as usize));
        Some((counted()?, counted()?))
    }
}

pub fn state_table() -> &'static [u8; states::SIZE] {
    bytes(STATES, 0..states::SIZE).as_array().expect("room for the table")
}

pub fn ceilings() -> &'static [u8] {
    bytes(CEILINGS, 0..CEILINGS.len())
}

pub fn pulse() {
    word(PULSE).fetch_add(1, Relaxed);
}

/// Waits for the agent's turn.
pub fn receive<T: Wire>() -> T {
    while let turn = word(TURN).load(Acquire)
        && turn != AGENT
    {
        // Woken, interrupted or too late: the loop looks again.
        let _ = call!(FUTEX, word(TURN), FUTEX_WAIT, turn, 0);
    }
    let mut message = bytes(MAILBOX, 0..word(MAILBOX_LENGTH).load(Relaxed) as usize);
    T::take(&mut message).unwrap_or_else(|| fail(format_args!("the engine's command is damaged")))
}

pub fn send(answer: &Answer) {
    let mut encoded = Vec::with_capacity(256);
    answer.put(&mut encoded);
    encoded.truncate(MAILBOX.len());
    // SAFETY: it fits, and in the agent's turn the engine keeps out of the mailbox.
    unsafe { encoded.as_ptr().copy_to_nonoverlapping((RING.start as usize + MAILBOX.start) as *mut u8, encoded.len()) };
    word(MAILBOX_LENGTH).store(encoded.len() as u32, Relaxed);
    word(TURN).store(ENGINE, Release);
    let _ = call!(FUTEX, word(TURN), FUTEX_WAKE, 1);
}

/// Tells the engine why, if that can still be done, and ends the process.
pub fn fail(reason: core::fmt::Arguments) -> ! {
    static FAILING: AtomicBool = AtomicBool::new(false);
    if !FAILING.swap(true, Relaxed) {
        super::heap::in_control(|| send(&Answer::Failed { reason: alloc::fmt::format(reason).into_bytes() }));
    }
    sys::exit(125)
}
