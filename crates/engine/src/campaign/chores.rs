//! What a job does between turns. None of it changes which runs a lone job makes.

use ipcsnap_message::Sequence;

use super::Campaign;
use super::diagnosis::Growth;
use super::share::Sharing;
use super::traffic::Traffic;
use crate::Result;

#[derive(Default)]
pub struct Chores {
    pub sharing: Sharing,
    pub growth: Growth,
    pub traffic: Traffic,
}

impl Campaign<'_> {
    /// `mutant` is any that the last turn played.
    pub(super) fn do_chores(&mut self, mutant: Option<&Sequence>) -> Result<()> {
        self.share()?;
        self.chores.growth.note(self.queue.block_count(), self.executor.runs(), self.status.seconds());
        mutant.map_or(Ok(()), |mutant| self.sample_traffic(mutant))
    }
}
