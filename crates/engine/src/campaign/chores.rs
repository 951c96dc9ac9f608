//! What a job does between turns. None of it changes which runs a lone job makes.

use ipcsnap_message::Sequence;

use super::Campaign;
use super::census::Census;
use super::diagnosis::Growth;
use super::share::Sharing;
use super::traffic::Traffic;
use crate::Result;
use crate::cores::Placement;

#[derive(Default)]
pub struct Chores {
    pub placement: Placement,
    pub sharing: Sharing,
    pub growth: Growth,
    pub traffic: Traffic,
    pub census: Census,
}

impl Campaign<'_> {
    /// `mutant` is any that the last turn played.
    pub(super) fn do_chores(&mut self, mutant: Option<&Sequence>) -> Result<()> {
        self.chores.placement.review(self.executor.snapshot().pid());
        self.share()?;
        self.chores.growth.note(self.queue.block_count(), self.executor.runs(), self.status.seconds());
        self.take_census_if_due()?;
        mutant.map_or(Ok(()), |mutant| self.sample_traffic(mutant))
    }
}
