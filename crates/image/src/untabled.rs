//! Unwinding code that has neither an entry in `.eh_frame` nor frame pointers, such as musl.
//!
//! Following a function from its start to the instruction in question tells how much it has pushed.
//! Where its start is not known, so does following it on to a `ret`.

use std::collections::{HashSet, VecDeque};

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind, Register};

use crate::elf::Elf;

const MOST_INSTRUCTIONS: usize = 4096;
const LONGEST_INSTRUCTION: u64 = 15;
const CALL_BYTES: u64 = 5;

/// What a function has on the stack at some instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pushed {
    /// Up to its return address.
    pub bytes: u64,
    /// How far below the return address the caller's `rbp` lies.
    pub rbp: Option<u64>,
}

fn decode(elf: &Elf, address: u64) -> Option<Instruction> {
    let code = (1..=LONGEST_INSTRUCTION).rev().find_map(|length| elf.code_at(address..address.checked_add(length)?))?;
    Some(Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode())
}

/// The function that was called, if a direct call returns to `address`.
pub fn callee(elf: &Elf, address: u64) -> Option<u64> {
    let call = decode(elf, address.checked_sub(CALL_BYTES)?)?;
    (call.code() == Code::Call_rel32_64 && call.next_ip() == address).then(|| call.near_branch_target())
}

/// How far a path through the code has moved the stack down, and where on it `rbp` is kept.
#[derive(Clone, Copy, Default)]
struct Depth {
    bytes: i64,
    pushed_rbp: Option<i64>,
    popped_rbp: Option<i64>,
}

impl Depth {
    /// `None` where the stack pointer moves by an amount that the code does not show.
    fn after(self, instruction: &Instruction) -> Option<Self> {
        let is_on = |register| instruction.op0_kind() == OpKind::Register && instruction.op0_register() == register;
        let growth = match instruction.code() {
            _ if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => 0,
            Code::Leaveq => return None,
            _ if instruction.is_stack_instruction() => -i64::from(instruction.stack_pointer_increment()),
            _ if !is_on(Register::RSP) => 0,
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => instruction.immediate(1) as i64,
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => -(instruction.immediate(1) as i64),
            _ => return None,
        };
        let (bytes, moves_rbp) = (self.bytes + growth, |code| instruction.code() == code && is_on(Register::RBP));
        Some(Self {
            bytes,
            pushed_rbp: self.pushed_rbp.filter(|&slot| slot <= bytes).or(moves_rbp(Code::Push_r64).then_some(bytes)),
            popped_rbp: Some(self.bytes).filter(|&slot| moves_rbp(Code::Pop_r64) && slot <= 0).or(self.popped_rbp),
        })
    }

    /// Before the first instruction that is the goal, on any path from `start`.
    fn at(elf: &Elf, start: u64, is_goal: impl Fn(&Instruction) -> bool) -> Option<Self> {
        let (mut paths, mut seen) = (VecDeque::from([(start, Self::default())]), HashSet::new());
        while let Some((at, depth)) = paths.pop_front().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
            let Some(instruction) = decode(elf, at).filter(|_| seen.insert(at)) else { continue };
            if is_goal(&instruction) {
                return Some(depth);
            }
            let (next, target) = (Some(instruction.next_ip()), Some(instruction.near_branch_target()));
            // Code after a call that never returns belongs to another path, so paths without calls go first.
            let (successors, is_doubtful) = match instruction.flow_control() {
                FlowControl::Next => ([next, None], false),
                FlowControl::Call | FlowControl::IndirectCall => ([next, None], true),
                FlowControl::ConditionalBranch => ([next, target], false),
                FlowControl::UnconditionalBranch => ([target, None], false),
                _ => continue,
            };
            let Some(depth) = depth.after(&instruction) else { continue };
            for at in successors.into_iter().flatten() {
                if is_doubtful { paths.push_back((at, depth)) } else { paths.push_front((at, depth)) }
            }
        }
        None
    }
}

impl Pushed {
    /// Before the instruction that holds `address`, if the function at `start` leads there.
    pub fn since(elf: &Elf, start: u64, address: u64) -> Option<Self> {
        let depth = Depth::at(elf, start, |instruction| (instruction.ip()..instruction.next_ip()).contains(&address))?;
        Some(Self { bytes: depth.bytes.try_into().ok()?, rbp: depth.pushed_rbp.and_then(|slot| slot.try_into().ok()) })
    }

    /// Before the instruction at `address`, by what is popped on the way to a `ret`.
    pub fn until_return(elf: &Elf, address: u64) -> Option<Self> {
        let depth = Depth::at(elf, address, |instruction| instruction.flow_control() == FlowControl::Return)?;
        let rbp = depth.popped_rbp.and_then(|slot| (slot - depth.bytes).try_into().ok());
        Some(Self { bytes: (-depth.bytes).try_into().ok()?, rbp })
    }
}
