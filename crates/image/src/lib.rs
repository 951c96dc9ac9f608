//! ELF files for ipcsnap: blocks, patches, symbols and unwinding.
//!
//! [`Modules`] is the way in. It reads files only: the caller reads and writes the process.

mod access;
mod call_site;
mod code;
mod code_file;
mod comparison;
mod coverage;
mod debug_file;
mod elf;
mod frame;
mod module;
mod modules;
mod name_table;
mod panics;
mod patch;
mod runtime;
mod segment;
mod symbols;
mod untabled;
mod unwind;
mod unwind_table;

pub use access::Access;
pub use call_site::CallSite;
pub use code_file::CodeFile;
pub use comparison::{Comparison, Stub, Test};
pub use coverage::{FileCoverage, FunctionCoverage, Lead, coverage_of};
pub use frame::Frame;
pub use modules::{Mapping, Modules};
pub use name_table::NameTable;
pub use patch::Patched;
pub use runtime::is_library as is_runtime_library;
pub use segment::Segment;
pub use unwind::{MAX_DEPTH, Registers};
