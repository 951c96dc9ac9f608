//! The part of ipcsnap that runs inside the target.
//!
//! This crate is compiled twice. As a library it gives the engine the [`abi`] and the [`IMAGE`]; its
//! build script compiles the same sources into that image, a static program that needs no C library.
#![no_std]
#![cfg_attr(agent_image, no_main)]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("ipcsnap runs only on Linux on x86-64");

extern crate alloc;

pub mod abi;
#[macro_use]
pub mod linux;
pub mod runtime;
pub mod world;

/// The agent as a position-independent ELF file.
#[cfg(not(agent_image))]
pub static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
