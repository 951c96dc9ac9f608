//! A layer that outlasts runs: the state after a prefix that they all share, world included.

use super::super::journal::{Journal, Undo};
use super::Reset;
use crate::linux::Result;
use crate::world::host::LayerPlan;
use alloc::vec::Vec;

impl Reset {
    /// Makes the present what resets go back to. False if that would not pay, or if the run so far has changed files
    /// or shared memory for real: what the layer does not hold, it cannot restore.
    pub fn hold_prefix(&mut self, plan: &LayerPlan, journal: &Journal) -> Result<bool> {
        let is_private = plan.fresh_shared.is_empty() && !journal.entries.iter().any(Undo::outlives_child);
        if !is_private || self.tracker.dirty_pages().is_none() {
            return Ok(false);
        }
        self.push(plan, journal, true)?;
        self.lasting_layers = self.layers.len();
        // A page that the prefix has unmapped or protected cannot be compared.
        let top = self.layers.last().expect("a layer");
        self.hot.evict(&mut self.table, &mut Vec::new(), |hot| !top.can_write(hot.address));
        // The pages of new mappings are not protected yet, so a write to one would not move the fault count.
        self.faults = u64::MAX;
        Ok(true)
    }

    /// Goes back to the snapshot, from the state after a reset.
    pub fn drop_prefix(&mut self, journal: &mut Journal) -> Result<()> {
        let mut changed = self.drop_layer();
        self.lasting_layers = 1;
        // They may have been protected again since, and then the tracker calls them clean.
        changed.sort_unstable();
        changed.dedup();
        let snapshot = &self.layers[0];
        changed.retain(|&address| snapshot.can_write(address) && !self.table.page(address).is_hot);
        self.hot.take_back(&mut self.table, &changed);
        self.faults = u64::MAX;
        self.restore(journal)
    }
}
