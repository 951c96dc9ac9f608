//! One ELF file, with its tables read when first needed.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::Loader;

use crate::elf::Elf;
use crate::frame::Frame;
use crate::symbols::{self, Symbol};
use crate::unwind_table::{self, Function, position};
use crate::{debug_file, panics, runtime};

pub struct Module {
    pub name: String,
    pub elf: Elf,
    pub runtime: bool,
    pub path: PathBuf,
    functions: OnceCell<Vec<Function>>,
    symbols: OnceCell<Vec<Symbol>>,
    debug_file: OnceCell<Option<DebugFile>>,
    dwarf: OnceCell<Option<Loader>>,
    panic_sites: OnceCell<Vec<u64>>,
    is_rust: OnceCell<bool>,
}

/// It gives names and lines only, so that blocks are the same with it and without.
struct DebugFile {
    path: PathBuf,
    elf: Elf,
    symbols: Vec<Symbol>,
}

impl Module {
    pub fn open(name: &str, path: &Path) -> Option<Self> {
        Some(Self {
            name: name.to_owned(),
            elf: Elf::open(path)?,
            runtime: runtime::is_library(name),
            path: path.to_owned(),
            functions: OnceCell::new(),
            symbols: OnceCell::new(),
            debug_file: OnceCell::new(),
            dwarf: OnceCell::new(),
            panic_sites: OnceCell::new(),
            is_rust: OnceCell::new(),
        })
    }

    pub fn functions(&self) -> &[Function] {
        self.functions.get_or_init(|| unwind_table::functions(&self.elf))
    }

    pub fn symbols(&self) -> &[Symbol] {
        self.symbols.get_or_init(|| symbols::functions(&self.elf))
    }

    pub fn panic_sites(&self) -> &[u64] {
        self.panic_sites.get_or_init(|| if self.is_rust() { panics::sites(self) } else { Vec::new() })
    }

    pub fn is_rust(&self) -> bool {
        *self.is_rust.get_or_init(|| panics::has_rust_runtime(&self.elf))
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let listed = position(self.functions(), address, |function| &function.range);
        let range = listed.map(|index| &self.functions()[index].range);
        range.or_else(|| Some(&self.symbol_at(address)?.range)).cloned()
    }

    fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        position(self.symbols(), address, |symbol| &symbol.range).map(|index| &self.symbols()[index])
    }

    fn debug_file(&self) -> Option<&DebugFile> {
        // That of the C library is large, and its frames do not tell one bug from another.
        let find = || {
            let (path, elf) =
                (!self.elf.has_dwarf && !self.runtime).then(|| debug_file::find(&self.elf, &self.path))??;
            Some(DebugFile { symbols: symbols::functions(&elf), path, elf })
        };
        self.debug_file.get_or_init(find).as_ref()
    }

    fn raw_name_at(&self, address: u64) -> Option<&[u8]> {
        self.symbol_at(address).map(|symbol| symbol.raw_name(&self.elf)).or_else(|| {
            let DebugFile { elf, symbols, .. } = self.debug_file()?;
            Some(symbols[position(symbols, address, |symbol| &symbol.range)?].raw_name(elf))
        })
    }

    /// The calls inlined at `address`, innermost first, and then the function that holds them.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let bare = Frame {
            module: self.name.clone(),
            offset: address,
            function_offset: self.function_at(address).map_or(address, |function| function.start),
            ..Frame::default()
        };
        let mut frames = self.source_frames(&bare);
        if frames.is_empty() {
            frames.push(bare);
        }
        // The symbol has the full path where line tables alone have only its last part.
        if let (Some(host), Some(name)) = (frames.last_mut(), self.raw_name_at(address)) {
            host.function = Some(symbols::readable(&String::from_utf8_lossy(name)));
        }
        for frame in &mut frames {
            frame.runtime = self.runtime
                || frame.function.as_deref().is_some_and(runtime::is_function)
                || frame.file.as_deref().is_some_and(runtime::is_source);
        }
        frames
    }

    pub fn dwarf(&self) -> Option<&Loader> {
        let (elf, path) = self.debug_file().map_or((&self.elf, &self.path), |file| (&file.elf, &file.path));
        self.dwarf.get_or_init(|| elf.has_dwarf.then(|| Loader::new(path).ok()).flatten()).as_ref()
    }

    fn source_frames(&self, bare: &Frame) -> Vec<Frame> {
        let Some(Ok(mut calls)) = self.dwarf().map(|dwarf| dwarf.find_frames(bare.offset)) else {
            return Vec::new();
        };
        std::iter::from_fn(|| calls.next().ok().flatten())
            .map(|call| Frame {
                function: call.function.and_then(|name| Some(symbols::readable(&name.raw_name().ok()?))),
                file: call.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                line: call.location.and_then(|location| location.line),
                ..bare.clone()
            })
            .collect()
    }
}
