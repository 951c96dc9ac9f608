//! Switching between the agent and a thread of the target.
//!
//! The agent runs a context until it comes back, by a patched call site or by a signal. Neither
//! way touches the target's stack.

use super::sys::{self, call};
use crate::world::context::*;
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The context that is running.
static CURRENT: AtomicU64 = AtomicU64::new(0);
static AGENT_STACK: AtomicU64 = AtomicU64::new(0);
static DESTINATION: AtomicU64 = AtomicU64::new(0);
static LOADED_FS_BASE: AtomicU64 = AtomicU64::new(u64::MAX);
static CAN_WRITE_FS_BASE: AtomicBool = AtomicBool::new(false);

const XMM: usize = offset_of!(Context, vectors) + Vectors::XMM;
/// All but the SSE registers, which are saved on every entry.
const LAZY_COMPONENTS: u32 = Vectors::COMPONENTS as u32 & !2;

global_asm!(
    ".globl ipcsnap_system_call, ipcsnap_resume, ipcsnap_leave",
    // A patched site jumps here with its registers as at a `syscall`, and where to resume in rcx.
    "ipcsnap_system_call:",
    "    mov r11, [rip + {current}]",
    "    mov [r11 + 8 * {rsp}], rsp",
    "    mov rsp, [rip + {agent_stack}]",
    "    pushfq",
    "    mov [r11 + 8 * {rip}], rcx",
    "    mov [r11 + 8 * {rcx}], rcx",
    "    pop rcx",
    "    mov [r11 + 8 * {r11}], rcx",
    "    and ecx, {user_flags}",
    "    mov [r11 + 8 * {flags}], rcx",
    ".irp n, 8, 9, 10, 12, 13, 14, 15",
    "    mov [r11 + 8 * (\\n - 8)], r\\n",
    ".endr",
    "    mov [r11 + 8 * {rdi}], rdi",
    "    mov [r11 + 8 * {rsi}], rsi",
    "    mov [r11 + 8 * {rbp}], rbp",
    "    mov [r11 + 8 * {rbx}], rbx",
    "    mov [r11 + 8 * {rdx}], rdx",
    "    mov [r11 + 8 * {rax}], rax",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "    movaps [r11 + {xmm} + 16 * \\n], xmm\\n",
    ".endr",
    "    cld",
    "    xor eax, eax",
    "    pop rcx",
    "    jmp rcx",
    //
    "ipcsnap_leave:",
    "    mov rsp, [rip + {agent_stack}]",
    "    mov eax, 1",
    "    pop rcx",
    "    jmp rcx",
    //
    "ipcsnap_resume:",
    "    mov [rip + {current}], rdi",
    "    mov [rip + {agent_stack}], rsp",
    "    mov rax, [rdi + 8 * {rip}]",
    "    mov [rip + {destination}], rax",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "    movaps xmm\\n, [rdi + {xmm} + 16 * \\n]",
    ".endr",
    "    push qword ptr [rdi + 8 * {flags}]",
    "    popfq",
    ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
    "    mov r\\n, [rdi + 8 * (\\n - 8)]",
    ".endr",
    "    mov rsi, [rdi + 8 * {rsi}]",
    "    mov rbp, [rdi + 8 * {rbp}]",
    "    mov rbx, [rdi + 8 * {rbx}]",
    "    mov rdx, [rdi + 8 * {rdx}]",
    "    mov rax, [rdi + 8 * {rax}]",
    "    mov rcx, [rdi + 8 * {rcx}]",
    "    mov rsp, [rdi + 8 * {rsp}]",
    "    mov rdi, [rdi + 8 * {rdi}]",
    "    jmp qword ptr [rip + {destination}]",
    current = sym CURRENT,
    agent_stack = sym AGENT_STACK,
    destination = sym DESTINATION,
    r11 = const R11, rdi = const RDI, rsi = const RSI, rbp = const RBP, rbx = const RBX, rdx = const RDX,
    rax = const RAX, rcx = const RCX, rsp = const RSP, rip = const RIP, flags = const FLAGS,
    xmm = const XMM,
    user_flags = const USER_FLAGS,
);

/// `AT_HWCAP2` says whether the kernel allows `wrfsbase`.
pub fn configure(hardware_capabilities: u64) {
    const HWCAP2_FSGSBASE: u64 = 2;
    CAN_WRITE_FS_BASE.store(hardware_capabilities & HWCAP2_FSGSBASE != 0, Relaxed);
}

#[cold]
fn load_fs_base(base: u64) {
    const ARCH_SET_FS: u32 = 0x1002;
    // An address that is not canonical would fault here, and can only fault the target.
    let canonical = if base >> 47 == 0 { base } else { 0 };
    if CAN_WRITE_FS_BASE.load(Relaxed) {
        // SAFETY: the agent has no thread-local storage.
        unsafe { asm!("wrfsbase {}", in(reg) canonical, options(nostack, preserves_flags)) };
    } else {
        let _ = call!(ARCH_PRCTL, ARCH_SET_FS, canonical);
    }
    LOADED_FS_BASE.store(base, Relaxed);
}

#[derive(PartialEq, Eq)]
pub enum Exit {
    Call,
    Signal,
}

/// Jumps, and does not call, so that the processor's stack of return addresses stays the target's.
#[inline(always)]
pub fn run(context: &mut Context) -> Exit {
    if LOADED_FS_BASE.load(Relaxed) != context.fs_base {
        load_fs_base(context.fs_base);
    }
    let by_signal: u64;
    // SAFETY: control comes back to label 2 with this stack, and every other register is declared lost.
    unsafe {
        asm!(
            "push rbx",
            "push rbp",
            "lea rax, [rip + 2f]",
            "push rax",
            "jmp ipcsnap_resume",
            "2:",
            "pop rbp",
            "pop rbx",
            inout("rdi") core::ptr::from_mut(context) => _,
            out("rax") by_signal,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("C"),
        );
    }
    if by_signal == 0 { Exit::Call } else { Exit::Signal }
}

/// Stores the interrupted target's state in the running context, and returns from [`run`].
///
/// # Safety
/// Only from a handler of a signal that interrupted the target, with the kernel's own XSAVE area.
pub unsafe fn leave_from_signal(registers: &[u64; 18], xsave: *const u8) -> ! {
    // SAFETY: `run` lent us the context; the kernel has noted the area's size in its software bytes.
    unsafe {
        let context = &mut *(CURRENT.load(Relaxed) as *mut Context);
        context.registers = *registers;
        context.registers[FLAGS] &= USER_FLAGS;
        let size = xsave.add(Vectors::SOFTWARE + 16).cast::<u32>().read() as usize;
        xsave.copy_to_nonoverlapping(context.vectors.0.as_mut_ptr(), size.min(Vectors::SIZE));
        context.vectors.sanitize();
        asm!("jmp ipcsnap_leave", options(noreturn));
    }
}

pub fn save_vectors(into: &mut Vectors) {
    // SAFETY: the area is aligned, and has room for these components.
    unsafe {
        asm!(
            "xsave64 [{0}]", "stmxcsr [{0} + {mxcsr}]",
            in(reg) into.0.as_mut_ptr(), in("eax") LAZY_COMPONENTS, in("edx") 0, mxcsr = const Vectors::MXCSR,
            options(nostack, preserves_flags),
        );
    }
}

pub fn load_vectors(from: &Vectors) {
    // SAFETY: the area is aligned and sanitized, and the agent keeps nothing in these components.
    unsafe {
        asm!(
            "xrstor64 [{0}]", "ldmxcsr [{0} + {mxcsr}]",
            in(reg) from.0.as_ptr(), in("eax") LAZY_COMPONENTS, in("edx") 0, mxcsr = const Vectors::MXCSR,
            options(nostack, preserves_flags, readonly),
        );
    }
}

pub fn cycles() -> u64 {
    // SAFETY: it only reads the time-stamp counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Where the kernel sends a handler that returns.
#[unsafe(naked)]
pub extern "C" fn return_from_signal() -> ! {
    core::arch::naked_asm!("mov eax, {}", "syscall", const sys::RT_SIGRETURN)
}
