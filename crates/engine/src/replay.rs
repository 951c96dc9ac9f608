//! Plays one sequence file on a new launch, from a snapshot or natively.

use std::path::Path;

use ipcsnap_message::{Sequence, SequenceFile};
use ipcsnap_protocols::Wanted;
use ipcsnap_snapshot::{self as snapshot, End, Report};

use crate::prepared::{Played, Prepared};
use crate::{Error, Fault, Result, Scene, Setup, Survey, Target};

pub struct Replay {
    pub outcome: Outcome,
    /// For each message, what came back before the next.
    pub replies: Vec<Vec<u8>>,
    pub messages_read: u32,
}

pub enum Outcome {
    Ok(End),
    Fault(Fault),
    /// The conversation no longer gets as far as it did, for this reason, so the replay proves nothing.
    Stale(String),
}

impl Scene {
    /// That of the file at `path`. A live sender is recorded, to learn what it will write.
    pub(crate) fn to_play(setup: &Setup, path: &Path, file: &SequenceFile) -> Result<Self> {
        let mut scene =
            Self::of_file(file).map_err(|cause| Error::BadSequence { path: path.into(), cause: cause.to_string() })?;
        if setup.live {
            let target = Target { seed: scene.launch_seed, ..setup.target.clone() };
            let protocol = Wanted::Fixed(scene.protocol.clone());
            scene.script = Survey::take(&Setup {
                target,
                after: Some(scene.after),
                landmark: scene.role.landmark().cloned(),
                protocol,
                ..setup.clone()
            })?
            .scene
            .script;
        }
        Ok(scene)
    }
}

pub fn replay(setup: &Setup, path: &Path, natively: bool) -> Result<Replay> {
    let mut prepared = Prepared::new(setup, path)?;
    let Played { report, fault } = match prepared.play(natively) {
        Err(Error::Target(snapshot::Error::NoBoundary(why))) if prepared.file.after > 0 => {
            return Ok(Replay { outcome: Outcome::Stale(why), replies: Vec::new(), messages_read: 0 });
        }
        played => played?,
    };
    let Prepared { file, launcher, .. } = prepared;
    let play = |sequence: &_| if natively { launcher.play_natively(sequence) } else { launcher.play_fresh(sequence) };
    let outcome = match fault {
        Some(fault) => Outcome::Fault(fault),
        None => staleness(&file, &report, play)?.map_or(Outcome::Ok(report.end), Outcome::Stale),
    };
    let mut replies: Vec<_> = report.replies.into_iter().skip(1).collect();
    replies.resize(file.sequence.sends().count(), Vec::new());
    Ok(Replay { outcome, replies, messages_read: report.messages_read })
}

/// Plays the file natively once more, as far as the `fault` that a native replay has shown, and runs gdb there.
pub fn debug(setup: &Setup, path: &Path, fault: &Fault) -> Result<()> {
    let Prepared { file, launcher, .. } = Prepared::new(setup, path)?;
    launcher.debug(&file.sequence, fault)
}

/// A mended receiver may well reject the sequence. It is stale only if the handshake alone is rejected too.
fn staleness(
    file: &SequenceFile,
    report: &Report,
    play: impl Fn(&Sequence) -> Result<Report>,
) -> Result<Option<String>> {
    if file.handshake == 0 || !is_rejection(&report.end) {
        return Ok(None);
    }
    let mut handshake = file.sequence.clone();
    handshake.steps.truncate(file.handshake as usize);
    let end = play(&handshake)?.end;
    Ok(is_rejection(&end).then(|| {
        format!(
            "the receiver {} within the first {} message(s), which it used to accept",
            describe_end(&end),
            file.handshake
        )
    }))
}

/// For a run that is no fault: whether the receiver ended the conversation.
pub(crate) fn is_rejection(end: &End) -> bool {
    !matches!(end, End::Idle)
}

/// Completes "the receiver …".
pub fn describe_end(end: &End) -> String {
    match end {
        End::Idle => "waits for more".into(),
        End::HungUp => "hangs up".into(),
        End::Exited(status) => format!("exits with status {status}"),
        End::Killed { signal, .. } => format!("ends by signal {signal}"),
        End::Panic { .. } => "panics".into(),
        End::Hang { .. } => "hangs".into(),
        End::Deadlock { .. } => "deadlocks".into(),
        End::Stopped { reason } => format!("stops on purpose ({reason})"),
        End::OutOfMemory { .. } => "runs out of memory".into(),
    }
}
