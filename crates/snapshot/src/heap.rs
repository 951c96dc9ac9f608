//! How much memory a process holds, read from outside. Only the difference between two figures means anything.
//!
//! Heaps grow in large steps, so glibc's chunks and AddressSanitizer's live bytes are counted one by one. Under
//! any other allocator it is the mappings that count, and the words in them that are not zero.

use std::ops::Range;

use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::procfs::{self, Map};
use ipcsnap_sys::{PAGE_SIZE, Pid};

/// AddressSanitizer's shadow has a byte for every eight, at this offset. It ends where the program's memory goes on.
const SHADOW: Range<u64> = 0x7fff_8000..0x1000_7fff_8000;
/// The alignment of a thread's heap in glibc.
const ARENA: u64 = 64 << 20;
/// The first chunk lies this near the start of its heap: after an arena's header, or a static program's thread data.
const LONGEST_HEADER: u64 = 16 << 10;
const SMALLEST_CHUNK: u64 = 32;
/// A larger mapping counts whole, unread.
const MOST_READ: u64 = 1 << 30;
const MOST_SCANNED: u64 = 64 << 20;

/// The bytes in use, and those that are not zero in the mappings of an allocator that is not known.
pub(crate) fn measure(tid: Pid, maps: &[Map]) -> (u64, u64) {
    let memory = Memory(tid);
    let maps = maps.iter().filter(|map| map.name.as_os_str() != "[stack]");
    if maps.clone().any(|map| map.end == SHADOW.end) {
        let own = maps.filter(|map| !SHADOW.contains(&map.start));
        return (own.map(|map| unpoisoned(memory, map.start..map.end).unwrap_or(map.end - map.start)).sum(), 0);
    }
    let brk = procfs::heap_start(tid).unwrap_or(0);
    let mut stretches: Vec<(Range<u64>, bool)> = Vec::new();
    for map in maps.clone() {
        let is_anonymous = map.inode == 0 && map.writable;
        match stretches.last_mut() {
            // Under the agent a heap grows by mappings of its own.
            Some((heap, true)) if is_anonymous && heap.end == map.start => heap.end = map.end,
            _ if (map.start..map.end).contains(&brk) => stretches.push((brk..map.end, true)),
            _ => stretches.push((map.start..map.end, is_anonymous && map.start.is_multiple_of(ARENA))),
        }
    }
    let mut has_chunks = false;
    let used = |(range, is_heap): (Range<u64>, bool)| {
        let size = range.end - range.start;
        let bytes = (is_heap && size < MOST_READ).then(|| memory.bytes(range.start, size as usize).ok()).flatten();
        bytes.and_then(|bytes| allocated(range.start, &bytes)).inspect(|_| has_chunks = true).unwrap_or(size)
    };
    let total: u64 = stretches.into_iter().map(used).sum();
    // What follows a file's mapping is its variables.
    let pairs = maps.clone().zip(maps.skip(1)).filter(|(before, map)| before.inode == 0 || before.end != map.start);
    let pools = pairs.map(|(_, map)| map).filter(|map| !has_chunks && map.inode == 0 && map.writable);
    (total, pools.filter_map(|map| written(memory, map.start..map.end)).sum())
}

fn written(memory: Memory, range: Range<u64>) -> Option<u64> {
    let length = Some(range.end - range.start).filter(|&length| length <= MOST_SCANNED)?;
    let bytes = memory.bytes(range.start, length as usize).ok()?;
    Some(8 * bytes.as_chunks::<8>().0.iter().filter(|word| **word != [0; 8]).count() as u64)
}

fn unpoisoned(memory: Memory, range: Range<u64>) -> Option<u64> {
    let length = Some(range.end - range.start).filter(|&length| length < MOST_READ)?;
    let shadow = memory.bytes(SHADOW.start + range.start / 8, length as usize / 8).ok()?;
    Some(8 * shadow.iter().filter(|&&byte| byte < 8).count() as u64)
}

/// `None` unless `heap`, which lies at `base`, holds a chain of glibc's chunks.
fn allocated(base: u64, heap: &[u8]) -> Option<u64> {
    let word = |at: u64| Some(u64::from_le_bytes(*heap.get(usize::try_from(at).ok()?..)?.first_chunk()?));
    // A chunk in a fast bin or a thread's cache passes for one in use, but starts with a mangled link.
    let is_binned = |chunk: u64| {
        let next = word(chunk + 16).unwrap_or(0) ^ (base + chunk + 16) >> 12;
        next == 0 || next.is_multiple_of(16) && next.wrapping_sub(base) < heap.len() as u64
    };
    let walk = |first: u64| {
        let (mut chunk, mut used) = (first, 0);
        loop {
            let size = Some(word(chunk + 8)? & !7).filter(|&size| size >= SMALLEST_CHUNK && size.is_multiple_of(16))?;
            let next = chunk.checked_add(size).filter(|&next| next <= heap.len() as u64)?;
            match word(next + 8) {
                // The last is the free top of the heap.
                None | Some(0) => return (chunk > first && next.is_multiple_of(PAGE_SIZE)).then_some(used),
                Some(following) if following & 1 != 0 && !is_binned(chunk) => used += size,
                Some(_) => {}
            }
            chunk = next;
        }
    };
    (0..LONGEST_HEADER).step_by(16).find_map(walk)
}
