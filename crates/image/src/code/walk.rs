//! Finding the instructions and blocks of one region.
//!
//! Hand-written assembly keeps tables among its code, and a breakpoint in a table silently changes
//! results. So the walk follows branches from known entries. It guesses at the bytes left over only
//! where something unseen must lead to them, a jump table or an exception, and keeps its guesses
//! only if all of them read as a compiler's output.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};

use super::regions::{Kind, Region};
use crate::elf::Span;

/// What is known of a byte.
const START: u8 = 1;
const INSIDE: u8 = 2;
const BLOCK: u8 = 4;

const INT3: u8 = 0xcc;
const LOCK: u8 = 0xf0;

struct NotCode;

/// Walks one region after another, and holds what it found in the last.
pub struct Walker<'a> {
    code: &'a Span,
    bytes: &'a [u8],
    decoder: Decoder<'a>,
    range: Range<u64>,
    marks: Vec<u8>,
    pending: Vec<u64>,
    /// An instruction reads from the region; an instruction takes an address in it.
    reads_itself: bool,
    points_at_itself: bool,
    /// Some jump may go through a table, to any instruction of the region.
    pub has_computed_jump: bool,
    /// Where its branches and calls lead in other regions.
    pub exits: Vec<u64>,
    pub system_calls: Vec<u64>,
}

impl<'a> Walker<'a> {
    pub fn new(code: &'a Span) -> Self {
        Self {
            code,
            bytes: code,
            decoder: Decoder::new(64, code, DecoderOptions::NONE),
            range: 0..0,
            marks: Vec::new(),
            pending: Vec::new(),
            reads_itself: false,
            points_at_itself: false,
            has_computed_jump: false,
            exits: Vec::new(),
            system_calls: Vec::new(),
        }
    }

    /// `entries` are the addresses in the region that other regions lead to.
    pub fn walk(&mut self, region: &Region, entries: &[u64]) {
        let mut outcome = self.follow_known(region, entries);
        if outcome.is_ok() && self.hides_code(region.kind) && self.guess(region.kind).is_err() {
            outcome = self.follow_known(region, entries);
        }
        if outcome.is_err() {
            self.clear(region);
        }
        self.system_calls.sort_unstable();
    }

    /// Appends the blocks, as offsets in the segment.
    pub fn blocks(&self, out: &mut Vec<u32>) {
        let first = self.offset(self.range.start);
        let starts = memchr::memchr_iter(START | BLOCK, &self.marks).map(|index| first + index);
        out.extend(starts.filter(|&offset| self.bytes[offset] != INT3).map(|offset| offset as u32));
    }

    pub fn is_block(&self, address: u64) -> bool {
        self.mark(address) & BLOCK != 0
    }

    pub fn instruction_at(&mut self, address: u64) -> Option<Instruction> {
        (self.mark(address) & START != 0).then(|| {
            self.seek(address);
            self.decoder.decode()
        })
    }

    /// The instruction that ends at `address`.
    pub fn instruction_before(&mut self, address: u64) -> Option<Instruction> {
        let start = (self.range.start..address).rev().find(|&byte| self.mark(byte) != INSIDE)?;
        self.instruction_at(start)
    }

    fn mark(&self, address: u64) -> u8 {
        self.marks.get(self.index(address)).copied().unwrap_or(0)
    }

    fn index(&self, address: u64) -> usize {
        address.wrapping_sub(self.range.start) as usize
    }

    fn offset(&self, address: u64) -> usize {
        (address - self.code.address) as usize
    }

    fn seek(&mut self, address: u64) {
        self.decoder.set_position(self.offset(address)).expect("regions lie within their segment");
        self.decoder.set_ip(address);
    }

    fn clear(&mut self, region: &Region) {
        self.range = region.range.clone();
        self.marks.clear();
        self.marks.resize(self.index(region.range.end), 0);
        self.pending.clear();
        self.exits.clear();
        self.system_calls.clear();
        (self.reads_itself, self.points_at_itself, self.has_computed_jump) = (false, false, false);
    }

    fn follow_known(&mut self, region: &Region, entries: &[u64]) -> Result<(), NotCode> {
        self.clear(region);
        match region.kind {
            Kind::Function { .. } => self.branch_to(region.range.start)?,
            Kind::Gap | Kind::Unlisted => {}
            Kind::SignalReturn => return Err(NotCode),
        }
        entries.iter().try_for_each(|&entry| self.branch_to(entry))?;
        self.follow(false)
    }

    fn hides_code(&self, kind: Kind) -> bool {
        match kind {
            Kind::Function { has_landing_pads } => has_landing_pads || self.has_computed_jump,
            Kind::Unlisted => true,
            Kind::Gap | Kind::SignalReturn => false,
        }
    }

    /// Takes for a block whatever follows the known code and is not padding.
    fn guess(&mut self, kind: Kind) -> Result<(), NotCode> {
        let mut index = 0;
        while let Some(skipped) = memchr::memchr(0, &self.marks[index..]) {
            let address = self.range.start + (index + skipped) as u64;
            self.seek(address);
            let instruction = self.decoder.decode();
            if !is_padding(&instruction) {
                self.branch_to(address)?;
                self.follow(true)?;
            }
            index = self.index(instruction.next_ip()).min(self.marks.len());
        }
        // Among many functions, an address taken is a function pointer. Within one, it is a table.
        let holds_data = self.reads_itself || (self.points_at_itself && kind != Kind::Unlisted);
        if holds_data { Err(NotCode) } else { Ok(()) }
    }

    fn branch_to(&mut self, target: u64) -> Result<(), NotCode> {
        let index = self.index(target);
        match self.marks.get_mut(index) {
            Some(&mut INSIDE) => return Err(NotCode),
            Some(mark) => {
                if *mark == 0 {
                    self.pending.push(target);
                }
                *mark |= BLOCK;
            }
            None if self.code.addresses().contains(&target) => self.exits.push(target),
            None => {}
        }
        Ok(())
    }

    fn follow(&mut self, guessing: bool) -> Result<(), NotCode> {
        let mut instruction = Instruction::default();
        while let Some(start) = self.pending.pop() {
            self.seek(start);
            while self.mark(self.decoder.ip()) & START == 0 {
                self.decoder.decode_out(&mut instruction);
                if instruction.is_invalid() || (guessing && !self.is_plausible(&instruction)) {
                    return Err(NotCode);
                }
                self.claim(&instruction)?;
                if !self.step(&instruction)? || instruction.next_ip() == self.range.end {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Marks the instruction's bytes, unless another reading has any of them.
    fn claim(&mut self, instruction: &Instruction) -> Result<(), NotCode> {
        let index = self.index(instruction.ip());
        let Some([first, rest @ ..]) = self.marks.get_mut(index..index + instruction.len()) else {
            return Err(NotCode);
        };
        let mut taken = *first & INSIDE;
        *first |= START;
        for mark in rest {
            taken |= std::mem::replace(mark, INSIDE);
        }
        if taken == 0 { Ok(()) } else { Err(NotCode) }
    }

    /// Notes where the instruction leads, and says whether that includes the next one.
    fn step(&mut self, instruction: &Instruction) -> Result<bool, NotCode> {
        if instruction.is_ip_rel_memory_operand() && self.range.contains(&instruction.ip_rel_memory_address()) {
            match instruction.mnemonic() {
                Mnemonic::Lea => self.points_at_itself |= instruction.ip_rel_memory_address() != self.range.start,
                _ => self.reads_itself = true,
            }
        }
        let flow = instruction.flow_control();
        if flow == FlowControl::Next {
            return Ok(instruction.code() != Code::Hlt);
        }
        let next = instruction.next_ip();
        if instruction.op0_kind() == OpKind::NearBranch64 {
            let target = instruction.near_branch_target();
            // Old C libraries jump over a `lock` prefix when they have one thread.
            let skips_lock = target == next + 1 && self.bytes.get(self.offset(next)) == Some(&LOCK);
            if !skips_lock {
                self.branch_to(target)?;
            }
        }
        match flow {
            FlowControl::ConditionalBranch if next < self.range.end => self.branch_to(next)?,
            FlowControl::IndirectBranch => self.has_computed_jump |= !instruction.is_ip_rel_memory_operand(),
            FlowControl::Call if instruction.code() == Code::Syscall => self.system_calls.push(instruction.ip()),
            _ => {}
        }
        Ok(!ends_flow(instruction))
    }

    /// Whether a compiler might have put this instruction here.
    fn is_plausible(&self, instruction: &Instruction) -> bool {
        let is_zeroes = self.bytes[self.offset(instruction.ip())..].starts_with(&[0, 0]);
        let is_exotic = (instruction.is_privileged() && instruction.code() != Code::Hlt)
            || matches!(instruction.mnemonic(), Mnemonic::Retf | Mnemonic::Iretd | Mnemonic::Int1 | Mnemonic::Enter)
            || matches!(instruction.code(), Code::Retnq_imm16);
        let leaves_segment = instruction.op0_kind() == OpKind::NearBranch64
            && !instruction.is_call_near()
            && !self.code.addresses().contains(&instruction.near_branch_target());
        let runs_off_the_end = instruction.next_ip() == self.range.end
            && instruction.flow_control() == FlowControl::Next
            && instruction.code() != Code::Hlt
            && !is_padding(instruction);
        !(is_zeroes || is_exotic || leaves_segment || runs_off_the_end)
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn ends_flow(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
        || instruction.code() == Code::Int3
}
