//! Faults that are known not to be on the snapshot's pages.
//!
//! A run that uses a mapping of its own moves the fault count, and would pay for a scan of the whole
//! process. So each fault that such a mapping must have taken is written off. Too few only costs that
//! scan; too many could hide a write, so these are lower bounds.

use super::super::journal;
use super::pagemap::Pages;
use super::store::Slot;
use super::{Reset, tracker};
use crate::linux::*;
use crate::world::host::Change;
use core::ops::Range;

/// A shared mapping up to this size is faulted in at once.
const LARGEST_POPULATED: u64 = 1 << 17;
/// Looking through a larger mapping may cost more than the scan.
const LARGEST_COUNTED: u64 = 1 << 28;

impl Reset {
    /// Makes a change to the mappings, other than `Reload` and `Watch`.
    pub fn apply(&mut self, mut change: Change) -> Result<u64> {
        if let Change::Protect(range, _) | Change::Evict(range) = &change {
            self.fences.open(range)?;
        }
        match &mut change {
            _ if self.tracker.dirty_pages().is_none() => {}
            // With no huge pages, each private page has had a fault of its own.
            Change::Unmap(range) if range.end - range.start <= LARGEST_COUNTED => {
                self.tracker.pagemap.find(range.clone(), Pages::Private, &mut |_| self.faults += 1)?;
            }
            // One fault may bring in many shared pages, so they are all taken now and counted.
            Change::Map { flags, length: ..=LARGEST_POPULATED, .. } if *flags & MAP_SHARED != 0 => {
                *flags |= MAP_POPULATE;
                let (before, mapped) = (tracker::faults(), journal::apply(&change));
                self.faults += tracker::faults() - before;
                return mapped;
            }
            // A page that is read before it is written takes two faults, and only one can be counted.
            // That is what a sanitizer's allocator does with the first page of each range that it opens.
            Change::Protect(range, protection) if *protection & PROT_WRITE != 0 && self.is_untracked(range.start) => {
                let first_page = range.start..range.start + PAGE;
                let changed = journal::apply(&change)?;
                // Before Linux 5.14 this fails, which only costs the scan.
                let _ = journal::apply(&Change::Advise(first_page, MADV_POPULATE_WRITE));
                return Ok(changed);
            }
            _ => {}
        }
        journal::apply(&change)
    }

    fn is_untracked(&self, address: u64) -> bool {
        matches!(&self.layers[..], [snapshot] if !snapshot.can_write(address))
    }

    /// For a private range that is about to be reloaded. Allocators grow into what they have reserved,
    /// and each page there that the snapshot lacks has come by a fault, as the last reload dropped all such.
    pub(super) fn excuse_reserved(&mut self, range: &Range<u64>) -> Result<()> {
        if self.layers.len() > 1 || self.tracker.dirty_pages().is_none() || range.end - range.start > LARGEST_COUNTED {
            return Ok(());
        }
        self.tracker.pagemap.find(range.clone(), Pages::Exclusive, &mut |page| {
            self.faults += u64::from(self.table.page(page).slot == Slot::PRISTINE);
        })
    }
}
