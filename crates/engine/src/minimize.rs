//! Makes the sequence in a file as small as it can be while it shows the same bug.

use std::path::Path;
use std::time::Duration;

use ipcsnap_message::{Seed, SequenceFile};

use crate::executor::Executor;
use crate::finding::{Effort, Reducer, Verified, verify};
use crate::prepared::{Played, Prepared};
use crate::{Error, Fault, Kind, Result, Setup, describe_end};

/// A candidate that is busy for this part of the timeout is taken to hang; the result is checked with all of it.
const SHORT_TIMEOUT_SHARE: u32 = 20;
const SHORT_TIMEOUT_FLOOR: Duration = Duration::from_millis(10);

pub struct Minimized {
    pub fault: Fault,
    pub original: SequenceFile,
    pub file: SequenceFile,
    /// It happens natively too.
    pub confirmed: bool,
}

pub fn minimize(setup: &Setup, path: &Path) -> Result<Minimized> {
    let mut prepared = Prepared::new(setup, path)?;
    let Played { report, fault } = prepared.play(false)?;
    let harmless = || Error::NoFault { path: path.to_owned(), how: describe_end(&report.end) };
    let (mut fault, Prepared { file: original, scene, launcher, .. }) = (fault.ok_or_else(harmless)?, prepared);

    // The steps that the file says are as recorded stand in for the recording.
    let mut handshake = Seed { sequence: original.sequence.clone(), replies: Vec::new() };
    handshake.sequence.steps.truncate(original.handshake as usize);
    let seeds = [handshake];
    let short_timeout = (launcher.options.limits.timeout / SHORT_TIMEOUT_SHARE).max(SHORT_TIMEOUT_FLOOR);
    let executor = &mut Executor::new(launcher.without_coverage())?;
    let mut reducer = Reducer { executor, protocol: &scene.protocol, seeds: &seeds, short_timeout };
    if fault.kind == Kind::Hang {
        reducer.locate_hang(&mut fault, &original.sequence)?;
    }
    let reduced = reducer.reduce(&fault, &original.sequence, Effort::THOROUGH)?;
    let Verified { file, confirmed } =
        verify(&launcher, &scene, &seeds, &reduced).ok_or_else(|| Error::Unsteady(path.to_owned()))?;
    Ok(Minimized { fault: reduced.fault, original, file, confirmed })
}
