//! Which pages a run has written, before its reset.

use super::pagemap::Pages;
use super::{Reset, tracker};
use crate::linux::Result;
use core::ops::Range;

impl Reset {
    /// Visits each page of the ranges that the run has written, and some that it has not, with the index of its range.
    pub fn maybe_written(
        &mut self,
        ranges: impl Iterator<Item = Range<u64>>,
        mut visit: impl FnMut(usize, u64),
    ) -> Result<()> {
        let dirty = self.tracker.dirty_pages();
        let are_all_hot = dirty.is_some() && tracker::faults() == self.faults;
        for (index, range) in ranges.enumerate() {
            if are_all_hot {
                let hot = &self.hot.pages[self.hot.pages.partition_point(|page| page.address < range.start)..];
                hot.iter().take_while(|page| page.address < range.end).for_each(|page| visit(index, page.address));
            } else {
                self.tracker.pagemap.find(range, dirty.unwrap_or(Pages::Private), &mut |page| visit(index, page))?;
            }
        }
        Ok(())
    }
}
