//! Where blocks lie, and which of them a run reaches.

use ipcsnap_image::CodeFile;
use ipcsnap_sys::procfs;

use super::{Block, Snapshot, Trace};
use crate::Result;

impl Snapshot {
    /// In the receiver.
    pub fn address_of(&self, block: Block) -> Option<u64> {
        self.target.code.address_of(block)
    }

    pub fn code_files(&self) -> Vec<CodeFile> {
        self.target.modules.own_files()
    }

    /// A trace that traps only on `blocks`, and on those that are not covered.
    pub fn trace_among(&mut self, program: &[u8], blocks: &[Block]) -> Result<Trace> {
        self.target.code.arm_among_covered(blocks, true);
        let trace = self.play_aside(program);
        self.target.code.arm_among_covered(blocks, false);
        trace
    }

    /// The names of those that the last run loaded, if it has not been reset yet.
    pub fn late_libraries(&self) -> Vec<String> {
        let maps = procfs::maps(self.target.thread).unwrap_or_default();
        let late = maps.iter().filter(|map| map.executable && !self.target.modules.holds(map.start));
        let names = late.filter_map(|map| map.name.file_name()?.to_str());
        names.filter(|name| name.contains(".so") && !ipcsnap_image::is_runtime_library(name)).map(Into::into).collect()
    }
}
