//! What a descriptor or socket address of the target refers to.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::{Pid, procfs};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

/// A socket, a pipe or a file. A pipe's two ends are one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Object {
    pub device: u64,
    pub inode: u64,
}

impl From<&Metadata> for Object {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

pub(crate) fn examine(tid: Pid, fd: RawFd) -> io::Result<Metadata> {
    procfs::descriptor_path(tid, fd).metadata()
}

impl Object {
    pub fn of(tid: Pid, fd: RawFd) -> io::Result<Self> {
        Ok(Self::from(&examine(tid, fd)?))
    }
}

/// One of a process's descriptors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    pub fd: RawFd,
    pub object: Object,
    pub readable: bool,
    pub writable: bool,
}

/// The descriptors of a thread whose objects are `wanted`.
pub(crate) fn holdings(tid: Pid, wanted: impl Fn(&Metadata) -> bool) -> Vec<Holding> {
    let holding = |fd| {
        let object = Object::from(&examine(tid, fd).ok().filter(&wanted)?);
        let mode = procfs::Fields::descriptor(tid, fd).ok()?.flags()? & libc::O_ACCMODE;
        Some(Holding { fd, object, readable: mode != libc::O_WRONLY, writable: mode != libc::O_RDONLY })
    };
    procfs::descriptors(tid).unwrap_or_default().into_iter().filter_map(holding).collect()
}

/// Opens a path, for no more than naming it, as a thread would find it from the folder `dirfd`.
pub(crate) fn locate(tid: Pid, dirfd: RawFd, path: &[u8], follow: bool) -> io::Result<File> {
    let path = Path::new(OsStr::from_bytes(path));
    let (start, resolve) = match dirfd {
        _ if path.is_absolute() => (procfs::path(tid, "root"), ResolveFlag::RESOLVE_IN_ROOT),
        libc::AT_FDCWD => (procfs::path(tid, "cwd"), ResolveFlag::RESOLVE_NO_MAGICLINKS),
        _ => (procfs::descriptor_path(tid, dirfd), ResolveFlag::RESOLVE_NO_MAGICLINKS),
    };
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let start = nix::fcntl::open(&start, flags, nix::sys::stat::Mode::empty())?;
    if path.as_os_str().is_empty() {
        return Ok(start.into());
    }
    let flags = if follow { flags } else { flags | OFlag::O_NOFOLLOW };
    loop {
        match openat2(&start, path, OpenHow::new().flags(flags).resolve(resolve)) {
            // Something was renamed or mounted, anywhere, while the path was walked.
            Err(nix::Error::EAGAIN) => {}
            result => return Ok(result?.into()),
        }
    }
}

/// A `sockaddr`, as the target wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address(pub Vec<u8>);

/// What an address stands for, however it is spelled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Name {
    File(Object),
    Abstract(Vec<u8>),
    /// On this host.
    Port(u16),
}

impl Address {
    pub fn read(memory: Memory, address: u64, length: u64) -> io::Result<Self> {
        let length = (length as u32 as usize).min(size_of::<libc::sockaddr_storage>());
        Ok(Self(if address == 0 { Vec::new() } else { memory.bytes(address, length)? }))
    }

    fn family(&self) -> Option<i32> {
        Some(u16::from_ne_bytes(*self.0.first_chunk()?).into())
    }

    pub fn path(&self) -> Option<&[u8]> {
        let path = self.0.get(2..).filter(|_| self.family() == Some(libc::AF_UNIX))?;
        path.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())
    }

    pub fn host(&self) -> Option<IpAddr> {
        match self.family()? {
            libc::AF_INET => Some(Ipv4Addr::from(*self.0.get(4..)?.first_chunk::<4>()?).into()),
            libc::AF_INET6 => Some(Ipv6Addr::from(*self.0.get(8..)?.first_chunk::<16>()?).into()),
            _ => None,
        }
    }

    /// `None` if it names nothing yet, or something on another host.
    pub fn name(&self, tid: Pid) -> Option<Name> {
        if let Some(path) = self.path() {
            return Some(Name::File(Object::from(&locate(tid, libc::AT_FDCWD, path, true).ok()?.metadata().ok()?)));
        }
        match (self.host().map(|host| host.to_canonical()), &self.0[..]) {
            (Some(host), &[_, _, high, low, ..]) if host.is_loopback() || host.is_unspecified() => {
                Some(u16::from_be_bytes([high, low])).filter(|&port| port != 0).map(Name::Port)
            }
            (None, [_, _, 0, name @ ..]) if self.family() == Some(libc::AF_UNIX) => Some(Name::Abstract(name.into())),
            _ => None,
        }
    }
}
