//! The code of one process.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ipcsnap_agent::abi::counts::Instrumented;
use ipcsnap_agent::abi::sancov::{Routines, Sancov};
use object::{Object, ObjectSection};

use crate::access::{self, Access};
use crate::code_file::{CodeFile, build_of};
use crate::comparison::{self, Comparison};
use crate::elf::Span;
use crate::frame::Frame;
use crate::module::Module;
use crate::segment::Segment;
use crate::untabled::{self, Pushed};
use crate::unwind::{self, Cursor, MAX_DEPTH, Registers, Unwinder};
use crate::unwind_table::position;
use crate::{code, panics, symbols};

/// Each cache starts again at this size: a recursion or a hang gives ever new stacks.
const MAX_CACHED: usize = 4096;
/// How far up the stack the return address of a function with no table and no name is looked for.
const SEARCHED_BYTES: u64 = 4096;
/// Frames from the system call up to `abort`, and those above it that may be the C library's way there.
const FRAMES_TO_ABORT: usize = 5;
const FRAMES_ABOVE_ABORT: usize = 2;

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    /// As in `maps`.
    pub name: String,
    /// A path by which this process can open the file, for as long as the [`Modules`] is in use.
    pub file: Option<PathBuf>,
}

/// An executable mapping.
struct Area {
    range: Range<u64>,
    offset: u64,
    name: String,
    file: Option<PathBuf>,
    module: OnceCell<Option<Module>>,
    known_to_unwinder: bool,
}

/// An area's file, the segment of it that the area maps, and what loading added to its addresses.
struct Loaded<'a> {
    module: &'a Module,
    code: &'a Span,
    bias: u64,
}

impl Area {
    fn new(mapping: &Mapping) -> Self {
        let path = mapping.name.trim_end_matches(" (deleted)");
        Self {
            range: mapping.start..mapping.end,
            offset: mapping.offset,
            name: path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("[anonymous]").to_owned(),
            file: mapping.file.clone(),
            module: OnceCell::new(),
            known_to_unwinder: false,
        }
    }

    fn loaded(&self) -> Option<Loaded<'_>> {
        let module = self.module.get_or_init(|| Module::open(&self.name, self.file.as_ref()?)).as_ref()?;
        let end = self.offset.saturating_add(self.range.end - self.range.start);
        // Neighbouring segments may share a page of the file.
        let shared =
            |code: &Span| code.file_offsets().end.min(end).saturating_sub(code.file_offsets().start.max(self.offset));
        let code = module.elf.code.iter().filter(|code| shared(code) > 0).max_by_key(|code| shared(code))?;
        let first_address = code.address.wrapping_add(self.offset).wrapping_sub(code.file_offsets().start);
        Some(Loaded { module, code, bias: self.range.start.wrapping_sub(first_address) })
    }
}

/// The ELF files that a process has mapped as code, each read when first needed.
pub struct Modules {
    areas: Vec<Area>,
    unwinder: Unwinder,
    frames: HashMap<u64, Vec<Frame>>,
    /// By address, in code with no table.
    pushed: HashMap<u64, Option<Pushed>>,
    stacks: HashMap<Vec<u64>, Arc<[Frame]>>,
}

impl Modules {
    pub fn new(mappings: &[Mapping]) -> Self {
        let executable = mappings.iter().filter(|mapping| mapping.executable && mapping.start < mapping.end);
        let mut areas: Vec<Area> = executable.map(Area::new).collect();
        areas.sort_by_key(|area| area.range.start);
        Self {
            areas,
            unwinder: Unwinder::default(),
            frames: HashMap::new(),
            pushed: HashMap::new(),
            stacks: HashMap::new(),
        }
    }

    /// The blocks and system calls of each executable mapping of an ELF file, by address.
    pub fn plan(&self) -> Vec<Segment> {
        let plan = |area: &Area| {
            let Loaded { module, code, bias } = area.loaded()?;
            Some(Segment::new(module, area.range.clone(), code.address.wrapping_add(bias), code::analyze(module, code)))
        };
        self.areas.iter().filter_map(plan).collect()
    }

    /// The read-only data of the file whose code is at `address`.
    pub fn constants(&self, address: u64) -> Option<&[u8]> {
        self.locate(address)?.0.elf.object()?.section_by_name(".rodata")?.data().ok()
    }

    /// The files that were built with SanitizerCoverage, and what has to be written where to redirect its callbacks.
    pub fn sancov(&self, routines: Routines) -> (Vec<Instrumented>, Vec<(u64, Vec<u8>)>) {
        let (mut files, mut patches) = (Vec::new(), Vec::new());
        for area in &self.areas {
            let Some(Loaded { module, bias, .. }) = area.loaded() else { continue };
            let (sancov, Range { start, end }) = (Sancov::read(module.elf.bytes(), routines), area.range.clone());
            files.extend(sancov.instrumented_in(start..end, bias));
            patches.extend(sancov.patches_in(start..end, bias).map(|(address, bytes)| (address, bytes.to_vec())));
        }
        (files, patches)
    }

    /// Those in the basic block that starts these addresses.
    pub fn comparisons(&self, block: Range<u64>) -> Vec<Comparison> {
        let loaded = self.area_index(block.start).and_then(|index| self.areas[index].loaded());
        loaded.map(|Loaded { code, bias, .. }| comparison::in_block(code, bias, block)).unwrap_or_default()
    }

    /// One for each executable mapping that has blocks.
    pub fn own_files(&self) -> Vec<CodeFile> {
        let file = |area: &Area| {
            let Loaded { module, bias, .. } = area.loaded().filter(|loaded| !loaded.module.runtime)?;
            Some(CodeFile { path: module.path.clone(), build: build_of(&module.elf), mapped: area.range.clone(), bias })
        };
        self.areas.iter().filter_map(file).collect()
    }

    /// The address of each global variable of this name.
    pub fn variables(&self, name: &str) -> impl Iterator<Item = u64> {
        let files = self.areas.iter().filter_map(Area::loaded);
        files.filter_map(move |Loaded { module, bias, .. }| {
            Some(symbols::variable(&module.elf, name)?.wrapping_add(bias))
        })
    }

    /// Whether there was code at `address`.
    pub fn holds(&self, address: u64) -> bool {
        self.area_index(address).is_some()
    }

    /// Instructions that only a Rust panic reaches. A stripped program built with `panic=abort` has
    /// none: its panics are aborts.
    pub fn panic_sites(&self) -> Vec<u64> {
        let mut sites = Vec::new();
        for area in &self.areas {
            if let Some(Loaded { module, bias, .. }) = area.loaded() {
                let addresses = module.panic_sites().iter().map(|site| site.wrapping_add(bias));
                sites.extend(addresses.filter(|address| area.range.contains(address)));
            }
        }
        sites
    }

    /// A stopped thread's stack, innermost frame first. `read` gives the word at an address of the
    /// process. A damaged stack yields the frames above the damage, and always the first.
    pub fn stack(&mut self, registers: Registers, read: &mut dyn FnMut(u64) -> Option<u64>) -> Arc<[Frame]> {
        let mut addresses = Vec::with_capacity(MAX_DEPTH);
        let mut next = Some(Cursor { registers, returning: false });
        while let Some(frame) = next.filter(|_| addresses.len() < MAX_DEPTH) {
            if self.returns_from_signal(frame) {
                addresses.push(frame.registers.rip);
                next = frame.interrupted(read);
            } else {
                addresses.push(frame.address());
                next = self.caller(frame, read);
            }
        }
        if let Some(stack) = self.stacks.get(&addresses) {
            return stack.clone();
        }
        if self.stacks.len().max(self.frames.len()) >= MAX_CACHED {
            self.stacks.clear();
            self.frames.clear();
            self.pushed.clear();
        }
        let stack = self.symbolize(&addresses);
        self.stacks.insert(addresses, stack.clone());
        stack
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.area_index(address).is_some()
    }

    pub fn access_at(&self, address: u64) -> Access {
        self.locate(address).and_then(|(module, at)| access::at(module, at)).unwrap_or(Access::Jump)
    }

    /// For the stack of an abort at `address`. Where the C library is linked in and stripped, nothing names its
    /// frames; but `abort` is the first that never returns, and so are the links that lead to it.
    pub fn past_abort(&self, address: u64, stack: Arc<[Frame]>) -> Arc<[Frame]> {
        let is_unknown = stack.first().is_some_and(|frame| !frame.runtime && frame.function.is_none());
        let Some((module, _)) = self.locate(address).filter(|_| is_unknown) else { return stack };
        let is_link = |frame: &Frame| frame.module == module.name && panics::never_returns(module, frame.offset);
        let Some(abort) = stack.iter().take(FRAMES_TO_ABORT).position(is_link) else { return stack };
        let links = stack[abort + 1..].iter().take_while(|frame| is_link(frame)).count();
        // In C the last link may well be the target's own.
        let last = abort + if module.is_rust() { links } else { links.saturating_sub(1).min(FRAMES_ABOVE_ABORT) };
        stack.iter().enumerate().map(|(depth, frame)| Frame { runtime: depth <= last, ..frame.clone() }).collect()
    }

    fn area_index(&self, address: u64) -> Option<usize> {
        position(&self.areas, address, |area| &area.range)
    }

    /// The file at an address of the process, and that address in the file's numbering.
    fn locate(&self, address: u64) -> Option<(&Module, u64)> {
        let Loaded { module, bias, .. } = self.areas[self.area_index(address)?].loaded()?;
        Some((module, address.wrapping_sub(bias)))
    }

    fn returns_from_signal(&self, frame: Cursor) -> bool {
        self.locate(frame.registers.rip).is_some_and(|(module, at)| unwind::is_signal_return(&module.elf, at))
    }

    /// `None` for code that has a table.
    fn pushed(&self, frame: Cursor, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Pushed> {
        let (module, at) = self.locate(frame.address())?;
        if position(module.functions(), at, |function| &function.range).is_some() {
            return None;
        }
        // A stale return address fails this test: its call leads elsewhere, or here at another depth.
        let mut called_from = |bytes| {
            let (other, after_call) = self.locate(read(frame.registers.rsp.checked_add(bytes)?)?)?;
            let start = untabled::callee(&other.elf, after_call).filter(|_| std::ptr::eq(other, module))?;
            Pushed::since(&module.elf, start, at).filter(|pushed| pushed.bytes == bytes)
        };
        (module.function_at(at).and_then(|function| Pushed::since(&module.elf, function.start, at)))
            .or_else(|| (0..SEARCHED_BYTES).step_by(8).find_map(&mut called_from))
            .or_else(|| Pushed::until_return(&module.elf, at + u64::from(frame.returning)))
    }

    fn caller_without_table(&mut self, frame: Cursor, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Cursor> {
        if !self.pushed.contains_key(&frame.address()) {
            self.pushed.insert(frame.address(), self.pushed(frame, read));
        }
        let pushed = self.pushed[&frame.address()]?;
        let rsp = frame.registers.rsp.checked_add(pushed.bytes)?;
        let rbp = pushed.rbp.map_or(Some(frame.registers.rbp), |below| read(rsp.checked_sub(below)?))?;
        let caller = Cursor { registers: Registers { rsp, rbp, ..frame.registers }, ..frame }.caller_at_entry(read);
        caller.filter(|caller| self.area_index(caller.address()).is_some())
    }

    fn caller(&mut self, frame: Cursor, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<Cursor> {
        if let Some(caller) = self.caller_without_table(frame, read) {
            return Some(caller);
        }
        if let Some(index) = self.area_index(frame.address()) {
            let area = &mut self.areas[index];
            if !std::mem::replace(&mut area.known_to_unwinder, true)
                && let Some(Loaded { module, bias, .. }) = area.loaded()
            {
                self.unwinder.add(&module.elf, area.range.clone(), bias);
            }
        }
        let by_table = self.unwinder.caller(frame, read);
        let in_code = |caller: &Cursor| self.area_index(caller.address()).is_some();
        if frame.returning {
            return by_table.filter(in_code);
        }
        // Code with no table may have been stopped before or after it set up its frame.
        let at_entry = frame.caller_at_entry(read).filter(in_code);
        match self.area_index(frame.address()) {
            Some(_) => by_table.filter(in_code).or(at_entry),
            None => at_entry,
        }
        .or_else(|| unwind::caller_by_frame_pointer(frame, read).filter(in_code))
    }

    fn symbolize(&mut self, addresses: &[u64]) -> Arc<[Frame]> {
        let mut stack: Vec<Frame> = Vec::new();
        for &address in addresses {
            if !self.frames.contains_key(&address) {
                self.frames.insert(address, self.frames_at(address));
            }
            let only_runtime_above = stack.iter().all(|frame| frame.runtime);
            let is_first = stack.is_empty();
            stack.extend_from_slice(&self.frames[&address]);
            if let Some(frame) = stack.last_mut().filter(|frame| only_runtime_above && frame.function.is_none()) {
                frame.runtime |= self.locate(address).is_some_and(|(module, at)| {
                    module.panic_sites().contains(&at)
                        || (!is_first && module.is_rust() && panics::never_returns(module, at))
                });
            }
        }
        stack.into()
    }

    fn frames_at(&self, address: u64) -> Vec<Frame> {
        if let Some((module, at)) = self.locate(address) {
            return module.frames(at);
        }
        let (module, offset) = match self.area_index(address).map(|index| &self.areas[index]) {
            Some(area) => (area.name.clone(), address - area.range.start),
            None => ("[unknown]".to_owned(), address),
        };
        // Every wild jump has another address; its caller tells one bug from the next.
        vec![Frame { module, offset, runtime: true, ..Frame::default() }]
    }
}
