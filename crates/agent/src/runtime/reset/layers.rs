//! A snapshot is a stack of layers. Each has the pages that changed since the layer below and a
//! mark in the journal, and a page's copy is the one in the topmost layer that has one.

use super::super::journal::Journal;
use super::super::{Doing, Failure, heap};
use super::Reset;
use super::fences::Fences;
use super::pagemap::Pages;
use super::store::Slot;
use crate::abi::layout::WORLD;
use crate::linux::{PAGE, Result};
use crate::world::host::LayerPlan;
use alloc::vec::Vec;
use core::ops::Range;

/// A large program has hundreds of writable ranges, and a call for each would cost more than the scan itself.
const PASSABLE_GAP: u64 = 256 << 20;

pub struct Layer {
    /// In ascending order, and without the world.
    pub writable: Vec<Range<u64>>,
    /// What a scan for written pages goes through: those, in fewer pieces if it can pass over what lies between.
    pub scanned: Vec<Range<u64>>,
    pub journal_mark: usize,
    store_mark: Slot,
    /// The pages that this layer has copies of, with their copies in the layer below.
    replaced: Vec<(u64, Slot)>,
}

impl Layer {
    pub fn can_write(&self, address: u64) -> bool {
        let index = self.writable.partition_point(|range| range.end <= address);
        WORLD.contains(&address) || self.writable.get(index).is_some_and(|range| range.start <= address)
    }
}

impl Reset {
    /// Takes the snapshot: the bottom layer.
    pub fn take_snapshot(&mut self, plan: &LayerPlan, journal: &mut Journal) -> core::result::Result<(), Failure> {
        self.fences = Fences::raise(self.proc_folder, &mut self.tracker.pagemap).doing("fencing off unused memory")?;
        journal.entries.clear();
        self.push(plan, journal, true).doing("saving the target's memory")?;
        self.tracker.watch(&WORLD).doing("watching the world")?;
        // It may be shared memory, of which the kernel does not say what is in use.
        heap::world_extent().step_by(PAGE as usize).try_for_each(|page| self.save(page)).doing("saving the world")?;
        let ranges = plan.writable.iter().cloned().chain([heap::world_extent()]);
        self.tracker.protect(ranges).and_then(|()| self.store.seal()).doing("protecting the target's memory")
    }

    pub(super) fn top(&mut self) -> &mut Layer {
        self.layers.last_mut().expect("a snapshot")
    }

    pub(super) fn set_slot(&mut self, address: u64, slot: Slot) {
        let previous = core::mem::replace(&mut self.table.page(address).slot, slot);
        // The bottom layer is never popped.
        if let [_, .., top] = &mut self.layers[..] {
            top.replaced.push((address, previous));
        }
    }

    fn save(&mut self, address: u64) -> Result<()> {
        let slot = self.store.save(address)?;
        self.set_slot(address, slot);
        Ok(())
    }

    fn save_fresh(&mut self, range: Range<u64>) -> Result<()> {
        for (address, _) in self.table.saved(range.clone()).collect::<Vec<_>>() {
            self.set_slot(address, Slot::PRISTINE);
        }
        self.find(range, Pages::Private)?.into_iter().try_for_each(|address| self.save(address))
    }

    /// Makes the present the state that a reset goes back to. One that is not `whole` leaves out
    /// shared memory and the world, as a forked child's must.
    pub fn push(&mut self, plan: &LayerPlan, journal: &Journal, whole: bool) -> Result<()> {
        let is_first = self.layers.is_empty();
        if !is_first {
            self.find_written()?;
        }
        let (writable, journal_mark, store_mark) = (plan.writable.clone(), journal.entries.len(), self.store.mark());
        self.layers.push(Layer { writable, scanned: Vec::new(), journal_mark, store_mark, replaced: Vec::new() });
        for index in 0..self.hot.pages.len() {
            let address = self.hot.pages[index].address;
            if whole || self.is_private(address) {
                self.save(address)?;
            }
        }
        for range in &plan.fresh {
            self.save_fresh(range.clone())?;
            let writable = plan.writable.iter().map(|other| other.start.max(range.start)..other.end.min(range.end));
            writable.filter(|part| !part.is_empty()).try_for_each(|part| self.tracker.watch(&part))?;
        }
        for range in &plan.fresh_shared {
            if is_first {
                self.tracker.watch(range)?;
                for address in range.clone().step_by(PAGE as usize) {
                    self.save(address)?;
                    self.table.page(address).is_shared = true;
                }
            } else {
                self.top().writable = without(&self.top().writable, range);
            }
        }
        let gap = if self.tracker.dirty_pages() == Some(Pages::Written) { PASSABLE_GAP } else { 0 };
        self.top().scanned = joined(&self.top().writable, gap);
        self.refresh_hot_slots();
        self.store.seal()
    }

    /// Resets to the topmost layer and drops it. Its pages then count as written in the layer below.
    pub fn pop(&mut self, journal: &mut Journal) -> Result<()> {
        self.undo_journal(journal, |undo| !undo.outlives_child())?;
        self.find_written()?;
        for index in 0..self.hot.pages.len() {
            let address = self.hot.pages[index].address;
            if self.is_private(address) && self.top().can_write(address) {
                self.restore_hot(index)?;
            }
        }
        self.drop_layer();
        self.store.seal()
    }

    /// Returns the pages of which the layer had copies.
    pub(super) fn drop_layer(&mut self) -> Vec<u64> {
        let layer = self.layers.pop().expect("a layer to pop");
        for &(address, slot) in layer.replaced.iter().rev() {
            self.table.page(address).slot = slot;
        }
        self.store.release_from(layer.store_mark);
        if self.layers.is_empty() {
            // It was that of a child forked before the snapshot, which must not inherit its copies.
            (self.table, self.hot) = Default::default();
            return Vec::new();
        }
        let below = &self.layers[self.lasting_layers.min(self.layers.len()) - 1..];
        self.hot.evict(&mut self.table, &mut Vec::new(), |hot| !below.iter().any(|layer| layer.can_write(hot.address)));
        self.refresh_hot_slots();
        layer.replaced.into_iter().map(|(address, _)| address).collect()
    }

    fn is_private(&mut self, address: u64) -> bool {
        !WORLD.contains(&address) && !self.table.page(address).is_shared
    }

    fn refresh_hot_slots(&mut self) {
        self.hot.pages.iter_mut().for_each(|hot| hot.slot = self.table.page(hot.address).slot);
    }
}

fn joined(ranges: &[Range<u64>], gap: u64) -> Vec<Range<u64>> {
    let groups = ranges.chunk_by(|one, next| next.start - one.end <= gap);
    groups.map(|group| group[0].start..group[group.len() - 1].end).collect()
}

fn without(ranges: &[Range<u64>], hole: &Range<u64>) -> Vec<Range<u64>> {
    let parts =
        ranges.iter().flat_map(|range| [range.start..range.end.min(hole.start), range.start.max(hole.end)..range.end]);
    parts.filter(|part| !part.is_empty()).collect()
}
