//! A broker with planted bugs, for ipcsnap to find. `README.md` lists them.
//!
//! It keeps blobs and drawing surfaces for a sandboxed child, and knows nothing of being fuzzed.

mod broker;
mod channel;
mod child;
mod graphics;
mod handles;
pub mod protocol;
mod storage;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use child::Client;

const CHILD: &str = "--child";
const SERVE: &str = "--serve";

/// Starts the child and serves it. `--child` or `--serve` as the last argument picks one of those
/// roles alone, on the socket that is its standard input.
pub fn main() {
    let outcome = match std::env::args_os().last() {
        Some(role) if role == CHILD => standard_input().and_then(child::run),
        Some(role) if role == SERVE => standard_input().and_then(broker::serve),
        _ => run_pair(),
    };
    if let Err(error) = outcome {
        eprintln!("demo broker: {error}");
        std::process::exit(1);
    }
}

fn run_pair() -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    // The child gets the same command line, which may be what tells a larger program to act as this one.
    let mut words = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(words.next().unwrap_or_default()).args(words).arg(CHILD).stdin(OwnedFd::from(theirs));
    let mut child = command.spawn()?;
    // It holds a copy of the child's end, which would hide the child's hang-up.
    drop(command);
    let served = broker::serve(ours);
    let status = child.wait()?;
    served?;
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("the child ended with {status}"))) }
}

fn standard_input() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}
