//! The real process and kernel, as the world sees them.

use super::counts::Counts;
use super::heap::in_control;
use super::journal::{self, Journal, Undo};
use super::pair::{self, with_common, with_descriptor};
use super::reset::Reset;
use super::sys::{self, call};
use super::{Doing, bytes, cpu, mailbox};
use crate::abi::ring::Gap;
use crate::linux::{MFD_CLOEXEC, PAGE, Result, Stat, errno::EFAULT};
use crate::world::context::Vectors;
use crate::world::host::{Change, Host, LayerPlan, RealEntry, RealFile};
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;

/// It is in the control heap.
pub struct State {
    pub journal: Journal,
    pub reset: Reset,
    pub counts: Option<Counts>,
}

pub struct Kernel(RefCell<Option<State>>);

// SAFETY: the agent has one thread.
unsafe impl Sync for Kernel {}

/// Two agents have theirs at the same address, so the world's reference to it leads each to its own.
pub static KERNEL: Kernel = Kernel(RefCell::new(None));

impl Kernel {
    pub fn start(&self, state: State) {
        self.0.replace(Some(state));
    }

    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        in_control(|| work(self.0.borrow_mut().as_mut().expect("a started agent")))
    }

    #[inline]
    pub fn with_counts(&self, work: impl FnOnce(&mut Counts)) {
        self.with(|state| state.counts.as_mut().map(work));
    }

    #[inline]
    pub fn read_counters(&self, work: impl FnOnce(&mut Counts, &mut Reset) -> Result<()>) {
        self.must("reading the counters", |State { counts, reset, .. }| {
            counts.as_mut().map_or(Ok(()), |counts| work(counts, reset))
        });
    }

    /// Changes to files are all undone by the receiver's agent, so that they are undone in order.
    fn journal_for_files(&self, add: impl FnOnce(&mut Vec<Undo>)) {
        if pair::is_sender() {
            with_common(|common| add(&mut common.undos))
        } else {
            self.with(|state| add(&mut state.journal.entries))
        }
    }

    /// For work after whose failure the process is no longer what the snapshot says.
    #[inline]
    pub fn must<T>(&self, what: &str, work: impl FnOnce(&mut State) -> Result<T>) -> T {
        self.with(|state| work(state).doing(what)).unwrap_or_else(|reason| mailbox::fail(format_args!("{reason}")))
    }

    /// Whether the reset had fenced off any of this memory, so that a failed access is worth another try.
    #[cold]
    pub fn opens_fences(&self, address: u64, length: u64) -> bool {
        self.must("opening a fence", |state| state.reset.open_fences(&(address..address.saturating_add(length))))
    }
}

impl Host for Kernel {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        match bytes::read_target(address, into) {
            Err(_) if self.opens_fences(address, into.len() as u64) => bytes::read_target(address, into),
            result => result,
        }
    }

    fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        match bytes::write_target(address, from) {
            Err(_) if self.opens_fences(address, from.len() as u64) => bytes::write_target(address, from),
            result => result,
        }
    }

    fn save_vectors(&self, into: &mut Vectors) {
        cpu::save_vectors(into);
    }

    fn load_vectors(&self, from: &Vectors) {
        cpu::load_vectors(from);
    }

    fn note(&self, gap: Gap) {
        with_common(|common| *common.gaps.entry(gap).or_default() += 1);
    }

    fn pass(&self, number: u32, arguments: [u64; 6]) -> Result<u64> {
        // SAFETY: the table passes only calls that fill in the target's buffers, which it could write to itself.
        match unsafe { sys::raw(number, arguments) } {
            Err(EFAULT) if arguments.iter().any(|&address| self.opens_fences(address, PAGE)) => {
                self.pass(number, arguments)
            }
            result => result,
        }
    }

    fn apply(&self, change: Change) -> Result<u64> {
        self.with(|State { counts, reset, .. }| match counts {
            Some(counts) => counts.apply(change, reset),
            None => reset.apply(change),
        })
    }

    fn undo_later(&self, change: Change) {
        match change {
            Change::Truncate { .. } => self.journal_for_files(|undos| undos.push(Undo::Change(change))),
            _ => self.with(|state| state.journal.entries.push(Undo::Change(change))),
        }
    }

    fn preserve(&self, range: Range<u64>) {
        self.with(|state| state.journal.preserve(range));
    }

    fn park(&self, range: Range<u64>) -> Result<()> {
        self.with(|state| state.journal.park(range))
    }

    fn enter_child(&self, plan: &LayerPlan) {
        self.read_counters(Counts::enter_child);
        self.must("forking", |state| state.reset.push(plan, &state.journal, false));
    }

    fn leave_child(&self) {
        self.read_counters(Counts::leave_child);
        self.must("ending a forked child", |state| state.reset.pop(&mut state.journal));
    }

    fn lookup(&self, directory: RealFile, name: &[u8]) -> Result<RealFile> {
        with_common(|common| common.files.lookup(directory, name))
    }

    fn stat(&self, file: RealFile) -> Stat {
        with_common(|common| common.files.stat(file))
    }

    fn location(&self, file: RealFile) -> (RealFile, &'static [u8]) {
        with_common(|common| common.files.location(file))
    }

    fn link_target(&self, file: RealFile) -> Result<&'static [u8]> {
        with_common(|common| common.files.link_target(file))
    }

    fn entries(&self, directory: RealFile) -> Result<&'static [RealEntry]> {
        with_common(|common| common.files.entries(directory))
    }

    fn file_system(&self, file: RealFile) -> Result<[u64; 15]> {
        with_common(|common| common.files.file_system(file))
    }

    fn length(&self, file: RealFile) -> Result<u64> {
        with_common(|common| common.files.length(file))
    }

    fn read_file(&self, file: RealFile, offset: u64, into: &mut [u8]) -> Result<usize> {
        with_common(|common| common.files.read(file, offset, into))
    }

    fn descriptor(&self, file: RealFile, writable: bool) -> Result<i32> {
        with_common(|common| common.files.descriptor(file, writable))
    }

    fn create_memory(&self) -> Result<i32> {
        let fd = call!(MEMFD_CREATE, b"ipcsnap\0", MFD_CLOEXEC)? as i32;
        self.undo_later(Change::Close(fd));
        Ok(pair::tag(fd))
    }

    fn read_memory(&self, fd: i32, offset: u64, into: &mut [u8]) -> Result<usize> {
        with_descriptor(fd, |fd| sys::read_at(fd, offset, into))
    }

    fn write_memory(&self, fd: i32, offset: u64, from: &[u8]) -> Result<usize> {
        with_descriptor(fd, |fd| sys::write_at(fd, offset, from))
    }

    fn preserve_memory(&self, fd: i32, range: Range<u64>) {
        self.journal_for_files(|undos| undos.extend(journal::preserve_file(fd, range)));
    }
}
