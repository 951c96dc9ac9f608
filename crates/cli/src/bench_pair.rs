//! The target of `bench reset`: a parent that holds memory, and changes some pages of it for each message.

use std::ffi::OsString;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Context, Result};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Followed by the number of pages to hold, and the number to change.
pub const PARENT: &str = "bench-parent";
pub const CHILD: &str = "bench-child";
pub const PAGE: usize = 4096;

/// Pages that have all been written.
pub struct Memory {
    bytes: Vec<u8>,
    start: usize,
    pages: usize,
}

impl Memory {
    pub fn new(pages: usize) -> Self {
        let bytes = black_box(vec![1; (pages + 1) * PAGE]);
        Self { start: bytes.as_ptr().align_offset(PAGE), bytes, pages }
    }

    pub fn page(&mut self, index: usize) -> &mut [u8] {
        &mut self.bytes[self.start + index * PAGE..][..PAGE]
    }

    /// `count` different pages: one at random from each of as many equal stretches.
    pub fn choose(&self, count: usize, seed: u64) -> impl Iterator<Item = usize> + use<> {
        let (mut random, stretch) = (Xoshiro256PlusPlus::seed_from_u64(seed), self.pages / count.max(1));
        (0..count).map(move |index| index * stretch + random.random_range(0..stretch))
    }

    pub fn dirty(&mut self, count: usize, seed: u64) {
        for index in self.choose(count, seed) {
            // Each at another offset, or all would fall in one set of the cache.
            let byte = &mut self.page(index)[index * 64 % PAGE];
            *byte = byte.wrapping_add(1);
        }
        black_box(&mut self.bytes);
    }
}

/// A message is the seed that chooses the pages: after a reset, the parent has no other way to tell runs apart.
pub fn parent(words: &[OsString]) -> Result<()> {
    let number = |index: usize| words.get(index)?.to_str()?.parse::<usize>().ok();
    let (pages, dirty) = number(0).zip(number(1)).filter(|(pages, dirty)| dirty <= pages).context("bad arguments")?;
    let mut memory = Memory::new(pages);
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut child = Command::new(std::env::current_exe()?).arg(CHILD).stdout(OwnedFd::from(theirs)).spawn()?;
    let mut seed = [0; 8];
    while ours.read_exact(&mut seed).is_ok() {
        memory.dirty(dirty, u64::from_le_bytes(seed));
    }
    child.wait()?;
    Ok(())
}

pub fn child() -> io::Result<()> {
    io::stdout().write_all(&0u64.to_le_bytes())?;
    io::stdout().flush()
}
