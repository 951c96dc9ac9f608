//! Making, removing and renaming the names in folders.

use super::super::{Answer, Arguments, World};
use super::open::TEMPORARY;
use super::path::Place;
use super::{Base, Body, Content, Inode, InodeId};
use crate::linux::{errno::*, *};
use alloc::{collections::BTreeMap, vec::Vec};

const HERE: u64 = AT_FDCWD as u64;

pub enum NewInode {
    File,
    Folder,
    Link(Vec<u8>),
    /// Of this `S_IF*` kind.
    Special(u32),
}

impl World {
    /// It has no name in `parent` yet.
    pub(super) fn new_inode(&mut self, parent: InodeId, name: &[u8], new: NewInode, mode: u32) -> InodeId {
        let (owner, mode) = (self.credentials(), mode & 0o7777 & !self.process().inherited.umask);
        let above = self.fs.stat(parent);
        let handed_down = above.mode & S_ISGID;
        let (mode, size, body) = match new {
            NewInode::File => (S_IFREG | mode, 0, Body::File(Content::over(Base::Nothing))),
            NewInode::Folder => {
                (S_IFDIR | mode & !(S_ISUID | S_ISGID) | handed_down, PAGE, Body::Folder(BTreeMap::new()))
            }
            NewInode::Link(target) => (S_IFLNK | 0o777, target.len() as u64, Body::Link(target)),
            NewInode::Special(kind) => (kind | mode, 0, Body::Special),
        };
        let stat = Stat {
            device: above.device,
            inode: self.new_inode_number(),
            links: (mode & S_IFMT == S_IFDIR).into(),
            mode,
            uid: owner.uid,
            gid: if handed_down != 0 { above.gid } else { owner.gid },
            size,
            times: [self.clock.wall_time(); 3],
            ..Stat::default()
        };
        let id = InodeId::New(stat.inode);
        self.fs.changed.insert(id, Inode { stat, parent, name: name.to_vec(), body, seals: None });
        id
    }

    pub(super) fn check_may_change(&mut self, folder: InodeId) -> Result<()> {
        match self.fs.stat(folder) {
            stat if !stat.is_directory() => Err(ENOTDIR),
            Stat { links: 0, .. } => Err(ENOENT),
            _ => self.check_access(folder, W_OK | X_OK),
        }
    }

    fn check_may_remove(&mut self, folder: InodeId, inode: InodeId) -> Result<()> {
        self.check_may_change(folder)?;
        let (above, uid) = (self.fs.stat(folder), self.identity().uid_for_files());
        let is_protected = above.mode & S_ISVTX != 0 && ![0, above.uid, self.fs.stat(inode).uid].contains(&uid);
        if is_protected { Err(EPERM) } else { Ok(()) }
    }

    fn attach(&mut self, place: &Place, id: InodeId) -> Result<()> {
        let now = self.clock.wall_time();
        let inode = self.fs.inode(id)?;
        (inode.parent, inode.name) = (place.folder, place.name.clone());
        inode.stat.links += 1;
        inode.stat.times[2] = now;
        let is_folder = inode.stat.is_directory();
        self.fs.inode(place.folder)?.stat.links += u64::from(is_folder);
        self.fs.set_child(place.folder, &place.name, Some(id), now)
    }

    fn detach(&mut self, place: &Place, id: InodeId) -> Result<()> {
        let stat = &mut self.fs.inode(id)?.stat;
        stat.links = stat.links.saturating_sub(1);
        if stat.is_directory() {
            // Some file systems give every folder a count of 1.
            let parent = &mut self.fs.inode(place.folder)?.stat;
            parent.links = parent.links.saturating_sub(1).max(1);
        }
        self.fs.set_child(place.folder, &place.name, None, self.clock.wall_time())
    }

    fn remove(&mut self, place: &Place, id: InodeId) -> Result<()> {
        let is_folder = self.fs.stat(id).is_directory();
        if is_folder && !self.is_empty_folder(id)? {
            return Err(ENOTEMPTY);
        }
        self.detach(place, id)?;
        if is_folder {
            self.fs.inode(id)?.stat.links = 0;
        }
        Ok(())
    }

    fn check_vacant(&mut self, place: &Place, for_folder: bool) -> Result<()> {
        match place.found {
            Some(_) => Err(EEXIST),
            None if place.ends_in_slash && !for_folder => Err(ENOENT),
            None => self.check_may_change(place.folder),
        }
    }

    pub(super) fn create_in(&mut self, place: &Place, new: NewInode, mode: u32) -> Result<InodeId> {
        self.check_vacant(place, matches!(new, NewInode::Folder))?;
        let inode = self.new_inode(place.folder, &place.name, new, mode);
        self.attach(place, inode).and(Ok(inode))
    }

    pub(in super::super) fn create_at(&mut self, folder: u64, path: &[u8], new: NewInode, mode: u32) -> Answer {
        let place = self.locate(folder, path, false)?;
        self.create_in(&place, new, mode).and(Ok(0))
    }

    fn place_at(&mut self, folder: u64, path_at: u64) -> Result<Place> {
        self.locate(folder, &self.user.path(path_at)?, false)
    }

    pub(in super::super) fn mkdirat(&mut self, [folder, path, mode, ..]: Arguments) -> Answer {
        self.create_at(folder, &self.user.path(path)?, NewInode::Folder, mode as u32)
    }

    pub(in super::super) fn mknodat(&mut self, [folder, path, mode, ..]: Arguments) -> Answer {
        let new = match mode as u32 & S_IFMT {
            0 | S_IFREG => NewInode::File,
            kind @ (S_IFIFO | S_IFSOCK) => NewInode::Special(kind),
            S_IFDIR | S_IFCHR | S_IFBLK => return Err(EPERM),
            _ => return Err(EINVAL),
        };
        self.create_at(folder, &self.user.path(path)?, new, mode as u32)
    }

    pub(in super::super) fn symlinkat(&mut self, [target, folder, path, ..]: Arguments) -> Answer {
        let target = Some(self.user.path(target)?).filter(|target| !target.is_empty()).ok_or(ENOENT)?;
        self.create_at(folder, &self.user.path(path)?, NewInode::Link(target), 0)
    }

    pub(in super::super) fn linkat(&mut self, [old_folder, old_path, folder, path, flags, _]: Arguments) -> Answer {
        let follows = flags as u32 & AT_SYMLINK_FOLLOW != 0;
        let flags = flags as u32 & !AT_SYMLINK_FOLLOW | if follows { 0 } else { AT_SYMLINK_NOFOLLOW };
        let (inode, place) = (self.resolve_at(old_folder, old_path, flags)?, self.place_at(folder, path)?);
        self.check_vacant(&place, false)?;
        match self.fs.stat(inode) {
            _ if self.fs.volume(inode) != self.fs.volume(place.folder) => Err(EXDEV),
            stat if stat.is_directory() => Err(EPERM),
            Stat { links: 0, .. } if self.fs.location(inode).1 != TEMPORARY => Err(ENOENT),
            _ => self.attach(&place, inode).and(Ok(0)),
        }
    }

    pub(in super::super) fn unlinkat(&mut self, [folder, path, flags, ..]: Arguments) -> Answer {
        let (place, wants_folder) = (self.place_at(folder, path)?, flags as u32 & AT_REMOVEDIR != 0);
        match &place.name[..] {
            _ if flags as u32 & !AT_REMOVEDIR != 0 => return Err(EINVAL),
            b"" if wants_folder => return Err(EBUSY),
            b"." if wants_folder => return Err(EINVAL),
            b".." if wants_folder => return Err(ENOTEMPTY),
            _ if !place.is_plain() => return Err(EISDIR),
            _ => {}
        }
        let inode = self.existing(&place)?;
        self.check_may_remove(place.folder, inode)?;
        match (wants_folder, self.fs.stat(inode).is_directory()) {
            (true, false) => Err(ENOTDIR),
            (false, true) => Err(EISDIR),
            _ => self.remove(&place, inode).and(Ok(0)),
        }
    }

    pub(in super::super) fn renameat2(&mut self, [old_folder, old_path, folder, path, flags, _]: Arguments) -> Answer {
        let (from, to, flags) = (self.place_at(old_folder, old_path)?, self.place_at(folder, path)?, flags as u32);
        if flags > RENAME_EXCHANGE {
            return Err(EINVAL);
        }
        if self.fs.volume(from.folder) != self.fs.volume(to.folder) {
            return Err(EXDEV);
        }
        if !from.is_plain() || !to.is_plain() {
            return Err(if from.is_plain() && flags == RENAME_NOREPLACE { EEXIST } else { EBUSY });
        }
        let moved = from.found.ok_or(ENOENT)?;
        let is_folder = self.fs.stat(moved).is_directory();
        let holds = |outer, inner| self.lineage(inner).any(|ancestor| ancestor == outer);
        match to.found {
            Some(_) if flags == RENAME_NOREPLACE => return Err(EEXIST),
            None if flags == RENAME_EXCHANGE => return Err(ENOENT),
            _ if holds(moved, to.folder) => return Err(EINVAL),
            Some(other) if holds(other, from.folder) => return Err(if flags == 0 { ENOTEMPTY } else { EINVAL }),
            _ if !is_folder && (from.ends_in_slash || to.ends_in_slash && flags != RENAME_EXCHANGE) => {
                return Err(ENOTDIR);
            }
            Some(_) if flags == RENAME_EXCHANGE && self.existing(&to).is_err() => return Err(ENOTDIR),
            Some(other) if other == moved => return Ok(0),
            _ => {}
        }
        self.check_may_remove(from.folder, moved)?;
        self.check_may_remove(to.folder, to.found.unwrap_or(moved))?;
        match to.found.map(|other| (other, self.fs.stat(other).is_directory())) {
            Some((other, _)) if flags == RENAME_EXCHANGE => self.detach(&to, other)?,
            Some((_, false)) if is_folder => return Err(ENOTDIR),
            Some((_, true)) if !is_folder => return Err(EISDIR),
            Some((other, _)) => self.remove(&to, other)?,
            None => {}
        }
        self.detach(&from, moved)?;
        self.attach(&to, moved)?;
        to.found.filter(|_| flags == RENAME_EXCHANGE).map_or(Ok(()), |other| self.attach(&from, other)).and(Ok(0))
    }

    pub(in super::super) fn renameat(&mut self, [old_folder, old_path, folder, path, ..]: Arguments) -> Answer {
        self.renameat2([old_folder, old_path, folder, path, 0, 0])
    }

    pub(in super::super) fn rename(&mut self, [old_path, path, ..]: Arguments) -> Answer {
        self.renameat2([HERE, old_path, HERE, path, 0, 0])
    }

    pub(in super::super) fn mkdir(&mut self, [path, mode, ..]: Arguments) -> Answer {
        self.mkdirat([HERE, path, mode, 0, 0, 0])
    }

    pub(in super::super) fn mknod(&mut self, [path, mode, ..]: Arguments) -> Answer {
        self.mknodat([HERE, path, mode, 0, 0, 0])
    }

    pub(in super::super) fn symlink(&mut self, [target, path, ..]: Arguments) -> Answer {
        self.symlinkat([target, HERE, path, 0, 0, 0])
    }

    pub(in super::super) fn link(&mut self, [old_path, path, ..]: Arguments) -> Answer {
        self.linkat([HERE, old_path, HERE, path, 0, 0])
    }

    pub(in super::super) fn unlink(&mut self, [path, ..]: Arguments) -> Answer {
        self.unlinkat([HERE, path, 0, 0, 0, 0])
    }

    pub(in super::super) fn rmdir(&mut self, [path, ..]: Arguments) -> Answer {
        self.unlinkat([HERE, path, AT_REMOVEDIR.into(), 0, 0, 0])
    }
}
