//! Reading, writing, seeking, resizing, sealing and mapping files.

use super::super::open_file::{FileId, Object};
use super::super::user::{Source, Span, total};
use super::super::{Answer, Arguments, World};
use super::{Body, Content, Inode, InodeId};
use crate::linux::{errno::*, *};
use alloc::vec;

const CHUNK: usize = 1 << 16;
/// What one run may write to files before the disk seems full.
const DISK_SIZE: u64 = 1 << 29;
const WRITE_SEALS: u32 = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Null,
    Zero,
    Full,
    Random,
}

impl Device {
    pub fn of(stat: &Stat) -> Option<Self> {
        match (stat.kind(), stat.represents) {
            (S_IFCHR, 0x103) => Some(Self::Null),
            (S_IFCHR, 0x105) => Some(Self::Zero),
            (S_IFCHR, 0x107) => Some(Self::Full),
            (S_IFCHR, 0x108 | 0x109) => Some(Self::Random),
            _ => None,
        }
    }

    pub fn is_own_terminal(stat: &Stat) -> bool {
        (stat.kind(), stat.represents) == (S_IFCHR, 0x500)
    }
}

impl Inode {
    fn content(&mut self) -> Result<&mut Content> {
        if let Body::File(content) = &mut self.body { Ok(content) } else { Err(EINVAL) }
    }

    fn is_sealed(&self, against: u32) -> bool {
        self.seals.unwrap_or(0) & against != 0
    }
}

/// What an `mmap` of a descriptor really maps.
pub struct Backing {
    /// `None` for `/dev/zero`.
    pub fd: Option<i32>,
    pub inode_number: u64,
    /// What is written through a shared mapping of it has to be undone.
    pub lasts: bool,
    pub may_write: bool,
}

impl World {
    pub(super) fn offset(&mut self, file: FileId) -> Result<&mut u64> {
        if let Object::Inode { offset, .. } = &mut self.files[file].object { Ok(offset) } else { Err(ESPIPE) }
    }

    /// Files in `/proc` have more bytes than their size says.
    pub(super) fn length(&self, inode: InodeId) -> Result<u64> {
        match (self.fs.changed.get(&inode), inode) {
            (None, InodeId::Real(real)) => self.host.length(real),
            _ => Ok(self.fs.stat(inode).size),
        }
    }

    /// The bytes must be within the file.
    pub(super) fn read_bytes(&self, inode: InodeId, offset: u64, into: &mut [u8]) -> Result<()> {
        match (self.fs.changed.get(&inode).map(|inode| &inode.body), inode) {
            (Some(Body::File(content)), _) => content.read(self.host, offset, into),
            (None, InodeId::Real(real)) => self.host.read_file(real, offset, into).map(drop),
            _ => Err(EINVAL),
        }
    }

    pub(in super::super) fn write_bytes(&mut self, id: InodeId, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset.checked_add(bytes.len() as u64).filter(|&end| end <= i64::MAX as u64).ok_or(EFBIG)?;
        self.fs.written += bytes.len() as u64;
        if self.fs.written > DISK_SIZE {
            return Err(ENOSPC);
        }
        if self.fs.inode(id)?.is_sealed(WRITE_SEALS) {
            return Err(EPERM);
        }
        if end > self.fs.stat(id).size {
            self.resize(id, end)?;
        }
        let inode = self.fs.inode(id)?;
        inode.stat.times[1..].fill(self.clock.wall_time());
        inode.content()?.write(self.host, offset, bytes)
    }

    pub(in super::super) fn resize(&mut self, id: InodeId, size: u64) -> Result<()> {
        let Stat { size: old_size, inode: number, .. } = self.fs.stat(id);
        let inode = self.fs.inode(id)?;
        if size < old_size && inode.is_sealed(F_SEAL_SHRINK) || size > old_size && inode.is_sealed(F_SEAL_GROW) {
            return Err(EPERM);
        }
        if size < old_size {
            self.space.reload_mappings_of(self.host, number);
        }
        inode.content()?.resize(self.host, old_size, size)?;
        (inode.stat.size, inode.stat.blocks) = (size, size.div_ceil(PAGE) * 8);
        inode.stat.times[1..].fill(self.clock.wall_time());
        Ok(())
    }

    pub(in super::super) fn read_inode(
        &mut self,
        file: FileId,
        inode: InodeId,
        spans: &[Span],
        at: Option<u64>,
    ) -> Answer {
        let (stat, room) = (self.fs.stat(inode), total(spans));
        let (device, offset) = (Device::of(&stat), at.unwrap_or(*self.offset(file)?));
        let count = match device {
            Some(Device::Null) => return Ok(0),
            Some(Device::Random) => return self.fill_randomly(spans),
            Some(_) => room,
            None if stat.is_directory() => return Err(EISDIR),
            None => self.length(inode)?.saturating_sub(offset).min(room as u64) as usize,
        };
        let mut chunk = vec![0; count.min(CHUNK)];
        for done in (0..count).step_by(CHUNK) {
            chunk.truncate(count - done);
            if device.is_none() {
                self.read_bytes(inode, offset + done as u64, &mut chunk)?;
            }
            self.user.scatter(spans, done, &chunk)?;
        }
        if at.is_none() && device.is_none() {
            *self.offset(file)? += count as u64;
        }
        Ok(count as u64)
    }

    pub(in super::super) fn write_inode(
        &mut self,
        file: FileId,
        inode: InodeId,
        source: Source,
        at: Option<u64>,
    ) -> Answer {
        let (stat, count) = (self.fs.stat(inode), source.len());
        if let Some(device) = Device::of(&stat) {
            return if device == Device::Full { Err(ENOSPC) } else { Ok(count as u64) };
        }
        if at.is_some_and(|at| at + count as u64 > i64::MAX as u64) {
            return Err(EINVAL);
        }
        let offset = if self.files[file].flags & O_APPEND != 0 { stat.size } else { at.unwrap_or(*self.offset(file)?) };
        let mut chunk = vec![0; count.min(CHUNK)];
        for done in (0..count).step_by(CHUNK) {
            chunk.truncate(count - done);
            self.user.gather(source, done, &mut chunk)?;
            self.write_bytes(inode, offset + done as u64, &chunk)?;
        }
        if at.is_none() && count > 0 {
            *self.offset(file)? = offset + count as u64;
        }
        Ok(count as u64)
    }

    pub(in super::super) fn lseek(&mut self, [fd, distance, whence, ..]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let stat = self.fs.stat(self.inode_of(fd)?);
        let origin = match (&self.files[file].object, whence as u32) {
            (_, whence) if whence > SEEK_HOLE => return Err(EINVAL),
            (Object::Socket(_) | Object::Pipe(_) | Object::Output | Object::Opaque, _) => return Err(ESPIPE),
            (&Object::Inode { offset, .. }, whence) if Device::of(&stat).is_none() => match whence {
                SEEK_SET => 0,
                SEEK_CUR => offset,
                SEEK_END => stat.size,
                _ if distance >= stat.size => return Err(ENXIO),
                SEEK_DATA => 0,
                _ => stat.size - distance,
            },
            _ => return Ok(0),
        };
        let offset = (origin as i64).checked_add(distance as i64).filter(|&offset| offset >= 0).ok_or(EINVAL)?;
        *self.offset(file)? = offset as u64;
        Ok(offset as u64)
    }

    pub(in super::super) fn ftruncate(&mut self, [fd, size, ..]: Arguments) -> Answer {
        let (file, inode) = (self.file(fd)?, self.inode_of(fd)?);
        if (size as i64) < 0 || !self.files[file].is_writable() || self.fs.stat(inode).kind() != S_IFREG {
            return Err(EINVAL);
        }
        self.resize(inode, size).and(Ok(0))
    }

    pub(in super::super) fn truncate(&mut self, [path, size, ..]: Arguments) -> Answer {
        let inode = self.resolve_at(AT_FDCWD as u64, path, 0)?;
        match self.fs.stat(inode).kind() {
            S_IFDIR => return Err(EISDIR),
            S_IFREG if size as i64 >= 0 => self.check_access(inode, W_OK)?,
            _ => return Err(EINVAL),
        }
        self.share_with_mappings(inode, true)?;
        self.resize(inode, size).and(Ok(0))
    }

    pub(in super::super) fn fallocate(&mut self, [fd, mode, offset, length, ..]: Arguments) -> Answer {
        const PUNCH: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
        let (file, inode) = (self.file(fd)?, self.inode_of(fd)?);
        let stat = self.fs.stat(inode);
        if (offset as i64) < 0 || length as i64 <= 0 {
            return Err(EINVAL);
        }
        let end = offset + length;
        match mode as u32 {
            _ if !self.files[file].is_writable() => return Err(EBADF),
            _ if matches!(self.files[file].object, Object::Pipe(_)) => return Err(ESPIPE),
            _ if stat.kind() != S_IFREG => return Err(ENODEV),
            _ if (end as i64) < 0 => return Err(EFBIG),
            0 if end > stat.size => self.resize(inode, end)?,
            0 | FALLOC_FL_KEEP_SIZE => {}
            PUNCH => {
                let (end, zeros) = (end.min(stat.size), vec![0; CHUNK]);
                for at in (offset..end).step_by(CHUNK) {
                    self.write_bytes(inode, at, &zeros[..(end - at).min(CHUNK as u64) as usize])?;
                }
            }
            _ => return Err(self.refuse(EOPNOTSUPP)),
        }
        Ok(0)
    }

    pub(in super::super) fn fsync(&mut self, [fd, ..]: Arguments) -> Answer {
        self.file(fd)?;
        if matches!(self.fs.stat(self.inode_of(fd)?).kind(), S_IFREG | S_IFDIR) { Ok(0) } else { Err(EINVAL) }
    }

    pub(in super::super) fn seals(&self, file: FileId) -> Result<u32> {
        let Object::Inode { inode, .. } = self.files[file].object else { return Err(EINVAL) };
        self.fs.changed.get(&inode).and_then(|inode| inode.seals).ok_or(EINVAL)
    }

    pub(in super::super) fn add_seals(&mut self, file: FileId, added: u32) -> Answer {
        if !self.files[file].is_writable() {
            return Err(EPERM);
        }
        let (seals, &Object::Inode { inode, .. }) = (self.seals(file)?, &self.files[file].object) else {
            return Err(EINVAL);
        };
        let inode = self.fs.inode(inode)?;
        match () {
            _ if added >= F_SEAL_EXEC << 1 => return Err(EINVAL),
            _ if seals & F_SEAL_SEAL != 0 => return Err(EPERM),
            _ if added & !seals & F_SEAL_WRITE != 0 && self.space.may_write_to(inode.stat.inode) => return Err(EBUSY),
            _ => inode.seals = Some(seals | added),
        }
        Ok(0)
    }

    pub(in super::super) fn backing(&mut self, fd: u64, shared: bool, protection: u32) -> Result<Backing> {
        let (file, id) = (self.file(fd)?, self.inode_of(fd)?);
        let (file, stat) = (&self.files[file], self.fs.stat(id));
        let (writes, is_writable) = (shared && protection & PROT_WRITE != 0, file.is_writable());
        if !file.is_readable() || writes && !is_writable {
            return Err(EACCES);
        }
        if Device::of(&stat) == Some(Device::Zero) {
            return Ok(Backing { fd: None, inode_number: 0, lasts: false, may_write: true });
        }
        if stat.kind() != S_IFREG {
            return Err(ENODEV);
        }
        let (host, new_ones_last) = (self.host, !self.player.has_started());
        let inode = self.fs.inode(id)?;
        let may_write = !shared || is_writable && !inode.is_sealed(WRITE_SEALS);
        if writes && !may_write {
            return Err(EPERM);
        }
        let content = inode.content()?;
        let (fd, lasts) = match content.unchanged(stat.size) {
            Some(real) if !(shared && may_write) => (host.descriptor(real, false)?, false),
            _ => content.make_real(host, stat.size, new_ones_last)?,
        };
        Ok(Backing { fd: Some(fd), inode_number: stat.inode, lasts, may_write })
    }
}
