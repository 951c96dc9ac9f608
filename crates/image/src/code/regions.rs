//! Cutting a segment into functions and the gaps between them.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Register};

use crate::elf::{Elf, Span};
use crate::module::Module;
use crate::unwind_table::position;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Code starts at its first byte.
    Function { has_landing_pads: bool },
    /// Padding, data or unlisted functions: code only where other code leads into it.
    Gap,
    /// A gap in a program built without unwind tables, and so most likely full of functions.
    Unlisted,
    /// Not to be touched.
    SignalReturn,
}

pub struct Region {
    pub range: Range<u64>,
    pub kind: Kind,
}

/// Sorted and disjoint, and all within `code`.
pub fn regions(module: &Module, code: &Span) -> Vec<Region> {
    let listed = module.functions().iter().map(|function| Region {
        range: function.range.clone(),
        kind: match function.is_signal_return {
            true => Kind::SignalReturn,
            false => Kind::Function { has_landing_pads: function.has_landing_pads },
        },
    });
    let named = (module.symbols().iter())
        .filter(|symbol| position(module.functions(), symbol.range.start, |function| &function.range).is_none())
        .map(|symbol| Region { range: symbol.range.clone(), kind: Kind::Function { has_landing_pads: false } });
    let mut regions: Vec<Region> = listed.chain(named).filter(|it| code.at(it.range.clone()).is_some()).collect();
    regions.sort_by_key(|region| region.range.start);
    regions.dedup_by(|next, kept| next.range.start < kept.range.end);

    if let Some(text) = module.elf.text.clone().filter(|text| code.at(text.clone()).is_some()) {
        let gaps = gaps(&regions, text.clone());
        let mostly_gaps = gaps.iter().map(|gap| gap.end - gap.start).sum::<u64>() > (text.end - text.start) / 2;
        let main = main_address(&module.elf);
        regions.extend(gaps.into_iter().map(|range| {
            let unlisted = !module.elf.has_symtab && (mostly_gaps || main.is_some_and(|main| range.contains(&main)));
            Region { range, kind: if unlisted { Kind::Unlisted } else { Kind::Gap } }
        }));
        regions.sort_by_key(|region| region.range.start);
    }
    regions
}

fn gaps(regions: &[Region], text: Range<u64>) -> Vec<Range<u64>> {
    let starts = [text.start].into_iter().chain(regions.iter().map(|region| region.range.end));
    let ends = regions.iter().map(|region| region.range.start).chain([text.end]);
    starts
        .zip(ends)
        .map(|(start, end)| start.max(text.start)..end.min(text.end))
        .filter(|gap| !gap.is_empty())
        .collect()
}

/// The first argument that the entry point passes to `__libc_start_main`.
fn main_address(elf: &Elf) -> Option<u64> {
    const START_UP_BYTES: u64 = 48;
    let bytes = elf.code_at(elf.entry..elf.entry.checked_add(START_UP_BYTES)?)?;
    (Decoder::with_ip(64, bytes, elf.entry, DecoderOptions::NONE).into_iter())
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next)
        .filter(|instruction| matches!(instruction.op0_register(), Register::RDI | Register::EDI))
        .find_map(|instruction| match instruction.code() {
            Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
            Code::Mov_rm64_imm32 | Code::Mov_r32_imm32 => Some(instruction.immediate(1)),
            _ => None,
        })
}
