//! The real process and kernel, as the world sees them. All that it keeps is in the control heap.

use super::heap::in_control;
use super::journal::{self, Journal, Undo};
use super::real_files::RealFiles;
use super::reset::Reset;
use super::sys::{self, call};
use super::{Doing, bytes, cpu, mailbox};
use crate::abi::ring::Gap;
use crate::linux::{MFD_CLOEXEC, Result, Stat};
use crate::world::context::Vectors;
use crate::world::host::{Change, Host, LayerPlan, RealEntry, RealFile};
use alloc::collections::BTreeMap;
use core::cell::RefCell;
use core::ops::Range;

pub struct State {
    pub journal: Journal,
    pub reset: Reset,
    pub files: RealFiles,
    pub gaps: BTreeMap<Gap, u64>,
}

pub struct Kernel(pub RefCell<State>);

impl Kernel {
    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        in_control(|| work(&mut self.0.borrow_mut()))
    }

    /// For work after whose failure the process is no longer what the snapshot says.
    #[inline]
    pub fn must<T>(&self, what: &str, work: impl FnOnce(&mut State) -> Result<T>) -> T {
        self.with(|state| work(state).doing(what)).unwrap_or_else(|reason| mailbox::fail(format_args!("{reason}")))
    }
}

impl Host for Kernel {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        bytes::read_target(address, into)
    }

    fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        bytes::write_target(address, from)
    }

    fn save_vectors(&self, into: &mut Vectors) {
        cpu::save_vectors(into);
    }

    fn load_vectors(&self, from: &Vectors) {
        cpu::load_vectors(from);
    }

    fn note(&self, gap: Gap) {
        self.with(|state| *state.gaps.entry(gap).or_default() += 1);
    }

    fn pass(&self, number: u32, arguments: [u64; 6]) -> Result<u64> {
        // SAFETY: the table passes only calls that fill in the target's buffers, which it could write to itself.
        unsafe { sys::raw(number, arguments) }
    }

    fn apply(&self, change: Change) -> Result<u64> {
        journal::apply(&change)
    }

    fn undo_later(&self, change: Change) {
        self.with(|state| state.journal.entries.push(Undo::Change(change)));
    }

    fn preserve(&self, range: Range<u64>) {
        self.with(|state| state.journal.preserve(range));
    }

    fn park(&self, range: Range<u64>) -> Result<()> {
        self.with(|state| state.journal.park(range))
    }

    fn enter_child(&self, plan: &LayerPlan) {
        self.must("forking", |state| state.reset.push(plan, &state.journal));
    }

    fn leave_child(&self) {
        self.must("ending a forked child", |state| state.reset.pop(&mut state.journal));
    }

    fn lookup(&self, directory: RealFile, name: &[u8]) -> Result<RealFile> {
        self.with(|state| state.files.lookup(directory, name))
    }

    fn stat(&self, file: RealFile) -> Stat {
        self.with(|state| state.files.stat(file))
    }

    fn location(&self, file: RealFile) -> (RealFile, &'static [u8]) {
        self.with(|state| state.files.location(file))
    }

    fn link_target(&self, file: RealFile) -> Result<&'static [u8]> {
        self.with(|state| state.files.link_target(file))
    }

    fn entries(&self, directory: RealFile) -> Result<&'static [RealEntry]> {
        self.with(|state| state.files.entries(directory))
    }

    fn file_system(&self, file: RealFile) -> Result<[u64; 15]> {
        self.with(|state| state.files.file_system(file))
    }

    fn length(&self, file: RealFile) -> Result<u64> {
        self.with(|state| state.files.length(file))
    }

    fn read_file(&self, file: RealFile, offset: u64, into: &mut [u8]) -> Result<usize> {
        self.with(|state| state.files.read(file, offset, into))
    }

    fn descriptor(&self, file: RealFile, writable: bool) -> Result<i32> {
        self.with(|state| state.files.descriptor(file, writable))
    }

    fn create_memory(&self) -> Result<i32> {
        let fd = call!(MEMFD_CREATE, b"ipcsnap\0", MFD_CLOEXEC)? as i32;
        self.undo_later(Change::Close(fd));
        Ok(fd)
    }

    fn read_memory(&self, fd: i32, offset: u64, into: &mut [u8]) -> Result<usize> {
        sys::read_at(fd, offset, into)
    }

    fn write_memory(&self, fd: i32, offset: u64, from: &[u8]) -> Result<usize> {
        sys::write_at(fd, offset, from)
    }

    fn preserve_memory(&self, fd: i32, range: Range<u64>) {
        self.with(|state| state.journal.preserve_file(fd, range));
    }
}
