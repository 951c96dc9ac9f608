//! Keeping scans off the unused parts of huge mappings, such as a sanitizer's terabytes of shadow.
//!
//! Such a part is *fenced*: it loses its protection, behind the target's back, so nothing in it can
//! change. The first access faults, and opens a chunk of it for good.

use super::super::sys;
use super::pagemap::{Pagemap, Pages};
use super::regions;
use crate::abi::layout::overlaps_window;
use crate::linux::*;
use alloc::vec::Vec;
use core::ops::Range;

/// Smaller mappings are cheap enough to scan whole.
const HUGE: u64 = 128 << 20;
const CHUNK: u64 = 256 << 10;

/// The fenced ranges, in ascending order.
#[derive(Default)]
pub struct Fences(Vec<Range<u64>>);

fn protect(range: &Range<u64>, protection: u32) -> Result<u64> {
    // SAFETY: the range is the target's.
    unsafe { sys::on_range(sys::MPROTECT, range, protection) }
}

impl Fences {
    pub fn raise(proc_folder: i32, pagemap: &mut Pagemap) -> Result<Self> {
        let mut fences = Vec::new();
        for range in regions::plain_data(proc_folder)? {
            if range.end - range.start < HUGE || overlaps_window(range.start, range.end - range.start) {
                continue;
            }
            let mut unused_from = range.start;
            pagemap.find(range.clone(), Pages::Private, &mut |page| {
                let chunk = page / CHUNK * CHUNK;
                fences.extend(Some(unused_from..chunk).filter(|fence| !fence.is_empty()));
                unused_from = chunk + CHUNK;
            })?;
            fences.push(unused_from..range.end);
        }
        // One that the kernel has no room for is just scanned.
        fences.retain(|fence| !fence.is_empty() && protect(fence, PROT_NONE).is_ok());
        Ok(Self(fences))
    }

    fn indices(&self, range: &Range<u64>) -> Range<usize> {
        let first = self.0.partition_point(|fence| fence.end <= range.start);
        first..self.0.partition_point(|fence| fence.start < range.end).max(first)
    }

    /// The parts of a range that are not fenced.
    pub fn open_parts(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let fences = &self.0[self.indices(&range)];
        let starts = [range.start].into_iter().chain(fences.iter().map(|fence| fence.end));
        let ends = fences.iter().map(|fence| fence.start).chain([range.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|part| !part.is_empty())
    }

    /// Gives a range its protection back. False if none of it was fenced.
    pub fn open(&mut self, range: &Range<u64>) -> Result<bool> {
        let indices = self.indices(range);
        for index in indices.clone().rev() {
            let fence = self.0[index].clone();
            let end = range.end.min(fence.end).next_multiple_of(CHUNK).min(fence.end);
            let part = (range.start / CHUNK * CHUNK).max(fence.start)..end;
            if protect(&part, PROT_READ | PROT_WRITE).is_ok() {
                let rest = [fence.start..part.start, part.end..fence.end];
                self.0.splice(index..=index, rest.into_iter().filter(|rest| !rest.is_empty()));
            } else {
                // The process may have no more mappings, and this takes none.
                protect(&self.0.remove(index), PROT_READ | PROT_WRITE)?;
            }
        }
        Ok(!indices.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    #[test]
    fn only_what_lies_between_fences_is_open() {
        let fences = Fences(vec![10..20, 30..40]);
        let open = |range| Vec::from_iter(fences.open_parts(range).map(|part| (part.start, part.end)));
        assert_eq!(open(0..50), [(0, 10), (20, 30), (40, 50)]);
        assert_eq!(open(15..35), [(20, 30)]);
        assert_eq!(open(20..30), [(20, 30)]);
        assert_eq!(open(12..18), []);
    }
}
