//! Probes: comparisons in the target's code whose operands the agent writes down.
//!
//! An armed probe enters a stub, which enters the agent and then does the instructions that the probe has displaced:
//!
//! ```text
//!         lea rsp, [rsp - RED_ZONE]
//!         push rcx
//!         push r11
//!         lea rcx, [resume]
//!         jmp [entry]
//! resume: the displaced instructions     the agent has undone the first three
//! ```
//!
//! Where there is no room for a jump the probe is an `int3`, from which the agent goes on at `resume` as well.

use super::wire::wire;
use alloc::vec::Vec;

pub const RED_ZONE: u64 = 128;
/// How much is read through each of a call's pointers.
pub const CALL_BYTES: usize = 64;
/// A probe is written down this often for one message, and a run has this many in all.
pub const MOST_PER_MESSAGE: u32 = 128;
pub const MOST_PER_RUN: usize = 1 << 15;

wire! {
    /// Registers are numbered as in a `Context`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Operand {
        Register { number: u8, shift: u8 },
        Vector { number: u8 },
        Constant { value: u64 },
        Memory { base: Option<u8>, index: Option<u8>, scale: u8, displacement: u64 },
    }
}

wire! {
    /// A jump, a call or an `int3`, in the first `length` bytes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Patch {
        pub bytes: [u8; 6],
        pub length: u8,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Probe {
        pub address: u64,
        pub resume: u64,
        /// Where `patch` goes in the writable view of the code.
        pub offset: u32,
        pub patch: Patch,
        pub operands: [Operand; 2],
        /// In bytes. Up to 8 the operands are integers.
        pub width: u8,
    }
}

wire! {
    /// One execution of a probe.
    #[derive(Clone, Copy, Debug)]
    pub struct Sample {
        /// An index among those that were armed.
        pub probe: u32,
        /// How many messages had been sent.
        pub message: u32,
        /// Two integers; or else where both operands lie in `bytes`, and the third argument of a call.
        pub values: [u64; 2],
    }
}

wire! {
    /// What the probes saw in one run.
    #[derive(Clone, Debug, Default)]
    pub struct Samples {
        pub list: Vec<Sample>,
        pub bytes: Vec<u8>,
        /// Executions, written down or not, weighted by what they cost.
        pub work: u64,
        /// Of the run itself.
        pub calls: u64,
    }
}
