//! What kind of finding a run is, if it is one.

use std::fmt;

use ipcsnap_snapshot::End;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};

use super::{sanitizer, stack};
use crate::oracle::Oracle;

/// A push, a call or a stack probe faults within a page below the stack pointer.
const BELOW_STACK_POINTER: u64 = 4096;
/// A new frame is first written above it. Further up, an overrun of a buffer may have met the stack's other end.
const ABOVE_STACK_POINTER: u64 = 256;
/// The links from `panic!` to `abort`, of which other aborts have fewer.
const PANIC_LINKS: usize = 5;
const LARGEST_FRAME: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Segv,
    Bus,
    Abort,
    Panic,
    IllegalInstruction,
    Arithmetic,
    StackOverflow,
    Hang,
    Deadlock,
    OutOfMemory,
    /// By the sanitizer's own name.
    Sanitizer(String),
    Oracle(Oracle),
}

impl Kind {
    /// `None` for a receiver that goes on, hangs up, exits, or ends by a signal that is no fault.
    pub(super) fn of(end: &End, output: &str) -> Option<Self> {
        if let Some(kind) = sanitizer::error_name(output).map(Self::by_sanitizer) {
            // A sanitizer reports the signal of a deliberate stop too.
            return Some(kind).filter(|kind| matches!(kind, Self::Sanitizer(_)) || !matches!(end, End::Stopped { .. }));
        }
        Some(match *end {
            End::Idle | End::HungUp | End::Exited(_) | End::Stopped { .. } => return None,
            End::Deadlock { .. } => Self::Deadlock,
            End::Panic { .. } => Self::Panic,
            End::Hang { .. } => Self::Hang,
            End::OutOfMemory { .. } => Self::OutOfMemory,
            End::Killed { signal: SIGSEGV, address, stack_pointer, ref stack, .. } => {
                let reach = if stack::cycle(stack).is_empty() { ABOVE_STACK_POINTER } else { LARGEST_FRAME };
                let near = stack_pointer.saturating_sub(BELOW_STACK_POINTER)..stack_pointer.saturating_add(reach);
                let overflowed = near.contains(&address) || output.contains("has overflowed its stack");
                if overflowed { Self::StackOverflow } else { Self::Segv }
            }
            End::Killed { signal: SIGABRT, ref stack, .. } => Self::by_last_words(output).unwrap_or_else(|| {
                // A stripped Rust program that aborts on a panic, with a hook that says nothing.
                let own = stack.iter().find(|frame| !frame.runtime).map(|frame| &frame.module);
                let links = stack.iter().take_while(|frame| frame.runtime).filter(|frame| frame.function.is_none());
                let is_linked_in = stack.first().map(|frame| &frame.module) == own;
                let links = links.filter(|frame| Some(&frame.module) == own).count();
                if links >= PANIC_LINKS * (1 + usize::from(is_linked_in)) { Self::Panic } else { Self::Abort }
            }),
            End::Killed { signal: SIGILL | SIGTRAP, .. } => {
                Self::by_last_words(output).unwrap_or(Self::IllegalInstruction)
            }
            End::Killed { signal: SIGBUS, .. } => Self::Bus,
            End::Killed { signal: SIGFPE, .. } => Self::Arithmetic,
            End::Killed { signal: SIGSYS, .. } => Self::Abort,
            End::Killed { .. } => return None,
        })
    }

    pub(crate) fn is_oracle(&self) -> bool {
        matches!(self, Self::Oracle(_))
    }

    pub(crate) fn is_leak(&self) -> bool {
        matches!(self, Self::Oracle(Oracle::DescriptorLeak | Oracle::MemoryLeak))
    }

    fn by_sanitizer(name: &str) -> Self {
        match name {
            "SEGV" => Self::Segv,
            "BUS" => Self::Bus,
            "ABRT" => Self::Abort,
            "ILL" | "TRAP" => Self::IllegalInstruction,
            "FPE" => Self::Arithmetic,
            "stack-overflow" => Self::StackOverflow,
            "out-of-memory" => Self::OutOfMemory,
            other => Self::Sanitizer(other.to_owned()),
        }
    }

    /// Why a language's runtime aborted.
    fn by_last_words(output: &str) -> Option<Self> {
        if output.contains("has overflowed its stack") {
            Some(Self::StackOverflow)
        } else if output.contains("memory allocation of ") || output.contains("instance of 'std::bad_alloc'") {
            Some(Self::OutOfMemory)
        } else {
            output.contains("panicked at ").then_some(Self::Panic)
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Segv => "segv",
            Self::Bus => "bus",
            Self::Abort => "abort",
            Self::Panic => "panic",
            Self::IllegalInstruction => "illegal-instruction",
            Self::Arithmetic => "arithmetic",
            Self::StackOverflow => "stack-overflow",
            Self::Hang => "hang",
            Self::Deadlock => "deadlock",
            Self::OutOfMemory => "out-of-memory",
            Self::Sanitizer(name) => name,
            Self::Oracle(oracle) => oracle.name(),
        })
    }
}
