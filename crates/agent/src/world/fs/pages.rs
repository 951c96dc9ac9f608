//! The pages of a file that a run has written.

use crate::linux::{PAGE, Result};
use alloc::collections::{BTreeMap, btree_map::Entry};
use alloc::vec::Vec;
use core::ops::Range;

/// By page number. What a page lacks at its end is zeros.
#[derive(Default)]
pub struct Pages(pub BTreeMap<u64, Vec<u8>>);

/// For each page that `length` bytes at `offset` touch: its number, where they start in it, and which of them fall in it.
fn by_page(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = (at % PAGE) as usize;
        let count = (PAGE as usize - within).min(length - done);
        done += count;
        (count > 0).then_some((at / PAGE, within, done - count..done))
    })
}

impl Pages {
    /// Lays them over the bytes that are in `into`.
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        for (number, within, part) in by_page(offset, into.len()) {
            if let Some(page) = self.0.get(&number) {
                let (stored, into) = (page.get(within..).unwrap_or_default(), &mut into[part]);
                let count = stored.len().min(into.len());
                into[..count].copy_from_slice(&stored[..count]);
                into[count..].fill(0);
            }
        }
    }

    /// `below` gives the page at an offset as it is before its first write.
    pub fn write(&mut self, offset: u64, bytes: &[u8], below: impl Fn(u64) -> Result<Vec<u8>>) -> Result<()> {
        for (number, within, part) in by_page(offset, bytes.len()) {
            let page = match self.0.entry(number) {
                Entry::Occupied(page) => page.into_mut(),
                Entry::Vacant(place) => place.insert(below(number * PAGE)?),
            };
            page.resize(page.len().max(within + part.len()), 0);
            page[within..][..part.len()].copy_from_slice(&bytes[part]);
        }
        Ok(())
    }

    pub fn truncate(&mut self, size: u64) {
        self.0.split_off(&size.div_ceil(PAGE));
        if let Some(last) = self.0.get_mut(&(size / PAGE)) {
            last.truncate((size % PAGE) as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::random::Random;

    #[test]
    fn laid_over_a_file_they_read_as_the_changed_file() {
        const SIZE: usize = 7 * PAGE as usize;
        let part = |bytes: &[u8], start: usize| bytes.get(start..).unwrap_or_default().to_vec();
        for seed in 0..50 {
            let (mut random, mut pages) = (Random(seed), Pages::default());
            let mut original = random.bytes(0..3 * PAGE);
            let mut changed = original.clone();
            for _ in 0..40 {
                // Often on the edge of a page, or just beside it.
                let spread = [3, PAGE][random.below(2) as usize];
                let offset = (random.below(4) * PAGE + random.below(spread)).saturating_sub(1) as usize;
                if random.below(4) == 0 {
                    pages.truncate(offset as u64);
                    original.truncate(offset);
                    changed.truncate(offset);
                } else {
                    let bytes = random.bytes(0..2 * spread);
                    let below = |start| Ok(part(&original, start as usize).into_iter().take(PAGE as usize).collect());
                    pages.write(offset as u64, &bytes, below).unwrap();
                    changed.resize(SIZE, 0);
                    changed[offset..][..bytes.len()].copy_from_slice(&bytes);
                }
                let start = random.below(2 * PAGE) as usize;
                let [mut found, mut expected] = [&original, &changed].map(|bytes| part(bytes, start));
                found.resize(SIZE, 0);
                expected.resize(SIZE, 0);
                pages.read(start as u64, &mut found);
                assert!(found == expected, "seed {seed}");
            }
        }
    }
}
