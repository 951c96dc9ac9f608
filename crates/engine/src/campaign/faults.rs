//! What a campaign does with a fault.

use ipcsnap_message::{Sequence, Step};
use ipcsnap_snapshot::Block;

use super::{Campaign, Event};
use crate::finding::{Effort, Reduced, Reducer, Report, Sighting, Verified, verify};
use crate::folder::{Shelf, Stored};
use crate::oracle::{Inquiry, Oracle};
use crate::stage::Stage;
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
            self.reducer().locate_hang(&mut fault, sequence)?;
        }
        match self.ledger.note(&fault) {
            Sighting::Repeat(REPEATS_BEFORE_COVERING..) if !new_blocks.is_empty() => self.executor.cover(new_blocks),
            Sighting::Repeat(_) => {}
            Sighting::Retry(index) => self.retry(index, &fault, sequence)?,
            Sighting::New => self.unless_taken(&fault, |this| {
                let signal = if fault.kind == Kind::Hang || fault.kind.is_oracle() {
                    String::new()
                } else {
                    format!("sig:{:02},", fault.signal)
                };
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
        let reduced = self.reducer().reduce(fault, sequence, Effort::BRIEF)?;
        if let Some(index) = self.ledger.kin(&reduced.fault, &self.types_in(&reduced.sequences[0])) {
            self.ledger.findings[index].count += 1;
            [fault, &reduced.fault].into_iter().for_each(|guise| self.ledger.alias(guise, index));
            return self.folder.discard(shelf_for(fault), &stored);
        }
        let Some(verified) = self.verify(&reduced) else {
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
        let messages = self.types_in(&verified.file.sequence);
        let index = self.ledger.add(Finding { file: stored.name, seconds, messages, ..Finding::of(&reduced.fault) });
        self.ledger.alias(fault, index);
        self.ledger.findings[index].known = self.known.covers(&self.ledger.findings[index]);
        self.status.note_finding(&fault.kind);
        self.announce(index, verified)
    }

    fn retry(&mut self, index: usize, fault: &Fault, sequence: &Sequence) -> Result<()> {
        let reduced = self.reducer().reduce(fault, sequence, Effort::BRIEF)?;
        match self.verify(&reduced) {
            Some(verified) if verified.confirmed || self.ledger.findings[index].fixed => self.announce(index, verified),
            _ => Ok(()),
        }
    }

    fn announce(&mut self, index: usize, Verified { file, confirmed }: Verified) -> Result<()> {
        let (target, replay_options) = (&self.summary().target, &self.replay_options());
        let finding = &mut self.ledger.findings[index];
        let has_order = file.sequence.steps.iter().any(|step| matches!(step, Step::Schedule { .. }));
        (finding.confirmed, finding.fixed, finding.needs_order) = (confirmed, false, has_order && !confirmed);
        [finding.report, finding.text] =
            [".txt", ".sequence.txt"].map(|ending| self.folder.report_name(&finding.id, ending));
        self.folder.replace(&finding.file, &file)?;
        let sequence = &file.to_text();
        self.folder.write_report(&finding.text, sequence)?;
        self.folder.write_report(&finding.report, &Report { finding, target, replay_options, sequence }.to_string())?;
        self.tell_of_finding(index)
    }

    /// Notes whether an earlier finding still happens, from the `faults` that its sequence has now.
    pub(super) fn review(&mut self, index: usize, faults: &[Fault]) {
        let finding = &mut self.ledger.findings[index];
        if finding.kind.parse::<Oracle>().is_ok_and(|oracle| !self.executor.launcher.oracles.is_on(oracle)) {
            return;
        }
        let fault = faults.iter().find(|fault| !fault.kind.is_oracle() || fault.kind.to_string() == finding.kind);
        finding.fixed = fault.is_none();
        // On a rebuilt program it is at another line.
        if let Some(fault) = fault.filter(|fault| [&finding.family, &finding.id].contains(&&fault.id())) {
            (finding.family, finding.site) = (fault.id(), fault.site());
        }
    }

    /// All that is wrong with `sequence`.
    pub(super) fn faults_of(&mut self, sequence: &Sequence) -> Result<Vec<Fault>> {
        let timeout = self.executor.hang_timeout();
        let examined = Stage::Running(&mut self.executor, timeout).examine(sequence, Inquiry::ALL)?;
        let mut faults = examined.map_or(Vec::new(), |(_, faults)| faults);
        if let Some(hang) = faults.first_mut().filter(|fault| fault.kind == Kind::Hang) {
            self.reducer().locate_hang(hang, sequence)?;
        }
        Ok(faults)
    }

    fn types_in(&self, sequence: &Sequence) -> Vec<String> {
        sequence.sends().map(|send| self.scene.protocol.type_name(send)).collect()
    }

    fn verify(&self, reduced: &Reduced) -> Option<Verified> {
        verify(&self.executor.launcher, &self.scene, &self.seeds, reduced)
    }

    pub(super) fn tell_of_finding(&mut self, index: usize) -> Result<()> {
        let (finding, summary) = (&self.ledger.findings[index], self.summary());
        self.has_enough_findings |= self.settings.until.is_met_by(finding);
        self.folder.publish(&summary, false)?;
        (self.observer)(Event::Finding { finding, summary: &summary });
        Ok(())
    }

    fn reducer(&mut self) -> Reducer<'_> {
        let short_timeout = self.short_timeout(self.slowest_seed);
        Reducer { executor: &mut self.executor, protocol: &self.scene.protocol, seeds: &self.seeds, short_timeout }
    }
}

fn shelf_for(fault: &Fault) -> Shelf {
    if fault.kind == Kind::Hang { Shelf::Hangs } else { Shelf::Crashes }
}
