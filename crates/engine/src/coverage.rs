//! What all the jobs of a campaign have reached, by message type, module, function and source line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ipcsnap_image::{FunctionCoverage, coverage_of};
use serde::Serialize;

use crate::Summary;
use crate::folder::{Reach, reaches};

#[derive(Default, Serialize)]
pub struct CampaignCoverage {
    pub message_types: Vec<TypeCoverage>,
    /// The receiver's program first.
    pub modules: Vec<ModuleCoverage>,
    /// By source file and line: whether any of its code was reached.
    pub lines: BTreeMap<String, BTreeMap<u32, bool>>,
}

#[derive(Default, Serialize)]
pub struct TypeCoverage {
    pub name: String,
    /// Those that a message of this type was the first to reach.
    pub blocks: usize,
    /// In the sample of runs.
    pub sent: u64,
    pub accepted: u64,
    pub answered: u64,
}

#[derive(Serialize)]
pub struct ModuleCoverage {
    pub path: String,
    pub reached: usize,
    /// `None` if the file has been rebuilt or removed since, so that nothing more can be said.
    pub blocks: Option<usize>,
    pub functions: Vec<FunctionCoverage>,
}

impl CampaignCoverage {
    pub fn of(root: &Path, summary: &Summary) -> Self {
        let (reaches, mut coverage) = (reaches(root), Self::default());
        let mut types = BTreeMap::<&str, TypeCoverage>::new();
        types.extend(reaches.iter().flat_map(|reach| &reach.message_types).map(|name| (&**name, Default::default())));
        for tally in &summary.message_types {
            let row = types.entry(&tally.name).or_default();
            (row.sent, row.accepted, row.answered) = (tally.sent, tally.accepted, tally.answered);
        }
        for (path, (build, reached)) in latest_builds(&reaches) {
            reached.values().for_each(|name| types.entry(name).or_default().blocks += 1);
            let mut module =
                ModuleCoverage { path: path.into(), reached: reached.len(), blocks: None, functions: vec![] };
            if let Some(file) = coverage_of(Path::new(path), build, &reached) {
                (module.blocks, module.functions) = (Some(file.blocks), file.functions);
                for (source, lines) in file.lines {
                    let all = coverage.lines.entry(source).or_default();
                    lines.into_iter().for_each(|(line, is_reached)| *all.entry(line).or_default() |= is_reached);
                }
            }
            coverage.modules.push(module);
        }
        coverage.message_types =
            types.into_iter().map(|(name, row)| TypeCoverage { name: name.into(), ..row }).collect();
        coverage.message_types.sort_by_key(|row| Reverse((row.blocks, row.sent)));
        coverage
            .modules
            .sort_by_key(|module| (!Path::new(&module.path).ends_with(&summary.target), Reverse(module.reached)));
        coverage
    }

    pub fn functions(&self) -> impl Iterator<Item = &FunctionCoverage> + Clone {
        self.modules.iter().flat_map(|module| &module.functions)
    }

    /// The functions that were never reached though reached code leads to them: by module, the largest first.
    pub fn missed(&self) -> Vec<&FunctionCoverage> {
        let mut missed = Vec::new();
        for module in &self.modules {
            let start = missed.len();
            missed.extend(module.functions.iter().filter(|function| function.missed.is_some()));
            missed[start..].sort_by_key(|function| Reverse(function.blocks));
        }
        missed
    }
}

/// By path: the build that the latest job ran, and the type that reached each of its blocks in any job.
fn latest_builds(reaches: &[Reach]) -> BTreeMap<&str, (&str, HashMap<u64, &str>)> {
    let mut files = BTreeMap::<&str, (&str, HashMap<u64, &str>)>::new();
    for file in reaches.iter().flat_map(|reach| &reach.files) {
        // Another machine may keep the same build elsewhere.
        let same_build = files.iter().find(|(_, (build, _))| *build == file.build).map(|(&path, _)| path);
        let (build, reached) = files.entry(same_build.unwrap_or(&file.path)).or_insert((&file.build, HashMap::new()));
        for (name, blocks) in file.blocks.iter().filter(|_| *build == file.build) {
            for &block in blocks {
                reached.entry(block).or_insert(name);
            }
        }
    }
    files
}
