//! Changes to the real process, and the list of what undoes them.

use super::bytes::{read_target, write_target};
use super::pair::with_descriptor;
use super::sys::{self, call};
use crate::abi::layout::{PARKING, overlaps_window};
use crate::linux::{errno::*, *};
use crate::world::host::Change;
use alloc::{vec, vec::Vec};
use core::ops::Range;

const CHUNK: u64 = 1 << 16;

pub enum Undo {
    Change(Change),
    Memory { address: u64, bytes: Vec<u8> },
    File { fd: i32, offset: u64, bytes: Vec<u8> },
    Unpark { place: u64, range: Range<u64> },
}

impl Undo {
    /// Whether it is about something that a forked child shares with its parent.
    pub fn outlives_child(&self) -> bool {
        matches!(
            self,
            Self::File { .. }
                | Self::Change(Change::Truncate { .. } | Change::Close(_) | Change::Reload { shared: true, .. })
        )
    }
}

/// Makes any change but those that need the snapshot: `Reload` and `Watch`.
pub fn apply(change: &Change) -> Result<u64> {
    let on_range = |number, range: &Range<u64>, how: u32| {
        change_mapping(number, sys::padded([range.start, range.end - range.start, how.into()]))
    };
    match *change {
        Change::Map { at, length, protection, flags, fd, offset } => {
            let map =
                |fd: i32| change_mapping(sys::MMAP, [at, length, protection.into(), flags.into(), fd as u64, offset]);
            if fd < 0 { map(fd) } else { with_descriptor(fd, map) }
        }
        Change::Unmap(ref range) | Change::Evict(ref range) => on_range(sys::MUNMAP, range, 0),
        Change::Protect(ref range, how) => on_range(sys::MPROTECT, range, how),
        Change::Advise(ref range, how) => on_range(sys::MADVISE, range, how),
        Change::Remap { from, length, new_length, flags, to } => {
            change_mapping(sys::MREMAP, [from, length, new_length, flags.into(), to, 0])
        }
        Change::Truncate { fd, size } => with_descriptor(fd, |fd| call!(FTRUNCATE, fd, size)),
        Change::Close(fd) => call!(CLOSE, fd),
        Change::Reload { .. } | Change::Watch(_) => Err(EINVAL),
    }
}

/// For the calls whose first arguments are an address and a length.
fn change_mapping(number: u32, arguments @ [address, length, ..]: [u64; 6]) -> Result<u64> {
    if address != 0 && overlaps_window(address, length) {
        return Err(EINVAL);
    }
    // SAFETY: the range is the target's.
    unsafe { sys::raw(number, arguments) }
}

/// What puts back the bytes that are in this part of a file now.
pub fn preserve_file(fd: i32, range: Range<u64>) -> impl Iterator<Item = Undo> {
    range.clone().step_by(CHUNK as usize).map_while(move |offset| {
        let mut bytes = vec![0; (range.end - offset).min(CHUNK) as usize];
        let length =
            with_descriptor(fd, |fd| sys::read_at(fd, offset, &mut bytes)).ok().filter(|&length| length > 0)?;
        bytes.truncate(length);
        Some(Undo::File { fd, offset, bytes })
    })
}

fn move_mapping(from: u64, to: u64, length: u64) -> Result<u64> {
    // SAFETY: one end is the target's and the other a parking place, and the agent refers to neither.
    unsafe { sys::raw(sys::MREMAP, [from, length, length, (MREMAP_MAYMOVE | MREMAP_FIXED).into(), to, 0]) }
}

#[derive(Default)]
pub struct Journal {
    pub entries: Vec<Undo>,
    parked: u64,
}

impl Journal {
    pub fn preserve(&mut self, range: Range<u64>) {
        for address in range.step_by(PAGE as usize) {
            let mut bytes = vec![0; PAGE as usize];
            if read_target(address, &mut bytes).is_err() {
                // The file ends here.
                break;
            }
            self.entries.push(Undo::Memory { address, bytes });
        }
    }

    pub fn park(&mut self, range: Range<u64>) -> Result<()> {
        let (place, length) = (PARKING.start + self.parked, range.end - range.start);
        if place + length > PARKING.end {
            return Err(ENOMEM);
        }
        move_mapping(range.start, place, length)?;
        self.parked += length;
        self.entries.push(Undo::Unpark { place, range });
        Ok(())
    }

    pub fn undo(&mut self, undo: &Undo) -> Result<()> {
        match undo {
            Undo::Change(change) => apply(change).map(drop),
            Undo::Memory { address, bytes } => write_target(*address, bytes),
            Undo::File { fd, offset, bytes } => with_descriptor(*fd, |fd| sys::write_at(fd, *offset, bytes)).map(drop),
            Undo::Unpark { place, range } => {
                self.parked = place - PARKING.start;
                move_mapping(*place, range.start, range.end - range.start).map(drop)
            }
        }
    }
}
