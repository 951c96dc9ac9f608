//! Inline counters, which lie in the target's own memory.

use super::super::bytes::{read_target, write_target};
use crate::abi::counts::{Area, EDGES};
use crate::linux::PAGE;
use alloc::boxed::Box;
use core::ops::Range;

/// So many counters are passed over at once when all are 0, as most are.
const LINE: usize = 64;

pub fn pages(area: Area) -> Range<u64> {
    area.start / PAGE * PAGE..(area.start + area.length).next_multiple_of(PAGE)
}

/// Room for a copy of one page's counters. They are copied because the target may have made them inaccessible.
pub struct Inline(Box<[[u8; LINE]; PAGE as usize / LINE]>);

impl Inline {
    pub fn new() -> Self {
        Self(Box::new([[0; _]; _]))
    }

    /// Visits each edge in these pages of an area that has been hit, with its count, and clears it.
    #[inline]
    pub fn take(&mut self, area: Area, pages: Range<u64>, mut visit: impl FnMut(u32, u8)) {
        for page in pages.step_by(PAGE as usize) {
            let start = area.start.max(page);
            let length = (area.start + area.length).min(page + PAGE).saturating_sub(start) as usize;
            let lines = &mut self.0[..length.div_ceil(LINE)];
            lines.last_mut().into_iter().for_each(|last| *last = [0; LINE]);
            if read_target(start, &mut lines.as_flattened_mut()[..length]).is_err() {
                continue;
            }
            for (offset, line) in (0..).step_by(LINE).zip(lines) {
                if line.iter().fold(0, |any, count| any | count) != 0 {
                    let address = start + offset as u64;
                    visit_line(area.first_edge + (address - area.start) as u32, line, &mut visit);
                    // Counters that cannot be written cannot have counted.
                    let _ = write_target(address, &[0; LINE][..LINE.min(length - offset)]);
                }
            }
        }
    }
}

#[inline]
fn visit_line(first_edge: u32, line: &[u8; LINE], visit: &mut impl FnMut(u32, u8)) {
    for (edge, bytes) in (first_edge..).step_by(8).zip(line.as_chunks().0) {
        let mut word = u64::from_le_bytes(*bytes);
        while word != 0 {
            let shift = word.trailing_zeros() / 8 * 8;
            visit((edge + shift / 8) % EDGES, (word >> shift) as u8);
            word &= !(0xff << shift);
        }
    }
}
