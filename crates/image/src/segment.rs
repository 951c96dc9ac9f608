//! The plan for one executable mapping.

use std::ops::Range;

use crate::call_site::CallSite;
use crate::code::Analysis;
use crate::module::Module;

#[derive(Clone, Debug)]
pub struct Segment {
    pub start: u64,
    pub end: u64,
    /// The file's name, without its folder.
    pub module: String,
    /// In hexadecimal.
    pub build_id: Option<String>,
    /// libc and its kin, whose blocks say nothing about the target.
    pub runtime: bool,
    /// Where basic blocks start, as sorted offsets from `start`; empty if `runtime`. A breakpoint is
    /// safe on each, before or after [`Segment::patch`].
    pub blocks: Vec<u32>,
    /// The system calls that can be patched, by address.
    pub calls: Vec<CallSite>,
}

impl Segment {
    /// `origin` is the address in the process that the offsets of `analysis` count from.
    pub(crate) fn new(module: &Module, mapped: Range<u64>, origin: u64, analysis: Analysis) -> Self {
        let Analysis { mut blocks, mut calls } = analysis;
        // Moves an offset to count from the mapping, which may hold only part of the file's segment.
        let rebase = |offset: &mut u32, length: usize| {
            let moved = origin.wrapping_add(u64::from(*offset)).wrapping_sub(mapped.start);
            let inside = moved.saturating_add(length as u64) <= mapped.end - mapped.start;
            u32::try_from(moved).map(|moved| *offset = moved).is_ok() && inside
        };
        blocks.retain_mut(|block| rebase(block, 1));
        calls.retain_mut(|call| rebase(&mut call.offset, call.code.len()));
        Self {
            start: mapped.start,
            end: mapped.end,
            module: module.name.clone(),
            build_id: module.elf.build_id.clone(),
            runtime: module.runtime,
            blocks,
            calls,
        }
    }
}
