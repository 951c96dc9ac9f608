//! A file's blocks, and where each leads.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

use crate::code;
use crate::elf::Span;
use crate::module::Module;

#[derive(Default)]
pub struct Block {
    pub range: Range<u64>,
    /// The start of the function that holds it.
    function: u64,
    successors: Vec<u64>,
    has_computed_jump: bool,
    /// What it calls, jumps to or takes the address of.
    pub mentions: Vec<u64>,
}

pub struct Flow {
    /// By address.
    pub blocks: Vec<Block>,
    text: Option<Range<u64>>,
}

impl Flow {
    pub fn of(module: &Module) -> Self {
        let mut blocks = Vec::new();
        for code in &module.elf.code {
            let starts =
                Vec::from_iter(code::analyze(module, code).blocks.iter().map(|&at| code.address + u64::from(at)));
            let limits = starts.iter().copied().skip(1).chain([code.addresses().end]);
            blocks.extend(starts.iter().zip(limits).map(|(&start, limit)| read_block(module, code, start..limit)));
        }
        blocks.sort_by_key(|block| block.range.start);
        Self { blocks, text: module.elf.text.clone() }
    }

    pub fn index_of(&self, start: u64) -> Option<usize> {
        self.blocks.binary_search_by_key(&start, |block| block.range.start).ok()
    }

    /// The linker's stubs lie outside `.text`, and do not count.
    pub fn starts_function(&self, address: u64) -> bool {
        self.text.as_ref().is_none_or(|text| text.contains(&address))
            && self.index_of(address).is_some_and(|index| self.blocks[index].function == address)
    }

    /// The blocks that reached ones can lead to within their functions. What ran only before the snapshot is not among them.
    pub fn onward_from(&self, is_reached: impl Fn(u64) -> bool) -> Vec<usize> {
        let mut is_branched_to = vec![false; self.blocks.len()];
        let successors = |index: usize| self.blocks[index].successors.iter().filter_map(|&to| self.index_of(to));
        (0..self.blocks.len()).flat_map(successors).for_each(|index| is_branched_to[index] = true);
        let mut is_found = Vec::from_iter(self.blocks.iter().map(|block| is_reached(block.range.start)));
        let mut pending = Vec::from_iter((0..self.blocks.len()).filter(|&index| is_found[index]));
        while let Some(index) = pending.pop() {
            let Block { function, has_computed_jump, .. } = self.blocks[index];
            // The cases of a switch are the blocks that nothing else leads to.
            let first = self.index_of(function).filter(|_| has_computed_jump).unwrap_or(self.blocks.len());
            let own = (first + 1..self.blocks.len()).take_while(|&other| self.blocks[other].function == function);
            let onward = successors(index).filter(|&next| !self.starts_function(self.blocks[next].range.start));
            for next in onward.chain(own.filter(|&other| !is_branched_to[other])) {
                if !std::mem::replace(&mut is_found[next], true) {
                    pending.push(next);
                }
            }
        }
        (0..self.blocks.len()).filter(|&index| is_found[index]).collect()
    }
}

fn read_block(module: &Module, code: &Span, room: Range<u64>) -> Block {
    let function = module.function_at(room.start).unwrap_or(room.clone());
    let bytes = code.at(room.start..room.end.min(function.end)).unwrap_or_default();
    let mut block = Block { range: room.start..room.start, function: function.start, ..Block::default() };
    for instruction in Decoder::with_ip(64, bytes, room.start, DecoderOptions::NONE) {
        block.range.end = instruction.next_ip();
        let (target, flow) = (instruction.near_branch_target(), instruction.flow_control());
        block.mentions.extend((target != 0).then_some(target));
        if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
            block.mentions.push(instruction.ip_rel_memory_address());
        }
        if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
            block.successors.push(target);
        }
        block.has_computed_jump = flow == FlowControl::IndirectBranch;
        if block.has_computed_jump
            || matches!(flow, FlowControl::UnconditionalBranch | FlowControl::Return | FlowControl::Exception)
        {
            return block;
        }
    }
    block.successors.extend((block.range.end < function.end).then_some(block.range.end));
    block
}
