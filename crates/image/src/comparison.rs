//! The comparisons of a basic block, and the stubs by which the agent sees their operands.

use iced_x86::{Code, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use ipcsnap_agent::abi::probe::{CALL_BYTES, Operand, Patch, RED_ZONE};
use ipcsnap_agent::world::context::{R8, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};

use crate::call_site::JUMP_BYTES;
use crate::elf::Span;
use crate::patch::{Assembly, JMP, JMP_THROUGH, LEA_RCX};

/// How many instructions are searched for what a result is used for.
const LOOK_AHEAD: usize = 4;
const SWITCH_LOOK_AHEAD: usize = 10;

const LEAVE_RED_ZONE: &[u8] = &[0x48, 0x8d, 0x64, 0x24, (RED_ZONE as u8).wrapping_neg()];
const PUSH_RCX_R11: &[u8] = &[0x51, 0x41, 0x53];
const CALL: &[u8] = &[0xe8];
const NOP: u8 = 0x90;
const INT3: u8 = 0xcc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// Of two integers. The code has subtracted `bias` from the first just before.
    /// If `is_ordered`, what matters is which is less.
    Integers {
        bias: u64,
        is_ordered: bool,
    },
    /// The same, as the bounds check of a jump table.
    Switch {
        bias: u64,
    },
    Vectors,
    /// A call that may be to `memcmp` or its kin. Names would miss stripped programs and a target's own functions.
    Call,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    pub address: u64,
    pub test: Test,
    pub operands: [Operand; 2],
    pub width: u8,
    /// The instructions that a probe displaces.
    pub code: Vec<u8>,
}

/// A probe's machine code.
pub struct Stub {
    pub bytes: Vec<u8>,
    pub resume: u64,
    /// What goes over the comparison.
    pub patch: Patch,
}

/// `bias` is what loading has added to the file's addresses; `block` and the result are in the process's.
pub(crate) fn in_block(code: &Span, bias: u64, block: std::ops::Range<u64>) -> Vec<Comparison> {
    let bytes_from = |address: u64| code.at(address.wrapping_sub(bias)..code.addresses().end).unwrap_or_default();
    let from = |address| Decoder::with_ip(64, bytes_from(address), address, DecoderOptions::NONE).into_iter();
    let mut instructions: Vec<Instruction> = Vec::new();
    for instruction in from(block.start).take_while(|one| one.next_ip() <= block.end && !one.is_invalid()) {
        instructions.push(instruction);
        if !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall) {
            break;
        }
    }
    // An entry of the procedure linkage table, whose callee is in another file.
    let leaves_file =
        |target| from(target).find(|one| one.mnemonic() != Mnemonic::Endbr64).is_some_and(|one| is_through_table(&one));
    let jumps_by_table = |start| {
        let branch = from(start).take(SWITCH_LOOK_AHEAD).find(|one| one.flow_control() != FlowControl::Next);
        branch.is_some_and(|one| one.code() == Code::Jmp_rm64 && !one.is_ip_rel_memory_operand())
    };

    let (mut found, mut free_from) = (Vec::<Comparison>::new(), 0);
    for (index, instruction) in instructions.iter().enumerate() {
        let (before, after) = (&instructions[..index], &instructions[index + 1..]);
        // A prefix would move the return address.
        let is_direct =
            matches!(instruction.code(), Code::Call_rel32_64 | Code::Jmp_rel32_64) && instruction.len() == JUMP_BYTES;
        let is_call = (is_direct && leaves_file(instruction.near_branch_target()))
            || (instruction.code() == Code::Call_rm64 && is_through_table(instruction) && instruction.len() == 6)
            || (is_direct && after.iter().take(LOOK_AHEAD).any(tests_result));
        let reading = if is_call { Some(call()) } else { read(instruction, before, after) };
        let Some((mut test, operands, width)) = reading else { continue };
        if let (Test::Integers { bias, .. }, Operand::Constant { .. }, Some(branch)) = (test, operands[1], after.last())
            && branch.is_jcc_short_or_near()
            && instruction.mnemonic() == Mnemonic::Cmp
            && [branch.next_ip(), branch.near_branch_target()].into_iter().any(jumps_by_table)
        {
            test = Test::Switch { bias };
        }
        // The earlier probe gives up its jump, rather than hide this one.
        if let Some(earlier) = found.last_mut().filter(|_| instruction.ip() < free_from) {
            earlier.code.truncate((instruction.ip() - earlier.address) as usize);
        }
        free_from = window_end(instruction, after);
        let code = bytes_from(instruction.ip())[..(free_from - instruction.ip()) as usize].to_vec();
        found.push(Comparison { address: instruction.ip(), test, operands, width, code });
    }
    found
}

fn is_through_table(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Jmp_rm64 | Code::Call_rm64) && instruction.is_ip_rel_memory_operand()
}

fn tests_result(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Test | Mnemonic::Cmp)
        && instruction.op0_register().full_register() == Register::RAX
}

fn call() -> (Test, [Operand; 2], u8) {
    let through = |base| Operand::Memory { base: Some(base as u8), index: None, scale: 1, displacement: 0 };
    (Test::Call, [through(RDI), through(RSI)], CALL_BYTES as u8)
}

fn read(instruction: &Instruction, before: &[Instruction], after: &[Instruction]) -> Option<(Test, [Operand; 2], u8)> {
    use Mnemonic::{Cmp, Pcmpeqb, Pxor, Sub, Vpcmpeqb, Vpxor, Xor};
    let decides = |one: &Instruction| one.condition_code() != ConditionCode::None;
    let next_flags = after.iter().take(LOOK_AHEAD).find(|one| decides(one) || one.rflags_modified() != 0);
    let is_tested_soon =
        || after.iter().take(2 * LOOK_AHEAD).any(|one| matches!(one.mnemonic(), Mnemonic::Ptest | Mnemonic::Vptest));
    let condition = next_flags.map_or(ConditionCode::None, Instruction::condition_code);
    let is_ordered = !matches!(condition, ConditionCode::None | ConditionCode::e | ConditionCode::ne);
    // A divisor is as good as compared with zero.
    if matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
        let operands = [operand(instruction, 0)?, Operand::Constant { value: 0 }];
        return Some((Test::Integers { bias: 0, is_ordered: false }, operands, width(instruction, 0)));
    }
    let (test, first) = match instruction.mnemonic() {
        Cmp => (Test::Integers { bias: bias_of(instruction.op0_register(), before), is_ordered }, 0),
        Sub if next_flags.is_some_and(decides) => (Test::Integers { bias: 0, is_ordered }, 0),
        // An inlined `memcmp` joins the differences of its words.
        Xor if next_flags.is_some_and(decides) || is_joined(after) => (Test::Integers { bias: 0, is_ordered }, 0),
        Pcmpeqb => (Test::Vectors, 0),
        Vpcmpeqb => (Test::Vectors, 1),
        Pxor if is_tested_soon() => (Test::Vectors, 0),
        Vpxor if is_tested_soon() => (Test::Vectors, 1),
        _ => return None,
    };
    let operands = [operand(instruction, first)?, operand(instruction, first + 1)?];
    (operands[0] != operands[1]).then(|| (test, operands, width(instruction, first)))
}

fn width(instruction: &Instruction, index: u32) -> u8 {
    match instruction.op_kind(index) {
        OpKind::Register => instruction.op_register(index).size().min(16) as u8,
        _ => instruction.memory_size().size() as u8,
    }
}

fn is_joined(after: &[Instruction]) -> bool {
    after.len() <= 3 * LOOK_AHEAD
        && after.last().is_some_and(|last| last.is_jcc_short_or_near() || last.code() == Code::Retnq)
        && after.iter().any(|one| one.mnemonic() == Mnemonic::Or)
}

/// A range is checked by subtracting its start and comparing with its size.
fn bias_of(register: Register, before: &[Instruction]) -> u64 {
    let writes = |one: &&Instruction| one.op0_register().full_register() == register.full_register();
    let Some(last) = before.iter().rev().take(LOOK_AHEAD).find(writes).filter(|_| register != Register::None) else {
        return 0;
    };
    match (last.mnemonic(), last.try_immediate(1)) {
        (Mnemonic::Sub, Ok(value)) => value,
        (Mnemonic::Add, Ok(value)) if value.cast_signed() < 0 => value.wrapping_neg(),
        (Mnemonic::Dec, _) => 1,
        (Mnemonic::Lea, _) if last.memory_index() == Register::None && !last.is_ip_rel_memory_operand() => {
            u64::try_from(-i64::from(last.memory_displacement32().cast_signed())).unwrap_or(0)
        }
        _ => 0,
    }
}

fn operand(instruction: &Instruction, index: u32) -> Option<Operand> {
    Some(match (instruction.op_kind(index), instruction.op_register(index)) {
        (OpKind::Register, register) if register.is_xmm() || register.is_ymm() => {
            Operand::Vector { number: Some(register.number() as u8).filter(|&number| number < 16)? }
        }
        (OpKind::Register, register) => {
            let is_high = matches!(register, Register::AH | Register::BH | Register::CH | Register::DH);
            Operand::Register { number: number(register)?, shift: if is_high { 8 } else { 0 } }
        }
        // Through `fs` the code reads its stack's canary.
        (OpKind::Memory, _) if matches!(instruction.segment_prefix(), Register::FS | Register::GS) => return None,
        (OpKind::Memory, _) => Operand::Memory {
            base: number(instruction.memory_base()),
            index: number(instruction.memory_index()),
            scale: instruction.memory_index_scale() as u8,
            displacement: instruction.memory_displacement64(),
        },
        _ => Operand::Constant { value: instruction.try_immediate(index).ok()? },
    })
}

/// A general register's place in the agent's contexts.
fn number(register: Register) -> Option<u8> {
    let encoding = register.is_gpr().then(|| register.full_register().number())?;
    let low = [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI];
    Some(low.get(encoding).copied().unwrap_or_else(|| R8 + encoding - low.len()) as u8)
}

/// Takes in instructions after the comparison until there is room for a jump. A call would return to the stub.
fn window_end(comparison: &Instruction, after: &[Instruction]) -> u64 {
    let mut end = comparison.next_ip();
    for next in after {
        let can_move = next.flow_control() == FlowControl::Next || next.is_jcc_short_or_near();
        if end - comparison.ip() >= JUMP_BYTES as u64 || !can_move {
            break;
        }
        end = next.next_ip();
    }
    end
}

impl Comparison {
    /// The stub that goes at `at`; `entry_slot` holds the agent's address. `None` if something is out of its reach.
    pub fn stub(&self, at: u64, entry_slot: u64) -> Option<Stub> {
        let mut stub = Assembly::at(at);
        stub.bytes.extend([LEAVE_RED_ZONE, PUSH_RCX_R11].concat());
        let resume = stub.next_address() + (LEA_RCX.len() + 4 + JMP_THROUGH.len() + 4) as u64;
        stub.relative(LEA_RCX, resume)?;
        stub.relative(JMP_THROUGH, entry_slot)?;

        let (mut site, mut entered_by) = (Assembly::at(self.address), JMP);
        for mut instruction in Decoder::with_ip(64, &self.code, self.address, DecoderOptions::NONE) {
            let original = &self.code[(instruction.ip() - self.address) as usize..][..instruction.len()];
            // The site still makes the call, so that the stack reads as it should, and the stub jumps on.
            match instruction.code() {
                Code::Call_rel32_64 => {
                    instruction.set_code(Code::Jmp_rel32_64);
                    entered_by = CALL;
                }
                Code::Call_rm64 => {
                    instruction.set_code(Code::Jmp_rm64);
                    site.bytes.push(NOP);
                    entered_by = CALL;
                }
                _ => {}
            }
            stub.relocate(instruction, original)?;
        }
        stub.relative(JMP, self.address + self.code.len() as u64)?;
        site.relative(entered_by, at)?;
        let bytes = if self.code.len() >= JUMP_BYTES { &site.bytes[..] } else { &[INT3] };
        let mut patch = Patch { length: bytes.len() as u8, ..Patch::default() };
        patch.bytes[..bytes.len()].copy_from_slice(bytes);
        Some(Stub { bytes: stub.bytes, resume, patch })
    }
}
