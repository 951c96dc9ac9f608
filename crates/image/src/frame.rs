//! One line of a stack trace.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A call on the stack. Inlined calls are frames of their own, and share their host's offsets.
///
/// The strings come from the target's files: escape them before printing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The file's name, without its folder.
    pub module: String,
    /// An address in the instruction, numbered as in the file, so that `addr2line` takes it.
    pub offset: u64,
    /// Where the function starts, numbered likewise; `offset` if the file does not say.
    pub function_offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Not the target's own code: libc, a sanitizer, a standard library, or no file at all.
    pub runtime: bool,
}

impl Frame {
    /// Names the function, also in a stripped file, alike for every address in it.
    pub fn name(&self) -> String {
        self.function.clone().unwrap_or_else(|| format!("{}+{:#x}", self.module, self.function_offset))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = &self.function {
            write!(f, "{function} ")?;
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}"),
            _ => write!(f, "({}+{:#x})", self.module, self.offset),
        }
    }
}
