//! From a path to an inode and back, and who may do what with one.

use super::super::World;
use super::super::open_file::Object;
use super::{Body, InodeId};
use crate::linux::{errno::*, *};
use alloc::{format, vec::Vec};

const MOST_LINKS: u32 = 40;
const NAME_MAX: usize = 255;

/// The last step of a path.
pub struct Place {
    pub folder: InodeId,
    /// Empty for the root.
    pub name: Vec<u8>,
    pub found: Option<InodeId>,
    pub ends_in_slash: bool,
}

impl Place {
    /// Whether the last step is a name that can be made, removed or renamed.
    pub fn is_plain(&self) -> bool {
        !matches!(&self.name[..], b"" | b"." | b"..")
    }
}

/// A walk along a path.
pub struct Walk {
    pub root: InodeId,
    pub links_left: u32,
    /// Leaving `root` is an error, as `RESOLVE_BENEATH` asks.
    pub stays_beneath: bool,
    /// Whether the links in `/proc/self/fd` may be followed.
    pub follows_descriptors: bool,
}

impl World {
    pub(in super::super) fn check_access(&mut self, inode: InodeId, wanted: u32) -> Result<()> {
        let (stat, identity) = (self.fs.stat(inode), self.identity());
        let granted = match () {
            _ if identity.is_privileged() && (stat.is_directory() || stat.mode & 0o111 != 0) => 7,
            _ if identity.is_privileged() => R_OK | W_OK,
            _ if identity.uid_for_files() == stat.uid => stat.mode >> 6,
            _ if identity.is_in_group(stat.gid) => stat.mode >> 3,
            _ => stat.mode,
        };
        if wanted & !granted == 0 { Ok(()) } else { Err(EACCES) }
    }

    pub(super) fn inode_of(&self, fd: u64) -> Result<InodeId> {
        if fd as i32 == AT_FDCWD {
            return Ok(self.processes[self.active].inherited.directory);
        }
        let file = self.entry(fd)?.file;
        Ok(if let Object::Inode { inode, .. } = self.files[file].object { inode } else { InodeId::Anonymous(file) })
    }

    pub(super) fn link_target(&mut self, link: InodeId) -> Result<Vec<u8>> {
        match (link, self.fs.changed.get(&link).map(|inode| &inode.body)) {
            (_, Some(Body::Link(target))) => Ok(target.clone()),
            (InodeId::Real(real), None) => self.host.link_target(real).map(<[u8]>::to_vec),
            (InodeId::DescriptorLink(fd), _) => {
                let file = &self.files[self.entry(fd.into())?.file];
                let (number, anonymous) = (file.inode_number, |kind| format!("anon_inode:{kind}"));
                let description = match file.object {
                    Object::Inode { inode, .. } => {
                        let suffix: &[u8] = if self.fs.stat(inode).links == 0 { b" (deleted)" } else { b"" };
                        return Ok([&self.path_of(inode)[..], suffix].concat());
                    }
                    Object::Socket(_) => format!("socket:[{number}]"),
                    Object::Pipe(_) | Object::Output => format!("pipe:[{number}]"),
                    Object::EventFd(_) => anonymous("[eventfd]"),
                    Object::TimerFd(_) => anonymous("[timerfd]"),
                    Object::SignalFd { .. } => anonymous("[signalfd]"),
                    Object::Epoll(_) => anonymous("[eventpoll]"),
                    Object::Process { .. } => anonymous("[pidfd]"),
                    Object::Inotify { .. } => anonymous("inotify"),
                    Object::Opaque => anonymous("[unknown]"),
                };
                Ok(description.into_bytes())
            }
            _ => Err(EINVAL),
        }
    }

    fn step(&mut self, walk: &Walk, folder: InodeId, name: &[u8]) -> Result<Option<InodeId>> {
        if !self.fs.stat(folder).is_directory() {
            return Err(ENOTDIR);
        }
        self.check_access(folder, X_OK)?;
        let child = match name {
            b".." if folder == walk.root && walk.stays_beneath => Err(EXDEV),
            b".." if folder != walk.root => Ok(self.fs.location(folder).0),
            b"." | b".." => Ok(folder),
            _ if name.len() > NAME_MAX => Err(ENAMETOOLONG),
            _ if Some(folder) == self.fs.descriptor_folder => {
                let fd = core::str::from_utf8(name).ok().and_then(|name| name.parse::<u32>().ok());
                fd.filter(|&fd| self.entry(fd.into()).is_ok()).map(InodeId::DescriptorLink).ok_or(ENOENT)
            }
            _ => self.fs.child(folder, name),
        };
        if child == Err(ENOENT) { Ok(None) } else { child.map(Some) }
    }

    pub(super) fn walk(&mut self, walk: &mut Walk, start: InodeId, path: &[u8], follows_last: bool) -> Result<Place> {
        let is_absolute = *path.first().ok_or(ENOENT)? == b'/';
        if is_absolute && walk.stays_beneath {
            return Err(EXDEV);
        }
        let (folder, ends_in_slash) = (if is_absolute { walk.root } else { start }, path.ends_with(b"/"));
        let mut place = Place { folder, name: Vec::new(), found: Some(folder), ends_in_slash };
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            place.folder = place.found.ok_or(ENOENT)?;
            place.found = self.step(walk, place.folder, name)?;
            let is_last = names.peek().is_none();
            if is_last {
                place.name = name.to_vec();
            }
            let link = place.found.filter(|&found| self.fs.stat(found).kind() == S_IFLNK);
            if let Some(link) = link.filter(|_| !is_last || follows_last) {
                walk.links_left = walk.links_left.checked_sub(1).ok_or(ELOOP)?;
                self.watcher.links_followed += 1;
                if let InodeId::DescriptorLink(fd) = link {
                    if !walk.follows_descriptors {
                        return Err(ELOOP);
                    }
                    place.found = Some(self.inode_of(fd.into())?);
                } else {
                    let target = self.link_target(link)?;
                    place = self.walk(walk, place.folder, &target, true)?;
                    place.ends_in_slash = ends_in_slash || is_last && place.ends_in_slash;
                }
            }
        }
        Ok(place)
    }

    pub(super) fn ordinary_walk(&mut self) -> Walk {
        Walk {
            root: self.process().inherited.root,
            links_left: MOST_LINKS,
            stays_beneath: false,
            follows_descriptors: true,
        }
    }

    pub(super) fn locate(&mut self, folder: u64, path: &[u8], follows_last: bool) -> Result<Place> {
        let mut walk = self.ordinary_walk();
        let start = if path.first().is_none_or(|&first| first == b'/') { walk.root } else { self.inode_of(folder)? };
        self.walk(&mut walk, start, path, follows_last)
    }

    /// With no links or dots in it, if the folder of its last step exists.
    pub(in super::super) fn resolved_path(&mut self, folder: u64, path: &[u8], follows_last: bool) -> Option<Vec<u8>> {
        let place = self.locate(folder, path, follows_last).ok()?;
        Some(match place.found {
            Some(InodeId::Anonymous(_) | InodeId::DescriptorLink(_)) => return None,
            Some(inode) => self.path_of(inode),
            None => {
                let folder = self.path_of(place.folder);
                [folder.strip_suffix(b"/").unwrap_or(&folder), b"/", &place.name].concat()
            }
        })
    }

    /// The inode that is there, and a folder if the path says so.
    pub(super) fn existing(&self, place: &Place) -> Result<InodeId> {
        let inode = place.found.ok_or(ENOENT)?;
        if place.ends_in_slash && !self.fs.stat(inode).is_directory() { Err(ENOTDIR) } else { Ok(inode) }
    }

    pub(in super::super) fn resolve(&mut self, folder: u64, path: &[u8], follows_last: bool) -> Result<InodeId> {
        let place = self.locate(folder, path, follows_last || path.ends_with(b"/"))?;
        self.existing(&place)
    }

    /// For the calls that take `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub(in super::super) fn resolve_at(&mut self, folder: u64, path_at: u64, flags: u32) -> Result<InodeId> {
        if flags & !(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_EACCESS | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE) != 0 {
            return Err(EINVAL);
        }
        let may_be_empty = flags & AT_EMPTY_PATH != 0;
        let path = if may_be_empty && path_at == 0 { Vec::new() } else { self.user.path(path_at)? };
        if may_be_empty && path.is_empty() {
            return self.inode_of(folder);
        }
        self.resolve(folder, &path, flags & AT_SYMLINK_NOFOLLOW == 0)
    }

    /// The inode and its ancestors, short of the root.
    pub(super) fn lineage(&self, inode: InodeId) -> impl Iterator<Item = InodeId> {
        let root = self.processes[self.active].inherited.root;
        let lineage = core::iter::successors(Some(inode), |&inode| Some(self.fs.location(inode).0));
        lineage.take_while(move |&inode| inode != root && self.fs.location(inode).0 != inode)
    }

    pub(super) fn path_of(&self, inode: InodeId) -> Vec<u8> {
        let mut names: Vec<&[u8]> = self.lineage(inode).map(|inode| self.fs.location(inode).1).collect();
        names.reverse();
        [b"/", &names.join(&b'/')[..]].concat()
    }
}
