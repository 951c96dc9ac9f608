//! Reads a table of names out of a stripped file, where a function with a `switch` is all that is left of it.
//!
//! The function is interpreted, never run, and only as far as a compiled `switch` over one integer needs.

use std::path::Path;

use iced_x86::{ConditionCode, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::elf::Elf;
use crate::unwind_table::{self, position};

const MOST_STEPS: usize = 256;
const LONGEST_NAME: usize = 256;

/// A function from a number to a constant string.
pub struct NameTable {
    elf: Elf,
    entry: u64,
    fallback: u64,
}

impl NameTable {
    /// Finds the function that gives `fallback` for a number that it does not know, such as 0.
    pub fn find(path: &Path, fallback: &str) -> Option<Self> {
        let elf = Elf::open(path)?;
        let text = [fallback.as_bytes(), &[0]].concat();
        let find = |span: &crate::elf::Span| Some(span.address + memchr::memmem::find(span, &text)? as u64);
        let fallback = elf.data.iter().chain(&elf.code).find_map(find)?;
        let functions = unwind_table::functions(&elf);
        let users = mentions(&elf, fallback).filter_map(|at| position(&functions, at, |function| &function.range));
        let mut entries = users.map(|index| functions[index].range.start);
        let entry = entries.find(|&entry| Machine::call(&elf, entry, 0) == Some(fallback))?;
        drop(entries);
        Some(Self { elf, entry, fallback })
    }

    pub fn name(&self, number: u32) -> Option<&str> {
        let address = Machine::call(&self.elf, self.entry, number).filter(|&address| address != self.fallback)?;
        let bytes = bytes_from(&self.elf, address)?;
        str::from_utf8(&bytes[..bytes.iter().take(LONGEST_NAME).position(|&byte| byte == 0)?]).ok()
    }
}

/// Where a `lea` takes `address`.
fn mentions(elf: &Elf, address: u64) -> impl Iterator<Item = u64> {
    const LEA: u8 = 0x8d;
    elf.code.iter().flat_map(move |code| {
        memchr::memchr_iter(LEA, code).filter_map(move |at| {
            let [form, distance @ ..] = *code.get(at + 1..)?.first_chunk::<5>()?;
            let target = (code.address + at as u64 + 6).wrapping_add_signed(i32::from_le_bytes(distance).into());
            (form & 0xc7 == 5 && target == address).then_some(code.address + at as u64)
        })
    })
}

fn bytes_from(elf: &Elf, address: u64) -> Option<&[u8]> {
    let span = elf.code.iter().chain(&elf.data).find(|span| span.addresses().contains(&address))?;
    span.at(address..span.addresses().end)
}

struct Machine<'a> {
    elf: &'a Elf,
    registers: [u64; 16],
    /// The operands of the last comparison, moved to the top so that their signs are those of 64 bits.
    compared: [u64; 2],
}

impl<'a> Machine<'a> {
    /// `None` if the function does anything but choose.
    fn call(elf: &'a Elf, mut at: u64, argument: u32) -> Option<u64> {
        let mut machine = Self { elf, registers: [0; 16], compared: [0; 2] };
        machine.registers[Register::RDI.number()] = argument.into();
        for _ in 0..MOST_STEPS {
            let instruction = Decoder::with_ip(64, bytes_from(elf, at)?, at, DecoderOptions::NONE).decode();
            at = match instruction.mnemonic() {
                Mnemonic::Ret => return Some(machine.registers[Register::RAX.number()]),
                Mnemonic::Jmp => machine.operand(&instruction, 0)?,
                _ if instruction.is_jcc_short_or_near() && machine.holds(&instruction)? => {
                    instruction.near_branch_target()
                }
                _ if instruction.is_jcc_short_or_near() => instruction.next_ip(),
                _ => machine.execute(&instruction).map(|()| instruction.next_ip())?,
            };
        }
        None
    }

    fn holds(&self, instruction: &Instruction) -> Option<bool> {
        let [left, right] = self.compared;
        let (unsigned, signed) = (left.cmp(&right), (left as i64).cmp(&(right as i64)));
        Some(match instruction.condition_code() {
            ConditionCode::e => unsigned.is_eq(),
            ConditionCode::ne => unsigned.is_ne(),
            ConditionCode::a => unsigned.is_gt(),
            ConditionCode::ae => unsigned.is_ge(),
            ConditionCode::b => unsigned.is_lt(),
            ConditionCode::be => unsigned.is_le(),
            ConditionCode::g => signed.is_gt(),
            ConditionCode::ge => signed.is_ge(),
            ConditionCode::l => signed.is_lt(),
            ConditionCode::le => signed.is_le(),
            _ => return None,
        })
    }

    fn execute(&mut self, instruction: &Instruction) -> Option<()> {
        use Mnemonic::*;
        if matches!(instruction.mnemonic(), Nop | Endbr64 | Push | Pop) {
            return Some(());
        }
        let target = Some(instruction.op0_register()).filter(|register| register.is_gpr32() || register.is_gpr64())?;
        let (left, unused) = (self.register(target)?, 64 - 8 * target.size());
        let right = || self.operand(instruction, 1);
        let (value, compared) = match instruction.mnemonic() {
            Mov | Movzx => (right()?, None),
            Movsxd => (right()? as i32 as u64, None),
            Lea => (self.address(instruction)?, None),
            Cmp => (left, Some([left, right()?])),
            Test => (left, Some([left & right()?, 0])),
            Sub => (left.wrapping_sub(right()?), Some([left, right()?])),
            Dec => (left.wrapping_sub(1), Some([left, 1])),
            Add => (left.wrapping_add(right()?), Some([left.wrapping_add(right()?), 0])),
            Xor => (left ^ right()?, Some([left ^ right()?, 0])),
            // A conditional move.
            _ if instruction.condition_code() != ConditionCode::None => {
                (if self.holds(instruction)? { right()? } else { left }, None)
            }
            _ => return None,
        };
        self.compared = compared.map_or(self.compared, |operands| operands.map(|operand| operand << unused));
        if !matches!(instruction.mnemonic(), Cmp | Test) {
            self.registers[target.full_register().number()] = value << unused >> unused;
        }
        Some(())
    }

    fn register(&self, register: Register) -> Option<u64> {
        let unused = 64 - 8 * Some(register).filter(|register| register.is_gpr())?.size();
        Some(self.registers[register.full_register().number()] << unused >> unused)
    }

    fn address(&self, instruction: &Instruction) -> Option<u64> {
        instruction.virtual_address(1, 0, |register, _, _| {
            if register.is_segment_register() { Some(0) } else { self.register(register) }
        })
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<u64> {
        match instruction.op_kind(index) {
            OpKind::Register => self.register(instruction.op_register(index)),
            OpKind::NearBranch64 => Some(instruction.near_branch_target()),
            OpKind::Memory if index == 1 => {
                let bytes = bytes_from(self.elf, self.address(instruction)?)?;
                let bytes = bytes.get(..instruction.memory_size().size())?;
                Some(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
            }
            _ => instruction.try_immediate(index).ok(),
        }
    }
}
