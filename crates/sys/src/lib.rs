//! Typed Linux interfaces for ipcsnap: what `nix` lacks, or leaves `unsafe`.
#![allow(unsafe_code)]

pub mod landlock;
mod mapped_file;
pub mod memory;
pub mod process;
pub mod procfs;
pub mod ptrace;
pub mod seccomp;
pub mod shared;
pub mod socket;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

pub use nix::unistd::Pid;

pub const PAGE_SIZE: u64 = 4096;

/// Turns a C function's -1 into its `errno`.
fn check(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
/// `result` must come from a call that returns a new descriptor or -1.
unsafe fn adopt(result: impl Into<i64>) -> io::Result<OwnedFd> {
    let fd = check(result)? as RawFd;
    // SAFETY: the caller vouches that nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
pub use mapped_file::{MappedFile, map_file};
