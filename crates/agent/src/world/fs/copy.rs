//! The calls that copy from a file without passing through the target's memory.

use super::super::io::position;
use super::super::open_file::{FileId, Object};
use super::super::user::Source;
use super::super::{Answer, Arguments, World};
use super::InodeId;
use crate::linux::{errno::*, *};
use alloc::vec;

/// One call copies no more, and the caller goes on as after any short count.
const MOST_AT_ONCE: u64 = 1 << 22;

impl World {
    /// The offset at `address`, if the call was given one.
    fn given_offset(&self, address: u64) -> Result<Option<u64>> {
        if address == 0 { Ok(None) } else { position(self.user.u64(address)?) }
    }

    /// Where a copy from a regular file starts, and how much of `count` is there.
    fn extent(&mut self, file: FileId, inode: InodeId, at: Option<u64>, count: u64) -> Result<(u64, u64)> {
        let start = at.unwrap_or(*self.offset(file)?);
        Ok((start, self.length(inode)?.saturating_sub(start).min(count)))
    }

    fn copy(&mut self, inode: InodeId, (start, count): (u64, u64), to: FileId, at: Option<u64>) -> Answer {
        // The file may have been cut short while the call waited.
        let done = self.thread().progress.bytes as u64;
        if count <= done {
            return Ok(done);
        }
        let mut bytes = vec![0; count.min(MOST_AT_ONCE) as usize];
        self.read_bytes(inode, start, &mut bytes)?;
        self.write_from(to, Source::Own(&bytes), at)
    }

    /// Stores an offset at `address`, or without one in the file.
    fn store_offset(&mut self, file: FileId, address: u64, offset: u64) -> Result<()> {
        if address == 0 { self.offset(file).map(|own| *own = offset) } else { self.user.put_words(address, [offset]) }
    }

    pub(in super::super) fn sendfile(&mut self, [to_fd, from_fd, offset_at, count, ..]: Arguments) -> Answer {
        let (at, from) = (self.given_offset(offset_at)?, self.file(from_fd)?);
        if !self.files[from].is_readable() {
            return Err(EBADF);
        }
        if at.is_some() {
            self.offset(from)?;
        }
        let (to, inode) = (self.file(to_fd)?, self.inode_of(from_fd)?);
        let destination = &self.files[to];
        match self.fs.stat(inode).kind() {
            _ if !destination.is_writable() => return Err(EBADF),
            _ if destination.flags & O_APPEND != 0 && matches!(destination.object, Object::Inode { .. }) => {
                return Err(EINVAL);
            }
            S_IFREG => {}
            _ if count == 0 => return Ok(0),
            S_IFCHR => return Err(self.refuse(EINVAL)),
            _ => return Err(EINVAL),
        }
        let extent = self.extent(from, inode, at, count)?;
        let sent = self.copy(inode, extent, to, None)?;
        self.store_offset(from, offset_at, extent.0 + sent).and(Ok(sent))
    }

    pub(in super::super) fn copy_file_range(
        &mut self,
        [from_fd, from_at, to_fd, to_at, count, flags]: Arguments,
    ) -> Answer {
        let (from, to) = (self.file(from_fd)?, self.file(to_fd)?);
        let (read_at, write_at) = (self.given_offset(from_at)?, self.given_offset(to_at)?);
        let inodes @ [source, destination] = [self.inode_of(from_fd)?, self.inode_of(to_fd)?];
        let (kinds, written) = (inodes.map(|inode| self.fs.stat(inode).kind()), &self.files[to]);
        match () {
            _ if flags as u32 != 0 => return Err(EINVAL),
            _ if kinds.contains(&S_IFDIR) => return Err(EISDIR),
            _ if kinds != [S_IFREG; 2] => return Err(EINVAL),
            _ if !self.files[from].is_readable() || !written.is_writable() || written.flags & O_APPEND != 0 => {
                return Err(EBADF);
            }
            _ if self.fs.volume(source) != self.fs.volume(destination) => return Err(EXDEV),
            _ => {}
        }
        let extent @ (start, count) = self.extent(from, source, read_at, count)?;
        let landing = write_at.unwrap_or(*self.offset(to)?);
        if source == destination && landing.abs_diff(start) < count {
            return Err(EINVAL);
        }
        let copied = self.copy(source, extent, to, Some(landing))?;
        self.store_offset(from, from_at, start + copied)?;
        self.store_offset(to, to_at, landing + copied).and(Ok(copied))
    }
}
