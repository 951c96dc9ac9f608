//! The agent's ELF file, laid out and relocated for its place in the target.

use ipcsnap_agent::abi::layout::IMAGE;
use ipcsnap_agent::abi::sancov::Routines;
use ipcsnap_sys::PAGE_SIZE;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol};

/// A `syscall` instruction that the launch's filter lets through, in the image's last page.
pub(super) const GATEWAY: u64 = IMAGE.end - PAGE_SIZE;

pub(super) struct AgentImage {
    /// From the start of [`IMAGE`], in whole pages.
    pub bytes: Vec<u8>,
    /// The pages from here on are data; those before are code and constants.
    pub data_start: u64,
    pub start: u64,
    /// Where patched call sites jump to.
    pub system_call: u64,
    pub counting: Routines,
}

impl AgentImage {
    /// The file is part of this program, so a fault in it is a fault of the build.
    pub fn load() -> Self {
        let file = ElfFile64::<Endianness>::parse(ipcsnap_agent::IMAGE).expect("the agent is an ELF file");
        let (mut bytes, mut data_start) = (Vec::new(), u64::MAX);
        for segment in file.segments() {
            let (start, data) = (segment.address() as usize, segment.data().expect("a segment's bytes"));
            bytes.resize((segment.address() + segment.size()).next_multiple_of(PAGE_SIZE) as usize, 0);
            bytes[start..][..data.len()].copy_from_slice(data);
            if segment.permissions().writable() {
                data_start = data_start.min(segment.address() / PAGE_SIZE * PAGE_SIZE);
            }
        }
        // A static program has relative relocations only.
        for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let address = IMAGE.start.wrapping_add_signed(relocation.addend());
            bytes[offset as usize..][..8].copy_from_slice(&address.to_le_bytes());
        }
        let entry = |name| IMAGE.start + file.symbol_by_name(name).expect("an entry of the agent").address();
        let (system_call, counting) = (entry("ipcsnap_system_call"), ["ipcsnap_guard", "ipcsnap_trace_pc"].map(entry));
        Self { bytes, data_start, start: IMAGE.start + file.entry(), system_call, counting }
    }
}
