//! What a campaign does with a fault.

use ipcsnap_message::{Sequence, SequenceFile};
use ipcsnap_snapshot::Block;

use super::{Campaign, Event};
use crate::finding::{Sighting, Verified, Verifier};
use crate::folder::{Shelf, Stored};
use crate::{Fault, Finding, Kind, Result};

/// By now a run that takes the same way without faulting has had its chance to enter the queue, and trapping on the
/// way to the fault only makes each repeat slower.
const REPEATS_BEFORE_COVERING: u64 = 256;

impl Campaign<'_> {
    pub(super) fn on_fault(
        &mut self,
        mut fault: Fault,
        sequence: &Sequence,
        new_blocks: &[Block],
        parent: Option<usize>,
    ) -> Result<()> {
        if fault.kind == Kind::Hang && self.ledger.position(&fault).is_none() {
            self.verifier().locate_hang(&mut fault, sequence)?;
        }
        match self.ledger.note(&fault) {
            Sighting::Repeat(REPEATS_BEFORE_COVERING..) if !new_blocks.is_empty() => self.executor.cover(new_blocks),
            Sighting::Repeat(_) => {}
            Sighting::Retry(index) => self.retry(index, &fault, sequence)?,
            Sighting::New => self.unless_taken(&fault, |this| {
                let signal = if fault.kind == Kind::Hang { String::new() } else { format!("sig:{:02},", fault.signal) };
                let file = this.scene.file(sequence.clone(), Vec::new());
                let stored = this.folder.store(shelf_for(&fault), &(signal + &this.provenance(parent)), &file)?;
                this.investigate(&fault, sequence, stored)
            })?,
        }
        Ok(())
    }

    /// Makes a finding of a fault whose sequence is already safe in `stored`.
    pub(super) fn investigate(&mut self, fault: &Fault, sequence: &Sequence, stored: Stored) -> Result<()> {
        let seconds = self.status.seconds();
        let Some(verified) = self.verifier().verify(fault, sequence)? else {
            let path = self.folder.set_aside(shelf_for(fault), &stored, &format!("{}-{}", fault.kind, fault.id()))?;
            tracing::warn!(
                "a {} did not happen again from a fresh snapshot, so it is no finding: {path:?}",
                fault.kind
            );
            if fault.kind != Kind::Hang {
                self.executor.restart("a fault may have come of state that an earlier run left")?;
            }
            return Ok(());
        };
        let mut finding = Finding { file: stored.name, seconds, ..Finding::of(fault) };
        finding.known = self.known.covers(&finding);
        self.ledger.findings.push(finding);
        self.status.note_finding(&fault.kind);
        self.announce(self.ledger.findings.len() - 1, verified)
    }

    fn retry(&mut self, index: usize, fault: &Fault, sequence: &Sequence) -> Result<()> {
        match self.verifier().verify(fault, sequence)? {
            Some(verified) if verified.confirmed || self.ledger.findings[index].fixed => self.announce(index, verified),
            _ => Ok(()),
        }
    }

    fn announce(&mut self, index: usize, Verified { sequence, replies, handshake, confirmed }: Verified) -> Result<()> {
        let finding = &mut self.ledger.findings[index];
        (finding.confirmed, finding.fixed) = (confirmed, false);
        self.folder.replace(&finding.file, &SequenceFile { handshake, ..self.scene.file(sequence, replies) })?;
        self.tell_of_finding(index)
    }

    pub(super) fn tell_of_finding(&mut self, index: usize) -> Result<()> {
        let (finding, summary) = (&self.ledger.findings[index], self.summary());
        self.has_enough_findings |= self.settings.until.is_met_by(finding);
        self.folder.publish(&summary, false)?;
        (self.observer)(Event::Finding { finding, summary: &summary });
        Ok(())
    }

    pub(super) fn verifier(&mut self) -> Verifier<'_> {
        let short_timeout = self.short_timeout(self.slowest_seed);
        Verifier { executor: &mut self.executor, protocol: &self.scene.protocol, seeds: &self.seeds, short_timeout }
    }
}

fn shelf_for(fault: &Fault) -> Shelf {
    if fault.kind == Kind::Hang { Shelf::Hangs } else { Shelf::Crashes }
}
