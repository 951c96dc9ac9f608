//! A file of the target's own code, as a process has it loaded.

use std::ops::Range;
use std::path::PathBuf;

use crate::elf::Elf;

#[derive(Clone, Debug)]
pub struct CodeFile {
    pub path: PathBuf,
    /// Tells this build from others.
    pub build: String,
    pub mapped: Range<u64>,
    /// What loading added to the file's addresses.
    pub bias: u64,
}

/// The build id, or where the linker wrote none, a checksum of the code.
pub(crate) fn build_of(elf: &Elf) -> String {
    elf.build_id
        .clone()
        .unwrap_or_else(|| elf.code.iter().map(|code| format!("{:08x}", crc32fast::hash(code))).collect())
}
