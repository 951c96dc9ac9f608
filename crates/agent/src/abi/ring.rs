//! The memory that the engine and the agent share, and what they say through it.
//!
//! They take turns. The engine writes a [`Command`] to the mailbox and hands over the turn; the
//! agent writes an [`Answer`] and hands it back. The first command is the `Setup`.

use super::probe::{Probe, Samples};
use super::watch::{Event, KnownStop, Watch};
use super::wire::wire;
use alloc::vec::Vec;
use core::ops::Range;

/// Offset of the futex word that says whose turn it is.
pub const TURN: usize = 0;
pub const ENGINE: u32 = 0;
pub const AGENT: u32 = 1;
/// Offset of the length of what is in the mailbox.
pub const MAILBOX_LENGTH: usize = 4;
/// Offset of a count that moves while the agent is alive and at work.
pub const PULSE: usize = 8;
pub const MAILBOX: Range<usize> = 64..64 << 20;
/// For each run the kinds of its messages and then its program, each after its length as a `u32`. The target cannot
/// write here, nor further on.
pub const PROGRAMS: Range<usize> = MAILBOX.end..MAILBOX.end + (64 << 20);
/// The table of [`states`](super::states).
pub const STATES: Range<usize> = PROGRAMS.end..PROGRAMS.end + super::states::SIZE;
/// For each tally, the highest [count](super::counts) that is not new.
pub const CEILINGS: Range<usize> = STATES.end..STATES.end + super::counts::TALLIES;
pub const SIZE: usize = CEILINGS.end.next_multiple_of(4096);

/// The CPU time between two ticks, by which hangs are told and spinning threads preempted.
pub const TICK_NANOSECONDS: u64 = 5_000_000;

wire! {
    /// When the agent stops a batch to describe a run. That run is reset by the next command, so
    /// the engine can read the target's stack in between.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Stop {
        /// After a run that hits a breakpoint, shows a new state or ends badly.
        WhenNotable,
        Always,
        /// Never; each cycle is timed, and then its reset alone.
        Timed,
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub enum Command {
        /// Plays the programs in this part of [`PROGRAMS`]. Any other command lets go of a prefix that is held.
        Play { start: u32, end: u32, stop: Stop, after_prefix: bool, timeout_ticks: u32 },
        /// Plays one program, and keeps the state after it for others to start from.
        HoldPrefix { start: u32, end: u32, timeout_ticks: u32 },
        /// Plays programs for what the probes see of them, however they end.
        Compare { start: u32, end: u32, probes: Vec<Probe>, timeout_ticks: u32 },
        /// Compares all writable memory with the snapshot, whatever the tracker says.
        Audit,
        /// These two hold for all later runs, and leave a prefix in place.
        Watch { watch: Watch },
        Excuse { stop: KnownStop },
    }
}

impl Command {
    pub fn keeps_prefix(&self) -> bool {
        matches!(self, Self::Play { after_prefix: true, .. } | Self::Watch { .. } | Self::Excuse { .. })
    }
}

wire! {
    /// Enough of a thread's registers to unwind its stack.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Place {
        pub rip: u64,
        pub rsp: u64,
        pub rbp: u64,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum End {
        Idle,
        HungUp,
        Exited { status: i32 },
        Killed { signal: i32, code: i32, address: u64, place: Place },
        Panic { place: Place },
        Hang { place: Place },
        Deadlock { place: Place },
        OutOfMemory { place: Place },
    }
}

impl End {
    pub fn is_bad(&self) -> bool {
        !matches!(self, Self::Idle | Self::HungUp | Self::Exited { .. })
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub struct Run {
        pub end: End,
        /// Every reply but reply 0, one after another, and where each begins.
        pub replies: Vec<u8>,
        pub reply_starts: Vec<u32>,
        /// With a live sender, the bytes of each `Send` as they went out.
        pub sent: Vec<Vec<u8>>,
        pub messages_read: u32,
        pub output: Vec<u8>,
        /// Indices in the table of breakpoints. Each has been disarmed. Then the [counts](super::counts) that are new,
        /// or with `Stop::Always` all of them.
        pub hits: Vec<u32>,
        pub calls: u64,
        pub bytes_moved: u64,
        pub preempted: bool,
        /// More than one thread ran.
        pub has_threads: bool,
        /// In a batch the sieve has caught it. Any other run has its events, and the receiver's descriptors.
        pub is_suspect: bool,
        pub events: Vec<Event>,
        pub descriptors: Vec<u32>,
    }
}

wire! {
    /// Something that a run asked for and the model does not give.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Gap {
        Call { number: u32 },
        /// A thread waited for an answer from a process that is frozen.
        FrozenPeer,
        /// A forked child waited for its parent, and was left there.
        WaitingChild,
        /// A descriptor of a kind that is not modelled was read or written.
        OpaqueDescriptor,
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub struct GapCount {
        pub gap: Gap,
        pub count: u64,
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub enum Answer {
        /// `run` is what the threads did on their way to being idle in the model. `opaque` names
        /// each descriptor that is not modelled.
        Ready { run: Run, opaque: Vec<Vec<u8>> },
        /// `stopped_at` describes the last of the `runs`. The counts are for this command alone.
        Played {
            runs: u32,
            messages: u64,
            hot_pages: u32,
            gaps: Vec<GapCount>,
            stops: Vec<u32>,
            stopped_at: Option<Run>,
            nanoseconds: Vec<u64>,
        },
        Held { is_held: bool, hits: Vec<u32> },
        Compared { runs: Vec<Samples>, hits: Vec<u32> },
        Audited { first_difference: Option<u64> },
        Done,
        Failed { reason: Vec<u8> },
    }
}
