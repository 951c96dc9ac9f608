//! Notes which type of message first reaches each block, for `report`.
//!
//! Only blocks that are not yet noted are armed, so each traps a few times in a whole campaign.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use ipcsnap_message::{Sequence, Step};
use ipcsnap_snapshot::Block;

use super::Campaign;
use crate::folder::{Reach, ReachedFile};
use crate::{Kind, Result};

const INTERVAL: Duration = Duration::from_secs(20);
/// For steps that connect, hang up or let time pass.
const NO_MESSAGE: &str = "(no message)";

pub struct Census {
    noted: HashSet<Block>,
    by_type: BTreeMap<String, Vec<Block>>,
    /// How many entries of the queue and how many findings it has been through.
    done: (usize, usize),
    next: Instant,
}

impl Default for Census {
    fn default() -> Self {
        Self { noted: HashSet::new(), by_type: BTreeMap::new(), done: (0, 0), next: Instant::now() + INTERVAL }
    }
}

impl Campaign<'_> {
    pub(super) fn take_census_if_due(&mut self) -> Result<()> {
        if Instant::now() < self.chores.census.next { Ok(()) } else { self.take_census() }
    }

    pub(super) fn take_census(&mut self) -> Result<()> {
        let all = (self.queue.entries().len(), self.ledger.findings.len());
        let (entries, findings) = std::mem::replace(&mut self.chores.census.done, all);
        if (entries, findings) != all {
            let mut waiting = Vec::from_iter(self.executor.covered().filter(|block| self.is_unnoted(block)));
            for index in entries..all.0 {
                if !waiting.is_empty() {
                    self.note_blocks_of(&self.queue.entries()[index].sequence.clone(), &mut waiting)?;
                }
            }
            // The way to a fault is often in no entry.
            for index in findings..all.1 {
                let finding = &self.ledger.findings[index];
                let path = self.folder.root().join(&finding.file);
                if finding.kind != Kind::Hang.to_string()
                    && let Some(sequence) = self.read_at_scene(&path)
                {
                    self.note_blocks_of(&sequence, &mut waiting)?;
                }
            }
            self.folder.publish_reach(&self.reach())?;
        }
        self.chores.census.next = Instant::now() + INTERVAL;
        Ok(())
    }

    fn is_unnoted(&self, block: &Block) -> bool {
        !self.chores.census.noted.contains(block) && self.executor.snapshot().address_of(*block).is_some()
    }

    fn note_blocks_of(&mut self, sequence: &Sequence, waiting: &mut Vec<Block>) -> Result<()> {
        let mut fresh = self.executor.hits_among(sequence, waiting)?;
        fresh.retain(|block| self.is_unnoted(block));
        if fresh.is_empty() {
            return Ok(());
        }
        self.chores.census.noted.extend(&fresh);
        waiting.retain(|block| fresh.binary_search(block).is_err());
        let name = |step: &Step| step.send().map_or(NO_MESSAGE.into(), |send| self.scene.protocol.type_name(send));
        let names = Vec::from_iter(sequence.steps.iter().map(name));
        self.credit(sequence, 0, &names, fresh)
    }

    /// `blocks` are first reached in the steps that have these `names`, from `start` on. Halving finds in which.
    fn credit(&mut self, sequence: &Sequence, start: usize, names: &[String], blocks: Vec<Block>) -> Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        if names.iter().all(|name| *name == names[0]) {
            let name = names.first().map_or(NO_MESSAGE, String::as_str);
            self.chores.census.by_type.entry(name.into()).or_default().extend(blocks);
            return Ok(());
        }
        let (first, second) = names.split_at(names.len() / 2);
        let opening = Sequence { steps: sequence.steps[..start + first.len()].to_vec() };
        let hits = self.executor.hits_among(&opening, &blocks)?;
        let (early, late) = blocks.into_iter().partition(|block| hits.binary_search(block).is_ok());
        self.credit(sequence, start, first, early)?;
        self.credit(sequence, start + first.len(), second, late)
    }

    fn reach(&self) -> Reach {
        let snapshot = self.executor.snapshot();
        let files = snapshot.code_files().into_iter().map(|file| {
            let within = |blocks: &[Block]| {
                let addresses = blocks.iter().filter_map(|&block| snapshot.address_of(block));
                Vec::from_iter(addresses.filter(|at| file.mapped.contains(at)).map(|at| at.wrapping_sub(file.bias)))
            };
            let blocks = self.chores.census.by_type.iter().map(|(name, blocks)| (name.clone(), within(blocks)));
            let blocks = blocks.filter(|(_, addresses)| !addresses.is_empty()).collect();
            ReachedFile { path: file.path.to_string_lossy().into(), build: file.build, blocks }
        });
        Reach { files: files.collect(), message_types: self.scene.protocol.type_names() }
    }
}
