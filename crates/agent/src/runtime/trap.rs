//! The real signals: trapped system calls, breakpoints, faults and the tick.

use super::sys::call;
use super::{Doing, Failure, bytes, cpu, mailbox, sys};
use crate::abi::layout::{IMAGE, SIGNAL_STACK};
use crate::abi::ring::TICK_NANOSECONDS;
use crate::linux::*;
use crate::world::context::{RAX, RIP, RSP};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

pub const TICK: u32 = SIGVTALRM;
const HANDLED: [u32; 7] = [SIGSYS, SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, TICK];
/// The agent has lost its own way if it lets a run go on for this much longer than it should.
const PATIENCE_TICKS: u32 = (20 * SECOND / TICK_NANOSECONDS) as u32;

static TICKS: AtomicU32 = AtomicU32::new(0);
static TICK_LIMIT: AtomicU32 = AtomicU32::new(u32::MAX);
static LAST: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

/// A signal that interrupted the target.
pub struct Trap {
    pub signal: u32,
    pub code: i32,
    pub address: u64,
    pub cause: u64,
}

pub fn last() -> Trap {
    let [signal, code, address, cause] = LAST.each_ref().map(|word| word.load(Relaxed));
    Trap { signal: signal as u32, code: code as i32, address, cause }
}

#[inline]
pub fn ticks() -> u32 {
    TICKS.load(Relaxed)
}

/// Counts ticks from 0 again, for work that should end within `limit` of them.
#[inline]
pub fn restart_ticks(limit: u32) {
    TICKS.store(0, Relaxed);
    TICK_LIMIT.store(limit.saturating_add(PATIENCE_TICKS), Relaxed);
}

#[repr(C)]
struct SignalInfo {
    signal: u32,
    error: i32,
    code: i32,
    /// For a timer, its overrun count is in the upper half.
    address: u64,
}

#[repr(C)]
struct SignalContext {
    head: [u64; 5],
    registers: [u64; 18],
    segments: u64,
    cause: u64,
    rest: [u64; 3],
    xsave: *const u8,
}

extern "C" fn on_signal(signal: u32, info: &SignalInfo, context: &mut SignalContext) {
    let rip = context.registers[RIP];
    if signal == TICK {
        mailbox::pulse();
        let overruns = if info.code == SI_TIMER { (info.address >> 32) as u32 } else { 0 };
        if TICKS.fetch_add(1 + overruns, Relaxed) > TICK_LIMIT.load(Relaxed) {
            mailbox::fail(format_args!("the agent is stuck at {rip:#x}"));
        }
    }
    if !IMAGE.contains(&rip) {
        for (word, value) in LAST.iter().zip([signal.into(), info.code as u64, info.address, context.cause]) {
            word.store(value, Relaxed);
        }
        // SAFETY: the target was running, and this is the kernel's frame. With `SA_NODEFER` there is no mask to restore.
        unsafe { cpu::leave_from_signal(&context.registers, context.xsave) }
    } else if bytes::is_expected_fault(rip) && signal != TICK {
        // SAFETY: the copy is a leaf function, so its return address is on top of the stack.
        context.registers[RIP] = unsafe { *(context.registers[RSP] as *const u64) };
        context.registers[RSP] += 8;
        context.registers[RAX] = 0;
    } else if signal != TICK {
        mailbox::fail(format_args!("the agent got signal {signal} at {rip:#x}, about address {:#x}", info.address));
    }
}

/// Takes over the signals that the agent needs. All others stay blocked.
pub fn install_handlers() -> Result<()> {
    sys::reserve(&SIGNAL_STACK, PROT_READ | PROT_WRITE)?;
    call!(SIGALTSTACK, &[SIGNAL_STACK.start, 0, SIGNAL_STACK.end - SIGNAL_STACK.start], 0)?;
    let flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART | SA_RESTORER;
    let action = [on_signal as *const () as u64, flags.into(), cpu::return_from_signal as *const () as u64, 0];
    for signal in HANDLED {
        call!(RT_SIGACTION, signal, &action, 0, 8)?;
    }
    let mask: u64 = HANDLED.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1)));
    call!(RT_SIGPROCMASK, SIG_SETMASK, &mask, 0, 8).map(drop)
}

/// Starts the trapping of system calls and the tick, neither of which a fork inherits.
pub fn start_trapping() -> core::result::Result<(), Failure> {
    const ON: u32 = 1;
    call!(PRCTL, PR_SET_SYSCALL_USER_DISPATCH, ON, IMAGE.start, IMAGE.end - IMAGE.start, 0)
        .doing("turning on syscall user dispatch, which needs Linux 5.11,")?;
    let (mut event, mut timer) = ([0_u32; 16], 0_i32);
    event[2..5].copy_from_slice(&[TICK, SIGEV_THREAD_ID, call!(GETTID).doing("gettid")? as u32]);
    call!(TIMER_CREATE, CLOCK_THREAD_CPUTIME_ID, &event, &mut timer).doing("making the tick's timer")?;
    call!(TIMER_SETTIME, timer, 0, &[0, TICK_NANOSECONDS, 0, TICK_NANOSECONDS], 0).doing("starting the tick").map(drop)
}
