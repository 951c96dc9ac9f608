//! Checks a faulty sequence from a fresh snapshot and on the real kernel.

use std::time::Duration;

use ipcsnap_message::{Seed, Sequence, SequenceFile};
use ipcsnap_snapshot::Report;

use super::reduce::{Reduced, shared_steps};
use super::{Fault, Kind};
use crate::oracle::Inquiry;
use crate::stage::Stage;
use crate::{Launcher, Scene};

/// A fault is given this long on a new launch: a sanitizer takes its time over a report.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Verified {
    pub file: SequenceFile,
    pub confirmed: bool,
}

/// The smallest of the sequences that faults natively, or else from a fresh snapshot; `None` if none does that.
pub fn verify(
    launcher: &Launcher,
    scene: &Scene,
    seeds: &[Seed],
    Reduced { fault, sequences }: &Reduced,
) -> Option<Verified> {
    let mut launcher = launcher.uninterruptible();
    if fault.kind != Kind::Hang {
        launcher.options.limits.timeout = launcher.options.limits.timeout.max(PATIENCE);
    }
    let mut unconfirmed = None;
    for sequence in sequences {
        let Some(report) = bears_out(fault, sequence, &launcher, false) else { continue };
        let confirmed = bears_out(fault, sequence, &launcher, true).is_some();
        let recorded = seeds.iter().map(|seed| shared_steps(&seed.sequence, sequence)).max().unwrap_or(0);
        let handshake = (recorded as u32).min(report.messages_read.saturating_sub(1));
        let file = SequenceFile { handshake, oracle: fault.oracle(), ..scene.file(sequence.clone(), report.replies) };
        if confirmed {
            return Some(Verified { file, confirmed });
        }
        unconfirmed.get_or_insert(Verified { file, confirmed });
    }
    unconfirmed
}

fn bears_out(fault: &Fault, sequence: &Sequence, launcher: &Launcher, natively: bool) -> Option<Report> {
    // The snapshot has shown that a leak has no end, and the kernel need only show that it grows.
    let is_known = |fault: &Fault| natively && fault.kind.is_leak();
    let inquiry = Inquiry { is_known: &is_known, ..Inquiry::about(&fault.kind) };
    let examined = Stage::new(launcher, natively).and_then(|mut stage| stage.examine(sequence, inquiry));
    let (report, faults) =
        examined.inspect_err(|error| tracing::warn!("a finding could not be checked: {error}")).ok()??;
    faults.iter().any(|other| fault.is_borne_out_by(other)).then_some(report)
}
