//! Watches the receiver for what ends a run: a fatal signal, a panic, or too much memory.

use std::io;
use std::sync::Arc;

use ipcsnap_image::{Modules, Registers};
use ipcsnap_sys::Pid;
use ipcsnap_sys::procfs::Fields;
use ipcsnap_sys::ptrace::{Call, Status, Stop, Stopped};

use crate::pause::Paused;
use crate::stops::Variables;
use crate::traffic::ProcessId;
use crate::{Access, End, Frame, Limits, modules};

const BREAKPOINT: u8 = 0xcc;
const FAULTS: [i32; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];
const HARMLESS_BY_DEFAULT: [i32; 8] = [
    libc::SIGCHLD,
    libc::SIGCONT,
    libc::SIGURG,
    libc::SIGWINCH,
    libc::SIGSTOP,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
];
/// A stack pointer further than this below a handler's frame is on another stack.
const HANDLER_STACK: u64 = 1 << 20;

struct Fault {
    end: End,
    process: ProcessId,
    tid: Pid,
    /// The instruction and stack pointers at which it struck.
    place: [u64; 2],
    /// The stack pointer at the start of its handler.
    handler_frame: Option<u64>,
}

pub(super) struct Fate {
    receiver: ProcessId,
    init: Pid,
    /// `None` after code has been mapped.
    modules: Option<Modules>,
    panic_sites: Vec<u64>,
    pub variables: Variables,
    /// The first, for as long as it is being handled.
    fault: Option<Fault>,
    /// The last that a handler returned from. It may have raised the signal again before it did.
    survived: Option<Fault>,
    /// In KiB, as the kernel counts private writable mappings.
    data_allowed: u64,
    pub end: Option<End>,
    /// For a debugger: the run halts when a thread has this stack, or is about to die.
    pub halt_at: Option<Arc<[Frame]>>,
    /// The thread that has, or else the one whose stack tells of a hang or a deadlock.
    pub halted: Option<Pid>,
}

impl Fate {
    pub fn new(paused: &Paused, modules: Modules, limits: &Limits) -> io::Result<Self> {
        let (receiver, init) = (&paused.receiver.threads[0].stopped, paused.launch.sandbox.init);
        let panic_sites = modules.panic_sites();
        panic_sites.iter().try_for_each(|&site| receiver.memory().patch(site, &[BREAKPOINT]))?;
        let data_allowed = data_size(receiver.tid())?.saturating_add(limits.memory_mib.saturating_mul(1024));
        Ok(Self {
            receiver: paused.receiver.id,
            init,
            modules: Some(modules),
            panic_sites,
            variables: Variables::default(),
            fault: None,
            survived: None,
            data_allowed,
            end: None,
            halt_at: None,
            halted: None,
        })
    }

    /// `back` is how far the thread has gone past the instruction of interest.
    pub fn stack(&mut self, thread: &Stopped, back: u64) -> io::Result<Arc<[Frame]>> {
        let modules = self.modules.take().map_or_else(|| modules::of(thread.tid(), self.init), Ok)?;
        let registers = thread.registers()?;
        let registers = Registers { rip: registers.rip - back, rsp: registers.rsp, rbp: registers.rbp };
        let stack = self.modules.insert(modules).stack(registers, &mut |address| thread.memory().word(address).ok());
        let offsets = |stack: &[Frame]| Vec::from_iter(stack.iter().map(|frame| frame.offset));
        if self.halt_at.as_ref().is_some_and(|wanted| offsets(wanted) == offsets(&stack)) {
            self.halted = Some(thread.tid());
        }
        Ok(stack)
    }

    fn killed(&mut self, thread: &Stopped, signal: i32) -> io::Result<End> {
        if let Some(stated) = self.variables.stated(thread.memory()) {
            return Ok(End::Stopped { reason: stated.reason });
        }
        let (registers, (code, address), stack) = (thread.registers()?, thread.signal_cause()?, self.stack(thread, 0)?);
        let registers = Registers { rip: registers.rip, rsp: registers.rsp, rbp: registers.rbp };
        Ok(End::killed(
            (signal, code, address),
            registers,
            stack,
            self.modules.as_ref().ok_or(io::ErrorKind::NotFound)?,
        ))
    }

    /// Returns the signal to resume the thread with. Of a handler's child, only faults count.
    pub fn on_signal(&mut self, thread: &Stopped, signal: i32, process: ProcessId) -> io::Result<i32> {
        let (registers, status) = (thread.registers()?, Fields::status(thread.tid())?);
        if signal == libc::SIGTRAP && self.panic_sites.contains(&registers.rip.wrapping_sub(1)) {
            self.end = Some(End::Panic { stack: self.stack(thread, 1)? });
            return Ok(0);
        }
        let is_caught = status.has_signal("SigCgt", signal);
        let is_fatal = !is_caught && !status.has_signal("SigIgn", signal) && !HARMLESS_BY_DEFAULT.contains(&signal);
        let counts =
            if FAULTS.contains(&signal) { is_fatal || is_caught } else { is_fatal && process == self.receiver };
        if self.fault.is_some() || !counts {
            return Ok(signal);
        }
        let place = [registers.rip, registers.rsp];
        let end = match self.survived.take().filter(|earlier| is_fatal && earlier.place == place) {
            Some(earlier) => earlier.end,
            None => self.killed(thread, signal)?,
        };
        if self.halt_at.is_some() && (is_fatal || self.halted.is_some()) {
            self.halted = Some(thread.tid());
            return Ok(0);
        }
        let fault = self.fault.insert(Fault { end, process, tid: thread.tid(), place, handler_frame: None });
        if is_fatal {
            return Ok(signal);
        }
        match thread.enter_handler(signal)? {
            Stop::Signal(libc::SIGTRAP) => fault.handler_frame = Some(thread.registers()?.rsp),
            // There was no room on the stack for the handler's frame.
            Stop::Signal(next) => return Ok(next),
            _ => {}
        }
        Ok(0)
    }

    /// A call from outside the handler's part of the stack shows that it has returned or jumped out.
    pub fn on_entry(&mut self, tid: Pid, stack_pointer: u64) {
        let has_left = |frame: u64| !(frame.saturating_sub(HANDLER_STACK)..=frame).contains(&stack_pointer);
        if let Some(fault) = self.fault.take_if(|fault| fault.tid == tid && fault.handler_frame.is_some_and(has_left)) {
            self.survived = Some(fault);
        }
    }

    pub fn on_return(&mut self, thread: &Stopped, call: &Call, result: i64) -> io::Result<()> {
        let [_, length, protection, flags, ..] = call.args;
        if result < 0 || ![libc::SYS_mmap, libc::SYS_mremap, libc::SYS_mprotect, libc::SYS_brk].contains(&call.number) {
            return Ok(());
        }
        let is_mmap_with = |value: u64, bit: i32| call.number == libc::SYS_mmap && value as i32 & bit != 0;
        if is_mmap_with(protection, libc::PROT_EXEC) {
            self.modules = None;
        }
        if is_mmap_with(protection, libc::PROT_WRITE)
            && is_mmap_with(flags, libc::MAP_NORESERVE)
            && !is_mmap_with(flags, libc::MAP_FIXED)
        {
            self.data_allowed = self.data_allowed.saturating_add(length.div_ceil(1024));
        }
        if data_size(thread.tid())? > self.data_allowed {
            self.end = Some(End::OutOfMemory { stack: self.stack(thread, 0)? });
        }
        Ok(())
    }

    /// A receiver that is back to waiting has survived whatever it caught.
    pub fn on_idle(&mut self) {
        self.fault = None;
    }

    pub fn on_death(&mut self, process: ProcessId, status: Status) {
        if let Some(fault) = self.fault.take_if(|fault| fault.process == process) {
            self.end = Some(fault.end);
        } else if process == self.receiver {
            self.end = Some(match status {
                Status::Exited(code) => End::Exited(code),
                Status::Killed(signal) => End::Killed {
                    signal,
                    code: 0,
                    address: 0,
                    access: Access::Read,
                    stack_pointer: 0,
                    stack: Arc::new([]),
                },
            });
        }
    }
}

fn data_size(tid: Pid) -> io::Result<u64> {
    Ok(Fields::status(tid)?.number("VmData").unwrap_or_default())
}
