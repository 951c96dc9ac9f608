//! Makes a faulty sequence small, and checks it from a fresh snapshot and on the real kernel.

use std::time::{Duration, Instant};

use ipcsnap_message::{Protocol, Seed, Sequence, Step, Trimmer};
use ipcsnap_snapshot::Report;

use super::{Fault, Kind};
use crate::Result;
use crate::executor::Executor;

/// Trimming a finding ends at whichever comes first.
const TRIM_RUNS: usize = 2000;
const TRIM_TIME: Duration = Duration::from_millis(1500);
const HANG_SAMPLES: usize = 6;
/// A fault is given this long on a new launch: a sanitizer takes its time over a report.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Verified {
    pub sequence: Sequence,
    pub replies: Vec<Vec<u8>>,
    /// How many of its first steps are as recorded, and were accepted.
    pub handshake: u32,
    pub confirmed: bool,
}

pub struct Verifier<'a> {
    pub executor: &'a mut Executor,
    pub protocol: &'a Protocol,
    pub seeds: &'a [Seed],
    /// A timeout that ordinary runs stay well within, by which a hang is told quickly.
    pub short_timeout: Duration,
}

impl Verifier<'_> {
    /// Samples a hang's stack until only the loop and its callers are left.
    pub fn locate_hang(&mut self, hang: &mut Fault, sequence: &Sequence) -> Result<()> {
        for _ in 0..HANG_SAMPLES {
            let sample = self.executor.run(sequence, self.short_timeout)?.as_ref().and_then(Fault::of);
            sample.iter().for_each(|sample| hang.narrow_to(sample));
        }
        Ok(())
    }

    /// `None` if the fault does not happen from a fresh snapshot.
    pub fn verify(&mut self, fault: &Fault, sequence: &Sequence) -> Result<Option<Verified>> {
        let trimmed = self.trim(fault, sequence)?;
        let trimmed = self.restore_handshake(fault, trimmed)?;
        // A sequence that only just faults under the agent may fall short natively, where the whole one does not.
        let untrimmed = (trimmed != *sequence).then(|| sequence.clone());
        let mut launcher = self.executor.launcher.uninterruptible();
        if fault.kind != Kind::Hang {
            launcher.options.limits.timeout = launcher.options.limits.timeout.max(PATIENCE);
        }
        let mut unconfirmed = None;
        for sequence in [Some(trimmed), untrimmed].into_iter().flatten() {
            let Some(report) = bears_out(fault, launcher.play_fresh(&sequence)) else { continue };
            let confirmed = bears_out(fault, launcher.play_natively(&sequence)).is_some();
            let recorded = self.seeds.iter().map(|seed| shared_steps(&seed.sequence, &sequence)).max().unwrap_or(0);
            let handshake = (recorded as u32).min(report.messages_read.saturating_sub(1));
            let verified = Verified { sequence, replies: report.replies, handshake, confirmed };
            if confirmed {
                return Ok(Some(verified));
            }
            unconfirmed.get_or_insert(verified);
        }
        Ok(unconfirmed)
    }

    fn trim(&mut self, fault: &Fault, sequence: &Sequence) -> Result<Sequence> {
        let (mut trimmer, start) = (Trimmer::new(self.protocol, sequence.clone()), Instant::now());
        for _ in (0..TRIM_RUNS).take_while(|_| start.elapsed() < TRIM_TIME) {
            let Some(candidate) = trimmer.next() else { break };
            if self.shows(fault, &candidate)? {
                trimmer.keep(candidate);
            }
        }
        Ok(trimmer.finish())
    }

    /// Puts recorded messages back at the start where their changes do not matter. What differs from the recording is
    /// then what causes the fault, and a later replay can tell a changed handshake from a fix.
    fn restore_handshake(&mut self, fault: &Fault, mut sequence: Sequence) -> Result<Sequence> {
        let closest = self.seeds.iter().rev().max_by_key(|seed| shared_steps(&seed.sequence, &sequence));
        let recorded = closest.map_or(&[][..], |seed| &seed.sequence.steps);
        for (index, step) in recorded.iter().enumerate().take(sequence.steps.len().saturating_sub(1)) {
            let mut candidate = sequence.clone();
            candidate.steps[index] = step.clone();
            if candidate != sequence && !self.shows(fault, &candidate)? {
                break;
            }
            sequence = candidate;
        }
        Ok(sequence)
    }

    fn shows(&mut self, fault: &Fault, sequence: &Sequence) -> Result<bool> {
        let timeout = if fault.kind == Kind::Hang { self.short_timeout } else { self.executor.hang_timeout() };
        let report = self.executor.run(sequence, timeout)?;
        Ok(report.as_ref().and_then(Fault::of).is_some_and(|other| fault.is_same_bug(&other)))
    }
}

fn bears_out(fault: &Fault, played: Result<Report>) -> Option<Report> {
    let report = played.inspect_err(|error| tracing::warn!("a finding could not be checked: {error}")).ok()?;
    fault.is_borne_out_by(&Fault::of(&report)?).then_some(report)
}

fn shared_steps(one: &Sequence, other: &Sequence) -> usize {
    let same = |pair: &(&Step, &Step)| match pair {
        (Step::Send(one), Step::Send(other)) => one.bytes == other.bytes && one.descriptors == other.descriptors,
        (one, other) => one == other,
    };
    one.steps.iter().zip(&other.steps).take_while(same).count()
}
