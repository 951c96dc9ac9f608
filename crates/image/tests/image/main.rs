//! Tests against real compilers' output and running processes.

mod blocks;
mod names;
mod panics;
mod patches;
mod process;
mod stacks;
