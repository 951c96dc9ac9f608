//! `--known` for replays.

use std::path::{Path, PathBuf};

use crate::finding::Known;
use crate::prepared::Prepared;
use crate::{Fault, Finding, Result, Setup};

pub struct KnownBugs(Known);

impl KnownBugs {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        Known::read(paths).map(Self)
    }

    /// Whether the fault that the file at `path` gives is known. Known sequences are played when first needed.
    pub fn cover(&mut self, setup: &Setup, path: &Path, fault: &Fault) -> Result<bool> {
        if !self.0.unplayed.is_empty() {
            let mut prepared = Prepared::new(setup, path)?;
            for sequence in std::mem::take(&mut self.0.unplayed) {
                prepared.file.sequence = sequence;
                prepared.play(false)?.fault.iter().for_each(|known| self.0.add_fault(known));
            }
        }
        Ok(self.0.covers(&Finding::of(fault)))
    }
}
