//! `descriptor-leak` and `memory-leak`: what is still held after the sender has hung up grows with repetition.
//!
//! A few rounds tell whether anything grows, and where. Hundreds then tell a leak from a table or a cache that fills.

use std::sync::Arc;

use ipcsnap_message::{Sequence, Step};
use ipcsnap_snapshot::watch::Act;
use ipcsnap_snapshot::{End, Frame, Held, Report};

use super::{Case, Oracle};
use crate::finding::Impact;
use crate::{Fault, Result};

/// Each is compared with half as many.
const FEW_ROUNDS: usize = 16;
const SOME_ROUNDS: usize = 128;
const MANY_ROUNDS: usize = 600;
const MOST_STEPS: usize = 20_000;
/// The smallest allocation.
const BYTES_PER_ROUND: u64 = 8;
/// With this many, the usual limit may be what keeps the count from growing.
const EXHAUSTED: usize = 1000;

/// What was held after some rounds, and the run of twice as many.
struct Growth {
    rounds: u64,
    /// Each round has ended before the next began, so memory that is freed is used again.
    is_steady: bool,
    before: Held,
    after: Report,
}

impl Growth {
    fn is_exhausted(&self) -> bool {
        self.before.descriptors.len() > EXHAUSTED
    }

    /// For each round, if the oracle minds it.
    fn of(&self, oracle: Oracle) -> Option<u64> {
        let (before, after) = (&self.before, &self.after.observed.held);
        if oracle == Oracle::MemoryLeak {
            let bytes = |held: &Held| held.bytes + if self.is_steady { held.written } else { 0 };
            return Some(bytes(after).saturating_sub(bytes(before)) / self.rounds)
                .filter(|&bytes| bytes >= BYTES_PER_ROUND);
        }
        let gained = after.descriptors.len().saturating_sub(before.descriptors.len()) as u64;
        Some(gained / self.rounds).filter(|&count| count > 0 || gained > 0 && after.descriptors.len() > EXHAUSTED)
    }
}

impl Case<'_, '_> {
    pub(super) fn leaks(&mut self) -> Result<Vec<Fault>> {
        let asked =
            Vec::from_iter([Oracle::DescriptorLeak, Oracle::MemoryLeak].into_iter().filter(|&one| self.asks(one)));
        let few = if asked.is_empty() { None } else { self.growth(self.sequence, FEW_ROUNDS)? };
        let Some(few) = few else { return Ok(Vec::new()) };
        // A leaked stream or folder is memory too, and still one bug.
        let Some((oracle, amount)) = asked.into_iter().find_map(|oracle| Some((oracle, few.of(oracle)?))) else {
            return Ok(Vec::new());
        };
        if oracle == Oracle::MemoryLeak
            && self.oracles.is_on(Oracle::DescriptorLeak)
            && few.of(Oracle::DescriptorLeak).is_some()
        {
            return Ok(Vec::new());
        }
        let fault = self.describe_leak(oracle, amount, &few)?;
        if (self.inquiry.is_known)(&fault) {
            return Ok(vec![fault]);
        }
        if self.growth(self.sequence, SOME_ROUNDS)?.is_none_or(|some| some.of(oracle).is_none() && !some.is_exhausted())
        {
            return Ok(Vec::new());
        }
        let rounds = MANY_ROUNDS.min(MOST_STEPS / self.sequence.steps.len().max(1));
        let Some(many) = self.growth(self.sequence, rounds)? else { return Ok(Vec::new()) };
        Ok(match (oracle, many.of(oracle)) {
            // By now a cache that has filled is no longer taken for the cause.
            (Oracle::DescriptorLeak, Some(amount)) => vec![self.describe_leak(oracle, amount, &many)?],
            (Oracle::DescriptorLeak, None) if many.is_exhausted() => vec![fault],
            (_, amount) => Vec::from_iter(amount.and(Some(fault))),
        })
    }

    fn describe_leak(&mut self, oracle: Oracle, amount: u64, growth: &Growth) -> Result<Fault> {
        if oracle == Oracle::DescriptorLeak {
            let detail =
                format!("each repetition leaves {} more descriptor(s) open after the sender hangs up", amount.max(1));
            return Ok(Fault::by_oracle(oracle, Impact::EXHAUSTION, detail, &opener(&growth.after), self.report));
        }
        let cause = self.first_to_leak()?;
        let detail =
            format!("from {cause} on, each repetition leaves {amount} more bytes in use after the sender hangs up");
        Ok(Fault::by_oracle(oracle, Impact::EXHAUSTION, detail, &Arc::default(), self.report).known_by(cause))
    }

    /// `None` if it cannot be repeated, or goes wrong in another way then.
    fn growth(&mut self, sequence: &Sequence, rounds: usize) -> Result<Option<Growth>> {
        let (protocol, reconnects) = (&self.oracles.protocol, self.oracles.reconnects);
        let half = rounds.min(protocol.most_rounds(sequence, reconnects)) / 2;
        let mut weigh = |rounds| -> Result<Option<Report>> {
            let report = self.stage.weigh(&protocol.repeated(sequence, rounds, reconnects))?;
            Ok(report.filter(|report| {
                Fault::of(report).is_none() && matches!(report.end, End::Idle | End::HungUp | End::Exited(_))
            }))
        };
        let Some(before) = (if half >= FEW_ROUNDS / 2 { weigh(half)? } else { None }) else { return Ok(None) };
        Ok(weigh(2 * half)?.map(|after| Growth {
            rounds: half as u64,
            is_steady: reconnects,
            before: before.observed.held,
            after,
        }))
    }

    /// Names the last message of the shortest start of the sequence that leaks memory.
    fn first_to_leak(&mut self) -> Result<String> {
        let steps = &self.sequence.steps;
        let (mut sound, mut leaking) = (0, steps.len());
        while sound < leaking {
            let middle = (sound + leaking) / 2;
            let growth = self.growth(&Sequence { steps: steps[..middle].to_vec() }, FEW_ROUNDS)?;
            if growth.is_some_and(|growth| growth.of(Oracle::MemoryLeak).is_some()) {
                leaking = middle
            } else {
                sound = middle + 1
            }
        }
        let last = steps[..leaking].iter().rev().find_map(Step::send);
        Ok(last.map_or("connecting".into(), |send| format!("a message of {}", self.oracles.protocol.type_name(send))))
    }
}

/// The stack that has opened most of the descriptors that are still held.
fn opener(report: &Report) -> Arc<[Frame]> {
    let last_to_open = |&fd: &u32| report.observed.events.iter().rfind(|event| event.act == Act::Opened { fd });
    let stacks =
        Vec::from_iter(report.observed.held.descriptors.iter().filter_map(last_to_open).map(|event| &event.stack));
    let commonest = stacks.iter().max_by_key(|&stack| stacks.iter().filter(|&other| Arc::ptr_eq(other, stack)).count());
    commonest.map_or_else(Arc::default, |&stack| stack.clone())
}
