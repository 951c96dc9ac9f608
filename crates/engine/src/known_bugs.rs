//! `--known` for replays.

use std::path::{Path, PathBuf};

use crate::finding::Known;
use crate::{Fault, Finding, Launcher, Result, Scene, Setup, read_sequence};

pub struct KnownBugs(Known);

impl KnownBugs {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        Known::read(paths).map(Self)
    }

    /// Whether the fault that the file at `path` gives is known. Known sequences are played when first needed.
    pub fn cover(&mut self, setup: &Setup, path: &Path, fault: &Fault) -> Result<bool> {
        if !self.0.unplayed.is_empty() {
            let launcher = Launcher::new(setup, &Scene::to_play(setup, path, &read_sequence(path)?)?);
            for sequence in std::mem::take(&mut self.0.unplayed) {
                Fault::of(&launcher.play_fresh(&sequence)?).iter().for_each(|known| self.0.add_fault(known));
            }
        }
        Ok(self.0.covers(&Finding::of(fault)))
    }
}
