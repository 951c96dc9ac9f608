//! Reading a segment's machine code for basic blocks and system calls.

mod regions;
mod walk;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use memchr::memmem;

use self::regions::{Kind, Region};
use self::walk::Walker;
use crate::call_site::{CallSite, SYSCALL};
use crate::elf::Span;
use crate::module::Module;
use crate::unwind_table::position;

/// The reach of a short branch, plus that of a patch.
const NEARBY: u64 = 128 + 32;

/// Offsets count from the start of the file's segment, and are sorted.
pub struct Analysis {
    pub blocks: Vec<u32>,
    pub calls: Vec<CallSite>,
}

pub fn analyze(module: &Module, code: &Span) -> Analysis {
    let mut regions = regions::regions(module, code);
    if module.runtime {
        keep_near_system_calls(&mut regions, code);
    }
    let mut survey = Survey::new(code, &regions);
    let mut due: BTreeSet<usize> = (0..regions.len()).filter(|&index| regions[index].kind != Kind::Gap).collect();
    while !due.is_empty() {
        due.into_iter().for_each(|index| survey.walk(index));
        due = survey.take_new_entries();
    }

    let wanted = if module.runtime { &[][..] } else { &survey.blocks_of };
    let blocks = wanted.iter().flat_map(|range| &survey.blocks[range.clone()]).copied().collect();
    let mut calls = survey.calls.into_values().flatten().collect();
    windows::drop_entered(&mut calls, code);
    Analysis { blocks, calls }
}

fn keep_near_system_calls(regions: &mut Vec<Region>, code: &Span) {
    let found: Vec<u64> = memmem::find_iter(code, &SYSCALL).map(|offset| code.address + offset as u64).collect();
    regions.retain(|Region { range, .. }| {
        let first = found.partition_point(|&address| address + NEARBY < range.start);
        found.get(first).is_some_and(|&address| address < range.end + NEARBY)
    });
}

/// The results so far. A region is walked again when another turns out to lead into its middle.
struct Survey<'a> {
    code: &'a Span,
    regions: &'a [Region],
    walker: Walker<'a>,
    /// A bit for each byte of the segment: most exits are calls, and this dismisses them quickly.
    function_starts: Vec<u64>,
    exits: Vec<u64>,
    blocks: Vec<u32>,
    /// By region: its part of `blocks`, its entries, and its sites.
    blocks_of: Vec<Range<usize>>,
    entries: BTreeMap<usize, Vec<u64>>,
    calls: BTreeMap<usize, Vec<CallSite>>,
}

impl<'a> Survey<'a> {
    fn new(code: &'a Span, regions: &'a [Region]) -> Self {
        let mut function_starts = vec![0; code.len().div_ceil(64)];
        for region in regions.iter().filter(|region| matches!(region.kind, Kind::Function { .. })) {
            let (word, bit) = bit_of(region.range.start - code.address);
            function_starts[word] |= bit;
        }
        Self {
            code,
            regions,
            walker: Walker::new(code),
            function_starts,
            exits: Vec::new(),
            blocks: Vec::new(),
            blocks_of: vec![0..0; regions.len()],
            entries: BTreeMap::new(),
            calls: BTreeMap::new(),
        }
    }

    fn walk(&mut self, index: usize) {
        self.walker.walk(&self.regions[index], self.entries.get(&index).map_or(&[], Vec::as_slice));
        let first = self.blocks.len();
        self.walker.blocks(&mut self.blocks);
        self.blocks_of[index] = first..self.blocks.len();
        self.exits.extend(self.walker.exits.iter().filter(|&&exit| {
            let (word, bit) = bit_of(exit - self.code.address);
            self.function_starts[word] & bit == 0
        }));
        if self.walker.system_calls.is_empty() {
            self.calls.remove(&index);
        } else {
            self.calls.insert(index, windows::call_sites(&mut self.walker, self.code));
        }
    }

    /// Turns the exits that lead to no known block into entries, and returns their regions.
    fn take_new_entries(&mut self) -> BTreeSet<usize> {
        self.exits.sort_unstable();
        self.exits.dedup();
        let mut due = BTreeSet::new();
        for exit in self.exits.drain(..) {
            let Some(index) = position(self.regions, exit, |region| &region.range) else { continue };
            let blocks = &self.blocks[self.blocks_of[index].clone()];
            if blocks.binary_search(&((exit - self.code.address) as u32)).is_err() {
                let entries = self.entries.entry(index).or_default();
                if let Err(place) = entries.binary_search(&exit) {
                    entries.insert(place, exit);
                    due.insert(index);
                }
            }
        }
        due
    }
}

fn bit_of(offset: u64) -> (usize, u64) {
    ((offset / 64) as usize, 1 << (offset % 64))
}
