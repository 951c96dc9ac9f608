//! The snapshot's pages, and what is known of each page of the target.

use super::super::bytes::try_copy;
use super::super::sys;
use crate::abi::layout::SAVED;
use crate::linux::*;
use alloc::{boxed::Box, collections::BTreeMap};
use core::arch::x86_64::*;
use core::ops::Range;

const PAGES_PER_LEAF: u64 = 512;
const LEAF: u64 = PAGES_PER_LEAF * PAGE;

/// A saved page.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Slot(u32);

impl Slot {
    /// Not saved: the page has the bytes that dropping it would give it.
    pub const PRISTINE: Self = Self(0);
    pub const ZEROS: Self = Self(1);

    const DROPPABLE: u32 = 1 << 31;

    /// Marks a copy of the bytes that dropping the page gives it.
    pub fn as_droppable(self) -> Self {
        if self == Self::PRISTINE { self } else { Self(self.0 | Self::DROPPABLE) }
    }

    pub fn is_droppable(self) -> bool {
        self.0 & Self::DROPPABLE != 0
    }

    fn address(self) -> u64 {
        SAVED.start + u64::from(self.0 & !Self::DROPPABLE) * PAGE
    }
}

#[derive(Clone, Copy, Default)]
pub struct Page {
    /// Its copy in the topmost layer that has one.
    pub slot: Slot,
    pub is_shared: bool,
    pub is_hot: bool,
    /// How often in a row it was written again soon after leaving the hot set, and the run in which it last left.
    pub comebacks: u8,
    pub evicted_in: u32,
}

#[derive(Default)]
pub struct PageTable(BTreeMap<u64, Box<[Page; PAGES_PER_LEAF as usize]>>);

impl PageTable {
    pub fn page(&mut self, address: u64) -> &mut Page {
        let leaf = self.0.entry(address / LEAF).or_insert_with(|| Box::new([Page::default(); PAGES_PER_LEAF as usize]));
        &mut leaf[(address % LEAF / PAGE) as usize]
    }

    /// The pages of a range that have a copy.
    pub fn saved(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Page)> {
        self.0.range(range.start / LEAF..range.end.div_ceil(LEAF)).flat_map(move |(number, leaf)| {
            let addresses = (range.start.max(number * LEAF)..range.end.min((number + 1) * LEAF)).step_by(PAGE as usize);
            let pages = addresses.map(|address| (address, leaf[(address % LEAF / PAGE) as usize]));
            pages.filter(|(_, page)| page.slot != Slot::PRISTINE)
        })
    }
}

pub struct Store {
    next: Slot,
    /// From this slot on the store is writable for now.
    open_from: Option<Slot>,
    /// `/proc/self/mem`, which reads pages whatever their protection.
    memory: sys::Fd,
    has_avx2: bool,
}

impl Store {
    pub fn new(proc_folder: i32) -> Result<Self> {
        sys::reserve(&SAVED, PROT_READ)?;
        // SAFETY: the engine has checked for XSAVE, with which `xgetbv` comes.
        let has_avx2 = unsafe { _xgetbv(0) } & 6 == 6 && __cpuid_count(7, 0).ebx & 1 << 5 != 0;
        Ok(Self { next: Slot(2), open_from: None, memory: sys::open(proc_folder, b"mem", O_RDONLY)?, has_avx2 })
    }

    pub fn mark(&self) -> Slot {
        self.next
    }

    pub fn release_from(&mut self, mark: Slot) {
        self.next = mark;
    }

    fn set_protection(from: Slot, protection: u32) -> Result<u64> {
        // SAFETY: the agent keeps no reference into the store.
        unsafe { sys::on_range(sys::MPROTECT, &(from.address()..SAVED.end), protection) }
    }

    /// Puts the store out of the target's reach again.
    #[inline]
    pub fn seal(&mut self) -> Result<()> {
        self.open_from.take().map_or(Ok(0), |from| Self::set_protection(from, PROT_READ)).map(drop)
    }

    /// Copies a page. `PRISTINE` if it cannot be read at all, as past the end of a file.
    pub fn save(&mut self, page: u64) -> Result<Slot> {
        let slot = self.next;
        if slot.address() >= SAVED.end {
            return Err(errno::ENOMEM);
        }
        if self.open_from.is_none_or(|from| from.0 > slot.0) {
            Self::set_protection(slot, PROT_READ | PROT_WRITE)?;
            self.open_from = Some(slot);
        }
        // SAFETY: the slot is unused and writable.
        let copy = unsafe {
            let is_readable = try_copy(slot.address(), page, PAGE as usize).is_ok();
            let copy = core::slice::from_raw_parts_mut(slot.address() as *mut u8, PAGE as usize);
            if !is_readable && sys::read_at(self.memory.0, page, copy).is_err() {
                return Ok(Slot::PRISTINE);
            }
            copy
        };
        if copy.as_chunks().0.iter().all(|word| u128::from_ne_bytes(*word) == 0) {
            return Ok(Slot::ZEROS);
        }
        self.next.0 += 1;
        Ok(slot)
    }

    /// Gives a page its copy's bytes, and says whether it differed. Lines that are equal are not written.
    ///
    /// # Safety
    /// The page must be readable, and writable if it differs. The agent must hold no reference into it.
    /// No thread that will run again may have its vector state in the processor.
    #[inline]
    pub unsafe fn restore(&self, page: u64, slot: Slot) -> bool {
        // SAFETY: the caller's promise, and the check for AVX2.
        unsafe {
            if self.has_avx2 { restore_with_avx2(page, slot.address()) } else { restore_plainly(page, slot.address()) }
        }
    }
}

unsafe fn restore_plainly(page: u64, copy: u64) -> bool {
    // SAFETY: as for `Store::restore`.
    let (page, copy) = unsafe { (&mut *(page as *mut [[u64; 8]; 64]), &*(copy as *const [[u64; 8]; 64])) };
    page.iter_mut().zip(copy).fold(false, |differed, (line, saved)| {
        let differs = line.iter().zip(saved).fold(0, |bits, (one, other)| bits | one ^ other) != 0;
        if differs {
            *line = *saved;
        }
        differed | differs
    })
}

#[target_feature(enable = "avx2")]
unsafe fn restore_with_avx2(page: u64, copy: u64) -> bool {
    let mut differed = false;
    for offset in (0..PAGE).step_by(256) {
        // SAFETY: as for `Store::restore`; pages are aligned.
        let (part, saved) =
            unsafe { (&mut *((page + offset) as *mut [__m256i; 8]), &*((copy + offset) as *const [__m256i; 8])) };
        let mut difference = _mm256_setzero_si256();
        for (now, then) in part.iter().zip(saved) {
            difference = _mm256_or_si256(difference, _mm256_xor_si256(*now, *then));
        }
        if _mm256_testz_si256(difference, difference) == 0 {
            // SAFETY: as above. Volatile, or the compiler would call `memcpy`.
            part.iter_mut().zip(saved).for_each(|(now, then)| unsafe { core::ptr::write_volatile(now, *then) });
            differed = true;
        }
    }
    differed
}
