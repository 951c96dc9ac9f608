//! Reads the stack of one of the agent's contexts.

use std::sync::Arc;

use ipcsnap_agent::abi::ring::Place;
use ipcsnap_image::Registers;
use ipcsnap_sys::PAGE_SIZE;
use ipcsnap_sys::memory::Memory;

use super::Snapshot;
use super::inject::Injected;
use crate::Frame;

impl Snapshot {
    pub(super) fn registers(&self, Place { rip, rsp, rbp }: Place) -> Registers {
        Registers { rip: self.target.code.original_address(rip), rsp, rbp }
    }

    /// The run must not have been reset yet.
    pub(super) fn stack(&mut self, place: Place) -> Arc<[Frame]> {
        self.walk(place, None, &mut Vec::new())
    }

    /// Reads from `copy`, which starts at the stack pointer, or else from the process. `returns` gets each address of
    /// code that the walk has read, after where it lay.
    pub(super) fn walk(&mut self, place: Place, copy: Option<&[u8]>, returns: &mut Vec<[u64; 2]>) -> Arc<[Frame]> {
        let registers = self.registers(place);
        let Injected { code, modules, thread, .. } = &mut self.target;
        // A stack is read upwards, so one page at a time is enough to keep.
        let (mut loaded, mut page) = (None, [0; PAGE_SIZE as usize]);
        let mut read = |address: u64| {
            let start = address / PAGE_SIZE * PAGE_SIZE;
            if copy.is_none() && loaded != Some(start) {
                loaded = Memory(*thread).read(start, &mut page).ok().and(Some(start));
            }
            let bytes = match copy {
                Some(copy) => copy.get(usize::try_from(address.checked_sub(place.rsp)?).ok()?..)?,
                None => &page[(address - loaded?) as usize..],
            };
            let word = u64::from_le_bytes(*bytes.first_chunk()?);
            returns.push([address, word]);
            Some(code.original_address(word))
        };
        let stack = modules.stack(registers, &mut read);
        returns.retain(|&[_, word]| modules.is_code(code.original_address(word)));
        stack
    }
}
