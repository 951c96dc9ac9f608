//! Counts blocks towards the functions and lines that their code comes from.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::FunctionCoverage;
use crate::module::Module;
use crate::{runtime, symbols};

/// A function by its name in the file and its source. The first is `Err` with its address if DWARF does not name it.
type Key<'a> = (Result<String, u64>, Option<&'a str>);

pub struct Places<'a> {
    module: &'a Module,
    functions: Vec<FunctionCoverage>,
    /// `None` for those of a runtime. Clones of one function have several keys.
    by_key: HashMap<Key<'a>, Option<usize>>,
    by_name: HashMap<(String, Option<&'a str>), usize>,
    lines: HashMap<&'a str, BTreeMap<u32, bool>>,
}

impl<'a> Places<'a> {
    pub fn new(module: &'a Module) -> Self {
        Self { module, functions: Vec::new(), by_key: HashMap::new(), by_name: HashMap::new(), lines: HashMap::new() }
    }

    /// Returns, for each stretch of the block, the functions inlined there, innermost first, and then their host.
    pub fn enter(&mut self, block: Range<u64>, label: Option<&str>) -> Vec<Vec<usize>> {
        let rows = self.module.dwarf().and_then(|dwarf| dwarf.find_location_range(block.start, block.end).ok());
        let later = rows.into_iter().flatten().map(|(start, ..)| start).filter(|&start| start > block.start);
        let starts = [block.start].into_iter().chain(later);
        let mut chains = Vec::from_iter(starts.map(|start| self.chain(start, label.is_some())));
        chains.dedup();
        let mut functions = chains.concat();
        functions.sort_unstable();
        functions.dedup();
        for index in functions {
            let function = &mut self.functions[index];
            function.blocks += 1;
            function.reached += usize::from(label.is_some());
            function.message_types.extend(label.map(str::to_owned));
        }
        chains
    }

    fn chain(&mut self, address: u64, is_reached: bool) -> Vec<usize> {
        let mut frames = Vec::new();
        if let Some(Ok(mut calls)) = self.module.dwarf().map(|dwarf| dwarf.find_frames(address)) {
            while let Ok(Some(call)) = calls.next() {
                let name = call.function.and_then(|name| Some(name.raw_name().ok()?.into_owned()));
                let (file, line) = call.location.map_or((None, None), |location| (location.file, location.line));
                frames.push(((Ok(name.unwrap_or_default()), file), line));
            }
        }
        let ((_, file), line) = frames.pop().unwrap_or(((Err(0), None), None));
        frames.push(((Err(self.module.function_at(address).map_or(address, |range| range.start)), file), line));
        let mut chain = Vec::new();
        for (key, line) in frames {
            let file = key.1;
            let Some(index) = self.function(key) else { continue };
            if let (Some(file), Some(line @ 1..)) = (file, line) {
                *self.lines.entry(file).or_default().entry(line).or_default() |= is_reached;
                let first = &mut self.functions[index].line;
                *first = Some(first.map_or(line, |first| first.min(line)));
            }
            chain.push(index);
        }
        chain
    }

    fn function(&mut self, key: Key<'a>) -> Option<usize> {
        if let Some(&index) = self.by_key.get(&key) {
            return index;
        }
        let (name, file) = match &key {
            (Ok(raw), file) => (symbols::readable(raw), *file),
            (Err(start), _) if self.is_stub(*start) => return None,
            (Err(start), file) => (self.module.frames(*start).pop()?.name(), *file),
        };
        let is_own = !name.is_empty() && !runtime::is_function(&name) && !file.is_some_and(runtime::is_source);
        let index = is_own.then(|| {
            *self.by_name.entry((name.clone(), file)).or_insert_with(|| {
                self.functions.push(FunctionCoverage { name, file: file.map(Into::into), ..Default::default() });
                self.functions.len() - 1
            })
        });
        self.by_key.insert(key, index);
        index
    }

    /// Code outside `.text` with no name is the linker's.
    fn is_stub(&self, start: u64) -> bool {
        self.module.elf.text.as_ref().is_some_and(|text| !text.contains(&start))
            && self.module.frames(start).iter().all(|frame| frame.function.is_none())
    }

    pub fn finish(self) -> (Vec<FunctionCoverage>, BTreeMap<String, BTreeMap<u32, bool>>) {
        (self.functions, self.lines.into_iter().map(|(file, lines)| (file.to_owned(), lines)).collect())
    }
}
