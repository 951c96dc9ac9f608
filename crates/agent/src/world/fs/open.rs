//! Opening files.

use super::super::host::RealFile;
use super::super::open_file::{FileId, Object};
use super::super::{Answer, Arguments, World};
use super::path::Place;
use super::regular::Device;
use super::{Base, Body, Content, InodeId, MEMORY_DEVICE, NewInode};
use crate::linux::{errno::*, *};

/// The flags that only matter while the file is being opened.
const MOMENTARY: u32 = O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC;
/// `open` ignores other bits, and `openat2` refuses them.
const KNOWN: u32 = 0o37777703;
/// What a file from `O_TMPFILE` is called until it is linked.
pub const TEMPORARY: &[u8] = b"#0";

impl World {
    /// Has a real file that the target maps be read and written for real, so that both views agree.
    pub(in super::super) fn share_with_mappings(&mut self, inode: InodeId, to_change: bool) -> Result<()> {
        let number = self.fs.stat(inode).inode;
        let mut spaces = [&mut self.space].into_iter().chain(self.live.iter_mut().map(|live| &mut live.other_space));
        if let InodeId::Real(real) = inode
            && spaces.any(|space| space.may_write_to(number) || to_change && space.shares(number))
            && let Body::File(content) = &mut self.fs.inode(inode)?.body
            && matches!(content.base, Base::Real { .. })
            && let Ok(fd) = self.host.descriptor(real, true)
        {
            *content = Content::over(Base::Memory { fd, lasts: true });
        }
        Ok(())
    }

    fn reopen(&mut self, file: FileId, flags: u32) -> Result<FileId> {
        match self.files[file].object {
            Object::Pipe(pipe) => Ok(self.open_pipe_end(pipe, flags & !MOMENTARY)),
            Object::Output => Ok(self.create_file(Object::Output, flags & !MOMENTARY)),
            _ => Err(ENXIO),
        }
    }

    fn open_existing(&mut self, inode: InodeId, flags: u32) -> Result<FileId> {
        let stat = self.fs.stat(inode);
        let (reads, writes) = (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY);
        if flags & O_DIRECTORY != 0 && !stat.is_directory() {
            return Err(ENOTDIR);
        }
        if let InodeId::Anonymous(file) = inode {
            return self.reopen(file, flags);
        }
        if flags & O_PATH != 0 {
            return Ok(
                self.create_file(Object::Inode { inode, offset: 0 }, flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW))
            );
        }
        let changes = writes || flags & O_TRUNC != 0;
        match stat.kind() {
            S_IFLNK => return Err(ELOOP),
            S_IFDIR if changes || flags & O_CREAT != 0 => return Err(EISDIR),
            _ => self.check_access(inode, (u32::from(reads) * R_OK) | (u32::from(changes) * W_OK))?,
        }
        match stat.kind() {
            S_IFDIR => {}
            S_IFREG => {
                if let (InodeId::Real(real), true) = (inode, reads) {
                    self.host.length(real)?;
                }
                self.share_with_mappings(inode, changes)?;
                if flags & O_TRUNC != 0 {
                    self.resize(inode, 0)?;
                }
            }
            S_IFSOCK => return Err(ENXIO),
            _ if Device::of(&stat).is_some() => {}
            // As the target has no terminal, this is the kernel's answer too.
            _ if Device::is_own_terminal(&stat) => return Err(ENXIO),
            _ => return Err(self.refuse(ENXIO)),
        }
        Ok(self.open_inode(inode, flags))
    }

    pub(in super::super) fn open_inode(&mut self, inode: InodeId, flags: u32) -> FileId {
        self.create_file(Object::Inode { inode, offset: 0 }, flags & !MOMENTARY | O_LARGEFILE)
    }

    fn open_place(&mut self, place: Place, flags: u32, mode: u32) -> Answer {
        let creates = flags & (O_CREAT | O_PATH) == O_CREAT;
        let file = match place.found {
            _ if creates && place.ends_in_slash => return Err(EISDIR),
            Some(_) if creates && flags & O_EXCL != 0 => return Err(EEXIST),
            None if creates => {
                let inode = self.create_in(&place, NewInode::File, mode)?;
                self.open_inode(inode, flags)
            }
            Some(folder) if flags & __O_TMPFILE != 0 => {
                if flags & O_ACCMODE == O_RDONLY {
                    return Err(EINVAL);
                }
                self.check_may_change(folder)?;
                let inode = self.new_inode(folder, TEMPORARY, NewInode::File, mode);
                self.open_inode(inode, flags)
            }
            _ => self.open_existing(self.existing(&place)?, flags)?,
        };
        self.install(file, flags)
    }

    pub(in super::super) fn openat(&mut self, [folder, path, flags, mode, ..]: Arguments) -> Answer {
        let (path, flags) = (self.user.path(path)?, flags as u32 & KNOWN);
        self.free_descriptor(0)?;
        let place = self.locate(folder, &path, follows(flags, &path))?;
        self.open_place(place, flags, mode as u32)
    }

    pub(in super::super) fn openat2(&mut self, [folder, path, how, size, ..]: Arguments) -> Answer {
        const CONFINING: u32 = RESOLVE_BENEATH | RESOLVE_IN_ROOT;
        let words = if size < 24 { Err(EINVAL) } else { self.user.words(how) }?;
        let [flags, mode, rules] = words.map(|word| word as u32);
        let greatest_mode = if flags & (O_CREAT | __O_TMPFILE) != 0 { 0o7777 } else { 0 };
        let is_known = words[0] & !u64::from(KNOWN) == 0 && words[2] < u64::from(RESOLVE_CACHED) << 1;
        if !is_known || words[1] > greatest_mode || rules & CONFINING == CONFINING {
            return Err(EINVAL);
        }
        let (path, mut walk) = (self.user.path(path)?, self.ordinary_walk());
        self.free_descriptor(0)?;
        if rules & CONFINING != 0 {
            walk.root = self.inode_of(folder)?;
        }
        let start = if path.starts_with(b"/") { walk.root } else { self.inode_of(folder)? };
        walk.stays_beneath = rules & RESOLVE_BENEATH != 0;
        walk.follows_descriptors = rules & (CONFINING | RESOLVE_NO_MAGICLINKS) == 0;
        if rules & RESOLVE_NO_SYMLINKS != 0 {
            walk.links_left = 0;
        }
        let place = self.walk(&mut walk, start, &path, follows(flags, &path))?;
        self.open_place(place, flags, mode)
    }

    pub(in super::super) fn open(&mut self, [path, flags, mode, ..]: Arguments) -> Answer {
        self.openat([AT_FDCWD as u64, path, flags, mode, 0, 0])
    }

    pub(in super::super) fn creat(&mut self, [path, mode, ..]: Arguments) -> Answer {
        self.open([path, (O_CREAT | O_WRONLY | O_TRUNC).into(), mode, 0, 0, 0])
    }

    /// A file in no folder.
    pub(in super::super) fn create_unnamed(&mut self, name: &[u8], seals: Option<u32>) -> Result<InodeId> {
        let id = self.new_inode(InodeId::Real(RealFile::ROOT), name, NewInode::File, 0);
        let inode = self.fs.inode(id)?;
        (inode.seals, inode.stat.mode) = (seals, S_IFREG | if seals.is_some() { 0o777 } else { 0o600 });
        inode.stat.device = MEMORY_DEVICE;
        Ok(id)
    }

    pub(in super::super) fn memfd_create(&mut self, [name, flags, ..]: Arguments) -> Answer {
        const LONGEST_NAME: usize = 249;
        let (name, flags) = (self.user.string(name, LONGEST_NAME + 1)?, flags as u32);
        if name.len() > LONGEST_NAME || flags & !(MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL | MFD_EXEC) != 0 {
            return Err(EINVAL);
        }
        let seals = match flags {
            _ if flags & MFD_NOEXEC_SEAL != 0 => F_SEAL_EXEC,
            _ if flags & MFD_ALLOW_SEALING != 0 => 0,
            _ => F_SEAL_SEAL,
        };
        let inode = self.create_unnamed(&[b"memfd:", &name[..]].concat(), Some(seals))?;
        let file = self.open_inode(inode, O_RDWR);
        self.install(file, if flags & MFD_CLOEXEC != 0 { O_CLOEXEC } else { 0 })
    }
}

/// Whether an `open` with these flags follows a link at the end of its path.
fn follows(flags: u32, path: &[u8]) -> bool {
    if path.ends_with(b"/") {
        return flags & O_CREAT == 0;
    }
    flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL
}
