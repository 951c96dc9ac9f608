//! The hot set: pages that stay writable and are restored after every run, with no system call.
//!
//! Keeping a clean page costs a comparison each run; evicting one that comes back costs a fault and
//! its share of a scan. So a page is kept until the comparisons add up to that, its *lease*. A page
//! that is written out of the blue gets none, so that scattered writes do not flood the set.

use super::store::{PageTable, Slot};
use crate::linux::PAGE;
use alloc::vec::Vec;
use core::ops::Range;

/// About what it costs to compare a page, and to protect one and take its fault, in cycles.
const COMPARISON: u64 = 300;
const FAULT: u64 = 5000;
/// A page that is written with the bytes it had looks clean. Its lease doubles at each comeback, this many times.
const MOST_COMEBACKS: u8 = 10;
/// It is cheaper to walk a gap of this size than to make another call.
const WALKABLE_GAP: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub struct HotPage {
    pub address: u64,
    pub slot: Slot,
    pub lease: u32,
    /// The runs in a row after which it was clean.
    pub clean_runs: u32,
}

impl HotPage {
    pub fn has_expired(&self) -> bool {
        self.clean_runs >= self.lease
    }
}

#[derive(Default)]
pub struct HotSet {
    /// In ascending order.
    pub pages: Vec<HotPage>,
    pub run: u32,
    /// The cycles spent on expired pages since the last eviction.
    waste: u64,
    scan_cycles: u64,
}

impl HotSet {
    /// Adds pages that are not in the set yet. `scan_cycles` is what finding them took.
    pub fn admit(&mut self, table: &mut PageTable, found: &[u64], scan_cycles: u64) {
        // One scan that the scheduler has interrupted must not set the price.
        self.scan_cycles = scan_cycles.min(self.scan_cycles * 2 + FAULT * 16);
        let lease = ((self.scan_cycles / found.len().max(1) as u64 + FAULT) / COMPARISON).min(1 << 20) as u32;
        for &address in found {
            let page = table.page(address);
            let is_back_soon = page.evicted_in != 0 && self.run.wrapping_sub(page.evicted_in) <= lease;
            page.comebacks = if is_back_soon { (page.comebacks + 1).min(MOST_COMEBACKS) } else { page.comebacks / 2 };
            page.is_hot = true;
            let lease = if page.comebacks == 0 { 0 } else { lease << (page.comebacks - 1) };
            self.pages.push(HotPage { address, slot: page.slot, lease, clean_runs: 0 });
        }
        self.pages.sort_by_key(|page| page.address);
    }

    /// Adds pages that differ from their copies, though no run has written them.
    pub fn take_back(&mut self, table: &mut PageTable, pages: &[u64]) {
        for &address in pages {
            let page = table.page(address);
            page.is_hot = true;
            self.pages.push(HotPage { address, slot: page.slot, lease: (FAULT / COMPARISON) as u32, clean_runs: 0 });
        }
        self.pages.sort_by_key(|page| page.address);
    }

    /// Whether the expired pages have cost as much as evicting them will.
    pub fn should_evict(&mut self, expired: usize, protects_everything: bool) -> bool {
        self.waste += expired as u64 * COMPARISON;
        // Protecting everything walks all the page tables, and makes each hot page fault and be found again.
        let price = if protects_everything { 2 * self.scan_cycles + self.pages.len() as u64 * FAULT } else { 0 };
        let due = expired > 0 && self.waste >= price;
        if due {
            self.waste = 0;
        }
        due
    }

    /// Removes pages, and adds to `spans` ranges that cover them and no page that stays.
    pub fn evict(&mut self, table: &mut PageTable, spans: &mut Vec<Range<u64>>, leaves: impl Fn(&HotPage) -> bool) {
        let mut may_extend = false;
        self.pages.retain(|hot| {
            let is_leaving = leaves(hot);
            if is_leaving {
                let page = table.page(hot.address);
                (page.is_hot, page.evicted_in) = (false, self.run.max(1));
                match spans.last_mut() {
                    Some(span) if may_extend && hot.address - span.end <= WALKABLE_GAP => span.end = hot.address + PAGE,
                    _ => spans.push(hot.address..hot.address + PAGE),
                }
            }
            may_extend = is_leaving;
            !is_leaving
        });
    }
}
