//! The target's code, with its system calls patched and its breakpoints.
//!
//! It is copied to shared memory, which the target then maps in place of its files. So the engine
//! and the agent arm and disarm a breakpoint with a plain store, while the target still cannot
//! write to its code, and a reset never has to look at it.

use std::collections::BTreeMap;
use std::ops::Range;

use ipcsnap_agent::abi::counts;
use ipcsnap_agent::abi::layout::TEXT;
use ipcsnap_agent::abi::sancov::Routines;
use ipcsnap_agent::abi::setup::{Segment as Piece, Text};
use ipcsnap_image::{Modules, Patched};
use ipcsnap_sys::PAGE_SIZE;
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::procfs::Map;
use ipcsnap_sys::shared::SharedMemory;

use super::options::Coverage;
use super::probes::{self, Probes, Room, Site};
use crate::error::Doing;
use crate::{Error, Result};

const NOT_INSTRUMENTED: &str = "`--coverage sancov` finds no SanitizerCoverage in the receiver or its libraries at the \
    snapshot; build them with `ipcsnap cc`, `ipcsnap c++` or `ipcsnap cargo`, or leave the option out";
const INT3: u8 = 0xcc;
/// The usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 1 << 16;

/// A basic block, or an edge with the bucket of its hit count. Its index is the same on every launch of the same files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block(u32);

impl Block {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn is_count(self) -> bool {
        self.tally_and_ceiling().is_some()
    }

    /// Itself, and for a count the lower buckets, which it makes old too.
    pub fn and_lower(self) -> impl Iterator<Item = Self> {
        (counts::lowest_like(self.0)..=self.0).map(Self)
    }

    pub(super) fn tally_and_ceiling(self) -> Option<(usize, u8)> {
        counts::tally_and_ceiling(self.0)
    }
}

pub(super) struct Code {
    pub memory: SharedMemory,
    pub layout: Text,
    pub probes: Probes,
    patches: Vec<Patched>,
    /// By block: where it is in `memory`, the byte that belongs there, and whether it is covered.
    offsets: Vec<u32>,
    originals: Vec<u8>,
    is_covered: Vec<bool>,
    covered: Vec<Block>,
}

/// What is to be done to the code.
pub(super) struct Plan<'a> {
    pub maps: &'a [Map],
    pub coverage: Coverage,
    pub counting: Routines,
    pub catches_panics: bool,
    pub agent_entry: u64,
    /// Where the threads are stopped.
    pub stopped_at: &'a [u64],
}

/// Takes the top of the nearest gap below `address`: above it the heap may be about to grow.
fn take_gap_below(taken: &mut Vec<Range<u64>>, address: u64, size: u64) -> Option<u64> {
    let below = |index: usize| index.checked_sub(1).map_or(LOWEST_ADDRESS, |index| taken[index].end);
    let last = taken.partition_point(|range| range.start <= address);
    let index = (0..last).rev().find(|&index| below(index) + size <= taken[index].start)?;
    let start = taken[index].start - size;
    taken.insert(index, start..start + size);
    Some(start)
}

impl Code {
    pub fn prepare(process: Memory, modules: &Modules, plan: &Plan) -> Result<Self> {
        let panic_sites = if plan.catches_panics { modules.panic_sites() } else { Vec::new() };
        let counts = matches!(plan.coverage, Coverage::Auto | Coverage::Sancov);
        let (instrumented, redirections) = if counts { modules.sancov(plan.counting) } else { Default::default() };
        if plan.coverage == Coverage::Sancov && instrumented.is_empty() {
            return Err(Error::Launch(NOT_INSTRUMENTED.into()));
        }
        let redirections = BTreeMap::from_iter(redirections);
        let mut segments = modules.plan();
        segments.retain_mut(|segment| {
            let start = segment.start;
            let is_free = |address| {
                let below = redirections.range(..=address).next_back();
                !panic_sites.contains(&address) && below.is_none_or(|(at, bytes)| at + bytes.len() as u64 <= address)
            };
            segment.blocks.retain(|&offset| plan.coverage != Coverage::None && is_free(start + u64::from(offset)));
            let is_redirected = redirections.range(start..segment.end).next().is_some();
            let is_plain =
                plan.maps.iter().any(|map| map.start == start && map.readable && !map.writable && !map.shared);
            let has_panics = panic_sites.iter().any(|site| (start..segment.end).contains(site));
            is_plain && (has_panics || is_redirected || !segment.blocks.is_empty() || !segment.calls.is_empty())
        });
        let stubs_size = |segment: &ipcsnap_image::Segment| {
            let for_probes = if segment.blocks.is_empty() { 0 } else { probes::room_for(segment.end - segment.start) };
            (segment.stubs_size() as u64 + for_probes).next_multiple_of(PAGE_SIZE)
        };
        let table: u64 = segments.iter().map(|segment| segment.end - segment.start + stubs_size(segment)).sum();
        let size = table + segments.iter().map(|segment| 5 * segment.blocks.len() as u64).sum::<u64>() + 1;
        if size > TEXT.end - TEXT.start {
            let gib = (TEXT.end - TEXT.start) >> 30;
            return Err(Error::Launch(format!("the receiver has more than {gib} GiB of code; try --coverage none")));
        }
        let mut code = Self {
            memory: SharedMemory::new("ipcsnap-code", size.next_multiple_of(PAGE_SIZE) as usize)
                .doing("make shared memory")?,
            layout: Text {
                segments: Vec::new(),
                table,
                count: 0,
                panic_sites,
                instrumented: counts.then_some(instrumented),
            },
            probes: Probes::default(),
            patches: Vec::new(),
            offsets: Vec::new(),
            originals: Vec::new(),
            is_covered: Vec::new(),
            covered: Vec::new(),
        };
        let (mut taken, mut offset): (Vec<_>, _) = (plan.maps.iter().map(|map| map.start..map.end).collect(), 0);
        for segment in &segments {
            let (length, stubs_size) = (segment.end - segment.start, stubs_size(segment));
            let (text, stubs) = code.memory.bytes_mut()[offset as usize..].split_at_mut(length as usize);
            process.read(segment.start, text).doing("read the receiver's code")?;
            for (address, bytes) in redirections.range(segment.start..segment.end) {
                text[(address - segment.start) as usize..][..bytes.len()].copy_from_slice(bytes);
            }
            code.layout.segments.push(Piece { start: segment.start, end: segment.end, offset });
            if let Some(start) = take_gap_below(&mut taken, segment.start, stubs_size) {
                let patched = segment.patch(text, start, plan.agent_entry, plan.stopped_at);
                stubs[..patched.stubs.len()].copy_from_slice(&patched.stubs);
                code.layout.segments.push(Piece { start, end: start + stubs_size, offset: offset + length });
                let used = patched.stubs.len() as u64;
                code.probes.rooms.push(Room {
                    code: segment.start..segment.end,
                    code_offset: offset,
                    entry_slot: start,
                    free: start + used..start + stubs_size,
                    free_offset: offset + length + used,
                });
                code.patches.push(patched);
            }
            for &block in &segment.blocks {
                code.offsets.push(offset as u32 + block);
                code.originals.push(std::mem::replace(&mut text[block as usize], INT3));
            }
            for site in code.layout.panic_sites.iter().filter(|site| (segment.start..segment.end).contains(site)) {
                text[(site - segment.start) as usize] = INT3;
            }
            offset += length + stubs_size;
        }
        code.publish_table();
        Ok(code)
    }

    fn publish_table(&mut self) {
        let (offsets, originals) =
            self.memory.bytes_mut()[self.layout.table as usize..].split_at_mut(4 * self.offsets.len());
        offsets.as_chunks_mut().0.iter_mut().zip(&self.offsets).for_each(|(to, offset)| *to = offset.to_le_bytes());
        originals[..self.originals.len()].copy_from_slice(&self.originals);
        self.layout.count = self.offsets.len() as u32;
        self.is_covered = vec![false; self.offsets.len()];
    }

    pub fn block_count(&self) -> usize {
        self.offsets.len()
    }

    pub fn resume_address(&self, original: u64) -> u64 {
        self.patches.iter().fold(original, |address, patched| patched.resume_address(address))
    }

    pub fn original_address(&self, address: u64) -> u64 {
        self.patches.iter().find_map(|patched| patched.original_address(address)).unwrap_or(address)
    }

    /// Where the pieces of code begin that hold any of `blocks`.
    pub fn pieces_with(&self, blocks: &[Block]) -> impl Iterator<Item = u64> {
        let holds_one = |piece: &&Piece| {
            let mut offsets = blocks.iter().filter_map(|block| self.offsets.get(block.index()));
            offsets.any(|&offset| u64::from(offset).wrapping_sub(piece.offset) < piece.end - piece.start)
        };
        self.layout.segments.iter().filter(holds_one).map(|piece| piece.start)
    }

    /// The comparisons in those of `blocks` that are covered.
    pub fn sites_in(&mut self, blocks: &[Block], modules: &Modules) -> Vec<Site> {
        let mut sites = Vec::new();
        for &block in blocks.iter().filter(|block| self.is_covered.get(block.index()) == Some(&true)) {
            let end = self.offsets.get(block.index() + 1).map_or(self.layout.table, |&next| next.into());
            let offsets = self.offsets[block.index()].into()..end;
            sites.extend(self.probes.sites_in(block, offsets, modules, self.memory.bytes_mut()));
        }
        sites
    }

    fn set(&mut self, block: Block, armed: bool) {
        let byte = if armed { INT3 } else { self.originals[block.index()] };
        self.memory.bytes_mut()[self.offsets[block.index()] as usize] = byte;
    }

    /// The blocks that the agent says it has hit and disarmed, in order. Those not covered are armed again.
    pub fn take_hits(&mut self, hits: &[u32]) -> Vec<Block> {
        let mut blocks: Vec<Block> = hits
            .iter()
            .map(|&hit| Block(hit))
            .filter(|block| block.is_count() || block.index() < self.offsets.len())
            .collect();
        blocks.sort_unstable();
        blocks.dedup();
        for &block in blocks.iter().take_while(|block| !block.is_count()) {
            self.set(block, !self.is_covered[block.index()]);
        }
        blocks
    }

    pub fn cover(&mut self, blocks: &[Block]) {
        for &block in blocks {
            if self.is_covered.get_mut(block.index()).is_some_and(|covered| !std::mem::replace(covered, true)) {
                self.covered.push(block);
                self.set(block, false);
            }
        }
    }

    pub fn address_of(&self, block: Block) -> Option<u64> {
        let (offset, pieces) = (u64::from(*self.offsets.get(block.index())?), &self.layout.segments);
        let piece = pieces.get(pieces.partition_point(|piece| piece.offset <= offset).checked_sub(1)?)?;
        Some(piece.start + offset - piece.offset)
    }

    /// Arms those of `blocks` that are covered, or disarms them again.
    pub fn arm_among_covered(&mut self, blocks: &[Block], armed: bool) {
        for &block in blocks {
            if block.index() < self.offsets.len() && self.is_covered[block.index()] {
                self.set(block, armed);
            }
        }
    }

    /// Arms the covered blocks for a trace, or disarms them after it.
    pub fn arm_covered(&mut self, armed: bool) {
        (0..self.covered.len()).for_each(|index| self.set(self.covered[index], armed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stubs_go_in_the_nearest_gap_below_that_has_room() {
        let mut taken = vec![0x40_0000..0x41_0000, 0x41_1000..0x42_0000, 0x42_0000..0x43_0000];
        assert_eq!(take_gap_below(&mut taken, 0x42_0000, 0x1000), Some(0x41_0000));
        assert_eq!(take_gap_below(&mut taken, 0x42_0000, 0x1000), Some(0x3f_f000));
        assert_eq!(take_gap_below(&mut taken, 0x42_0000, 0x40_0000), None);
    }
}
