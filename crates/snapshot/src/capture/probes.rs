//! Probes on the comparisons of covered blocks. Their stubs are written when first needed.

use std::collections::HashMap;
use std::ops::Range;

use ipcsnap_agent::abi::probe::{Operand, Probe, Samples};
pub use ipcsnap_image::Test;
use ipcsnap_image::{Comparison, Modules};

use super::code::Block;

/// In a run's cost, this many jumps to the agent count as much as a system call with the code around it.
const JUMPS_PER_CALL: u64 = 4;

/// A comparison in the target's code. It is the same on every launch of the same files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    block: Block,
    number: u32,
}

/// One execution of a comparison.
#[derive(Clone, Debug)]
pub struct Compared {
    pub site: Site,
    pub test: Test,
    /// How many messages had been sent.
    pub message: u32,
    pub operands: Operands,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operands {
    /// `width` is in bytes. If `is_constant`, the second is written in the code.
    Integers { values: [u64; 2], width: u8, is_constant: bool },
    /// What two pointers lead to, and the call's third argument.
    Memory { bytes: [Box<[u8]>; 2], count: u64 },
}

/// What the probes saw in one run.
#[derive(Debug, Default)]
pub struct Comparisons {
    pub list: Vec<Compared>,
    /// Counted as a run's is, with the probes' own work.
    pub cost: u64,
}

/// Room for the stubs of one piece of code, and where both lie in the shared memory.
pub(super) struct Room {
    pub code: Range<u64>,
    pub code_offset: u64,
    /// It holds the address of the agent.
    pub entry_slot: u64,
    pub free: Range<u64>,
    pub free_offset: u64,
}

#[derive(Default)]
pub(super) struct Probes {
    pub rooms: Vec<Room>,
    planned: HashMap<Block, Vec<(Probe, Test)>>,
}

/// Room for a stub at nearly every comparison of a small program, and for 300,000 of a large one's.
pub(super) fn room_for(code_size: u64) -> u64 {
    (2 * code_size).min(16 << 20)
}

impl Room {
    fn place(&mut self, comparison: &Comparison, memory: &mut [u8]) -> Option<Probe> {
        let offset = self.code_offset + comparison.address - self.code.start;
        // A system call's patch may be there already.
        memory[offset as usize..].starts_with(&comparison.code).then_some(())?;
        let stub = comparison.stub(self.free.start, self.entry_slot)?;
        let length = Some(stub.bytes.len() as u64).filter(|length| self.free.start + length <= self.free.end)?;
        memory[self.free_offset as usize..][..stub.bytes.len()].copy_from_slice(&stub.bytes);
        self.free.start += length;
        self.free_offset += length;
        let Comparison { address, operands, width, .. } = *comparison;
        Some(Probe { address, resume: stub.resume, offset: offset as u32, patch: stub.patch, operands, width })
    }
}

impl Probes {
    /// `block` lies at `offsets` in `memory`, and must be disarmed.
    pub fn sites_in(
        &mut self,
        block: Block,
        offsets: Range<u64>,
        modules: &Modules,
        memory: &mut [u8],
    ) -> impl Iterator<Item = Site> + use<> {
        let plan = || {
            let holds =
                |room: &&mut Room| offsets.start.wrapping_sub(room.code_offset) < room.code.end - room.code.start;
            let Some(room) = self.rooms.iter_mut().find(holds) else { return Vec::new() };
            let address = |offset: u64| room.code.end.min(room.code.start + offset - room.code_offset);
            let comparisons = modules.comparisons(address(offsets.start)..address(offsets.end));
            comparisons.iter().filter_map(|one| Some((room.place(one, memory)?, one.test))).collect()
        };
        let count = self.planned.entry(block).or_insert_with(plan).len() as u32;
        (0..count).map(move |number| Site { block, number })
    }

    pub fn get(&self, site: Site) -> Option<(Site, Probe, Test)> {
        self.planned.get(&site.block)?.get(site.number as usize).map(|&(probe, test)| (site, probe, test))
    }
}

impl Site {
    pub fn block(self) -> Block {
        self.block
    }
}

/// `armed` is what the agent was given. Samples that make no sense are passed over.
pub(super) fn read(armed: &[(Site, Probe, Test)], samples: &Samples) -> Comparisons {
    let list = samples.list.iter().filter_map(|sample| {
        let &(site, Probe { width, operands, .. }, test) = armed.get(sample.probe as usize)?;
        let operands = match (test, sample.values) {
            (Test::Integers { .. } | Test::Switch { .. }, values) => {
                Operands::Integers { values, width, is_constant: matches!(operands[1], Operand::Constant { .. }) }
            }
            (Test::Vectors | Test::Call, [start, third]) => {
                let width = usize::from(width);
                let (left, right) = samples.bytes.get(start as usize..)?.get(..2 * width)?.split_at(width);
                Operands::Memory {
                    bytes: [left.into(), right.into()],
                    count: if test == Test::Call { third } else { width as u64 },
                }
            }
        };
        Some(Compared { site, test, message: sample.message, operands })
    });
    Comparisons { list: list.collect(), cost: samples.calls.saturating_add(samples.work / JUMPS_PER_CALL) }
}
