//! The reset, at a cost that follows what a run has dirtied.
//!
//! Every writable page is either in the hot set or protected by the tracker, and a write to a
//! protected one moves the fault count, so most resets need no scan.

mod excuses;
mod fences;
mod hot;
mod layers;
mod pagemap;
mod prefix;
mod regions;
mod store;
mod tracker;
mod written;

pub use tracker::probe;

use super::journal::{self, Journal, Undo};
use super::{Doing, Failure, cpu, heap, sys};
use crate::abi::layout::WORLD;
use crate::abi::setup::Setup;
use crate::linux::*;
use crate::world::host::Change;
use alloc::vec::Vec;
use core::ops::Range;
use fences::Fences;
use hot::{HotPage, HotSet};
use layers::Layer;
use pagemap::Pages;
use store::{PageTable, Slot, Store};
use tracker::Tracker;

pub struct Reset {
    proc_folder: i32,
    tracker: Tracker,
    fences: Fences,
    table: PageTable,
    store: Store,
    hot: HotSet,
    layers: Vec<Layer>,
    /// How many of them a reset keeps: the snapshot, and a prefix if one is held.
    lasting_layers: usize,
    /// The fault count when every written page was last known, and the faults excused since.
    faults: u64,
    found: Vec<u64>,
    spans: Vec<Range<u64>>,
}

impl Reset {
    pub fn new(setup: &Setup) -> core::result::Result<Self, Failure> {
        let proc_folder = setup.proc_folder;
        Ok(Self {
            proc_folder,
            tracker: Tracker::new(setup.tracker, proc_folder, setup.clear_refs.map(sys::Fd))?,
            fences: Fences::default(),
            table: PageTable::default(),
            store: Store::new(proc_folder).doing("reserving room for the snapshot")?,
            hot: HotSet::default(),
            layers: Vec::new(),
            lasting_layers: 1,
            faults: 0,
            found: Vec::new(),
            spans: Vec::new(),
        })
    }

    pub fn hot_pages(&self) -> usize {
        self.hot.pages.len()
    }

    fn find(&mut self, range: Range<u64>, pages: Pages) -> Result<Vec<u64>> {
        let mut found = Vec::new();
        for part in self.fences.open_parts(range) {
            self.tracker.pagemap.find(part, pages, &mut |page| found.push(page))?;
        }
        Ok(found)
    }

    /// For a range to which an access has failed. True if any of it was fenced.
    pub fn open_fences(&mut self, range: &Range<u64>) -> Result<bool> {
        self.fences.open(range)
    }

    /// Goes back to the snapshot, or to the prefix.
    #[inline]
    pub fn restore(&mut self, journal: &mut Journal) -> Result<()> {
        while self.layers.len() > self.lasting_layers {
            self.pop(journal)?;
        }
        if journal.entries.len() > self.top().journal_mark {
            self.undo_journal(journal, |_| true)?;
        }
        self.hot.run = self.hot.run.wrapping_add(1);
        if self.tracker.dirty_pages().is_none() {
            self.hot.evict(&mut self.table, &mut Vec::new(), |_| true);
            return self.sweep().map(drop);
        }
        let mut has_faulted = tracker::faults() != self.faults;
        if has_faulted {
            self.find_written()?;
        }
        let mut expired = 0;
        for index in 0..self.hot.pages.len() {
            expired += usize::from(self.restore_hot(index)?.has_expired());
        }
        if self.hot.should_evict(expired, self.tracker.protects_everything_at_once()) {
            self.hot.evict(&mut self.table, &mut self.spans, HotPage::has_expired);
            self.tracker.protect(self.spans.drain(..))?;
            has_faulted = true;
        }
        if has_faulted {
            // The reset's own faults were on hot pages, or on none of the target's.
            self.faults = tracker::faults();
        }
        self.store.seal()
    }

    /// Brings every written page into the hot set.
    fn find_written(&mut self) -> Result<()> {
        let (start, layer) = (cpu::cycles(), self.layers.last().expect("a snapshot"));
        let pages = self.tracker.dirty_pages().unwrap_or(Pages::Private);
        self.found.clear();
        let open = layer.scanned.iter().flat_map(|range| self.fences.open_parts(range.clone()));
        for range in open.chain([heap::world_extent()]) {
            self.tracker.pagemap.find(range, pages, &mut |address| {
                if !self.table.page(address).is_hot && layer.can_write(address) {
                    self.found.push(address);
                }
            })?;
        }
        self.hot.admit(&mut self.table, &self.found, cpu::cycles().wrapping_sub(start));
        Ok(())
    }

    /// Learns the bytes of a page that has no copy, by dropping it.
    fn save_pristine(&mut self, address: u64) -> Result<Slot> {
        if WORLD.contains(&address) {
            self.table.page(address).slot = Slot::ZEROS;
            return Ok(Slot::ZEROS);
        }
        // SAFETY: its bytes are being thrown away, and they are the target's.
        unsafe { sys::on_range(sys::MADVISE, &(address..address + PAGE), MADV_DONTNEED) }?;
        let slot = self.store.save(address)?.as_droppable();
        self.set_slot(address, slot);
        Ok(slot)
    }

    #[inline]
    fn restore_hot(&mut self, index: usize) -> Result<&HotPage> {
        if self.hot.pages[index].slot == Slot::PRISTINE {
            self.hot.pages[index].slot = self.save_pristine(self.hot.pages[index].address)?;
        }
        let hot = &mut self.hot.pages[index];
        // SAFETY: with the journal undone, a page that was writable in the layer is so again.
        let was_dirty = hot.slot != Slot::PRISTINE && unsafe { self.store.restore(hot.address, hot.slot) };
        hot.clean_runs = if was_dirty { 0 } else { hot.clean_runs.saturating_add(1) };
        Ok(hot)
    }

    /// Restores all writable memory, asking the tracker nothing. Returns the first page that differed.
    pub fn sweep(&mut self) -> Result<Option<u64>> {
        let mut first = None;
        for address in heap::world_extent().step_by(PAGE as usize) {
            if self.table.page(address).slot == Slot::PRISTINE {
                self.save_pristine(address)?;
            }
        }
        for range in self.top().writable.clone().into_iter().chain([heap::world_extent()]) {
            for address in self.find(range.clone(), Pages::Private)? {
                if self.table.page(address).slot == Slot::PRISTINE {
                    // SAFETY: the page is in memory, and is copied before it is dropped.
                    let bytes = || unsafe { (address as *const [u64; PAGE as usize / 8]).read_volatile() };
                    let before = bytes();
                    self.save_pristine(address)?;
                    first = first.or((bytes() != before).then_some(address));
                }
            }
            for (address, page) in self.table.saved(range) {
                // SAFETY: as in `restore_hot`.
                if unsafe { self.store.restore(address, page.slot) } {
                    first = first.or(Some(address));
                }
            }
        }
        self.store.seal().and(Ok(first))
    }

    fn undo_journal(&mut self, journal: &mut Journal, is_due: impl Fn(&Undo) -> bool) -> Result<()> {
        let (mark, mut kept) = (self.top().journal_mark, Vec::new());
        while journal.entries.len() > mark
            && let Some(undo) = journal.entries.pop()
        {
            match &undo {
                _ if !is_due(&undo) => kept.push(undo),
                Undo::Change(Change::Reload { range, protection, shared }) => {
                    self.reload(range, *protection, *shared)?
                }
                Undo::Change(Change::Watch(range)) if self.top().can_write(range.start) => self.tracker.watch(range)?,
                Undo::Change(Change::Watch(_)) => {}
                Undo::Change(change) => drop(self.apply(change.clone())?),
                _ => journal.undo(&undo)?,
            }
        }
        journal.entries.extend(kept.into_iter().rev());
        Ok(())
    }

    fn reload(&mut self, range: &Range<u64>, protection: u32, shared: bool) -> Result<()> {
        const ACCESS: u32 = PROT_READ | PROT_WRITE;
        if !shared {
            if protection == PROT_NONE {
                self.excuse_reserved(range)?;
            }
            journal::apply(&Change::Advise(range.clone(), MADV_DONTNEED))?;
        }
        // Even to look at the others would fault them back in, in every run that drops them.
        let needed = || self.table.saved(range.clone()).filter(|(_, page)| shared || !page.slot.is_droppable());
        let unlocks = protection & ACCESS != ACCESS && needed().next().is_some();
        if unlocks {
            journal::apply(&Change::Protect(range.clone(), ACCESS))?;
        }
        for (address, page) in needed() {
            // SAFETY: the range is the target's, and writable for now.
            unsafe { self.store.restore(address, page.slot) };
        }
        if unlocks {
            journal::apply(&Change::Protect(range.clone(), protection))?;
        }
        Ok(())
    }
}
