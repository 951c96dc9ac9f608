//! Tracing. Only a stopped thread can be examined, and any call may find it killed (`ESRCH`).

mod courier;
mod inject;
mod wait;

use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

pub use courier::Courier;
pub use inject::Injection;
pub use libc::user_regs_struct as Registers;
use nix::sys::ptrace::{self, Options};
pub use wait::{Event, Status, Stop, Waiter};

use crate::memory::Memory;
use crate::{Pid, check};

// What a call leaves in `rax`, between being interrupted and being made again.
const ERESTARTSYS: i64 = -512;
const ERESTARTNOINTR: i64 = -513;
const ERESTARTNOHAND: i64 = -514;
const ERESTART_RESTARTBLOCK: i64 = -516;

const NO_CALL: u64 = u64::MAX;
const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];

/// A system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub args: [u64; 6],
}

impl Call {
    pub fn in_registers(registers: &Registers) -> Self {
        let &Registers { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = registers;
        Self { number: orig_rax as i64, args: [rdi, rsi, rdx, r10, r8, r9] }
    }

    /// The first argument, as a descriptor.
    pub fn fd(&self) -> RawFd {
        self.args[0] as RawFd
    }
}

/// Whether a call's result says that it was interrupted, and may be made again.
pub fn is_restart(result: i64) -> bool {
    matches!(result, ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK)
}

/// Traces a process and all that it starts. They are killed when the calling thread ends.
pub fn seize(pid: Pid) -> io::Result<()> {
    let births = Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    let calls = Options::PTRACE_O_TRACESECCOMP | Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACEEXEC;
    Ok(ptrace::seize(pid, births | calls | Options::PTRACE_O_EXITKILL)?)
}

/// Asks a thread to stop with [`Stop::Interrupted`]. Any other stop that comes first uses the request up.
pub fn interrupt(tid: Pid) -> io::Result<()> {
    Ok(ptrace::interrupt(tid)?)
}

/// A thread's registered restartable-sequence area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rseq {
    pub address: u64,
    pub size: u32,
    pub signature: u32,
}

/// A thread in a ptrace stop. It belongs to the thread that traces it.
#[derive(Debug)]
pub struct Stopped {
    tid: Pid,
    tracer_only: PhantomData<*const ()>,
}

impl Stopped {
    pub fn tid(&self) -> Pid {
        self.tid
    }

    pub fn memory(&self) -> Memory {
        Memory(self.tid)
    }

    /// # Safety
    /// `address` and `data` must be what `request` expects.
    unsafe fn request(&self, request: i64, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: left to the caller.
        check(unsafe { libc::syscall(libc::SYS_ptrace, request, self.tid.as_raw(), address, data) }).map(drop)
    }

    fn restart(&self, request: impl Into<i64>, signal: i32) -> io::Result<()> {
        // SAFETY: the requests that end a stop take no pointer.
        unsafe { self.request(request.into(), 0, signal as usize) }
    }

    pub fn registers(&self) -> io::Result<Registers> {
        Ok(ptrace::getregs(self.tid)?)
    }

    /// To send a thread elsewhere from an interrupted call, start from [`Self::resume_registers`].
    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        Ok(ptrace::setregs(self.tid, *registers)?)
    }

    fn change_registers(&self, change: impl FnOnce(&mut Registers)) -> io::Result<()> {
        let mut registers = self.registers()?;
        change(&mut registers);
        self.set_registers(&registers)
    }

    /// The call that the thread will make again when it resumes.
    pub fn interrupted_call(&self) -> io::Result<Option<Call>> {
        let registers = self.registers()?;
        Ok((registers.orig_rax as i64 >= 0 && is_restart(registers.rax as i64)).then(|| Call::in_registers(&registers)))
    }

    /// The registers that the thread would resume with: an interrupted call is wound back to its
    /// `syscall` instruction, and the kernel has nothing left to restart.
    pub fn resume_registers(&self) -> io::Result<Registers> {
        let mut registers = self.registers()?;
        if let Some(call) = self.interrupted_call()? {
            registers.rip -= SYSCALL_INSTRUCTION.len() as u64;
            registers.rax = call.number as u64;
        }
        registers.orig_rax = NO_CALL;
        Ok(registers)
    }

    /// The XSAVE area, in the standard format.
    pub fn xsave(&self) -> io::Result<Vec<u8>> {
        const NT_X86_XSTATE: usize = 0x202;
        let mut area = vec![0u8; 32 * 1024];
        let mut span = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        // SAFETY: the kernel fills the span, and shortens it to what it wrote.
        unsafe { self.request(libc::PTRACE_GETREGSET.into(), NT_X86_XSTATE, &raw mut span as usize) }?;
        area.truncate(span.iov_len);
        Ok(area)
    }

    /// The thread's own mask, not one that `ppoll` or its kin has put in place for a while.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes eight bytes.
        unsafe { self.request(libc::PTRACE_GETSIGMASK.into(), 8, &raw mut mask as usize) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the kernel reads eight bytes.
        unsafe { self.request(libc::PTRACE_SETSIGMASK.into(), 8, &raw const mask as usize) }
    }

    /// Fails with `EIO` before Linux 5.13.
    pub fn rseq(&self) -> io::Result<Option<Rseq>> {
        const GET_RSEQ_CONFIGURATION: i64 = 0x420f;
        let mut words = [0u64; 3];
        // SAFETY: the kernel writes no more than the size that it is given.
        unsafe { self.request(GET_RSEQ_CONFIGURATION, size_of_val(&words), words.as_mut_ptr() as usize) }?;
        let [address, size_and_signature, _] = words;
        let (size, signature) = (size_and_signature as u32, (size_and_signature >> 32) as u32);
        Ok((address != 0).then_some(Rseq { address, size, signature }))
    }

    /// At [`Stop::Signal`]: its `si_code`, and its address if it is a fault.
    pub fn signal_cause(&self) -> io::Result<(i32, u64)> {
        let info = ptrace::getsiginfo(self.tid)?;
        let is_fault = matches!(info.si_signo, libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE);
        // SAFETY: the kernel filled in the whole union.
        Ok((info.si_code, if is_fault && info.si_code > 0 { unsafe { info.si_addr() as u64 } } else { 0 }))
    }

    /// At [`Stop::Syscall`]: whether the call is returning, not being entered.
    pub fn is_returning(&self) -> io::Result<bool> {
        const GET_SYSCALL_INFO: i64 = 0x420e;
        const EXIT: u8 = 2;
        let mut operation = MaybeUninit::<u8>::zeroed();
        // SAFETY: the kernel writes no more than the size that it is given, and any byte is valid.
        unsafe {
            self.request(GET_SYSCALL_INFO, 1, operation.as_mut_ptr() as usize)?;
            Ok(operation.assume_init() == EXIT)
        }
    }

    /// At the entry of a call: has it return `result` without being made. Anywhere later: replaces
    /// its result, and it is not made again.
    pub fn answer(&self, result: i64) -> io::Result<()> {
        self.change_registers(|registers| (registers.orig_rax, registers.rax) = (NO_CALL, result as u64))
    }

    /// At the return of an interrupted call: has it fail with `EINTR` if a handler runs, even one with `SA_RESTART`.
    pub fn restart_only_if_unhandled(&self) -> io::Result<()> {
        self.change_registers(|registers| {
            if registers.rax as i64 == ERESTARTSYS {
                registers.rax = ERESTARTNOHAND as u64;
            }
        })
    }

    /// At the entry of a call: makes another in its place. At its return: puts the first back.
    pub fn set_call(&self, call: &Call) -> io::Result<()> {
        let (orig_rax, [rdi, rsi, rdx, r10, r8, r9]) = (call.number as u64, call.args);
        self.change_registers(|registers| *registers = Registers { orig_rax, rdi, rsi, rdx, r10, r8, r9, ..*registers })
    }

    /// At the entry of a call: leaves the thread as if the call had been interrupted at once.
    pub fn postpone_call(&self) -> io::Result<()> {
        let entry = self.registers()?;
        self.answer(0)?;
        self.reach_interrupt()?;
        self.set_registers(&Registers { rax: ERESTARTNOINTR as u64, ..entry })
    }

    /// Has a call that the stop itself broke off be made again under its own number: one that
    /// would fail with `EINTR`, as `epoll_wait` does, or go on as `restart_syscall`, whose number
    /// must then be given as `original`. A signal handler still interrupts it.
    pub fn rearm_call(&self, original: Option<i64>) -> io::Result<()> {
        self.change_registers(|registers| {
            let (number, result) = (registers.orig_rax as i64, registers.rax as i64);
            if number >= 0 && (result == ERESTART_RESTARTBLOCK || result == -i64::from(libc::EINTR)) {
                let number = if number == libc::SYS_restart_syscall { original.unwrap_or(number) } else { number };
                (registers.orig_rax, registers.rax) = (number as u64, ERESTARTNOHAND as u64);
            }
        })
    }

    /// Moves on to the stop in which the kernel has yet to deliver signals and restart calls.
    fn reach_interrupt(&self) -> io::Result<()> {
        loop {
            interrupt(self.tid)?;
            self.restart(libc::PTRACE_CONT, 0)?;
            if matches!(wait::for_stop(self.tid)?, Stop::Interrupted | Stop::JobControl) {
                return Ok(());
            }
        }
    }

    /// At [`Stop::Signal`]: delivers it, and stops at the first instruction of its handler. The
    /// signal must have one.
    pub fn enter_handler(&self, signal: i32) -> io::Result<Stop> {
        self.restart(libc::PTRACE_SINGLESTEP, signal)?;
        wait::for_stop(self.tid)
    }

    /// Runs on, delivering `signal` unless it is 0.
    pub fn resume(self, signal: i32) -> io::Result<()> {
        self.restart(libc::PTRACE_CONT, signal)
    }

    /// Like `resume`, but stops at the next entry to a call or return from one.
    pub fn resume_until_call(self, signal: i32) -> io::Result<()> {
        self.restart(libc::PTRACE_SYSCALL, signal)
    }

    /// At [`Stop::JobControl`]: leaves the thread stopped until it gets `SIGCONT`.
    pub fn listen(self) -> io::Result<()> {
        self.restart(libc::PTRACE_LISTEN, 0)
    }

    pub fn detach(self) -> io::Result<()> {
        self.restart(libc::PTRACE_DETACH, 0)
    }
}
