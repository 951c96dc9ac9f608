//! The calls that change mappings.

use super::host::Change;
use super::space::{ANONYMOUS, Kind, Mapping};
use super::{Answer, Arguments, World};
use crate::abi::layout::overlaps_window;
use crate::abi::ring::End;
use crate::linux::{errno::*, *};
use alloc::vec;
use core::ops::Range;

const USER_SPACE_END: u64 = (1 << 47) - PAGE;
const PROTECTIONS: u32 = PROT_READ | PROT_WRITE | PROT_EXEC;

/// The whole pages of a range that begins on one. `overflow` is the error for a range past the end of memory.
fn pages(start: u64, length: u64, overflow: Errno) -> Result<Range<u64>> {
    if !start.is_multiple_of(PAGE) {
        return Err(EINVAL);
    }
    let end = start.checked_add(length).and_then(page_ceiling).filter(|&end| end <= USER_SPACE_END);
    Ok(start..end.ok_or(overflow)?)
}

impl World {
    /// Ends the run if it has taken more memory than it may.
    fn within_limit(&mut self, result: u64) -> Answer {
        if self.space.growth > self.space.growth_limit {
            let place = self.thread().context.place();
            self.finish(End::OutOfMemory { place });
        }
        Ok(result)
    }

    pub(super) fn mmap(&mut self, [at, length, protection, flags, fd, offset]: Arguments) -> Answer {
        let (protection, flags) = (protection as u32 & PROTECTIONS, flags as u32);
        let (shared, is_anonymous) = (flags & MAP_SHARED != 0, flags & MAP_ANONYMOUS != 0);
        if offset % PAGE != 0 {
            return Err(EINVAL);
        }
        if !is_anonymous {
            self.file(fd)?;
        }
        if length == 0 || !matches!(flags & MAP_TYPE, 1..=3) {
            return Err(EINVAL);
        }
        if flags & MAP_HUGETLB != 0 {
            return Err(ENOMEM);
        }
        let is_fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        let range = pages(if is_fixed { at } else { 0 }, length, ENOMEM)?;
        let length = range.end - range.start;
        let backing = (!is_anonymous).then(|| self.backing(fd, shared, protection)).transpose()?;
        let real = backing.as_ref().and_then(|backing| backing.fd);
        let kind = match &backing {
            Some(backing) if shared => {
                Kind::Shared { inode_number: backing.inode_number, may_write: backing.may_write }
            }
            None if shared => Kind::Shared { inode_number: 0, may_write: true },
            _ if real.is_some() => Kind::PrivateFile,
            _ => Kind::Anonymous,
        };
        if is_fixed {
            if flags & MAP_FIXED_NOREPLACE != 0 && !self.space.is_free(&range) {
                return Err(EEXIST);
            }
            if overlaps_window(at, length) {
                return Err(self.refuse(ENOMEM));
            }
            if kind == Kind::Anonymous && self.space.renew(self.host, &range, protection)? {
                return self.within_limit(at);
            }
            self.space.evict(self.host, &range)?;
        }
        if let (Some(fd), true) = (real, shared && protection & PROT_WRITE != 0 && backing.is_some_and(|one| one.lasts))
        {
            self.host.preserve_memory(fd, offset..offset.saturating_add(length));
        }
        let real_flags = flags & (MAP_NORESERVE | MAP_32BIT)
            | if shared { MAP_SHARED } else { MAP_PRIVATE }
            | if is_fixed { MAP_FIXED } else { 0 }
            | if real.is_none() { MAP_ANONYMOUS } else { 0 };
        let at = if overlaps_window(at, length) { 0 } else { at };
        let start = self.host.apply(Change::Map {
            at,
            length,
            protection,
            flags: real_flags,
            fd: real.unwrap_or(-1),
            offset,
        })?;
        self.space.add(self.host, start, Mapping::new(start + length, protection, kind, flags & MAP_NORESERVE == 0));
        self.within_limit(start)
    }

    pub(super) fn munmap(&mut self, [at, length, ..]: Arguments) -> Answer {
        let range = Some(pages(at, length, EINVAL)?).filter(|range| !range.is_empty()).ok_or(EINVAL)?;
        self.space.unmap(self.host, range).and(Ok(0))
    }

    pub(super) fn mprotect(&mut self, [at, length, protection, ..]: Arguments) -> Answer {
        let range = pages(at, length, ENOMEM)?;
        if protection as u32 & !(PROTECTIONS | PROT_SEM | PROT_GROWSDOWN) != 0 {
            return Err(EINVAL);
        }
        self.space.protect(self.host, range, protection as u32 & PROTECTIONS)?;
        self.within_limit(0)
    }

    pub(super) fn madvise(&mut self, [at, length, advice, ..]: Arguments) -> Answer {
        let range = pages(at, length, EINVAL)?;
        match advice as u32 {
            MADV_DONTNEED => self.space.discard(self.host, range)?,
            MADV_REMOVE | 100.. => return Err(self.refuse(EINVAL)),
            // The rest are hints. Pages given up with `MADV_FREE` may keep their bytes, and do.
            0..=3 | MADV_FREE..=MADV_COLLAPSE => drop(self.space.whole(&range)?),
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    pub(super) fn msync(&mut self, [at, length, flags, ..]: Arguments) -> Answer {
        if ![0, MS_SYNC, MS_ASYNC].contains(&(flags as u32 & !MS_INVALIDATE)) {
            return Err(EINVAL);
        }
        self.space.whole(&pages(at, length, ENOMEM)?).and(Ok(0))
    }

    pub(super) fn mincore(&mut self, [at, length, address, ..]: Arguments) -> Answer {
        let range = pages(at, length, ENOMEM)?;
        self.space.whole(&range)?;
        let count = (range.end - range.start) / PAGE;
        for done in (0..count).step_by(256) {
            self.user.put(address.wrapping_add(done), &[1; 256][..(count - done).min(256) as usize])?;
        }
        Ok(0)
    }

    pub(super) fn brk(&mut self, [wanted, ..]: Arguments) -> Answer {
        let heap = self.space.heap.clone();
        let (Some(old_end), Some(end), true) = (page_ceiling(heap.end), page_ceiling(wanted), wanted >= heap.start)
        else {
            return Ok(heap.end);
        };
        let (protection, flags) = ((PROT_READ | PROT_WRITE).into(), (ANONYMOUS | MAP_FIXED_NOREPLACE).into());
        let changed = match end.cmp(&old_end) {
            core::cmp::Ordering::Less => self.munmap([end, old_end - end, 0, 0, 0, 0]),
            core::cmp::Ordering::Equal => Ok(0),
            core::cmp::Ordering::Greater => self.mmap([old_end, end - old_end, protection, flags, 0, 0]),
        };
        self.space.heap.end = changed.map_or(heap.end, |_| wanted);
        Ok(self.space.heap.end)
    }

    pub(super) fn mremap(&mut self, [at, length, new_length, flags, to, _]: Arguments) -> Answer {
        let (old, flags) = (pages(at, length, EINVAL)?, flags as u32);
        let (length, new_length) = (old.end - at, pages(0, new_length, EINVAL)?.end);
        match flags {
            _ if new_length == 0 || flags == MREMAP_FIXED => return Err(EINVAL),
            _ if length == 0 || flags > MREMAP_MAYMOVE | MREMAP_FIXED => return Err(self.refuse(EINVAL)),
            _ => {}
        }
        let first = self.space.whole(&old).map_err(|_| EFAULT)?[0].1;
        if flags & MREMAP_FIXED != 0 {
            let target = pages(to, new_length, EINVAL)?;
            if target.start < old.end && at < target.end || overlaps_window(to, new_length) {
                return Err(EINVAL);
            }
            self.space.evict(self.host, &target)?;
        } else if new_length <= length {
            return self.space.unmap(self.host, at + new_length..old.end).and(Ok(at));
        }
        let is_new = self.space.is_new(&old);
        let start = match first.kind {
            _ if is_new => self.host.apply(Change::Remap { from: at, length, new_length, flags, to })?,
            _ if flags == 0 => return Err(ENOMEM),
            // With no old length the kernel maps the same pages a second time.
            Kind::Shared { .. } => self.host.apply(Change::Remap { from: at, length: 0, new_length, flags, to })?,
            _ => self.copy_mapping(&old, new_length, first.protection, (flags & MREMAP_FIXED != 0).then_some(to))?,
        };
        if is_new {
            self.space.vacate(&old)
        } else {
            self.space.unmap(self.host, old)?
        }
        let kind = if is_new || first.is_shared() { first.kind } else { Kind::Anonymous };
        let mut mapping = Mapping::new(start + new_length, first.protection, kind, true);
        let is_preserved = first.is_shared() && first.protection & PROT_WRITE != 0;
        if is_preserved {
            mapping.pin();
        }
        self.space.add(self.host, start, mapping);
        if is_preserved {
            self.host.preserve(if is_new { start + length.min(new_length) } else { start }..start + new_length);
        }
        self.within_limit(start)
    }

    fn copy_mapping(&mut self, old: &Range<u64>, length: u64, protection: u32, to: Option<u64>) -> Answer {
        let (flags, writable) = (ANONYMOUS | to.map_or(0, |_| MAP_FIXED), PROT_READ | PROT_WRITE);
        let start = self.host.apply(Change::Map {
            at: to.unwrap_or(0),
            length,
            protection: writable,
            flags,
            fd: -1,
            offset: 0,
        })?;
        let mut page = vec![0; PAGE as usize];
        for offset in (0..length.min(old.end - old.start)).step_by(PAGE as usize) {
            if self.host.read(old.start + offset, &mut page).is_ok() && page.iter().any(|&byte| byte != 0) {
                self.host.write(start + offset, &page)?;
            }
        }
        self.host.apply(Change::Protect(start..start + length, protection)).and(Ok(start))
    }
}
