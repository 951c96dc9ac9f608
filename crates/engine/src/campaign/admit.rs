//! Takes sequences into the queue, and checks that they run the same way each time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use ipcsnap_message::{Sequence, Trimmer};
use ipcsnap_snapshot::{Block, Notable, Trace};

use super::Campaign;
use crate::folder::Shelf;
use crate::queue::{Entry, Fingerprint};
use crate::replay::is_rejection;
use crate::{Fault, Kind, Result};

const TRIM_RUNS: usize = 96;
/// A run that hits this many blocks takes hundreds of times as long when they all trap. In such a target, traces leave
/// out the blocks that a few entries hold already, and trimming makes only its first and largest cuts.
const LONG_TRACE: usize = 10_000;
const COMMON_HOLDERS: u32 = 3;
const SPARING_TRIM_RUNS: usize = 8;

/// What a sequence does when it is traced.
pub struct Measured {
    pub entry: Entry,
    pub blocks: Vec<Block>,
    pub replies: Vec<Vec<u8>>,
}

impl Campaign<'_> {
    pub(super) fn admit_mutant(&mut self, sequence: &Sequence, new_blocks: &[Block], parent: usize) -> Result<()> {
        // The new blocks are still armed, so each try is an ordinary run.
        let trimmed = self.trim(sequence.clone(), parent, |campaign, candidate| {
            let Some(Notable { report, new_blocks: hit, .. }) = campaign.executor.probe(candidate)? else {
                return Ok(Ok(false));
            };
            Ok(Fault::of(&report)
                .map(Box::new)
                .map_or_else(|| Ok(new_blocks.iter().all(|block| hit.binary_search(block).is_ok())), Err))
        })?;
        let measured = self.measure(trimmed, Some(parent))?;
        self.executor.cover(new_blocks);
        let Some(mut measured) = measured else { return Ok(()) };
        measured.entry.unstable |= !new_blocks.iter().all(|block| measured.blocks.binary_search(block).is_ok());
        // What trimming has cut may be what the next comparison reads.
        if measured.entry.sequence != *sequence {
            self.solver.add(self.queue.entries().len(), sequence, &measured.blocks, &[]);
        }
        self.admit(measured, parent)
    }

    /// For a sequence that passes more comparisons than the entries do.
    pub(super) fn admit_deep(&mut self, sequence: Sequence, parent: usize) -> Result<()> {
        let Some(mut measured) = self.measure(sequence, Some(parent))? else { return Ok(()) };
        measured.entry.is_deep = true;
        self.admit(measured, parent)
    }

    /// Takes in a sequence whose state has stayed new, if there is one.
    pub(super) fn admit_newcomer(&mut self) -> Result<()> {
        let next = self.states.next_newcomer(self.executor.state_table(), self.queue.turns());
        let Some((newcomer, feature)) = next.filter(|_| self.runs_left() > 0) else { return Ok(()) };
        let trimmed = self.trim(newcomer.sequence, newcomer.parent, |campaign, candidate| {
            let Some(report) = campaign.executor.run(candidate, campaign.executor.hang_timeout())? else {
                return Ok(Ok(false));
            };
            let table = campaign.executor.state_table();
            Ok(Fault::of(&report)
                .map(Box::new)
                .map_or_else(|| Ok(campaign.states.shows(table, feature, candidate, &report)), Err))
        })?;
        if !self.states.admit(self.executor.state_table(), feature, &trimmed) {
            return Ok(());
        }
        let Some(measured) = self.measure(trimmed, Some(newcomer.parent))? else { return Ok(()) };
        self.stage = "state";
        self.admit(measured, newcomer.parent)
    }

    fn admit(&mut self, mut measured: Measured, parent: usize) -> Result<()> {
        measured.entry.depth = self.queue.entries()[parent].depth + 1;
        self.status.note_find();
        self.store(measured, &self.provenance(Some(parent)))
    }

    /// Cuts away all that can go while `is_as_good`, which plays a candidate and may meet a fault.
    pub(super) fn trim(
        &mut self,
        sequence: Sequence,
        parent: usize,
        mut is_as_good: impl FnMut(&mut Self, &Sequence) -> Result<Result<bool, Box<Fault>>>,
    ) -> Result<Sequence> {
        let mut trimmer = Trimmer::new(&self.scene.protocol, sequence);
        for _ in 0..if self.executor.traces_everything() { TRIM_RUNS } else { SPARING_TRIM_RUNS } {
            let Some(candidate) = trimmer.next().filter(|_| !self.is_over()) else { break };
            match is_as_good(self, &candidate)? {
                Ok(true) => trimmer.keep(candidate),
                Ok(false) => {}
                Err(fault) => {
                    let is_slow = fault.kind == Kind::Hang;
                    self.on_fault(*fault, &candidate, &[], Some(parent))?;
                    if is_slow {
                        break;
                    }
                }
            }
        }
        Ok(trimmer.finish())
    }

    /// Traces `sequence` twice. `None` if it faults, which is then dealt with, or loses the target.
    pub(super) fn measure(&mut self, sequence: Sequence, parent: Option<usize>) -> Result<Option<Measured>> {
        let Some(first) = self.executor.trace(&sequence)? else { return Ok(None) };
        if let Some(fault) = Fault::of(&first.report) {
            return self.on_fault(fault, &sequence, &[], parent).map(|()| None);
        }
        self.executor.cover(&first.blocks);
        self.consult_oracles(&sequence, parent, true)?;
        let start = Instant::now();
        self.executor.run(&sequence, self.executor.hang_timeout())?;
        let time = start.elapsed();
        let fingerprint = fingerprint_of(&first);
        let unstable = self.executor.trace(&sequence)?.is_none_or(|second| fingerprint_of(&second) != fingerprint);
        let Trace { report, blocks, cost, has_threads, .. } = first;
        let (messages_read, rejected) = (report.messages_read, is_rejection(&report.end));
        let entry = Entry {
            sequence,
            cost,
            messages_read,
            has_threads,
            rejected,
            fingerprint: Some(fingerprint),
            unstable,
            time,
            ..Entry::default()
        };
        Ok(Some(Measured { entry, blocks, replies: report.replies }))
    }

    pub(super) fn store(&mut self, mut measured: Measured, label: &str) -> Result<()> {
        let file = self.scene.file(measured.entry.sequence.clone(), measured.replies.clone());
        measured.entry.id = self.folder.store(Shelf::Queue, label, &file)?.id;
        self.enqueue(measured);
        Ok(())
    }

    pub(super) fn enqueue(&mut self, Measured { mut entry, blocks, replies }: Measured) {
        entry.ends_well = self.states.hold(self.executor.state_table(), &entry, &replies);
        self.solver.add(self.queue.entries().len(), &entry.sequence, &blocks, &replies);
        self.queue.add(entry, &blocks);
        if blocks.len() > LONG_TRACE || !self.executor.traces_everything() {
            let common = blocks.into_iter().filter(|&block| self.queue.holders(block) >= COMMON_HOLDERS);
            self.executor.stop_tracing(&Vec::from_iter(common));
        }
    }

    /// State that leaks from run to run may take many runs to show.
    pub(super) fn recheck(&mut self, index: usize) -> Result<()> {
        let entry = &self.queue.entries()[index];
        let Some(then) = entry.fingerprint else { return Ok(()) };
        let Some(now) = self.executor.trace(&entry.sequence)?.as_ref().map(fingerprint_of) else { return Ok(()) };
        if now.outcome != then.outcome || now.blocks != then.blocks && self.executor.traces_everything() {
            self.queue.mark_unstable(index);
        }
        Ok(())
    }

    /// The part of a file's name that says where and when it was found.
    pub(super) fn provenance(&self, parent: Option<usize>) -> String {
        let (milliseconds, runs) = ((self.status.seconds() * 1000.0) as u64, self.status.executions(&self.executor));
        match parent.map(|parent| self.queue.entries()[parent].id) {
            Some(source) => format!("src:{source:06},time:{milliseconds},execs:{runs},op:{}", self.stage),
            None => format!("time:{milliseconds},execs:{runs},op:seed"),
        }
    }
}

fn fingerprint_of(trace: &Trace) -> Fingerprint {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    // Reply 0 is the launch's, not the run's.
    let outcome = hasher.hash_one((trace.report.replies.get(1..), std::mem::discriminant(&trace.report.end)));
    Fingerprint { outcome, blocks: hasher.hash_one(&trace.blocks) }
}
