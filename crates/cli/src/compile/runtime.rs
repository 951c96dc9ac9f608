//! The callbacks that an instrumented file needs in order to link and to run on its own. They do nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ipcsnap_engine::{FAR_JUMP_BYTES, TRACE_PC_SECTION};
use tempfile::TempDir;

use super::compiler::Compiler;

/// An object file, which lasts for one link.
pub struct Runtime {
    path: PathBuf,
    _folder: TempDir,
}

/// Weak and hidden: each library has its own, so it loads into any program and exports nothing new.
fn callback(name: &str, section: &str) -> String {
    format!(
        ".section {section},\"ax\",@progbits\n.weak {name}\n.hidden {name}\n.type {name},@function\n\
         {name}: ret\n.skip {FAR_JUMP_BYTES}, 0xcc\n.size {name}, . - {name}\n"
    )
}

impl Runtime {
    pub fn get(compiler: &Compiler) -> Result<Self> {
        let no_room = "cannot write a temporary file; set TMPDIR to a folder that can be written";
        let folder = TempDir::with_prefix("ipcsnap-").context(no_room)?;
        // With the usual suffix, libtool and CMake would take it for part of the compiler, and name it in later links.
        let (source, path) = (folder.path().join("runtime.s"), folder.path().join("runtime"));
        let text = [
            callback("__sanitizer_cov_trace_pc", TRACE_PC_SECTION),
            callback("__sanitizer_cov_8bit_counters_init", ".text"),
            ".section .note.GNU-stack,\"\",@progbits\n.file \"ipcsnap\"\n".into(),
        ];
        std::fs::write(&source, text.concat()).context(no_room)?;
        compiler.output(|command| command.args(["-w", "-c"]).arg(&source).arg("-o").arg(&path))?;
        Ok(Self { path, _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
