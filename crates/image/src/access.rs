//! What an instruction that faulted was doing.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess};

use crate::module::Module;

const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Read,
    /// One that does both, such as `movs`, counts as this.
    Write,
    Return,
    /// A call or a jump through a pointer, or the place where one has landed.
    Jump,
}

pub fn at(module: &Module, address: u64) -> Option<Access> {
    let bytes = (1..=LONGEST_INSTRUCTION).rev().find_map(|length| module.elf.code_at(address..address + length))?;
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let mut accesses = factory.info(&instruction).used_memory().iter().map(|memory| memory.access());
    Some(match instruction.flow_control() {
        FlowControl::Return => Access::Return,
        FlowControl::IndirectCall | FlowControl::IndirectBranch => Access::Jump,
        _ if accesses.all(|access| matches!(access, OpAccess::Read | OpAccess::CondRead)) => Access::Read,
        _ => Access::Write,
    })
}
