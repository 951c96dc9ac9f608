//! Asking the kernel which pages are in memory, and which have been written.

use super::super::sys::{self, Fd, call};
use super::regions;
use crate::linux::{O_RDONLY, PAGE, Result};
use alloc::{vec, vec::Vec};
use core::ops::Range;

const PAGEMAP_SCAN: u32 = 0xc060_6610;
constants! { scan_constants_are_the_kernels, linux_raw_sys::general, u64:
    PM_SCAN_WP_MATCHING = 1, PAGE_IS_WPALLOWED = 1, PAGE_IS_WRITTEN = 2, PAGE_IS_FILE = 4, PAGE_IS_PRESENT = 8, PAGE_IS_SWAPPED = 16,
    PAGE_IS_PFNZERO = 32, PAGE_IS_SOFT_DIRTY = 128,
}
/// The kernel allocates and clears room for this many in each call.
const REGIONS_PER_SCAN: usize = 32;
/// Without `PAGEMAP_SCAN` every page takes eight bytes to read, so a range above this size is narrowed down first.
const MOST_TO_READ: u64 = 4 << 30;

const ENTRY_IN_MEMORY: u64 = 3 << 62;
const ENTRY_FILE: u64 = 1 << 61;
const ENTRY_EXCLUSIVE: u64 = 1 << 56;
const ENTRY_SOFT_DIRTY: u64 = 1 << 55;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    /// The process's own: neither a file's nor, where that can be told, the kernel's page of zeros.
    Private,
    /// Some of those, and never the page of zeros.
    Exclusive,
    /// Watched by userfaultfd, and not write-protected. Other mappings are passed over at little cost.
    Written,
    SoftDirty,
}

pub struct Pagemap {
    fd: Fd,
    proc_folder: i32,
    can_scan: bool,
    buffer: Vec<u64>,
}

impl Pagemap {
    pub fn open(proc_folder: i32) -> Result<Self> {
        let fd = sys::open(proc_folder, b"pagemap", O_RDONLY)?;
        let mut pagemap = Self { fd, proc_folder, can_scan: false, buffer: vec![0; 4096] };
        pagemap.can_scan = pagemap.scan(PAGE..2 * PAGE, 0, [0, PAGE_IS_SOFT_DIRTY], &mut |_| {}).is_ok();
        Ok(pagemap)
    }

    /// Visits the pages in memory that lack the categories in `absent` and have those in `present`.
    fn scan(
        &mut self,
        mut range: Range<u64>,
        flags: u64,
        [absent, present]: [u64; 2],
        visit: &mut dyn FnMut(u64),
    ) -> Result<()> {
        while !range.is_empty() {
            let (vector, in_memory) = (self.buffer.as_mut_ptr() as u64, PAGE_IS_PRESENT | PAGE_IS_SWAPPED);
            let (room, required) = (REGIONS_PER_SCAN as u64, absent | present);
            let mut request =
                [96, flags, range.start, range.end, 0, vector, room, 0, absent, required, in_memory, present];
            let count = call!(IOCTL, self.fd.0, PAGEMAP_SCAN, &mut request)? as usize;
            let regions = &self.buffer.as_chunks::<3>().0[..count];
            regions.iter().flat_map(|&[start, end, _]| (start..end).step_by(PAGE as usize)).for_each(&mut *visit);
            range.start = if count == REGIONS_PER_SCAN { regions[count - 1][1] } else { range.end };
        }
        Ok(())
    }

    /// Visits the pages in ascending order.
    pub fn find(&mut self, range: Range<u64>, pages: Pages, visit: &mut dyn FnMut(u64)) -> Result<()> {
        let wanted = match (pages, self.can_scan) {
            (Pages::Written, _) => return self.scan(range, 0, [0, PAGE_IS_WRITTEN | PAGE_IS_WPALLOWED], visit),
            (Pages::Private | Pages::Exclusive, true) => {
                return self.scan(range, 0, [PAGE_IS_FILE | PAGE_IS_PFNZERO, 0], visit);
            }
            (Pages::SoftDirty, true) => return self.scan(range, 0, [0, PAGE_IS_SOFT_DIRTY], visit),
            (Pages::Private, false) => (ENTRY_FILE, 0),
            (Pages::Exclusive, false) => (ENTRY_FILE | ENTRY_EXCLUSIVE, ENTRY_EXCLUSIVE),
            (Pages::SoftDirty, false) => (ENTRY_SOFT_DIRTY, ENTRY_SOFT_DIRTY),
        };
        // Shared pages, which may be soft-dirty too, are not counted as the process's own.
        if pages == Pages::Private && range.end - range.start > MOST_TO_READ {
            let parts = regions::used_parts(self.proc_folder, range)?;
            return parts.into_iter().try_for_each(|part| self.read(part, wanted, visit));
        }
        self.read(range, wanted, visit)
    }

    /// Visits the pages in memory whose entries have `value` under `mask`.
    fn read(&mut self, range: Range<u64>, (mask, value): (u64, u64), visit: &mut dyn FnMut(u64)) -> Result<()> {
        for start in range.clone().step_by(self.buffer.len() * PAGE as usize) {
            let wanted = ((range.end - start) / PAGE).min(self.buffer.len() as u64);
            let count = call!(PREAD64, self.fd.0, &mut self.buffer[..], wanted * 8, start / PAGE * 8)? as usize / 8;
            for (page, entry) in (start..).step_by(PAGE as usize).zip(&self.buffer[..count]) {
                if entry & ENTRY_IN_MEMORY != 0 && entry & mask == value {
                    visit(page);
                }
            }
        }
        Ok(())
    }

    /// Write-protects the pages that are in memory. Holes are left alone, as protecting them builds page tables.
    pub fn protect(&mut self, range: Range<u64>) -> Result<()> {
        self.scan(range, PM_SCAN_WP_MATCHING, [0, PAGE_IS_WRITTEN], &mut |_| {})
    }
}
