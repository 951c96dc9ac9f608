//! The target's mappings, and changes to them that the reset can undo.
//!
//! A mapping made in the current layer is changed for real, since it is unmapped at the end
//! anyway. An older one is never given up: unmapping it only takes away its protection, so that its
//! pages, and what the tracker knows of them, are still there when the protection comes back.

use super::host::{Change, Host, LayerPlan};
use crate::abi::layout::overlaps_window;
use crate::linux::{errno::*, *};
use alloc::{collections::BTreeMap, vec::Vec};
use core::ops::Range;

pub const ANONYMOUS: u32 = MAP_PRIVATE | MAP_ANONYMOUS;
const ACCESS: u32 = PROT_READ | PROT_WRITE;
/// How far a heap can grow in a run with no real call. An overrun of its end faults this much later than natively.
const HEADROOM: u64 = 1 << 18;
/// The size and alignment of the reservation in which glibc grows a thread's heap.
const ARENA: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Anonymous,
    PrivateFile,
    /// `may_write` is whether it can ever be made writable.
    Shared {
        inode_number: u64,
        may_write: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    pub end: u64,
    pub protection: u32,
    pub kind: Kind,
    /// Made in the current layer.
    is_new: bool,
    /// It will be reloaded at the end of the layer.
    is_spoilt: bool,
    /// The target has unmapped it.
    is_vacant: bool,
    /// It counts against the memory limit while it is writable.
    is_charged: bool,
    /// It is really writable, and tracked, though the target has yet to ask for that.
    is_headroom: bool,
}

impl Mapping {
    pub fn new(end: u64, protection: u32, kind: Kind, is_charged: bool) -> Self {
        Self { end, protection, kind, is_new: true, is_spoilt: false, is_vacant: false, is_charged, is_headroom: false }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Shared { .. })
    }

    /// Has a new mapping treated as an old one, as it must stay in place for what the reset will do through it.
    pub fn pin(&mut self) {
        self.is_spoilt |= core::mem::take(&mut self.is_new);
    }

    fn is_writable(&self) -> bool {
        self.protection & PROT_WRITE != 0
    }

    fn real_protection(&self) -> u32 {
        if self.is_headroom { ACCESS } else { self.protection }
    }

    fn charge(&self, start: u64) -> i64 {
        if self.is_charged && self.is_writable() && !self.is_shared() { (self.end - start) as i64 } else { 0 }
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By start. Pieces are split and never merged, so each lies within one of the kernel's.
    mappings: BTreeMap<u64, Mapping>,
    pub heap: Range<u64>,
    /// How much the private writable memory has grown since the snapshot.
    pub growth: i64,
    pub growth_limit: i64,
}

impl AddressSpace {
    pub fn insert(&mut self, start: u64, mapping: Mapping) {
        self.growth += mapping.charge(start);
        if let Some(replaced) = self.mappings.insert(start, mapping) {
            self.growth -= replaced.charge(start);
        }
    }

    fn forget(&mut self, start: u64) {
        self.growth -= self.mappings.remove(&start).map_or(0, |mapping| mapping.charge(start));
    }

    /// Records a mapping that has just been made where there was none.
    pub fn add(&mut self, host: &dyn Host, start: u64, mapping: Mapping) {
        host.undo_later(Change::Unmap(start..mapping.end));
        self.insert(start, mapping);
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, mapping)) = self.mappings.range_mut(..address).next_back().filter(|(_, one)| one.end > address)
        {
            let tail = *mapping;
            mapping.end = address;
            self.mappings.insert(address, tail);
        }
    }

    /// The mappings in a range, cut to fit it.
    fn pieces(&mut self, range: &Range<u64>) -> Vec<(u64, Mapping)> {
        self.split_at(range.start);
        self.split_at(range.end);
        self.mappings.range(range.clone()).map(|(start, mapping)| (*start, *mapping)).collect()
    }

    /// The same, if the target has all of the range mapped.
    pub fn whole(&mut self, range: &Range<u64>) -> Result<Vec<(u64, Mapping)>> {
        let pieces = self.pieces(range);
        let mapped: u64 =
            pieces.iter().filter(|(_, piece)| !piece.is_vacant).map(|(start, piece)| piece.end - start).sum();
        if mapped == range.end - range.start { Ok(pieces) } else { Err(ENOMEM) }
    }

    pub fn is_free(&mut self, range: &Range<u64>) -> bool {
        !overlaps_window(range.start, range.end - range.start)
            && self.pieces(range).iter().all(|(_, piece)| piece.is_vacant)
    }

    /// Has the reset give the piece its bytes back.
    fn spoil(host: &dyn Host, start: u64, piece: &mut Mapping) {
        if !piece.is_new && !core::mem::replace(&mut piece.is_spoilt, true) {
            host.undo_later(Change::Reload {
                range: start..piece.end,
                protection: piece.real_protection(),
                shared: piece.is_shared(),
            });
        }
    }

    fn set_protection(&mut self, host: &dyn Host, start: u64, mut piece: Mapping, protection: u32) -> Result<()> {
        let range = start..piece.end;
        (piece.protection, piece.is_headroom) = (piece.real_protection(), false);
        if protection != piece.protection {
            // The tracker watches only what was writable when the layer began.
            let escapes_tracker = protection & PROT_WRITE != 0 && !piece.is_writable();
            if escapes_tracker && !piece.is_shared() {
                Self::spoil(host, start, &mut piece);
            }
            host.apply(Change::Protect(range.clone(), protection))?;
            let is_preserved = escapes_tracker && piece.is_shared();
            if is_preserved {
                piece.pin();
            }
            if !piece.is_new {
                host.undo_later(Change::Protect(range.clone(), piece.protection));
            }
            if is_preserved {
                host.preserve(range);
            }
        }
        self.insert(start, Mapping { protection, ..piece });
        Ok(())
    }

    pub fn protect(&mut self, host: &dyn Host, range: Range<u64>, protection: u32) -> Result<()> {
        for (start, piece) in self.whole(&range)? {
            if protection & PROT_WRITE != 0 && matches!(piece.kind, Kind::Shared { may_write: false, .. }) {
                return Err(EACCES);
            }
            self.set_protection(host, start, piece, protection)?;
        }
        Ok(())
    }

    pub fn unmap(&mut self, host: &dyn Host, range: Range<u64>) -> Result<()> {
        for (start, piece) in self.pieces(&range) {
            if piece.is_new {
                host.apply(Change::Unmap(start..piece.end))?;
                self.forget(start);
            } else {
                self.set_protection(host, start, Mapping { is_vacant: true, ..piece }, PROT_NONE)?;
            }
        }
        Ok(())
    }

    /// `MADV_DONTNEED`.
    pub fn discard(&mut self, host: &dyn Host, range: Range<u64>) -> Result<()> {
        for (start, mut piece) in
            self.whole(&range)?.into_iter().filter(|(_, piece)| !piece.is_shared() && !piece.is_headroom)
        {
            Self::spoil(host, start, &mut piece);
            host.apply(Change::Advise(start..piece.end, MADV_DONTNEED))?;
            self.insert(start, piece);
        }
        Ok(())
    }

    /// Makes old anonymous memory as good as newly mapped, where all of the range is that.
    /// Allocators and sanitizers do this all the time, and it leaves the tracker in place.
    pub fn renew(&mut self, host: &dyn Host, range: &Range<u64>, protection: u32) -> Result<bool> {
        let pieces = self.pieces(range);
        let usable = pieces.iter().filter(|(_, piece)| piece.kind == Kind::Anonymous);
        if usable.map(|(start, piece)| piece.end - start).sum::<u64>() != range.end - range.start {
            return Ok(false);
        }
        for (start, piece) in pieces {
            self.insert(start, Mapping { is_vacant: false, ..piece });
        }
        self.discard(host, range.clone())?;
        self.protect(host, range.clone(), protection).and(Ok(true))
    }

    /// Really frees a range, for a mapping that has to go exactly there.
    pub fn evict(&mut self, host: &dyn Host, range: &Range<u64>) -> Result<()> {
        for (start, mut piece) in self.pieces(range) {
            let range = start..piece.end;
            piece.is_spoilt = false;
            Self::spoil(host, start, &mut piece);
            if !piece.is_new {
                host.undo_later(Change::Watch(range.clone()));
            }
            if !piece.is_new && piece.kind != Kind::Anonymous {
                host.park(range)?;
            } else {
                if !piece.is_new {
                    let (length, protection) = (piece.end - start, piece.real_protection());
                    let flags = ANONYMOUS | MAP_FIXED | if piece.is_charged { 0 } else { MAP_NORESERVE };
                    host.undo_later(Change::Map { at: start, length, protection, flags, fd: -1, offset: 0 });
                }
                host.apply(Change::Evict(range))?;
            }
            self.forget(start);
        }
        Ok(())
    }

    /// Whether the range is all new, so that the kernel may do with it as it likes.
    pub fn is_new(&mut self, range: &Range<u64>) -> bool {
        self.pieces(range).iter().all(|(_, piece)| piece.is_new)
    }

    /// The kernel has moved a new mapping away.
    pub fn vacate(&mut self, range: &Range<u64>) {
        self.pieces(range).into_iter().for_each(|(start, _)| self.forget(start));
    }

    fn mappings_of(&mut self, inode: u64) -> impl Iterator<Item = (&u64, &mut Mapping)> {
        let is_of =
            move |mapping: &Mapping| matches!(mapping.kind, Kind::Shared { inode_number, .. } if inode_number == inode);
        self.mappings.iter_mut().filter(move |(_, mapping)| is_of(mapping))
    }

    /// Cutting a file short makes the tracker forget which of its pages were written.
    pub fn reload_mappings_of(&mut self, host: &dyn Host, inode: u64) {
        self.mappings_of(inode).for_each(|(start, mapping)| Self::spoil(host, *start, mapping));
    }

    pub fn shares(&mut self, inode: u64) -> bool {
        self.mappings_of(inode).next().is_some()
    }

    pub fn may_write_to(&mut self, inode: u64) -> bool {
        self.mappings_of(inode)
            .any(|(_, one)| !one.is_vacant && matches!(one.kind, Kind::Shared { may_write: true, .. }))
    }

    /// Opens the memory that the C library's heaps will grow into. Left to itself each run would map
    /// it, fault it in and have it unmapped, which costs several times what a small run does.
    pub fn add_headroom(&mut self, host: &dyn Host) {
        let is_arena = |&(&start, mapping): &(&u64, &Mapping)| {
            let follows_memory = self
                .mappings
                .range(..start)
                .next_back()
                .is_some_and(|(_, used)| used.end == start && used.is_writable());
            let is_reserve = mapping.kind == Kind::Anonymous && mapping.protection == PROT_NONE;
            is_reserve && follows_memory && mapping.end.is_multiple_of(ARENA) && mapping.end - start < ARENA
        };
        let reserves: Vec<_> =
            self.mappings.iter().filter(is_arena).map(|(&start, one)| start..one.end.min(start + HEADROOM)).collect();
        for range in reserves {
            let (start, piece) = self.pieces(&range)[0];
            let is_headroom = host.apply(Change::Protect(range, ACCESS)).is_ok();
            self.insert(start, Mapping { is_headroom, ..piece });
        }
        let (at, flags) = (self.heap.end.next_multiple_of(PAGE), ANONYMOUS | MAP_FIXED_NOREPLACE);
        if host.apply(Change::Map { at, length: HEADROOM, protection: ACCESS, flags, fd: -1, offset: 0 }).is_ok() {
            let mapping = Mapping::new(at + HEADROOM, PROT_NONE, Kind::Anonymous, true);
            self.insert(at, Mapping { is_vacant: true, is_headroom: true, ..mapping });
        }
    }

    /// Describes the mappings for a new layer, in which all of them are old.
    pub fn begin_layer(&mut self) -> LayerPlan {
        let mut plan = LayerPlan::default();
        let extend = |ranges: &mut Vec<Range<u64>>, start: u64, end: u64| match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        };
        for (&start, mapping) in &mut self.mappings {
            if mapping.real_protection() & PROT_WRITE != 0 {
                extend(&mut plan.writable, start, mapping.end);
            }
            match (mapping.is_new || mapping.is_spoilt, mapping.is_shared()) {
                (true, false) => extend(&mut plan.fresh, start, mapping.end),
                (true, true) if mapping.is_writable() => extend(&mut plan.fresh_shared, start, mapping.end),
                _ => {}
            }
            (mapping.is_new, mapping.is_spoilt) = (false, false);
        }
        plan
    }
}
