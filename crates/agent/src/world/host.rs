//! All that the world asks of the real process and kernel.

use super::context::Vectors;
use crate::abi::ring::Gap;
use crate::linux::{Result, Stat};
use alloc::vec::Vec;
use core::ops::Range;

/// A real file, which never changes once the snapshot is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RealFile(pub u32);

impl RealFile {
    pub const ROOT: Self = Self(0);
}

pub struct RealEntry {
    pub name: Vec<u8>,
    pub inode: u64,
    /// A `DT_*` value.
    pub kind: u8,
}

/// A change to the real process: one to make now, or one that undoes another at the reset.
#[derive(Clone, Debug)]
pub enum Change {
    Map {
        at: u64,
        length: u64,
        protection: u32,
        flags: u32,
        fd: i32,
        offset: u64,
    },
    /// Of memory that was mapped in this run.
    Unmap(Range<u64>),
    /// The same, of any.
    Evict(Range<u64>),
    Protect(Range<u64>, u32),
    Advise(Range<u64>, u32),
    Remap {
        from: u64,
        length: u64,
        new_length: u64,
        flags: u32,
        to: u64,
    },
    /// Gives a range with this protection the snapshot's bytes, whatever the tracker knows of it.
    Reload {
        range: Range<u64>,
        protection: u32,
        shared: bool,
    },
    /// Has the tracker watch a mapping that was made anew.
    Watch(Range<u64>),
    Truncate {
        fd: i32,
        size: u64,
    },
    Close(i32),
}

/// The mappings at the moment a layer is pushed.
#[derive(Default)]
pub struct LayerPlan {
    /// What a run can write to without a system call.
    pub writable: Vec<Range<u64>>,
    /// Private mappings whose bytes the layer below does not vouch for.
    pub fresh: Vec<Range<u64>>,
    /// The same of writable shared mappings.
    pub fresh_shared: Vec<Range<u64>>,
}

pub trait Host {
    /// Reads the target's memory; `EFAULT` where the kernel would give it.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, from: &[u8]) -> Result<()>;

    /// Stores or loads the vector state but for the SSE registers, which every entry to the agent saves.
    fn save_vectors(&self, into: &mut Vectors);
    fn load_vectors(&self, from: &Vectors);

    fn note(&self, gap: Gap);
    /// Makes a call that changes nothing in the kernel.
    fn pass(&self, number: u32, arguments: [u64; 6]) -> Result<u64>;

    fn apply(&self, change: Change) -> Result<u64>;
    fn undo_later(&self, change: Change);
    /// Arranges for the reset to put back the bytes that are in this range now.
    fn preserve(&self, range: Range<u64>);
    /// Moves a mapping aside until the reset.
    fn park(&self, range: Range<u64>) -> Result<()>;
    /// Starts a layer of private memory for a forked child, and ends it, giving the parent its own back.
    fn enter_child(&self, plan: &LayerPlan);
    fn leave_child(&self);

    fn lookup(&self, directory: RealFile, name: &[u8]) -> Result<RealFile>;
    fn stat(&self, file: RealFile) -> Stat;
    /// Its directory and its name there.
    fn location(&self, file: RealFile) -> (RealFile, &'static [u8]);
    fn link_target(&self, file: RealFile) -> Result<&'static [u8]>;
    fn entries(&self, directory: RealFile) -> Result<&'static [RealEntry]>;
    fn file_system(&self, file: RealFile) -> Result<[u64; 15]>;
    /// How many bytes can be read; the error, if none can.
    fn length(&self, file: RealFile) -> Result<u64>;
    fn read_file(&self, file: RealFile, offset: u64, into: &mut [u8]) -> Result<usize>;
    /// A real descriptor for it. One that is not writable may be closed by the next call.
    fn descriptor(&self, file: RealFile, writable: bool) -> Result<i32>;

    /// A real memfd that the reset closes.
    fn create_memory(&self) -> Result<i32>;
    fn read_memory(&self, fd: i32, offset: u64, into: &mut [u8]) -> Result<usize>;
    fn write_memory(&self, fd: i32, offset: u64, from: &[u8]) -> Result<usize>;
    /// Arranges for the reset to put back the bytes that are in this part of the file now.
    fn preserve_memory(&self, fd: i32, range: Range<u64>);
}
