//! What is in a folder, and which folder a process is in.

use super::super::open_file::Object;
use super::super::{Answer, Arguments, World};
use super::InodeId;
use crate::linux::{errno::*, *};
use alloc::{borrow::Cow, string::ToString, vec::Vec};

/// The positions of `.` and `..`.
const DOTS: u64 = 2;
/// Added names are listed from here on, so that no change moves another name's position.
const FIRST_ADDED: u64 = 1 << 30;

struct Entry<'a> {
    position: u64,
    name: Cow<'a, [u8]>,
    inode: u64,
    kind: u8,
}

impl World {
    fn entry_for<'a>(&self, position: u64, name: Cow<'a, [u8]>, inode: InodeId) -> Entry<'a> {
        let stat = self.fs.stat(inode);
        Entry { position, name, inode: stat.inode.max(1), kind: (stat.kind() >> 12) as u8 }
    }

    /// The entries from a position on.
    fn entries(&self, folder: InodeId, from: u64) -> Result<impl Iterator<Item = Entry<'_>>> {
        let changes = self.fs.changes(folder);
        let mut made = Vec::new();
        let real = match folder {
            _ if Some(folder) == self.fs.descriptor_folder => {
                for (fd, _) in self.processes[self.active].descriptors.iter() {
                    let name = Cow::Owned(fd.to_string().into_bytes());
                    made.push(self.entry_for(DOTS + u64::from(fd), name, InodeId::DescriptorLink(fd)));
                }
                &[]
            }
            InodeId::Real(real) => self.host.entries(real)?,
            _ => &[],
        };
        for (name, change) in changes.into_iter().flatten() {
            made.extend(change.inode.map(|inode| self.entry_for(FIRST_ADDED + change.order, name.into(), inode)));
        }
        made.sort_by_key(|entry| entry.position);
        let dots =
            [self.entry_for(0, b".".into(), folder), self.entry_for(1, b"..".into(), self.fs.location(folder).0)];
        let unchanged = real
            .iter()
            .enumerate()
            .skip(from.saturating_sub(DOTS) as usize)
            .filter(move |(_, entry)| changes.is_none_or(|changes| !changes.contains_key(&entry.name)))
            .map(|(index, real)| Entry {
                position: DOTS + index as u64,
                name: (&real.name).into(),
                inode: real.inode,
                kind: real.kind,
            });
        Ok(dots.into_iter().chain(unchanged).chain(made).filter(move |entry| entry.position >= from))
    }

    pub(super) fn is_empty_folder(&self, folder: InodeId) -> Result<bool> {
        Ok(self.entries(folder, DOTS)?.next().is_none())
    }

    pub(in super::super) fn getdents64(&mut self, [fd, address, room, ..]: Arguments) -> Answer {
        const HEADER: usize = 19;
        let file = self.file(fd)?;
        let Object::Inode { inode, offset: mut position } = self.files[file].object else { return Err(ENOTDIR) };
        match self.fs.stat(inode) {
            stat if !stat.is_directory() => return Err(ENOTDIR),
            Stat { links: 0, .. } => return Err(ENOENT),
            _ => {}
        }
        let mut records = Vec::new();
        for entry in self.entries(inode, position)? {
            let size = (HEADER + entry.name.len() + 1).next_multiple_of(8);
            let end = records.len() + size;
            if end > room as u32 as usize {
                if records.is_empty() {
                    return Err(EINVAL);
                }
                break;
            }
            position = entry.position + 1;
            records.extend_from_slice([entry.inode, position].map(u64::to_le_bytes).as_flattened());
            records.extend_from_slice(&(size as u16).to_le_bytes());
            records.push(entry.kind);
            records.extend_from_slice(&entry.name);
            records.resize(end, 0);
        }
        self.user.put(address, &records)?;
        self.files[file].object = Object::Inode { inode, offset: position };
        Ok(records.len() as u64)
    }

    fn check_may_enter(&mut self, folder: InodeId) -> Result<InodeId> {
        if self.fs.stat(folder).is_directory() { self.check_access(folder, X_OK).and(Ok(folder)) } else { Err(ENOTDIR) }
    }

    pub(in super::super) fn chdir(&mut self, [path, ..]: Arguments) -> Answer {
        let folder = self.resolve_at(AT_FDCWD as u64, path, 0)?;
        self.process().inherited.directory = self.check_may_enter(folder)?;
        Ok(0)
    }

    pub(in super::super) fn fchdir(&mut self, [fd, ..]: Arguments) -> Answer {
        self.entry(fd)?;
        self.process().inherited.directory = self.check_may_enter(self.inode_of(fd)?)?;
        Ok(0)
    }

    pub(in super::super) fn chroot(&mut self, [path, ..]: Arguments) -> Answer {
        let folder = self.resolve_at(AT_FDCWD as u64, path, 0)?;
        self.check_may_enter(folder)?;
        if !self.identity().is_privileged() {
            return Err(EPERM);
        }
        self.process().inherited.root = folder;
        Ok(0)
    }

    pub(in super::super) fn getcwd(&mut self, [address, room, ..]: Arguments) -> Answer {
        let folder = self.process().inherited.directory;
        let root = self.process().inherited.root;
        let top = self.lineage(folder).last().map_or(folder, |ancestor| self.fs.location(ancestor).0);
        let path = [if top == root { &b""[..] } else { b"(unreachable)" }, &self.path_of(folder), b"\0"].concat();
        match () {
            _ if self.fs.stat(folder).links == 0 => Err(ENOENT),
            _ if path.len() as u64 > room => Err(ERANGE),
            _ => self.user.put(address, &path).and(Ok(path.len() as u64)),
        }
    }

    pub(in super::super) fn umask(&mut self, [mask, ..]: Arguments) -> Answer {
        Ok(core::mem::replace(&mut self.process().inherited.umask, mask as u32 & 0o777).into())
    }
}
