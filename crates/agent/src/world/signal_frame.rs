//! Entering and leaving the target's signal handlers, and dying of a signal.

use super::context::{FLAGS, RAX, RDI, RDX, RIP, RSI, RSP, USER_FLAGS, Vectors};
use super::signal::{Action, DEFAULT, IGNORE, SYNCHRONOUS, SignalInfo, SignalStack, bit};
use super::{Answer, Arguments, NO_RETURN, World};
use crate::abi::ring::End;
use crate::linux::*;

const RED_ZONE: u64 = 128;
/// `struct ucontext`, in words: flags, link, stack, registers, and so on.
const UCONTEXT: usize = 38;
const STACK_AT: usize = 2;
const REGISTERS_AT: usize = 5;
const CAUSE_AT: usize = 24;
const EXCEPTION_AT: usize = 25;
const FAULT_ADDRESS_AT: usize = 27;
const VECTORS_AT: usize = 28;
const MASK_AT: usize = 37;
/// The return address, the `ucontext` and the `siginfo_t`.
const FRAME_SIZE: u64 = (1 + UCONTEXT as u64 + 16) * 8;
/// A stack pointer further than this below a handler's frame is on another stack.
const HANDLER_DEPTH: u64 = 1 << 18;

const FAULTS: u64 = SYNCHRONOUS | bit(SIGABRT);

/// The processor's exception that is behind a signal.
fn exception(info: SignalInfo) -> u64 {
    match (info.signal, info.code) {
        (SIGTRAP, 1..) => 3,
        (SIGILL, 1..) => 6,
        (SIGSEGV, SI_KERNEL) => 13,
        (SIGSEGV | SIGBUS, 1..) => 14,
        _ => 0,
    }
}

/// A crash, unless the handler recovers from it.
#[derive(Clone, Copy)]
pub struct Fault {
    end: End,
    tid: u32,
    frame: u64,
}

impl World {
    /// The current thread has faulted. `cause` is the processor's error code, which tells a read from a write.
    pub fn fault(&mut self, signal: u32, code: i32, address: u64, cause: u64) {
        // A fault cannot be blocked or ignored.
        if self.thread().signals.mask & bit(signal) != 0 || self.action(signal).handler == IGNORE {
            self.action(signal).handler = DEFAULT;
        }
        self.take_action(SignalInfo { signal, code, fields: [address, cause] });
    }

    pub(super) fn deliver_signal(&mut self) {
        if let Some(info) = self.take_signal(self.unblocked_signals()) {
            self.take_action(info);
        }
    }

    fn take_action(&mut self, info: SignalInfo) {
        let action = *self.action(info.signal);
        if action.ignores(info.signal) {
            return;
        }
        let is_fault = FAULTS & bit(info.signal) != 0;
        let address = if is_fault && info.code > 0 { info.fields[0] } else { 0 };
        let place = self.thread().context.place();
        let end = End::Killed { signal: info.signal as i32, code: info.code, address, place };
        let frame = (action.handler != DEFAULT).then(|| self.enter_handler(action, info).ok()).flatten();
        match frame {
            Some(frame) if is_fault => {
                let tid = self.thread().tid;
                self.process().fault.get_or_insert(Fault { end, tid, frame });
            }
            Some(_) => {}
            // A worker that crashes on what it was sent is as much a finding as a receiver that does.
            None if is_fault || !self.is_forked() => self.end_run(end),
            None => self.end_child(info.signal),
        }
    }

    /// Ends the run, blaming the fault that was being handled if there is one.
    pub(super) fn end_run(&mut self, end: End) {
        let cause = self.process().fault.map_or(end, |fault| fault.end);
        self.finish(cause);
    }

    /// A handler that has left by `longjmp` shows in the stack pointer.
    pub(super) fn forget_fault_if_recovered(&mut self) {
        let (tid, rsp) = (self.thread().tid, self.thread().context.registers[RSP]);
        // At `sigreturn` the return address has been popped.
        self.process().fault.take_if(|fault| fault.tid == tid && (fault.frame + 8).wrapping_sub(rsp) > HANDLER_DEPTH);
    }

    /// Builds the kernel's `rt_sigframe`, and returns its address.
    fn enter_handler(&mut self, action: Action, info: SignalInfo) -> Result<u64> {
        self.spill_vectors();
        let user = self.user;
        let thread = self.thread();
        let (signals, context) = (&mut thread.signals, &mut thread.context);
        let rsp = context.registers[RSP];
        let switches = action.has(SA_ONSTACK) && signals.stack.size != 0 && !signals.stack.holds(rsp);
        let top =
            if switches { signals.stack.base.wrapping_add(signals.stack.size) } else { rsp.wrapping_sub(RED_ZONE) };
        let vectors = top.wrapping_sub(Vectors::SIZE as u64) & !63;
        let frame = (vectors.wrapping_sub(FRAME_SIZE) & !15).wrapping_sub(8);

        let mut ucontext = [0; UCONTEXT];
        // The frame never says `SS_ONSTACK`.
        ucontext[STACK_AT..][..3].copy_from_slice(&signals.stack.words(0));
        ucontext[REGISTERS_AT..][..18].copy_from_slice(&context.registers);
        [ucontext[FAULT_ADDRESS_AT], ucontext[CAUSE_AT]] = info.fields;
        ucontext[EXCEPTION_AT] = exception(info);
        ucontext[VECTORS_AT] = vectors;
        ucontext[MASK_AT] = signals.saved_mask.take().unwrap_or(signals.mask);
        let (ucontext_at, info_at) = (frame.wrapping_add(8), frame.wrapping_add(8 + UCONTEXT as u64 * 8));
        user.put(vectors, &context.vectors.0)?;
        user.put_words(frame, [action.restorer])?;
        user.put_words(ucontext_at, ucontext)?;
        user.put_words(info_at, info.words())?;

        let entry = [(RDI, info.signal.into()), (RSI, info_at), (RDX, ucontext_at), (RAX, 0), (FLAGS, 0)];
        for (register, value) in entry.into_iter().chain([(RSP, frame), (RIP, action.handler)]) {
            context.registers[register] = value;
        }
        context.vectors.clear();
        signals.set_mask(signals.mask | action.mask | if action.has(SA_NODEFER) { 0 } else { bit(info.signal) });
        if signals.stack.disarms {
            signals.stack = SignalStack::default();
        }
        if action.has(SA_RESETHAND) {
            self.action(info.signal).handler = DEFAULT;
        }
        Ok(frame)
    }

    pub(super) fn rt_sigreturn(&mut self, _: Arguments) -> Answer {
        let frame = self.thread().context.registers[RSP].wrapping_sub(8);
        if self.leave_handler(frame).is_err() {
            self.fault(SIGSEGV, SI_KERNEL, 0, 0);
        } else if self.pending_signals() & FAULTS == 0 {
            // With one pending, the handler has raised the signal again in order to die of it.
            self.process().fault.take_if(|fault| fault.frame == frame);
        }
        Err(NO_RETURN)
    }

    fn leave_handler(&mut self, frame: u64) -> Result<()> {
        let ucontext: [u64; UCONTEXT] = self.user.words(frame.wrapping_add(8))?;
        self.spill_vectors();
        let host = self.host;
        let thread = self.thread();
        let context = &mut thread.context;
        let restored = host.read(ucontext[VECTORS_AT], &mut context.vectors.0);
        context.vectors.sanitize();
        context.registers.copy_from_slice(&ucontext[REGISTERS_AT..][..18]);
        context.registers[FLAGS] &= USER_FLAGS;
        thread.signals.set_mask(ucontext[MASK_AT]);
        if !thread.signals.stack.holds(frame) {
            thread.signals.stack = SignalStack::from_words(core::array::from_fn(|index| ucontext[STACK_AT + index]));
        }
        restored
    }
}
