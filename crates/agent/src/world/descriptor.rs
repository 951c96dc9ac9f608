//! The descriptor table, and the calls that are about descriptors of any kind.

use super::open_file::{FileId, Object};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

/// Whatever the target's own limit is.
const MOST_DESCRIPTORS: u64 = 1 << 20;
/// The status flags that `F_SETFL` changes.
const SETTABLE: u32 = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME;

#[derive(Clone, Copy)]
pub struct Entry {
    pub file: FileId,
    pub close_on_exec: bool,
}

#[derive(Clone, Default)]
pub struct Descriptors(Vec<Option<Entry>>);

impl Descriptors {
    pub fn iter(&self) -> impl Iterator<Item = (u32, Entry)> {
        (0..).zip(&self.0).filter_map(|(fd, entry)| Some((fd, (*entry)?)))
    }

    pub fn get(&self, fd: u32) -> Option<Entry> {
        *self.0.get(fd as usize)?
    }

    /// Returns what was there.
    pub fn set(&mut self, fd: u32, entry: Entry) -> Option<Entry> {
        if self.0.len() <= fd as usize {
            self.0.resize(fd as usize + 32, None);
        }
        self.0[fd as usize].replace(entry)
    }

    fn lowest_free(&self, from: u32) -> u32 {
        from + self.0.iter().skip(from as usize).take_while(|entry| entry.is_some()).count() as u32
    }
}

impl World {
    pub(super) fn entry(&self, fd: u64) -> Result<Entry> {
        self.processes[self.active].descriptors.get(fd as u32).ok_or(EBADF)
    }

    /// What `fd` refers to, unless it was opened with `O_PATH`.
    pub(super) fn file(&self, fd: u64) -> Result<FileId> {
        let file = self.entry(fd)?.file;
        if self.files[file].flags & O_PATH != 0 { Err(EBADF) } else { Ok(file) }
    }

    fn descriptor_limit(&mut self) -> u64 {
        self.limit(RLIMIT_NOFILE).min(MOST_DESCRIPTORS)
    }

    pub(super) fn free_descriptor(&mut self, from: u32) -> Result<u32> {
        let fd = self.process().descriptors.lowest_free(from);
        if u64::from(fd) < self.descriptor_limit() { Ok(fd) } else { Err(EMFILE) }
    }

    /// Gives the caller's reference to the table. Of `flags` only `O_CLOEXEC` counts.
    pub(super) fn install(&mut self, file: FileId, flags: u32) -> Answer {
        self.install_from(0, file, flags)
    }

    fn install_from(&mut self, from: u32, file: FileId, flags: u32) -> Answer {
        let fd = self.free_descriptor(from).inspect_err(|_| self.release(file))?;
        self.process().descriptors.set(fd, Entry { file, close_on_exec: flags & O_CLOEXEC != 0 });
        Ok(fd.into())
    }

    /// For the calls that make an object and take only `O_NONBLOCK` and `O_CLOEXEC`.
    pub(super) fn install_anonymous(&mut self, object: Object, flags: u32) -> Answer {
        if flags & !(O_NONBLOCK | O_CLOEXEC) != 0 {
            return Err(EINVAL);
        }
        let mode = if matches!(object, Object::Inotify { .. }) { O_RDONLY } else { O_RDWR };
        let file = self.create_file(object, mode | flags & O_NONBLOCK);
        self.install(file, flags)
    }

    /// Installs two files and stores their descriptors at `address`, or does neither.
    pub(super) fn install_pair(&mut self, files: [FileId; 2], flags: u32, address: u64) -> Answer {
        let installed = files.map(|file| self.install(file, flags));
        let stored = installed[0].and_then(|first| self.user.put_words(address, [first | installed[1]? << 32]));
        if stored.is_err() {
            for fd in installed.into_iter().flatten() {
                self.close([fd, 0, 0, 0, 0, 0])?;
            }
        }
        stored.and(Ok(0))
    }

    fn drop_entry(&mut self, entry: Entry) {
        self.release_process_locks(entry.file);
        self.release(entry.file);
    }

    pub(super) fn close(&mut self, [fd, ..]: Arguments) -> Answer {
        let entry = self.process().descriptors.0.get_mut(fd as u32 as usize).and_then(Option::take).ok_or(EBADF)?;
        self.drop_entry(entry);
        Ok(0)
    }

    pub(super) fn close_range(&mut self, [first, last, flags, ..]: Arguments) -> Answer {
        let (range, flags) = (first as u32..=last as u32, flags as u32);
        if range.is_empty() || flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) != 0 {
            return Err(EINVAL);
        }
        let open: Vec<u32> =
            self.process().descriptors.iter().map(|(fd, _)| fd).filter(|fd| range.contains(fd)).collect();
        for fd in open.into_iter().map(u64::from) {
            if flags & CLOSE_RANGE_CLOEXEC != 0 {
                self.set_close_on_exec(fd, true)
            } else {
                self.close([fd, 0, 0, 0, 0, 0])
            }?;
        }
        Ok(0)
    }

    fn set_close_on_exec(&mut self, fd: u64, close_on_exec: bool) -> Answer {
        let entry = self.entry(fd)?;
        self.process().descriptors.set(fd as u32, Entry { close_on_exec, ..entry });
        Ok(0)
    }

    pub(super) fn dup(&mut self, [fd, ..]: Arguments) -> Answer {
        let file = self.retain(self.entry(fd)?.file);
        self.install(file, 0)
    }

    pub(super) fn dup2(&mut self, [old, new, ..]: Arguments) -> Answer {
        if old as u32 == new as u32 {
            self.entry(old).and(Ok((new as u32).into()))
        } else {
            self.dup3([old, new, 0, 0, 0, 0])
        }
    }

    pub(super) fn dup3(&mut self, [old, new, flags, ..]: Arguments) -> Answer {
        let (new, flags) = (new as u32, flags as u32);
        if flags & !O_CLOEXEC != 0 || old as u32 == new {
            return Err(EINVAL);
        }
        if u64::from(new) >= self.descriptor_limit() {
            return Err(EBADF);
        }
        let file = self.retain(self.entry(old)?.file);
        if let Some(replaced) = self.process().descriptors.set(new, Entry { file, close_on_exec: flags != 0 }) {
            self.drop_entry(replaced);
        }
        Ok(new.into())
    }

    pub(super) fn fcntl(&mut self, [fd, command, value, ..]: Arguments) -> Answer {
        let Entry { file, close_on_exec } = self.entry(fd)?;
        match command as u32 {
            F_DUPFD | F_DUPFD_CLOEXEC if u64::from(value as u32) >= self.descriptor_limit() => Err(EINVAL),
            command @ (F_DUPFD | F_DUPFD_CLOEXEC) => {
                self.retain(file);
                self.install_from(value as u32, file, if command == F_DUPFD { 0 } else { O_CLOEXEC })
            }
            F_GETFD => Ok(close_on_exec.into()),
            F_SETFD => self.set_close_on_exec(fd, value & 1 != 0),
            F_GETFL => Ok(self.files[file].flags.into()),
            _ if self.file(fd).is_err() => Err(EBADF),
            F_SETFL => {
                let flags = &mut self.files[file].flags;
                *flags = *flags & !SETTABLE | value as u32 & SETTABLE;
                Ok(0)
            }
            command @ (F_GETLK..=F_SETLKW | F_OFD_GETLK..=F_OFD_SETLKW) => self.lock_range(file, command, value),
            F_GETPIPE_SZ => self.pipe_size(file, None),
            F_SETPIPE_SZ => self.pipe_size(file, Some(value as u32)),
            F_GET_SEALS => self.seals(file).map(u64::from),
            F_ADD_SEALS => self.add_seals(file, value as u32),
            _ => Err(self.refuse(EINVAL)),
        }
    }

    pub(super) fn ioctl(&mut self, [fd, request, address, ..]: Arguments) -> Answer {
        const TERMINAL: u32 = b'T' as u32;
        let file = self.file(fd)?;
        match request as u32 {
            FIOCLEX => self.set_close_on_exec(fd, true),
            FIONCLEX => self.set_close_on_exec(fd, false),
            FIONBIO => {
                let nonblocking = if self.user.u32(address)? != 0 { O_NONBLOCK } else { 0 };
                self.files[file].flags = self.files[file].flags & !O_NONBLOCK | nonblocking;
                Ok(0)
            }
            FIONREAD => {
                let unread = match &self.files[file].object {
                    Object::Socket(socket) => socket.unread()?,
                    Object::Pipe(pipe) => self.pipes[*pipe].queue.len(),
                    &Object::Inode { inode, offset } if self.fs.stat(inode).kind() == S_IFREG => {
                        self.fs.stat(inode).size.wrapping_sub(offset) as usize
                    }
                    Object::Inotify { .. } | Object::Output => 0,
                    _ => return Err(ENOTTY),
                };
                self.user.put_u32(address, unread as u32).and(Ok(0))
            }
            TIOCOUTQ if self.socket(file).is_ok() => self.user.put_u32(address, self.unsent(file) as u32).and(Ok(0)),
            // That something is no terminal is the kernel's own answer.
            request if request >> 8 & 0xff == TERMINAL && !matches!(self.files[file].object, Object::Opaque) => {
                Err(ENOTTY)
            }
            _ => Err(self.refuse(ENOTTY)),
        }
    }

    pub(super) fn inotify_init1(&mut self, [flags, ..]: Arguments) -> Answer {
        self.install_anonymous(Object::Inotify { first_number: 1, watched: Vec::new() }, flags as u32)
    }

    pub(super) fn inotify_init(&mut self, _: Arguments) -> Answer {
        self.inotify_init1([0; 6])
    }

    pub(super) fn inotify_add_watch(&mut self, [fd, path, ..]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let inode = self.resolve_at(AT_FDCWD as u64, path, 0)?;
        let Object::Inotify { first_number, watched } = &mut self.files[file].object else { return Err(EINVAL) };
        let index = watched.iter().position(|&other| other == inode).unwrap_or_else(|| {
            watched.push(inode);
            watched.len() - 1
        });
        Ok(u64::from(*first_number) + index as u64)
    }
}
