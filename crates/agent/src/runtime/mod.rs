//! The agent's edges: the processor, the kernel and raw memory. All of its `unsafe` is here.
//!
//! One kernel thread runs it, and the only signal that interrupts it is the tick, whose handler
//! touches nothing but atomics.
#![allow(unsafe_code)]

mod bytes;
mod counts;
mod coverage;
mod cpu;
mod descriptors;
mod follow;
mod heap;
mod journal;
mod kernel;
mod mailbox;
mod pair;
mod probes;
mod process;
mod real_files;
mod reset;
mod runner;
mod serve;
mod sieve;
mod sockets;
mod sys;
mod text_files;
mod trap;

pub use reset::probe;
pub use serve::start;

/// Why the agent cannot go on.
type Failure = alloc::string::String;

/// Turns an error number into a sentence about what was being done.
trait Doing<T> {
    fn doing(self, what: &str) -> Result<T, Failure>;
}

impl<T> Doing<T> for crate::linux::Result<T> {
    fn doing(self, what: &str) -> Result<T, Failure> {
        self.map_err(|error| alloc::format!("{what} failed with error {}", error.0))
    }
}

#[cfg(agent_image)]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    mailbox::fail(format_args!("{info}"))
}
