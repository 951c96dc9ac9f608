//! Drives a target through the crates, for the tests that have to look at it between runs or play thousands.

use std::ffi::OsStr;
use std::time::Duration;

use ipcsnap_engine::{Launcher, Reset, Setup, Survey, Target, trackers};
use ipcsnap_message::{Mutator, Sequence};

pub const FULL_SIZE: &str = "IPCSNAP_FULL_SIZE";

/// The trackers that this kernel has.
pub fn usable_trackers() -> Vec<Reset> {
    trackers().into_iter().filter(|(_, probe)| probe.is_ok()).map(|(tracker, _)| tracker).collect()
}

/// `full` under `IPCSNAP_FULL_SIZE=1`, which takes far longer than a test run should; otherwise `short`.
pub fn sized(short: usize, full: usize) -> usize {
    if std::env::var_os(FULL_SIZE).is_some() { full } else { short }
}

pub fn target<S: AsRef<OsStr>>(command: impl IntoIterator<Item = S>) -> Target {
    Target {
        command: command.into_iter().map(|word| word.as_ref().into()).collect(),
        helper: env!("CARGO_BIN_EXE_ipcsnap").into(),
        startup_timeout: Duration::from_secs(60),
        ..Target::default()
    }
}

/// A recorded target.
pub struct Subject {
    pub launcher: Launcher,
    survey: Survey,
}

impl Subject {
    pub fn record(setup: Setup) -> Self {
        let setup = Setup { timeout: Some(Duration::from_secs(10)), ..setup };
        let survey = Survey::take(&setup).unwrap_or_else(|error| panic!("{error}"));
        Self { launcher: Launcher::new(&setup, &survey.scene), survey }
    }

    pub fn seed(&self) -> &Sequence {
        &self.survey.seeds[0].sequence
    }

    /// Sequences made from the protocol alone, without end and always the same.
    pub fn generated(&self) -> impl Iterator<Item = Sequence> {
        let mut mutator = Mutator::new(&self.survey.scene.protocol, &[], 1);
        std::iter::repeat_with(move || {
            let mut sequence = Sequence::default();
            mutator.generate(&mut sequence);
            sequence
        })
    }

    /// Mutants of the seed, without end and always the same.
    pub fn mutants(&self) -> impl Iterator<Item = Sequence> {
        let mut mutator = Mutator::new(&self.survey.scene.protocol, &self.survey.seeds, 1);
        std::iter::repeat_with(move || {
            let mut mutant = Sequence::default();
            mutator.mutate(self.seed(), self.seed(), &mut mutant);
            mutant
        })
    }
}
