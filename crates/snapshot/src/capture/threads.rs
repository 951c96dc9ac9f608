//! What the kernel keeps for each thread.

use std::io;

use ipcsnap_agent::abi::layout::STACK;
use ipcsnap_agent::abi::random::Random;
use ipcsnap_agent::abi::setup;
use ipcsnap_sys::ptrace::Registers;

use super::agent_image::GATEWAY;
use crate::pause::Thread;

/// Saves what the kernel keeps for a thread, and stops it writing to the thread's memory.
pub(super) fn capture(Thread { stopped, inner_tid }: &Thread, random: Random) -> io::Result<setup::Thread> {
    let (registers, call) = (stopped.registers()?, stopped.interrupted_call()?);
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags, .. } =
        registers;
    let rax = call.map_or(rax, |call| call.number as u64);
    let (vectors, signal_mask) = (stopped.xsave()?, stopped.signal_mask()?);

    let mut injection = stopped.inject(Some(GATEWAY))?;
    // The agent's stack is not in use yet.
    let scratch = STACK.start;
    injection.memory().write_words(scratch, [0; 6])?;
    injection.call(libc::SYS_sigaltstack, &[0, scratch])?;
    injection.call(libc::SYS_get_robust_list, &[0, scratch + 24, scratch + 32])?;
    injection.call(libc::SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, scratch + 40]).or_else(|_| {
        // Not every kernel tells. The C libraries keep the word in the thread's control block.
        let block = injection.memory().bytes(registers.fs_base, 1024).unwrap_or_default();
        let index = block.as_chunks().0.iter().position(|word| u32::from_le_bytes(*word) == *inner_tid);
        injection
            .memory()
            .write_words(scratch + 40, [index.map_or(0, |index| registers.fs_base + 4 * index as u64)])
            .map(|()| 0)
    })?;
    let [base, flags, size, robust_list, _, clear_tid] = injection.memory().words(scratch)?;
    if let Some(rseq) = stopped.rseq()? {
        const RSEQ_FLAG_UNREGISTER: u64 = 1;
        injection
            .call(libc::SYS_rseq, &[rseq.address, rseq.size.into(), RSEQ_FLAG_UNREGISTER, rseq.signature.into()])?;
    }
    injection.finish()?;
    Ok(setup::Thread {
        tid: *inner_tid,
        registers: [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags],
        fs_base: registers.fs_base,
        vectors,
        in_call: call.is_some(),
        signal_mask,
        signal_stack: [base, flags, size],
        clear_tid,
        robust_list,
        random: random.0,
    })
}
