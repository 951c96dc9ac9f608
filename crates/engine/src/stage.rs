//! Where a sequence is played for a verdict, so that one judge serves a campaign, a replay and a native run.

use std::sync::Arc;
use std::time::Duration;

use ipcsnap_message::Sequence;
use ipcsnap_snapshot::{Report, Snapshot};

use crate::executor::Executor;
use crate::oracle::{Inquiry, Oracles};
use crate::{Fault, Launcher, Result};

/// A sequence that is played hundreds of times over has this many times the timeout.
const WEIGHING_PATIENCE: u32 = 20;

pub enum Stage<'a> {
    /// A campaign's snapshot, with the timeout of each run.
    Running(&'a mut Executor, Duration),
    /// A snapshot that has seen no other sequence.
    Fresh(&'a Launcher, Box<Snapshot>),
    /// A new launch for each run.
    Native(&'a Launcher),
}

impl<'a> Stage<'a> {
    pub fn new(launcher: &'a Launcher, natively: bool) -> Result<Self> {
        Ok(if natively {
            Self::Native(launcher)
        } else {
            Self::Fresh(launcher, launcher.without_coverage().snapshot()?.into())
        })
    }

    pub fn oracles(&self) -> Arc<Oracles> {
        match self {
            Self::Running(executor, _) => executor.launcher.oracles.clone(),
            Self::Fresh(launcher, _) | Self::Native(launcher) => launcher.oracles.clone(),
        }
    }

    /// `None` if the run lost a campaign's target.
    pub fn play(&mut self, sequence: &Sequence) -> Result<Option<Report>> {
        match self {
            Self::Running(executor, timeout) => executor.run(sequence, *timeout),
            Self::Fresh(launcher, snapshot) => {
                snapshot.set_timeout(launcher.options.limits.timeout);
                Ok(Some(snapshot.run(&launcher.program_of(sequence))?))
            }
            Self::Native(launcher) => launcher.play_natively(sequence).map(Some),
        }
    }

    /// The same, and the report says what the receiver holds at the end.
    pub fn weigh(&mut self, sequence: &Sequence) -> Result<Option<Report>> {
        match self {
            Self::Running(executor, _) => executor.weigh(sequence, executor.hang_timeout() * WEIGHING_PATIENCE),
            Self::Fresh(launcher, snapshot) => {
                snapshot.set_timeout(launcher.options.limits.timeout * WEIGHING_PATIENCE);
                Ok(Some(snapshot.weigh(&launcher.program_of(sequence))?))
            }
            Self::Native(launcher) => launcher.weigh_natively(sequence).map(Some),
        }
    }

    /// Plays `sequence`, and says all that is wrong with it.
    pub fn examine(&mut self, sequence: &Sequence, inquiry: Inquiry) -> Result<Option<(Report, Vec<Fault>)>> {
        let Some(report) = self.play(sequence)? else { return Ok(None) };
        let faults = self.oracles().judge(self, sequence, &report, inquiry)?;
        Ok(Some((report, faults)))
    }
}
