//! Making system calls in a stopped thread.

use std::io;

use super::{NO_CALL, Registers, SYSCALL_INSTRUCTION, Stop, Stopped, wait};
use crate::memory::Memory;
use crate::{PAGE_SIZE, procfs};

/// Borrows a thread. `finish` gives it back as it was and reports errors; `Drop` is the fallback.
pub struct Injection<'a> {
    thread: &'a Stopped,
    saved: Registers,
    saved_mask: u64,
    instruction: u64,
    /// Address and size.
    scratch: Option<(u64, u64)>,
    finished: bool,
}

impl Stopped {
    /// The thread must be interrupted or returning from a call: see [`Stopped::postpone_call`].
    /// Afterwards it is interrupted. `instruction` is the address of a `syscall` instruction;
    /// with none, one of the process's own is used.
    pub fn inject(&self, instruction: Option<u64>) -> io::Result<Injection<'_>> {
        let (saved, saved_mask) = (self.registers()?, self.signal_mask()?);
        let instruction = instruction.map_or_else(|| find_instruction(self.memory(), saved.rip), Ok)?;
        self.set_signal_mask(u64::MAX)?;
        Ok(Injection { thread: self, saved, saved_mask, instruction, scratch: None, finished: false })
    }
}

fn find_instruction(memory: Memory, rip: u64) -> io::Result<u64> {
    let last = rip.wrapping_sub(SYSCALL_INSTRUCTION.len() as u64);
    if memory.bytes(last, SYSCALL_INSTRUCTION.len()).is_ok_and(|bytes| bytes == SYSCALL_INSTRUCTION) {
        return Ok(last);
    }
    // The loader, which lies highest, is small and has several.
    let code = procfs::maps(memory.0)?.into_iter().rev().filter(|map| map.executable && map.readable);
    code.flat_map(|map| (map.start..map.end).step_by(PAGE_SIZE as usize))
        .find_map(|page| {
            let bytes = memory.bytes(page, PAGE_SIZE as usize).ok()?;
            Some(page + bytes.windows(2).position(|pair| pair == SYSCALL_INSTRUCTION)? as u64)
        })
        .ok_or_else(|| io::Error::other("the process has no system call instruction"))
}

impl Injection<'_> {
    pub fn memory(&self) -> Memory {
        self.thread.memory()
    }

    /// Makes a call, which must not block. Missing arguments are 0.
    pub fn call(&mut self, number: i64, args: &[u64]) -> io::Result<u64> {
        let [rdi, rsi, rdx, r10, r8, r9] = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        let (rip, rax, orig_rax) = (self.instruction, number as u64, NO_CALL);
        self.thread.set_registers(&Registers { rip, rax, orig_rax, rdi, rsi, rdx, r10, r8, r9, ..self.saved })?;
        loop {
            self.thread.restart(libc::PTRACE_SYSCALL, 0)?;
            match wait::for_stop(self.thread.tid)? {
                Stop::Syscall if self.thread.is_returning()? => break,
                // All else is blocked, so this is a fault.
                Stop::Signal(signal) if signal != libc::SIGSTOP => {
                    return Err(io::Error::other(format!("an injected call raised signal {signal}")));
                }
                _ => {}
            }
        }
        match self.thread.registers()?.rax as i64 {
            errno @ -4095..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
            result => Ok(result as u64),
        }
    }

    /// The address of `size` writable bytes in the process, good until the next use of the
    /// scratch space or the end of the injection.
    pub fn scratch(&mut self, size: usize) -> io::Result<u64> {
        if let Some((address, _)) = self.scratch.filter(|&(_, have)| have >= size as u64) {
            return Ok(address);
        }
        self.unmap_scratch()?;
        let size = (size as u64 + 1).next_multiple_of(PAGE_SIZE);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let address = self.call(libc::SYS_mmap, &[0, size, access as u64, flags as u64, u64::MAX])?;
        self.scratch = Some((address, size));
        Ok(address)
    }

    /// Copies bytes to the scratch space, and returns their address.
    pub fn stage(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let address = self.scratch(bytes.len())?;
        self.memory().write(address, bytes)?;
        Ok(address)
    }

    fn unmap_scratch(&mut self) -> io::Result<()> {
        self.scratch.take().map_or(Ok(()), |(address, size)| self.call(libc::SYS_munmap, &[address, size]).map(drop))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.restore()
    }

    fn restore(&mut self) -> io::Result<()> {
        self.finished = true;
        let unmapped = self.unmap_scratch();
        self.thread.reach_interrupt()?;
        self.thread.set_registers(&self.saved)?;
        self.thread.set_signal_mask(self.saved_mask)?;
        unmapped
    }
}

impl Drop for Injection<'_> {
    fn drop(&mut self) {
        if !self.finished {
            // It fails only if the thread is gone, which the next use of it reports.
            let _ = self.restore();
        }
    }
}
