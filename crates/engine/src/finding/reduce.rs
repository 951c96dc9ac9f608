//! Makes a faulty sequence as small as it can be, on a snapshot.

use std::time::{Duration, Instant};

use ipcsnap_message::{Minimizer, Protocol, Seed, Sequence, Step};

use super::{Fault, Impact, Kind};
use crate::Result;
use crate::executor::Executor;
use crate::oracle::Inquiry;
use crate::stage::Stage;

const HANG_SAMPLES: usize = 6;

/// A phase ends at whichever comes first: so many candidates, or so much time.
#[derive(Clone, Copy)]
pub struct Effort {
    /// For removing steps, which is always carried through if it can be.
    steps: (usize, Duration),
    bytes: (usize, Duration),
    passes: usize,
}

impl Effort {
    /// Fuzzing waits meanwhile.
    pub const BRIEF: Self =
        Self { steps: (4000, Duration::from_secs(10)), bytes: (500, Duration::from_millis(750)), passes: 1 };
    pub const THOROUGH: Self =
        Self { steps: (100_000, Duration::from_secs(120)), bytes: (50_000, Duration::from_secs(20)), passes: 4 };
}

pub struct Reduced {
    /// As the smallest sequence shows it.
    pub fault: Fault,
    /// The smallest first. One that only just faults under the agent may fall short natively, where a larger does not.
    pub sequences: Vec<Sequence>,
}

pub struct Reducer<'a> {
    pub executor: &'a mut Executor,
    pub protocol: &'a Protocol,
    pub seeds: &'a [Seed],
    /// A timeout that ordinary runs stay well within, by which a hang is told quickly.
    pub short_timeout: Duration,
}

type Phase<'a> = fn(&mut Minimizer<'a>, &mut dyn FnMut(&Sequence) -> Option<bool>) -> Option<()>;

impl<'a> Reducer<'a> {
    /// Samples a hang's stack until only the loop and its callers are left.
    pub fn locate_hang(&mut self, hang: &mut Fault, sequence: &Sequence) -> Result<()> {
        for _ in 0..HANG_SAMPLES {
            let sample = self.executor.run(sequence, self.short_timeout)?.as_ref().and_then(Fault::of);
            sample.iter().for_each(|sample| hang.narrow_to(sample));
        }
        Ok(())
    }

    pub fn reduce(&mut self, fault: &Fault, sequence: &Sequence, effort: Effort) -> Result<Reduced> {
        let (mut fault, mut minimizer) = (fault.clone(), Minimizer::new(self.protocol, sequence.clone()));
        self.run(&fault, &mut minimizer, Minimizer::remove_steps, effort.steps)?;
        let mut sequences = vec![sequence.clone(), minimizer.best.clone()];
        self.run(&fault, &mut minimizer, Minimizer::shorten, effort.bytes)?;
        if let Some((smash, overrun)) = self.as_plain_smash(&fault, &minimizer.best)? {
            (fault, sequences, minimizer.best) = (smash, vec![overrun.clone()], overrun);
        }
        // Each try at a leak is hundreds of runs.
        for pass in 1..=effort.passes - usize::from(fault.kind.is_leak()) {
            let before = minimizer.best.clone();
            self.run(&fault, &mut minimizer, Minimizer::simplify, effort.bytes)?;
            if minimizer.best == before || pass == effort.passes {
                break;
            }
            self.run(&fault, &mut minimizer, Minimizer::shorten, effort.bytes)?;
        }
        self.run(&fault, &mut minimizer, Minimizer::remove_steps, effort.steps)?;
        if self.restore_handshake(&fault, &mut minimizer.best)? {
            self.run(&fault, &mut minimizer, Minimizer::remove_steps, effort.steps)?;
        }
        if fault.kind != Kind::Hang {
            fault = self.shows(&fault, &minimizer.best)?.unwrap_or(fault);
        }
        sequences.push(minimizer.best);
        sequences.dedup();
        sequences.reverse();
        Ok(Reduced { fault, sequences })
    }

    fn run(
        &mut self,
        fault: &Fault,
        minimizer: &mut Minimizer<'a>,
        phase: Phase<'a>,
        (runs, time): (usize, Duration),
    ) -> Result<()> {
        let (mut left, start, mut failure) = (runs, Instant::now(), None);
        phase(minimizer, &mut |candidate| {
            left = left.checked_sub(1).filter(|_| start.elapsed() < time && !self.executor.launcher.is_stopped())?;
            self.shows(fault, candidate).map(|fault| fault.is_some()).map_err(|error| failure = Some(error)).ok()
        });
        failure.map_or(Ok(()), Err)
    }

    /// A short overrun of a buffer on the stack shows anywhere: in a caller whose registers it has changed, or where
    /// half a return address leads. A longer one faults in the function that has the buffer.
    fn as_plain_smash(&mut self, fault: &Fault, sequence: &Sequence) -> Result<Option<(Fault, Sequence)>> {
        let growths: &[(usize, usize)] = match fault.kind {
            _ if fault.impact == Impact::STACK_SMASH && !fault.is_wild => return Ok(None),
            _ if fault.is_wild || fault.impact == Impact::WILD_JUMP => &[(0, 16), (16, 16), (0, 64), (usize::MAX, 16)],
            Kind::Segv | Kind::Bus | Kind::IllegalInstruction | Kind::Abort
                if self.moves_with_length(fault, sequence)? =>
            {
                &[(0, 16), (0, 56)]
            }
            _ => return Ok(None),
        };
        for variant in
            growths.iter().flat_map(|&(replaced, added)| self.protocol.overrun_further(sequence, replaced, added))
        {
            let other = self.executor.run(&variant, self.short_timeout)?.as_ref().and_then(Fault::of);
            if let Some(smash) = other.filter(|other| other.impact == Impact::STACK_SMASH && !other.is_wild) {
                return Ok(Some((smash, variant)));
            }
        }
        Ok(None)
    }

    /// Whether a few more bytes at the end of a string move the fault, as they do when they land on a saved register.
    fn moves_with_length(&mut self, fault: &Fault, sequence: &Sequence) -> Result<bool> {
        for variant in self.protocol.overrun_further(sequence, 0, 8) {
            let other = self.executor.run(&variant, self.short_timeout)?.as_ref().and_then(Fault::of);
            if other.is_some_and(|other| other.address != fault.address || !fault.is_same_bug(&other)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Puts recorded messages back at the start where their changes do not matter. What differs from the recording is
    /// then what causes the fault, and a later replay can tell a changed handshake from a fix. Says whether it did.
    fn restore_handshake(&mut self, fault: &Fault, sequence: &mut Sequence) -> Result<bool> {
        let closest = self.seeds.iter().rev().max_by_key(|seed| shared_steps(&seed.sequence, sequence));
        let (recorded, mut is_changed) = (closest.map_or(&[][..], |seed| &seed.sequence.steps), false);
        let last_message = sequence.steps.iter().rposition(|step| step.send().is_some()).unwrap_or(0);
        for (index, step) in recorded.iter().enumerate().take(last_message) {
            let mut candidate = sequence.clone();
            candidate.steps[index] = step.clone();
            if candidate == *sequence {
                continue;
            }
            if self.shows(fault, &candidate)?.is_none() {
                break;
            }
            (*sequence, is_changed) = (candidate, true);
        }
        Ok(is_changed)
    }

    /// The same bug, as `sequence` shows it.
    fn shows(&mut self, fault: &Fault, sequence: &Sequence) -> Result<Option<Fault>> {
        let timeout = if fault.kind == Kind::Hang { self.short_timeout } else { self.executor.hang_timeout() };
        let examined = Stage::Running(self.executor, timeout).examine(sequence, Inquiry::about(&fault.kind))?;
        // What a leak is put down to is only sure once all else is gone.
        let is_same =
            |other: &Fault| if fault.kind.is_leak() { other.kind == fault.kind } else { fault.is_same_bug(other) };
        Ok(examined.and_then(|(_, faults)| faults.into_iter().find(is_same)))
    }
}

pub fn shared_steps(one: &Sequence, other: &Sequence) -> usize {
    let same = |pair: &(&Step, &Step)| match pair {
        (Step::Send(one), Step::Send(other)) => one.bytes == other.bytes && one.descriptors == other.descriptors,
        (one, other) => one == other,
    };
    one.steps.iter().zip(&other.steps).take_while(same).count()
}
