//! What `maps` and `smaps` say of the process's memory.

use super::super::sys::{self, call};
use super::super::text_files::{halves, lines, number, words};
use crate::linux::Result;
use alloc::{vec, vec::Vec};
use core::ops::Range;

constants! { access_hints_are_the_kernels, linux_raw_sys::general, u32: MADV_NORMAL = 0, MADV_RANDOM = 1 }

/// The sizes of the parts that a search narrows down through.
const PART_SIZES: [u64; 6] = [1 << 43, 1 << 39, 1 << 35, 1 << 31, 1 << 27, 1 << 23];

fn parse_range(word: &[u8]) -> Range<u64> {
    let [start, end] = halves(word, b'-').map(|address| number(address, 16));
    start..end
}

/// The private anonymous mappings that can be read and written but not executed, other than the stack.
pub fn plain_data(proc_folder: i32) -> Result<Vec<Range<u64>>> {
    let plain = |line| match words(line).collect::<Vec<_>>()[..] {
        [.., b"[stack]"] => None,
        [range, b"rw-p", _, _, b"0", ..] => Some(parse_range(range)),
        _ => None,
    };
    Ok(lines(&sys::read_file(proc_folder, b"maps")?).filter_map(plain).collect())
}

/// The mappings that have pages of the process's own.
fn in_use(proc_folder: i32) -> Result<Vec<Range<u64>>> {
    let (mut mapping, mut used) = (None, Vec::new());
    for line in lines(&sys::read_file(proc_folder, b"smaps")?) {
        let mut words = words(line);
        match words.next().unwrap_or_default() {
            b"Anonymous:" | b"Swap:" if words.next() != Some(b"0") => used.extend(mapping.take()),
            word if !word.ends_with(b":") => mapping = Some(parse_range(word)),
            _ => {}
        }
    }
    Ok(used)
}

fn advise(range: &Range<u64>, advice: u32) {
    // A part that is not split off is only narrowed down less.
    let _ = call!(MADVISE, range.start, range.end - range.start, advice);
}

/// Small parts of a huge range that hold all its private pages, for a kernel without `PAGEMAP_SCAN`.
///
/// `smaps` counts pages without walking holes, but only for whole mappings. A harmless hint on every
/// other part makes each a mapping of its own.
pub fn used_parts(proc_folder: i32, range: Range<u64>) -> Result<Vec<Range<u64>>> {
    let mut candidates = vec![range.clone()];
    // The first round splits nothing, since most reservations are unused.
    for size in [u64::MAX].into_iter().chain(PART_SIZES.into_iter().filter(|&size| size < range.end - range.start)) {
        if candidates.is_empty() {
            break;
        }
        for candidate in &candidates {
            for part in (candidate.start / size..candidate.end.div_ceil(size)).filter(|part| part % 2 == 1) {
                advise(&((part * size).max(candidate.start)..((part + 1) * size).min(candidate.end)), MADV_RANDOM);
            }
        }
        let used = in_use(proc_folder);
        candidates.iter().for_each(|candidate| advise(candidate, MADV_NORMAL));
        let used = used?;
        let overlaps = candidates.iter().flat_map(|candidate| {
            let later = used[used.partition_point(|mapping| mapping.end <= candidate.start)..].iter();
            let overlaps = later.map(|mapping| mapping.start.max(candidate.start)..mapping.end.min(candidate.end));
            overlaps.take_while(|overlap| !overlap.is_empty())
        });
        candidates = overlaps.collect();
    }
    Ok(candidates)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::*;

    #[test]
    fn scattered_pages_are_found_in_a_terabyte() {
        let start = sys::reserve(&(0..1 << 40), PROT_READ | PROT_WRITE).unwrap();
        let pages = [0, 5 << 30, (5 << 30) + (40 << 20), 777 << 30, (1 << 40) - PAGE].map(|offset| start + offset);
        // SAFETY: the pages are ours, mapped and writable.
        pages.iter().for_each(|&page| unsafe { (page as *mut u8).write_volatile(1) });
        let folder = sys::open(AT_FDCWD, b"/proc/self", O_DIRECTORY).unwrap();
        let parts = used_parts(folder.0, start..start + (1 << 40)).unwrap();
        assert!(pages.iter().all(|page| parts.iter().any(|part| part.contains(page))), "{parts:x?}");
        assert!(parts.iter().map(|part| part.end - part.start).sum::<u64>() <= 5 << 23, "{parts:x?}");
    }
}
