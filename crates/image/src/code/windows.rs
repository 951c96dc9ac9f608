//! Choosing the instructions around a `syscall` that give way to a jump.

use std::collections::HashMap;

use iced_x86::{Code, FlowControl, Instruction, Register};

use super::walk::Walker;
use crate::call_site::{CallSite, JUMP_BYTES};
use crate::elf::Span;

/// How many instructions before a `syscall` are considered.
const MAX_LEAD: usize = 6;
const RT_SIGRETURN: u64 = 15;

/// The sites of the region that `walker` has just walked.
pub fn call_sites(walker: &mut Walker, code: &Span) -> Vec<CallSite> {
    let mut sites = Vec::new();
    let mut free_from = 0;
    for address in walker.system_calls.clone() {
        let Some(window) = window(walker, address, free_from) else { continue };
        let (start, end) = (window[0].ip(), window[window.len() - 1].next_ip());
        sites.extend(code.at(start..end).map(|bytes| CallSite {
            offset: (start - code.address) as u32,
            code: bytes.to_vec(),
            syscall: (address - start) as usize,
        }));
        free_from = end;
    }
    sites
}

/// A straight run of instructions that holds the `syscall`, is entered only at its first, and has
/// room for a jump. It leaves the `syscall` itself in place if it can.
fn window(walker: &mut Walker, syscall: u64, free_from: u64) -> Option<Vec<Instruction>> {
    let mut run = vec![walker.instruction_at(syscall)?];
    while run.len() <= MAX_LEAD && !walker.is_block(run[0].ip()) {
        match walker.instruction_before(run[0].ip()) {
            Some(before) if before.ip() >= free_from && is_straight(&before) => run.insert(0, before),
            _ => break,
        }
    }
    // Unwinders and debuggers know a signal frame by these very bytes.
    if run.iter().any(selects_sigreturn) {
        return None;
    }
    // A jump table may lead to any instruction, so there the jump must fit within one.
    let room =
        |first: &Instruction| if walker.has_computed_jump { first.len() } else { (syscall - first.ip()) as usize };
    if let Some(first) = run.iter().rposition(|first| room(first) >= JUMP_BYTES) {
        return Some(run.split_off(first));
    }
    if walker.has_computed_jump {
        return None;
    }
    let mut last = run[run.len() - 1];
    while last.next_ip() - run[0].ip() < JUMP_BYTES as u64 {
        let goes_on = last.ip() == syscall || is_straight(&last);
        let next = walker.instruction_at(last.next_ip()).filter(|next| goes_on && !walker.is_block(next.ip()))?;
        let is_branch = next.is_jcc_short_or_near() || next.is_jmp_short_or_near() || next.code() == Code::Retnq;
        if !is_straight(&next) && !is_branch {
            return None;
        }
        run.push(next);
        last = next;
    }
    Some(run)
}

/// A `nop` may pad the way to an entry that no branch here names, and `endbr64` marks one.
fn is_straight(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::{Endbr64, Hlt, Nop};
    instruction.flow_control() == FlowControl::Next && !matches!(instruction.mnemonic(), Endbr64 | Hlt | Nop)
}

fn selects_sigreturn(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Mov_r32_imm32 | Code::Mov_rm64_imm32)
        && matches!(instruction.op0_register(), Register::EAX | Register::RAX)
        && instruction.immediate(1) == RT_SIGRETURN
}

/// Drops the sites whose jump would cover the target of a long branch in code that was not walked,
/// such as the cold part of a function. Any bytes that read as such a branch count as one.
pub fn drop_entered(sites: &mut Vec<CallSite>, code: &[u8]) {
    let mut entered: HashMap<usize, bool> = sites.iter().flat_map(CallSite::covered).map(|at| (at, false)).collect();
    let (Some(&lowest), Some(&highest)) = (entered.keys().min(), entered.keys().max()) else { return };
    for at in memchr::memchr2_iter(0xe9, 0x0f, code) {
        let (end, distance) = match code[at..] {
            [0xe9, a, b, c, d, ..] => (at + 5, [a, b, c, d]),
            [0x0f, 0x80..=0x8f, a, b, c, d, ..] => (at + 6, [a, b, c, d]),
            _ => continue,
        };
        let target = end.wrapping_add_signed(i32::from_le_bytes(distance) as isize);
        if (lowest..=highest).contains(&target) {
            entered.entry(target).and_modify(|entered| *entered = true);
        }
    }
    sites.retain(|site| site.covered().all(|at| !entered[&at]));
}
