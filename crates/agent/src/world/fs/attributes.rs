//! Asking about inodes, and changing their mode, owner and times.

use super::super::host::RealFile;
use super::super::open_file::Object;
use super::super::user::duration;
use super::super::{Answer, Arguments, World};
use super::InodeId;
use crate::linux::{errno::*, *};

const HERE: u64 = AT_FDCWD as u64;
const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
const ITSELF: u64 = AT_EMPTY_PATH as u64;

impl World {
    fn describe(&mut self, inode: InodeId) -> Stat {
        let InodeId::Anonymous(file) = inode else { return self.fs.stat(inode) };
        let (owner, file) = (self.credentials(), &self.files[file]);
        let (device, mode) = match file.object {
            Object::Socket(_) => (8, S_IFSOCK | 0o777),
            Object::Pipe(_) | Object::Output => (13, S_IFIFO | 0o600),
            _ => (14, 0o600),
        };
        Stat { device, inode: file.inode_number, links: 1, mode, uid: owner.uid, gid: owner.gid, ..Stat::default() }
    }

    pub(in super::super) fn newfstatat(&mut self, [folder, path, address, flags, ..]: Arguments) -> Answer {
        let inode = self.resolve_at(folder, path, flags as u32)?;
        self.user.put_words(address, self.describe(inode).words()).and(Ok(0))
    }

    pub(in super::super) fn statx(&mut self, [folder, path, flags, _, address, _]: Arguments) -> Answer {
        let inode = self.resolve_at(folder, path, flags as u32)?;
        self.user.put_words(address, self.describe(inode).statx_words()).and(Ok(0))
    }

    pub(in super::super) fn stat(&mut self, [path, address, ..]: Arguments) -> Answer {
        self.newfstatat([HERE, path, address, 0, 0, 0])
    }

    pub(in super::super) fn lstat(&mut self, [path, address, ..]: Arguments) -> Answer {
        self.newfstatat([HERE, path, address, NOFOLLOW, 0, 0])
    }

    pub(in super::super) fn fstat(&mut self, [fd, address, ..]: Arguments) -> Answer {
        self.entry(fd)?;
        self.newfstatat([fd, 0, address, ITSELF, 0, 0])
    }

    fn describe_file_system(&mut self, inode: InodeId, address: u64) -> Answer {
        let real =
            self.lineage(inode).find_map(|inode| if let InodeId::Real(real) = inode { Some(real) } else { None });
        let mut words = self.host.file_system(real.unwrap_or(RealFile::ROOT))?;
        words[0] = match (inode, self.describe(inode).kind()) {
            (InodeId::Anonymous(_), S_IFSOCK) => SOCKFS_MAGIC,
            (InodeId::Anonymous(_), S_IFIFO) => PIPEFS_MAGIC,
            (InodeId::Anonymous(_), _) => ANON_INODE_FS_MAGIC,
            _ if self.fs.changed.get(&inode).is_some_and(|inode| inode.seals.is_some()) => TMPFS_MAGIC,
            _ => words[0] as u32,
        }
        .into();
        self.user.put_words(address, words).and(Ok(0))
    }

    pub(in super::super) fn statfs(&mut self, [path, address, ..]: Arguments) -> Answer {
        let inode = self.resolve_at(HERE, path, 0)?;
        self.describe_file_system(inode, address)
    }

    pub(in super::super) fn fstatfs(&mut self, [fd, address, ..]: Arguments) -> Answer {
        self.describe_file_system(self.inode_of(fd)?, address)
    }

    pub(in super::super) fn faccessat2(&mut self, [folder, path, wanted, flags, ..]: Arguments) -> Answer {
        if wanted as u32 > 7 {
            return Err(EINVAL);
        }
        let identity = self.identity();
        let effective = (identity.uids[1], identity.gids[1]);
        if flags as u32 & AT_EACCESS == 0 {
            (identity.uids[1], identity.gids[1]) = (identity.uids[0], identity.gids[0]);
        }
        let verdict =
            self.resolve_at(folder, path, flags as u32).and_then(|inode| self.check_access(inode, wanted as u32));
        let identity = self.identity();
        (identity.uids[1], identity.gids[1]) = effective;
        verdict.and(Ok(0))
    }

    pub(in super::super) fn faccessat(&mut self, [folder, path, wanted, ..]: Arguments) -> Answer {
        self.faccessat2([folder, path, wanted, 0, 0, 0])
    }

    pub(in super::super) fn access(&mut self, [path, wanted, ..]: Arguments) -> Answer {
        self.faccessat2([HERE, path, wanted, 0, 0, 0])
    }

    pub(in super::super) fn readlinkat(&mut self, [folder, path, address, room, ..]: Arguments) -> Answer {
        if room as i32 <= 0 {
            return Err(EINVAL);
        }
        let mut target = match &self.user.path(path)?[..] {
            b"" => self.link_target(self.inode_of(folder)?).or(Err(ENOENT)),
            path => self.resolve(folder, path, false).and_then(|link| self.link_target(link)),
        }?;
        target.truncate(room as u32 as usize);
        self.user.put(address, &target).and(Ok(target.len() as u64))
    }

    pub(in super::super) fn readlink(&mut self, [path, address, room, ..]: Arguments) -> Answer {
        self.readlinkat([HERE, path, address, room, 0, 0])
    }

    fn check_owner(&mut self, inode: InodeId) -> Result<()> {
        if [0, self.describe(inode).uid].contains(&self.identity().uid_for_files()) { Ok(()) } else { Err(EPERM) }
    }

    /// Sockets and the like accept a change and stay as they are.
    fn change_inode(&mut self, inode: InodeId, change: impl FnOnce(&mut Stat)) -> Answer {
        if !matches!(inode, InodeId::Anonymous(_)) {
            let stat = &mut self.fs.inode(inode)?.stat;
            stat.times[2] = self.clock.wall_time();
            change(stat);
        }
        Ok(0)
    }

    pub(in super::super) fn fchmodat2(&mut self, [folder, path, mode, flags, ..]: Arguments) -> Answer {
        let inode = self.resolve_at(folder, path, flags as u32)?;
        if self.fs.stat(inode).kind() == S_IFLNK {
            return Err(EOPNOTSUPP);
        }
        self.check_owner(inode)?;
        self.change_inode(inode, |stat| stat.mode = stat.kind() | mode as u32 & 0o7777)
    }

    pub(in super::super) fn fchmodat(&mut self, [folder, path, mode, ..]: Arguments) -> Answer {
        self.fchmodat2([folder, path, mode, 0, 0, 0])
    }

    pub(in super::super) fn chmod(&mut self, [path, mode, ..]: Arguments) -> Answer {
        self.fchmodat2([HERE, path, mode, 0, 0, 0])
    }

    pub(in super::super) fn fchmod(&mut self, [fd, mode, ..]: Arguments) -> Answer {
        self.file(fd)?;
        self.fchmodat2([fd, 0, mode, ITSELF, 0, 0])
    }

    pub(in super::super) fn fchownat(&mut self, [folder, path, uid, gid, flags, _]: Arguments) -> Answer {
        let [uid, gid] = [uid, gid].map(|id| Some(id as u32).filter(|&id| id != u32::MAX));
        let inode = self.resolve_at(folder, path, flags as u32)?;
        if uid.or(gid).is_some() {
            self.check_owner(inode)?;
        }
        let identity = self.identity();
        let is_own =
            uid.is_none_or(|uid| uid == identity.uid_for_files()) && gid.is_none_or(|gid| identity.is_in_group(gid));
        if !is_own && !identity.is_privileged() {
            return Err(EPERM);
        }
        self.change_inode(inode, |stat| {
            (stat.uid, stat.gid) = (uid.unwrap_or(stat.uid), gid.unwrap_or(stat.gid));
            if !stat.is_directory() {
                stat.mode &= !(S_ISUID | if stat.mode & S_IXGRP != 0 { S_ISGID } else { 0 });
            }
        })
    }

    pub(in super::super) fn chown(&mut self, [path, uid, gid, ..]: Arguments) -> Answer {
        self.fchownat([HERE, path, uid, gid, 0, 0])
    }

    pub(in super::super) fn lchown(&mut self, [path, uid, gid, ..]: Arguments) -> Answer {
        self.fchownat([HERE, path, uid, gid, NOFOLLOW, 0])
    }

    pub(in super::super) fn fchown(&mut self, [fd, uid, gid, ..]: Arguments) -> Answer {
        self.file(fd)?;
        self.fchownat([fd, 0, uid, gid, ITSELF, 0])
    }

    pub(in super::super) fn utimensat(&mut self, [folder, path, address, flags, ..]: Arguments) -> Answer {
        const UTIME_NOW: u64 = (1 << 30) - 1;
        const UTIME_OMIT: u64 = (1 << 30) - 2;
        let [a, b, c, d] = if address == 0 { [0, UTIME_NOW, 0, UTIME_NOW] } else { self.user.words(address)? };
        let [accessed, modified] = [[a, b], [c, d]].map(|time| match time[1] {
            UTIME_NOW => Ok(Some(self.clock.wall_time())),
            UTIME_OMIT => Ok(None),
            _ => duration(time, 1).map(Some),
        });
        let (accessed, modified) = (accessed?, modified?);
        let inode =
            self.resolve_at(folder, path, if path == 0 && folder as i32 != AT_FDCWD { ITSELF } else { flags } as u32)?;
        // Whoever may write to a file may touch it.
        let only_touches = [b, d] == [UTIME_NOW; 2];
        self.check_owner(inode)
            .or_else(|error| if only_touches { self.check_access(inode, W_OK) } else { Err(error) })?;
        self.change_inode(inode, |stat| {
            stat.times = [accessed.unwrap_or(stat.times[0]), modified.unwrap_or(stat.times[1]), stat.times[2]];
        })
    }

    pub(in super::super) fn getxattr(&mut self, [path, ..]: Arguments) -> Answer {
        self.resolve_at(HERE, path, AT_SYMLINK_NOFOLLOW).and(Err(ENODATA))
    }

    pub(in super::super) fn fgetxattr(&mut self, [fd, ..]: Arguments) -> Answer {
        self.file(fd).and(Err(ENODATA))
    }
}
