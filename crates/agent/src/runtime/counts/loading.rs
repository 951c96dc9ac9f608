//! Libraries that a run loads.

use super::super::pair::with_descriptor;
use super::super::{bytes, sys};
use super::callbacks::routines;
use crate::abi::counts::Instrumented;
use crate::abi::sancov::Sancov;
use crate::linux::{MAP_PRIVATE, PROT_READ, PROT_WRITE, Result};
use alloc::collections::BTreeMap;
use core::ops::Range;

/// A run that writes a library and then loads it has another file each time.
const MOST_KNOWN: usize = 1024;

/// By device, inode, size and time of modification.
#[derive(Default)]
pub struct KnownFiles(BTreeMap<[u64; 4], Sancov>);

fn read(fd: i32, size: u64) -> Result<Sancov> {
    // SAFETY: it replaces no mapping, the file does not change while the agent runs, and the result owns its bytes.
    unsafe {
        let start = sys::raw(sys::MMAP, [0, size, PROT_READ.into(), MAP_PRIVATE.into(), fd as u64, 0])?;
        let sancov = Sancov::read(core::slice::from_raw_parts(start as *const u8, size as usize), routines());
        sys::on_range(sys::MUNMAP, &(start..start + size), 0).and(Ok(sancov))
    }
}

impl KnownFiles {
    /// For code that has just been mapped from a file: redirects its callbacks, and says what it has to count.
    pub fn adopt(&mut self, mapped: Range<u64>, protection: u32, fd: i32, offset: u64) -> Result<Option<Instrumented>> {
        let stat = with_descriptor(fd, |fd| sys::stat(fd, b""))?;
        let key = [stat.device, stat.inode, stat.size, stat.times[1]];
        if !self.0.contains_key(&key) {
            if self.0.len() >= MOST_KNOWN {
                self.0.clear();
            }
            self.0.insert(key, with_descriptor(fd, |fd| read(fd, stat.size))?);
        }
        let sancov = &self.0[&key];
        let Some(bias) = sancov.bias(mapped.start, offset) else { return Ok(None) };
        let mut patches = sancov.patches_in(mapped.clone(), bias).peekable();
        if patches.peek().is_some() {
            // SAFETY: the mapping is the target's.
            let protect = |protection| unsafe { sys::on_range(sys::MPROTECT, &mapped, protection) };
            protect(PROT_READ | PROT_WRITE)?;
            let written = patches.try_for_each(|(address, patch)| bytes::write_target(address, patch));
            protect(protection).and(written)?;
        }
        Ok(sancov.instrumented_in(mapped, bias))
    }
}
