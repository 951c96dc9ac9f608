//! The memory functions that the compiler calls, and a copy that survives a bad address.
//!
//! They use no AVX register: the upper halves belong to the target while it is in a system call.

use crate::abi::layout::overlaps_window;
use crate::linux::{Result, errno::EFAULT};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed, compiler_fence};

core::arch::global_asm!(
    ".globl ipcsnap_copy, ipcsnap_copy_end, ipcsnap_fill, ipcsnap_compare",
    // Copies forwards, and may overlap only if that is right. Leaves the stack alone, so a fault can return from it.
    "ipcsnap_copy:",
    "    mov rax, rdi",
    "    cmp rdx, 16",
    "    jb 3f",
    "    cmp rdx, 2048",
    "    jae 6f",
    "    movups xmm1, [rsi + rdx - 16]",
    "    lea rcx, [rdi + rdx - 16]",
    "2:  movups xmm0, [rsi]",
    "    movups [rdi], xmm0",
    "    add rsi, 16",
    "    add rdi, 16",
    "    cmp rdi, rcx",
    "    jb 2b",
    "    movups [rcx], xmm1",
    "    ret",
    "3:  cmp edx, 8",
    "    jb 4f",
    "    mov rcx, [rsi]",
    "    mov rsi, [rsi + rdx - 8]",
    "    mov [rdi], rcx",
    "    mov [rdi + rdx - 8], rsi",
    "    ret",
    "4:  cmp edx, 4",
    "    jb 5f",
    "    mov ecx, [rsi]",
    "    mov esi, [rsi + rdx - 4]",
    "    mov [rdi], ecx",
    "    mov [rdi + rdx - 4], esi",
    "    ret",
    "5:  test edx, edx",
    "    jz 7f",
    "    movzx ecx, byte ptr [rsi]",
    "    mov [rdi], cl",
    "    inc rsi",
    "    inc rdi",
    "    dec edx",
    "    jmp 5b",
    "6:  mov rcx, rdx",
    "    rep movsb",
    "7:  ret",
    "ipcsnap_copy_end:",
    //
    "ipcsnap_fill:",
    "    mov r8, rdi",
    "    movzx eax, sil",
    "    cmp rdx, 512",
    "    jae 4f",
    "    movabs rcx, 0x0101010101010101",
    "    imul rax, rcx",
    "    cmp edx, 8",
    "    jb 3f",
    "    lea rcx, [rdi + rdx - 8]",
    "2:  mov [rdi], rax",
    "    add rdi, 8",
    "    cmp rdi, rcx",
    "    jb 2b",
    "    mov [rcx], rax",
    "    jmp 5f",
    "3:  test edx, edx",
    "    jz 5f",
    "    dec edx",
    "    mov [rdi + rdx], al",
    "    jmp 3b",
    "4:  mov rcx, rdx",
    "    rep stosb",
    "5:  mov rax, r8",
    "    ret",
    //
    "ipcsnap_compare:",
    "    xor ecx, ecx",
    "2:  lea r8, [rcx + 8]",
    "    cmp r8, rdx",
    "    ja 3f",
    "    mov rax, [rdi + rcx]",
    "    cmp rax, [rsi + rcx]",
    "    jne 3f",
    "    mov rcx, r8",
    "    jmp 2b",
    "3:  xor eax, eax",
    "    cmp rcx, rdx",
    "    je 4f",
    "    movzx eax, byte ptr [rdi + rcx]",
    "    movzx r8d, byte ptr [rsi + rcx]",
    "    inc rcx",
    "    sub eax, r8d",
    "    jz 3b",
    "4:  ret",
);

#[cfg(agent_image)]
core::arch::global_asm!(
    ".globl memcpy, memmove, memset, memcmp, bcmp, rust_eh_personality, _Unwind_Resume",
    "memcpy: jmp ipcsnap_copy",
    "memset: jmp ipcsnap_fill",
    "memcmp:",
    "bcmp: jmp ipcsnap_compare",
    "memmove:",
    "    mov rax, rdi",
    "    sub rax, rsi",
    "    cmp rax, rdx",
    "    jae ipcsnap_copy",
    "    mov rax, rdi",
    "2:  cmp rdx, 16",
    "    jb 3f",
    "    sub rdx, 16",
    "    movups xmm0, [rsi + rdx]",
    "    movups [rdi + rdx], xmm0",
    "    jmp 2b",
    "3:  sub rdx, 1",
    "    jb 4f",
    "    movzx ecx, byte ptr [rsi + rdx]",
    "    mov [rdi + rdx], cl",
    "    jmp 3b",
    "4:  ret",
    // The precompiled `alloc` names these, but nothing unwinds.
    "rust_eh_personality:",
    "_Unwind_Resume: ud2",
);

unsafe extern "C" {
    /// Returns `to`, or 0 if the fault handler has cut it short.
    fn ipcsnap_copy(to: u64, from: u64, length: usize) -> u64;
    safe static ipcsnap_copy_end: u8;
}

static FAULT_EXPECTED: AtomicBool = AtomicBool::new(false);

/// Whether a fault at this instruction is one that [`try_copy`] is ready for.
pub fn is_expected_fault(rip: u64) -> bool {
    let code = ipcsnap_copy as *const () as u64..&raw const ipcsnap_copy_end as u64;
    FAULT_EXPECTED.load(Relaxed) && code.contains(&rip)
}

/// # Safety
/// The agent must hold no other reference to the bytes at `to`.
#[inline]
pub unsafe fn try_copy(to: u64, from: u64, length: usize) -> Result<()> {
    FAULT_EXPECTED.store(true, Relaxed);
    compiler_fence(core::sync::atomic::Ordering::SeqCst);
    // SAFETY: a bad address comes back as 0, by way of the fault handler.
    let copied = length == 0 || unsafe { ipcsnap_copy(to, from, length) } != 0;
    FAULT_EXPECTED.store(false, Relaxed);
    if copied { Ok(()) } else { Err(EFAULT) }
}

#[inline]
pub fn read_target(address: u64, into: &mut [u8]) -> Result<()> {
    if overlaps_window(address, into.len() as u64) {
        return Err(EFAULT);
    }
    // SAFETY: `into` is ours alone.
    unsafe { try_copy(into.as_mut_ptr() as u64, address, into.len()) }
}

#[inline]
pub fn write_target(address: u64, from: &[u8]) -> Result<()> {
    if overlaps_window(address, from.len() as u64) {
        return Err(EFAULT);
    }
    // SAFETY: the agent has no references outside its window.
    unsafe { try_copy(address, from.as_ptr() as u64, from.len()) }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    unsafe extern "C" {
        fn ipcsnap_fill(to: *mut u8, byte: i32, length: usize) -> *mut u8;
        fn ipcsnap_compare(one: *const u8, other: *const u8, length: usize) -> i32;
    }

    #[test]
    fn the_memory_functions_agree_with_the_standard_ones_at_every_length() {
        let original: Vec<u8> = (0..5000_u32).map(|index| (index * 7 + index / 251) as u8).collect();
        for (length, distance) in
            (0..600).chain(2040..2060).flat_map(|length| [(length, 1), (length, 17), (length, 2500)])
        {
            let (mut ours, mut expected) = (original.clone(), original.clone());
            expected.copy_within(3 + distance..3 + distance + length, 3);
            let start = ours[3..].as_mut_ptr();
            // SAFETY: both ranges lie in `ours`.
            unsafe { super::ipcsnap_copy(start as u64, start as u64 + distance as u64, length) };
            assert_eq!(ours, expected, "copy of {length}");

            expected[3..3 + length].fill(0xa5);
            // SAFETY: as above.
            unsafe { ipcsnap_fill(ours[3..].as_mut_ptr(), 0x7a5, length) };
            assert_eq!(ours, expected, "fill of {length}");

            ours[distance] ^= 0x80;
            // SAFETY: both are longer than `length`.
            let order = unsafe { ipcsnap_compare(ours.as_ptr(), expected.as_ptr(), length) };
            assert_eq!(order.cmp(&0), ours[..length].cmp(&expected[..length]), "comparison of {length}");
        }
    }
}
