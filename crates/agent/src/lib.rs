//! The part of ipcsnap that runs inside the target.
#![no_std]

extern crate alloc;

pub mod abi;
