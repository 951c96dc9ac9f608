//! One-shot breakpoints. The engine arms them; the agent disarms each as it is hit.

use super::bytes::{read_target, write_target};
use crate::abi::layout::TEXT;
use crate::abi::setup::Text;
use alloc::vec::Vec;

const INT3: u8 = 0xcc;

pub struct Breakpoints {
    text: Text,
    /// Of the current run, as indices in the table.
    pub hits: Vec<u32>,
}

impl Breakpoints {
    pub fn new(text: Text) -> Self {
        Self { hits: Vec::with_capacity(1024), text }
    }

    pub fn is_panic_site(&self, address: u64) -> bool {
        self.text.panic_sites.contains(&address)
    }

    /// Disarms the breakpoint at `address`; false if the `int3` there is the target's own.
    pub fn hit(&mut self, address: u64) -> bool {
        let Some(segment) = self.text.segments.iter().find(|segment| (segment.start..segment.end).contains(&address))
        else {
            return false;
        };
        let (offset, table, count) =
            (segment.offset + address - segment.start, TEXT.start + self.text.table, self.text.count as usize);
        // SAFETY: the engine has mapped the table there, aligned, and never changes it.
        let (offsets, originals) = unsafe {
            let originals = (table as *const u8).add(count * 4);
            (core::slice::from_raw_parts(table as *const u32, count), core::slice::from_raw_parts(originals, count))
        };
        let Ok(index) = offsets.binary_search(&(offset as u32)) else { return false };
        // SAFETY: the offset lies in the writable view of the target's code.
        unsafe { ((TEXT.start + offset) as *mut u8).write_volatile(originals[index]) };
        self.hits.push(index as u32);
        // A target that has written to this page of its code has a copy of its own.
        let mut now = [INT3];
        read_target(address, &mut now).is_ok()
            && (now != [INT3] || write_target(address, &originals[index..=index]).is_ok())
    }
}
