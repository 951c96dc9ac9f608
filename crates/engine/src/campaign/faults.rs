//! What a campaign does with a fault.

use ipcsnap_message::{Sequence, SequenceFile};
use ipcsnap_snapshot::Block;

use super::{Campaign, Event, Until};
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
            Sighting::New => {
                let signal = if fault.kind == Kind::Hang { String::new() } else { format!("sig:{:02},", fault.signal) };
                let file = self.scene.file(sequence.clone(), Vec::new());
                let stored = self.folder.store(shelf_for(&fault), &(signal + &self.provenance(parent)), &file)?;
                self.investigate(&fault, sequence, stored)?;
            }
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
        self.has_enough_findings |= match self.settings.until {
            Until::Limit => false,
            Until::Finding => !finding.known,
            Until::ConfirmedFinding => !finding.known && confirmed,
        };
        self.publish()?;
        (self.observer)(Event::Finding {
            finding: &self.ledger.findings[index],
            timeout: self.executor.hang_timeout(),
        });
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
