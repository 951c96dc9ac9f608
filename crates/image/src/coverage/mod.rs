//! Turns the blocks that were reached in a file into functions and source lines.

mod flow;
mod places;
mod tables;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use serde::Serialize;

use self::flow::Flow;
use self::places::Places;
use crate::code_file::build_of;
use crate::module::Module;

pub struct FileCoverage {
    pub blocks: usize,
    pub functions: Vec<FunctionCoverage>,
    /// By source file and line: whether any of its code was reached.
    pub lines: BTreeMap<String, BTreeMap<u32, bool>>,
}

/// The strings come from the target's files: escape them before printing.
#[derive(Clone, Default, Serialize)]
pub struct FunctionCoverage {
    /// Module and offset in a stripped file.
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// With those of the functions inlined into it.
    pub blocks: usize,
    pub reached: usize,
    /// The labels of its reached blocks.
    pub message_types: BTreeSet<String>,
    /// Set if it was never reached, though reached code leads to it.
    pub missed: Option<Lead>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lead {
    /// It is in a table of function pointers with this one.
    ListedWith(String),
    CalledBy(String),
}

/// `reached` has a label for each block, by its address in the file. `None` unless the file is still that build.
pub fn coverage_of(path: &Path, build: &str, reached: &HashMap<u64, &str>) -> Option<FileCoverage> {
    let module = Module::open(&path.file_name()?.to_string_lossy(), path).filter(|it| build_of(&it.elf) == build)?;
    let (flow, mut places) = (Flow::of(&module), Places::new(&module));
    let mut chains = Vec::new();
    for block in &flow.blocks {
        chains.push(places.enter(block.range.clone(), reached.get(&block.range.start).copied()));
    }
    let (mut functions, lines) = places.finish();
    let host_at = |address| chains[flow.index_of(address)?].first()?.last().copied();
    let mut miss = |function: usize, lead: fn(String) -> Lead, other: usize| {
        if functions[function].reached == 0 && functions[other].reached > 0 && functions[function].missed.is_none() {
            functions[function].missed = Some(lead(functions[other].name.clone()));
        }
    };
    for table in tables::of_pointers(&module.elf, |address| flow.starts_function(address)) {
        let Some(used) = table.iter().find(|start| reached.contains_key(start)).and_then(|&at| host_at(at)) else {
            continue;
        };
        table.into_iter().filter_map(host_at).for_each(|function| miss(function, Lead::ListedWith, used));
    }
    for index in flow.onward_from(|address| reached.contains_key(&address)) {
        for chain in &chains[index] {
            chain.windows(2).for_each(|pair| miss(pair[0], Lead::CalledBy, pair[1]));
        }
        let Some(caller) = chains[index].last() else { continue };
        let callees = flow.blocks[index].mentions.iter().filter(|&&address| flow.starts_function(address));
        for callee in callees.filter_map(|&address| host_at(address)) {
            caller.iter().for_each(|&caller| miss(callee, Lead::CalledBy, caller));
        }
    }
    Some(FileCoverage { blocks: flow.blocks.len(), functions, lines })
}
