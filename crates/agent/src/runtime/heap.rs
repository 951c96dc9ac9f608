//! Three heaps behind one allocator: the world's, which is reset with its own bookkeeping, and the
//! control and common heaps, which are not. A block stays in the heap that it was born in.

use super::{pair, sys};
use crate::abi::layout::{COMMON, CONTROL, WORLD};
use crate::linux::{PAGE, PROT_READ, PROT_WRITE, Result, errno::EEXIST};
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Lies at the start of its heap, and starts out as zeros.
#[repr(C, align(64))]
struct Books {
    used: u64,
    /// The first free block of each size; each holds the address of the next.
    free: [u64; 40],
}

static CURRENT: AtomicU64 = AtomicU64::new(CONTROL.start);
/// After the board's page.
const COMMON_HEAP: Range<u64> = COMMON.start + PAGE..COMMON.end;
const HEAPS_FROM_THE_TOP: [Range<u64>; 3] = [WORLD, COMMON_HEAP, CONTROL];

/// Where two agents share a region, the engine has mapped it already.
pub fn create() -> Result<()> {
    let reserve = |range| {
        sys::reserve(range, PROT_READ | PROT_WRITE)
            .map(drop)
            .or_else(|error| if error == EEXIST { Ok(()) } else { Err(error) })
    };
    [CONTROL, COMMON, WORLD].iter().try_for_each(reserve)
}

/// All of the world's heap that has ever been used.
pub fn world_extent() -> Range<u64> {
    WORLD.start..WORLD.start + pair::board().world_peak.load(Relaxed).next_multiple_of(PAGE)
}

#[inline]
fn using<T>(heap: u64, work: impl FnOnce() -> T) -> T {
    let previous = CURRENT.load(Relaxed);
    CURRENT.store(heap, Relaxed);
    let result = work();
    CURRENT.store(previous, Relaxed);
    result
}

#[inline]
pub fn in_world<T>(work: impl FnOnce() -> T) -> T {
    using(WORLD.start, work)
}

#[inline]
pub fn in_control<T>(work: impl FnOnce() -> T) -> T {
    using(CONTROL.start, work)
}

#[inline]
pub fn in_common<T>(work: impl FnOnce() -> T) -> T {
    using(COMMON_HEAP.start, work)
}

/// Multiples of 16 bytes up to 128, then powers of two, which are aligned to 64.
#[inline]
fn class(layout: Layout) -> (usize, u64) {
    if layout.size() <= 128 && layout.align() <= 16 {
        let steps = layout.size().div_ceil(16).max(1);
        (steps - 1, steps as u64 * 16)
    } else {
        let size = (layout.size() as u64).max(256).next_power_of_two();
        (size.trailing_zeros() as usize, size)
    }
}

#[inline]
fn heap_of(address: u64) -> Range<u64> {
    HEAPS_FROM_THE_TOP.into_iter().find(|heap| address >= heap.start).unwrap_or(CONTROL)
}

pub struct Heaps;

#[cfg_attr(agent_image, global_allocator)]
#[cfg_attr(not(agent_image), allow(dead_code, reason = "outside the target, the program's own allocator serves"))]
static HEAPS: Heaps = Heaps;

// SAFETY: one thread uses the heaps, which `create` has mapped; a block is on a free list or handed out, never both.
unsafe impl GlobalAlloc for Heaps {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (heap, (class, size)) = (CURRENT.load(Relaxed), class(layout));
        // SAFETY: nothing else refers to the books during this call.
        let books = unsafe { &mut *(heap as *mut Books) };
        let Some(free) = books.free.get_mut(class).filter(|_| layout.align() <= 64) else {
            return core::ptr::null_mut();
        };
        if *free != 0 {
            // SAFETY: a free block starts with the address of the next.
            return core::mem::replace(free, unsafe { *(*free as *const u64) }) as *mut u8;
        }
        let offset = books.used.max(size_of::<Books>() as u64).next_multiple_of(if size > 128 { 64 } else { 16 });
        if heap + offset + size > heap_of(heap).end {
            return core::ptr::null_mut();
        }
        books.used = offset + size;
        if heap == WORLD.start && books.used > pair::board().world_peak.load(Relaxed) {
            pair::board().world_peak.store(books.used, Relaxed);
        }
        (heap + offset) as *mut u8
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is ours again, and has room for an address.
        unsafe {
            let free = &mut (*(heap_of(block as u64).start as *mut Books)).free[class(layout).0];
            block.cast::<u64>().write(core::mem::replace(free, block as u64));
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size suits the alignment, and that the block is in use.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if class(wanted) == class(layout) {
                return block;
            }
            let moved = using(heap_of(block as u64).start, || self.alloc(wanted));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
