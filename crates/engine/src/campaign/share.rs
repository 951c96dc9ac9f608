//! Takes up what other jobs have found, through the campaign folder.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ipcsnap_message::Sequence;

use super::Campaign;
use crate::files::files_at;
use crate::folder::{self, Shelf, plain};
use crate::{Fault, Finding, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
/// Looking at the others takes at most one part in this many of the time.
const LOOKING_SHARE: u32 = 100;

pub struct Sharing {
    seen: HashSet<PathBuf>,
    next_look: Instant,
}

impl Default for Sharing {
    fn default() -> Self {
        Self { seen: HashSet::new(), next_look: Instant::now() }
    }
}

impl Campaign<'_> {
    /// Cheap, unless it is time to look.
    pub(super) fn share(&mut self) -> Result<()> {
        let start = Instant::now();
        if start < self.chores.sharing.next_look {
            return Ok(());
        }
        self.follow_findings()?;
        let (unseen, spent) = (self.unseen_files(), start.elapsed());
        for (path, label) in unseen {
            if self.is_over() {
                break;
            }
            self.import(path, &label)?;
            self.tick()?;
        }
        self.chores.sharing.next_look = Instant::now() + SHORTEST_INTERVAL.max(spent * LOOKING_SHARE);
        Ok(())
    }

    /// Each with its label in this job's queue. A peer that is only half copied has no files yet.
    fn unseen_files(&self) -> Vec<(PathBuf, String)> {
        let (root, everyone) = (self.folder.root(), folder::instances(self.folder.root()));
        let mut files = Vec::new();
        for peer in everyone.iter().filter(|&name| *name != self.settings.name) {
            let queue = folder::stored(root, peer, Shelf::Queue).unwrap_or_default();
            // What a peer took from a third job is read where it came from, if that is here.
            let is_original =
                |stored: &&folder::Stored| !everyone.iter().any(|name| stored.source() == Some(name.as_str()));
            let unseen = queue.iter().filter(is_original).map(|stored| (root.join(&stored.name), stored.id));
            let unseen = unseen.filter(|(path, _)| !self.chores.sharing.seen.contains(path));
            files.extend(unseen.map(|(path, id)| (path, format!("sync:{peer},src:{id:06}"))));
        }
        let corpora = self.settings.corpora.iter().flat_map(|corpus| files_at(corpus).unwrap_or_default());
        for path in corpora.filter(|path| !self.chores.sharing.seen.contains(path)) {
            let label = format!("sync:{}", plain(&path.file_name().unwrap_or_default().to_string_lossy()));
            files.push((path, label));
        }
        files
    }

    /// It is queued if it reaches something that is new here.
    fn import(&mut self, path: PathBuf, label: &str) -> Result<()> {
        let sequence = self.read_at_scene(&path);
        self.chores.sharing.seen.insert(path);
        let Some(sequence) = sequence else { return Ok(()) };
        let Some(notable) = self.executor.probe(&sequence)? else { return self.offer_states(&sequence) };
        if let Some(fault) = Fault::of(&notable.report) {
            return self.on_fault(fault, &sequence, &notable.new_blocks, None);
        }
        let Some(measured) = self.measure(sequence, None)? else { return Ok(()) };
        self.status.note_find();
        self.store(measured, label)
    }

    /// With no new block it may still have a new state, and then waits its turn as a mutant of the first entry would.
    fn offer_states(&mut self, sequence: &Sequence) -> Result<()> {
        if let Some(report) = self.executor.run(sequence, self.executor.hang_timeout())? {
            self.states.offer(self.executor.state_table(), sequence, &report, 0, self.queue.turns());
        }
        Ok(())
    }

    /// Announces what other jobs have found or confirmed, as if this one had.
    pub(super) fn follow_findings(&mut self) -> Result<()> {
        self.adopt_findings().into_iter().try_for_each(|index| self.tell_of_finding(index))
    }

    /// Enters the findings of other jobs in the ledger, and returns those that are news.
    pub(super) fn adopt_findings(&mut self) -> Vec<usize> {
        let (mut news, findings) = (Vec::new(), &mut self.ledger.findings);
        for theirs in self.folder.findings_of_peers() {
            match findings.iter().position(|ours| ours.is_same_bug(&theirs)) {
                Some(index) if theirs.confirmed && !findings[index].confirmed => {
                    findings[index] = Finding { count: findings[index].count, known: findings[index].known, ..theirs };
                    news.push(index);
                }
                Some(_) => {}
                None => {
                    news.extend((!theirs.fixed).then_some(findings.len()));
                    findings.push(Finding { count: 0, known: self.known.covers(&theirs), ..theirs });
                }
            }
        }
        news
    }

    /// Runs `investigate` unless another job is at the same fault, or has dealt with it.
    pub(super) fn unless_taken(
        &mut self,
        fault: &Fault,
        investigate: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Some(_claim) = self.folder.claim(&fault.id())? else { return Ok(()) };
        self.follow_findings()?;
        match self.ledger.position(fault) {
            Some(index) => self.ledger.findings[index].count += 1,
            None => investigate(self)?,
        }
        Ok(())
    }
}
