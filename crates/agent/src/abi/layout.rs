//! Where the agent's memory lies in the target.

use core::ops::Range;

const GIB: u64 = 1 << 30;

/// All of the agent's memory lies here, clear of the places that loaders and sanitizers use.
/// The launch's seccomp filter lets every call made from this range through.
pub const WINDOW: Range<u64> = 0x3300_0000_0000..0x3400_0000_0000;

const fn part(start_gib: u64, size: u64) -> Range<u64> {
    let start = WINDOW.start + start_gib * GIB;
    start..start + size
}

/// The agent's own code and statics. System calls made from here reach the kernel.
pub const IMAGE: Range<u64> = part(0, 16 << 20);
pub const STACK: Range<u64> = part(1, 1 << 20);
pub const SIGNAL_STACK: Range<u64> = part(2, 1 << 18);
/// Shared with the engine.
pub const RING: Range<u64> = part(3, super::ring::SIZE as u64);
/// The target's code once more, writable, followed by the table of breakpoints.
pub const TEXT: Range<u64> = part(4, 4 * GIB);
/// This step's count of each edge that has a callback, and the list of those that are not 0.
pub const COUNTS: Range<u64> = part(8, super::counts::EDGES as u64);
pub const TOUCHED: Range<u64> = part(9, 4 * super::counts::EDGES as u64);
/// The counts of the run's steps so far.
pub const TALLIES: Range<u64> = part(10, super::counts::TALLIES as u64);
/// The heap that is never reset.
pub const CONTROL: Range<u64> = part(16, 16 * GIB);
/// Never reset either, but shared with the sender's agent if there is one, as the world is.
pub const COMMON: Range<u64> = part(48, 4 * GIB);
/// The heap that is reset like the target's own memory.
pub const WORLD: Range<u64> = part(64, 4 * GIB);
/// The snapshot's pages, read-only while the target runs.
pub const SAVED: Range<u64> = part(128, 256 * GIB);
/// Where mappings that a run has displaced wait to be put back.
pub const PARKING: Range<u64> = part(512, 512 * GIB);

pub fn overlaps_window(start: u64, length: u64) -> bool {
    start < WINDOW.end && start.saturating_add(length) > WINDOW.start
}
