//! Picks a set of sequences that has the coverage of them all, and none to spare.
//!
//! No run is traced. A first pass, smallest first, keeps each sequence that reaches a new block. A second, on a new
//! launch and backwards, drops each whose new blocks are all reached by later ones that stay. So a block traps twice.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ipcsnap_message::Sequence;
use ipcsnap_snapshot::{self as snapshot, Block, Coverage};

use crate::executor::Executor;
use crate::{Error, Fault, Launcher, Result, Scene, Setup, read_sequence};

#[derive(Default)]
pub struct Distilled {
    pub kept: Vec<PathBuf>,
    /// What they reach, beyond the sequences that were kept already.
    pub edges: usize,
    /// These two are left out.
    pub faulty: Vec<(PathBuf, Fault)>,
    pub unreadable: Vec<Error>,
}

/// The first sequence among the candidates sets the channel and the boundary.
pub fn distill(setup: &Setup, already_kept: &[PathBuf], candidates: &[PathBuf]) -> Result<Distilled> {
    if setup.coverage == Coverage::None {
        return Err(Error::NoCoverage);
    }
    let mut distilled = Distilled::default();
    let Some((path, first)) = candidates.iter().find_map(|path| Some((path, read_sequence(path).ok()?))) else {
        distilled.unreadable.extend(candidates.iter().filter_map(|path| read_sequence(path).err()));
        return Ok(distilled);
    };
    let scene = Scene::to_play(setup, path, &first)?;
    let already_kept = Vec::from_iter(already_kept.iter().filter_map(|path| scene.read(path).ok()));
    let mut sequences: Vec<(&Path, Sequence)> = Vec::new();
    for path in candidates {
        match scene.read(path) {
            Ok(sequence) => sequences.push((path, sequence)),
            Err(error) => distilled.unreadable.push(error),
        }
    }
    sequences.sort_by_cached_key(|(_, sequence)| (sequence.size(), sequence.steps.len()));

    let (mut sieve, mut useful) = (Sieve::new(setup, &scene, &already_kept)?, Vec::new());
    for (path, sequence) in sequences {
        match sieve.pass(&sequence)? {
            Ok(discoveries) if discoveries.is_empty() => {}
            Ok(discoveries) => useful.push((path, sequence, discoveries)),
            Err(fault) => distilled.faulty.push((path.to_owned(), fault)),
        }
    }
    drop(sieve);
    distilled.edges = useful.iter().flat_map(|(.., discoveries)| discoveries).filter(|block| !block.is_count()).count();

    let (mut sieve, mut reached_later) = (Sieve::new(setup, &scene, &already_kept)?, HashSet::new());
    for (path, sequence, discoveries) in useful.into_iter().rev() {
        if !discoveries.iter().all(|block| reached_later.contains(block)) {
            reached_later.extend(sieve.pass(&sequence)?.unwrap_or_default().into_iter().flat_map(Block::and_lower));
            distilled.kept.push(path.to_owned());
        }
    }
    Ok(distilled)
}

/// A launch that tells of each block once.
struct Sieve<'a> {
    setup: &'a Setup,
    executor: Executor,
}

impl<'a> Sieve<'a> {
    fn new(setup: &'a Setup, scene: &Scene, already_kept: &[Sequence]) -> Result<Self> {
        let mut sieve = Self { setup, executor: Executor::new(Launcher::new(setup, scene))? };
        already_kept.iter().try_for_each(|sequence| sieve.pass(sequence).map(drop))?;
        Ok(sieve)
    }

    /// The blocks that no earlier sequence reached.
    fn pass(&mut self, sequence: &Sequence) -> Result<Result<Vec<Block>, Fault>> {
        if self.setup.is_stopped() {
            return Err(snapshot::Error::Interrupted.into());
        }
        let Some(notable) = self.executor.probe(sequence)? else { return Ok(Ok(Vec::new())) };
        if let Some(fault) = Fault::of(&notable.report) {
            return Ok(Err(fault));
        }
        self.executor.cover(&notable.new_blocks);
        Ok(Ok(notable.new_blocks))
    }
}
