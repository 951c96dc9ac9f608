//! What the agent and the processes outside the target agree on.

pub mod program;

use core::ops::Range;

/// All of the agent's memory lies here, clear of the places that loaders and sanitizers use.
/// The launch's seccomp filter lets every call made from this range through.
pub const WINDOW: Range<u64> = 0x3300_0000_0000..0x3400_0000_0000;
