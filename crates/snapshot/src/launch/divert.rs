//! With no overlay, the supervisor diverts what the target writes. A path that it changes or makes
//! outside its private folder is from then on replaced, in each call, by one inside.
//!
//! This only keeps programs working. What keeps the user's files safe is Landlock, and the guard.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use ipcsnap_sys::ptrace::{Call, Stopped};
use ipcsnap_sys::{Pid, procfs};
use nix::unistd::{AccessFlags, access};

use crate::traffic::Address;

/// In the private folder. It is short because a socket's whole path must fit in 107 bytes.
const SHADOW: &str = ".w";
/// The part of the stack, below its pointer, that the thread may be using.
const RED_ZONE: u64 = 128;
const MAX_COPY: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Look,
    /// Fails if the path exists.
    Make,
    /// Changes the entry or what it holds, or makes it.
    Change,
    /// As the flags in this argument say.
    Open(usize),
}

/// Where a call has a path.
#[derive(Clone, Copy)]
enum Place {
    Plain(usize),
    /// After the descriptor of its folder.
    At(usize),
    /// A `sockaddr`, before its length.
    Socket(usize),
}

use Intent::{Change, Look, Make, Open};
use Place::{At, Plain, Socket};

const CALLS: &[(i64, &[(Place, Intent)])] = &[
    (libc::SYS_open, &[(Plain(0), Open(1))]),
    (libc::SYS_openat, &[(At(1), Open(2))]),
    (libc::SYS_creat, &[(Plain(0), Change)]),
    (libc::SYS_stat, &[(Plain(0), Look)]),
    (libc::SYS_lstat, &[(Plain(0), Look)]),
    (libc::SYS_newfstatat, &[(At(1), Look)]),
    (libc::SYS_statx, &[(At(1), Look)]),
    (libc::SYS_statfs, &[(Plain(0), Look)]),
    (libc::SYS_access, &[(Plain(0), Look)]),
    (libc::SYS_faccessat, &[(At(1), Look)]),
    (libc::SYS_faccessat2, &[(At(1), Look)]),
    (libc::SYS_readlink, &[(Plain(0), Look)]),
    (libc::SYS_readlinkat, &[(At(1), Look)]),
    (libc::SYS_chdir, &[(Plain(0), Look)]),
    (libc::SYS_chroot, &[(Plain(0), Look)]),
    (libc::SYS_execve, &[(Plain(0), Look)]),
    (libc::SYS_inotify_add_watch, &[(Plain(1), Look)]),
    (libc::SYS_mkdir, &[(Plain(0), Make)]),
    (libc::SYS_mkdirat, &[(At(1), Make)]),
    (libc::SYS_mknod, &[(Plain(0), Make)]),
    (libc::SYS_mknodat, &[(At(1), Make)]),
    (libc::SYS_symlink, &[(Plain(1), Make)]),
    (libc::SYS_symlinkat, &[(At(2), Make)]),
    (libc::SYS_link, &[(Plain(0), Change), (Plain(1), Make)]),
    (libc::SYS_linkat, &[(At(1), Change), (At(3), Make)]),
    (libc::SYS_rename, &[(Plain(0), Change), (Plain(1), Change)]),
    (libc::SYS_renameat, &[(At(1), Change), (At(3), Change)]),
    (libc::SYS_renameat2, &[(At(1), Change), (At(3), Change)]),
    (libc::SYS_unlink, &[(Plain(0), Change)]),
    (libc::SYS_unlinkat, &[(At(1), Change)]),
    (libc::SYS_rmdir, &[(Plain(0), Look)]),
    (libc::SYS_truncate, &[(Plain(0), Change)]),
    (libc::SYS_chmod, &[(Plain(0), Change)]),
    (libc::SYS_fchmodat, &[(At(1), Change)]),
    (libc::SYS_fchmodat2, &[(At(1), Change)]),
    (libc::SYS_chown, &[(Plain(0), Change)]),
    (libc::SYS_lchown, &[(Plain(0), Change)]),
    (libc::SYS_fchownat, &[(At(1), Change)]),
    (libc::SYS_utimensat, &[(At(1), Change)]),
    (libc::SYS_bind, &[(Socket(1), Make)]),
    (libc::SYS_connect, &[(Socket(1), Look)]),
    (libc::SYS_sendto, &[(Socket(4), Look)]),
];

pub(super) fn calls() -> impl Iterator<Item = i64> {
    CALLS.iter().map(|&(number, _)| number)
}

pub(crate) struct Diversions {
    private: PathBuf,
    shadow: PathBuf,
    /// These, and all beneath them, are in the shadow; one that is missing there has been removed.
    diverted: HashSet<PathBuf>,
}

impl Diversions {
    pub fn new(private: &Path) -> Self {
        Self { private: private.into(), shadow: private.join(SHADOW), diverted: HashSet::new() }
    }

    /// Each diverted path, and where it leads.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        self.diverted.iter().filter_map(|path| Some((path.as_path(), self.shadow.join(path.strip_prefix("/").ok()?))))
    }

    /// The arguments that the call is to be made with. New paths are put below the thread's stack.
    pub fn apply(&mut self, thread: &Stopped, call: &Call, stack_pointer: u64) -> io::Result<[u64; 6]> {
        let (memory, mut args, mut free) = (thread.memory(), call.args, stack_pointer.wrapping_sub(RED_ZONE));
        let places = CALLS.iter().find(|&&(number, _)| number == call.number).map_or(&[][..], |&(_, places)| places);
        for &(place, intent) in places {
            let flags = if let Open(index) = intent { args[index] as i32 } else { 0 };
            let intent = if let Open(_) = intent { intent_to_open(flags) } else { intent };
            if intent == Look && self.diverted.is_empty() {
                continue;
            }
            let (index, folder, path) = match place {
                Plain(index) => (index, libc::AT_FDCWD, memory.string(args[index])?),
                At(index) => (index, args[index - 1] as RawFd, memory.string(args[index])?),
                Socket(index) => {
                    let address = Address::read(memory, args[index], args[index + 1])?;
                    (index, libc::AT_FDCWD, address.path().unwrap_or_default().into())
                }
            };
            let Some(path) = self.resolve(thread.tid(), folder, Path::new(OsStr::from_bytes(&path))) else { continue };
            let is_nameless = flags & libc::O_TMPFILE == libc::O_TMPFILE;
            let Some(replacement) = is_nameless.then(|| self.private.clone()).or_else(|| self.divert(&path, intent))
            else {
                continue;
            };
            let mut bytes = [replacement.as_os_str().as_bytes(), &[0]].concat();
            if let Socket(_) = place {
                bytes.splice(..0, (libc::AF_UNIX as u16).to_ne_bytes());
                args[index + 1] = bytes.len() as u64;
            }
            free = free.wrapping_sub(bytes.len() as u64);
            memory.write(free, &bytes)?;
            args[index] = free;
        }
        Ok(args)
    }

    /// The path as it would be with no diversion: absolute, and through no link. `None` if it is
    /// not one to divert.
    fn resolve(&self, tid: Pid, folder: RawFd, path: &Path) -> Option<PathBuf> {
        if path.as_os_str().is_empty() || procfs::path(tid, "root").read_link().ok()? != Path::new("/") {
            return None;
        }
        let start = match folder {
            _ if path.is_absolute() => PathBuf::from("/"),
            libc::AT_FDCWD => procfs::path(tid, "cwd").read_link().ok()?,
            _ => procfs::descriptor_path(tid, folder).read_link().ok()?,
        };
        let mut resolved = start.strip_prefix(&self.shadow).map_or(start.clone(), |inner| Path::new("/").join(inner));
        for part in path.components() {
            if is_special(&resolved) && resolved != Path::new("/dev") {
                return None;
            }
            if !self.is_diverted(&resolved) && resolved.is_symlink() {
                resolved = resolved.canonicalize().ok()?;
            }
            match part {
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => resolved.push(name),
                _ => {}
            }
        }
        Some(resolved).filter(|path| path.is_absolute() && !is_special(path) && !path.starts_with(&self.private))
    }

    fn is_diverted(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.diverted.contains(folder))
    }

    /// The path to use instead, if there is one.
    fn divert(&mut self, path: &Path, intent: Intent) -> Option<PathBuf> {
        let replacement = self.shadow.join(path.strip_prefix("/").ok()?);
        if !self.is_diverted(path) {
            let (existing, folder) = (path.symlink_metadata().ok(), path.parent()?);
            let may_write = |path: &Path| access(path, AccessFlags::W_OK).is_ok();
            let is_allowed = match (intent, &existing) {
                (Make | Change, None) => folder.is_dir() && may_write(folder),
                (Change, Some(old)) => (old.is_file() || old.file_type().is_socket()) && may_write(path),
                _ => false,
            };
            is_allowed.then(|| self.prepare(path, existing, &replacement).ok())??;
            self.diverted.insert(path.into());
        }
        Some(replacement)
    }

    /// Makes the folders on the way, and a copy of the original if there is one.
    fn prepare(&self, path: &Path, original: Option<fs::Metadata>, replacement: &Path) -> io::Result<()> {
        // The target can write in the shadow, and must not lead us out of it.
        let folder = replacement.parent().unwrap_or(&self.shadow);
        if folder.ancestors().take_while(|&step| step != self.private).any(Path::is_symlink) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        fs::create_dir_all(folder)?;
        let Some(original) = original else { return Ok(()) };
        if original.len() > MAX_COPY {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mode = original.permissions().mode() & 0o777;
        let mut copy = File::options().write(true).create_new(true).mode(mode).open(replacement)?;
        if original.is_file() {
            io::copy(&mut File::open(path)?, &mut copy)?;
        }
        Ok(())
    }
}

fn intent_to_open(flags: i32) -> Intent {
    let writes = flags & libc::O_ACCMODE != libc::O_RDONLY || flags & (libc::O_CREAT | libc::O_TRUNC) != 0;
    if writes { Change } else { Look }
}

fn is_special(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top)) && !path.starts_with("/dev/shm")
}
