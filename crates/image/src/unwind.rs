//! Walking a stack, by `.eh_frame` where there is one and by frame pointers where nothing else tells.

use std::ops::Range;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, ModuleSectionInfo, Unwinder as _};

use crate::elf::{Elf, Span};

/// The most frames that a stack holds, not counting inlined calls.
pub const MAX_DEPTH: usize = 64;

/// Where `ucontext_t` keeps the interrupted registers.
const CONTEXT_RBP: u64 = 120;
const CONTEXT_RSP: u64 = 160;
const CONTEXT_RIP: u64 = 168;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub rip: u64,
    pub rsp: u64,
    pub rbp: u64,
}

/// A frame as the walk meets it.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub registers: Registers,
    /// `rip` is a return address, and not the instruction at which the thread was stopped.
    pub returning: bool,
}

impl Cursor {
    /// An address in the frame's current instruction: a call may be the last of its function.
    pub fn address(&self) -> u64 {
        self.registers.rip.wrapping_sub(u64::from(self.returning))
    }

    /// The frame that a signal interrupted, from that of the handler's restorer.
    pub fn interrupted(&self, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Self> {
        let mut saved = |offset| read(self.registers.rsp.checked_add(offset)?);
        let registers = Registers { rip: saved(CONTEXT_RIP)?, rsp: saved(CONTEXT_RSP)?, rbp: saved(CONTEXT_RBP)? };
        Some(Self { registers, returning: false })
    }

    /// The caller of a function that has not pushed anything, as after a call through a bad pointer.
    pub fn caller_at_entry(&self, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Self> {
        let Registers { rsp, rbp, .. } = self.registers;
        Some(Self { registers: Registers { rip: read(rsp)?, rsp: rsp.checked_add(8)?, rbp }, returning: true })
    }
}

/// Whether the code at `address` is `mov rax, 15; syscall`, to which signal handlers return.
pub fn is_signal_return(elf: &Elf, address: u64) -> bool {
    const RESTORERS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
    RESTORERS.iter().any(|&code| elf.code_at(address..address.saturating_add(code.len() as u64)) == Some(code))
}

#[derive(Default)]
pub struct Unwinder {
    tables: UnwinderX86_64<Span>,
    rules: CacheX86_64,
}

impl Unwinder {
    pub fn add(&mut self, elf: &Elf, mapped: Range<u64>, bias: u64) {
        // framehop counts in 32 bits from a base, which must lie below all the code.
        let base = elf.code.iter().map(|code| code.address).min().unwrap_or(0);
        let sections = Sections { elf, base };
        self.tables.add_module(framehop::Module::new(String::new(), mapped, base.wrapping_add(bias), sections));
    }

    pub fn caller(&mut self, frame: Cursor, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Cursor> {
        let Registers { rip, rsp, rbp } = frame.registers;
        let address = match frame.returning {
            true => FrameAddress::from_return_address(rip)?,
            false => FrameAddress::from_instruction_pointer(rip),
        };
        let mut registers = UnwindRegsX86_64::new(rip, rsp, rbp);
        let mut read = |address| read(address).ok_or(());
        let rip = self.tables.unwind_frame(address, &mut registers, &mut self.rules, &mut read).ok()??;
        Some(Cursor { registers: Registers { rip, rsp: registers.sp(), rbp: registers.bp() }, returning: true })
    }
}

struct Sections<'a> {
    elf: &'a Elf,
    base: u64,
}

impl ModuleSectionInfo<Span> for Sections<'_> {
    fn base_svma(&self) -> u64 {
        self.base
    }

    fn section_svma_range(&mut self, name: &[u8]) -> Option<Range<u64>> {
        self.section_data(name).as_ref().map(Span::addresses)
    }

    fn section_data(&mut self, name: &[u8]) -> Option<Span> {
        // Without `.eh_frame_hdr` framehop makes its own index, and so never trusts a damaged one.
        self.elf.eh_frame.clone().filter(|_| name == b".eh_frame")
    }
}

/// The caller by the chain of frame pointers.
pub fn caller_by_frame_pointer(frame: Cursor, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Cursor> {
    let Registers { rsp, rbp, .. } = frame.registers;
    let above = rbp.checked_add(16).filter(|_| rbp >= rsp)?;
    Some(Cursor { registers: Registers { rip: read(rbp + 8)?, rsp: above, rbp: read(rbp)? }, returning: true })
}
