//! Socket addresses, and the sockets that are bound to them.

use super::super::fs::{InodeId, NewInode};
use super::super::open_file::FileId;
use super::super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};
use alloc::{format, vec, vec::Vec};

const FIRST_AUTOMATIC_PORT: u16 = 40_000;
const SOCKADDR_UN_SIZE: usize = 110;

#[derive(Clone, PartialEq, Eq)]
pub enum Name {
    Path(InodeId),
    Abstract { kind: u32, name: Vec<u8> },
    Port { kind: u32, port: [u8; 2] },
}

pub fn unnamed(family: u32) -> Vec<u8> {
    let size = match family {
        AF_INET => 16,
        AF_INET6 => 28,
        _ => 2,
    };
    let mut address = vec![0; size];
    address[0] = family as u8;
    address
}

/// An Internet address with loopback in the place of "any". Others stay as they are.
pub fn seen_from_peer(address: &[u8]) -> Vec<u8> {
    let mut seen = address.to_vec();
    match (address.first().map(|&family| u32::from(family)), address.len()) {
        (Some(AF_INET), 16) if address[4..8] == [0; 4] => seen[4..8].copy_from_slice(&[127, 0, 0, 1]),
        (Some(AF_INET6), 28) if address[8..24] == [0; 16] => seen[23] = 1,
        _ => {}
    }
    seen
}

fn path_of(address: &[u8]) -> &[u8] {
    address[2..].split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Whether an Internet address is this machine's: loopback, or any.
fn is_local(address: &[u8]) -> bool {
    let host = if address.len() == 16 { &address[4..8] } else { &address[8..24] };
    let host = host.strip_prefix(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff]).unwrap_or(host);
    match host {
        [127, _, _, _] | [0, 0, 0, 0] => true,
        [zeros @ .., last] => zeros.len() == 15 && zeros.iter().all(|&byte| byte == 0) && *last <= 1,
        [] => false,
    }
}

impl World {
    /// An address for a socket of this family, in the form that `getsockname` gives it back.
    pub(super) fn read_address(&mut self, file: FileId, at: u64, length: u64) -> Result<Vec<u8>> {
        let family = self.socket(file)?.settings.family;
        let (length, least) = (length as u32 as usize, unnamed(family).len());
        if length < least || length > if family == AF_UNIX { SOCKADDR_UN_SIZE } else { 128 } {
            return Err(EINVAL);
        }
        let mut address = self.user.bytes(at, length)?;
        if address[..2] != (family as u16).to_le_bytes() {
            return Err(if family == AF_UNIX { EINVAL } else { EAFNOSUPPORT });
        }
        if family != AF_UNIX {
            address.truncate(least);
        } else if !path_of(&address).is_empty() {
            address.truncate(2 + path_of(&address).len());
            address.push(0);
        }
        Ok(address)
    }

    pub(super) fn write_address(&mut self, address: &[u8], at: u64, length_at: u64) -> Result<()> {
        let room = usize::try_from(self.user.u32(length_at)? as i32).map_err(|_| EINVAL)?;
        self.user.put(at, &address[..address.len().min(room)])?;
        self.user.put_u32(length_at, address.len() as u32)
    }

    pub(in super::super) fn name_for(&mut self, address: &[u8], kind: u32) -> Result<Name> {
        match (address.first().map(|&family| u32::from(family)), address.len()) {
            (Some(AF_UNIX), 3..) if address[2] == 0 => Ok(Name::Abstract { kind, name: address[3..].to_vec() }),
            (Some(AF_UNIX), 3..) => self.resolve(AT_FDCWD as u64, path_of(address), true).map(Name::Path),
            (Some(AF_INET), 16) | (Some(AF_INET6), 28) if is_local(address) => {
                Ok(Name::Port { kind, port: [address[2], address[3]] })
            }
            (Some(AF_INET | AF_INET6), _) => Err(ENETUNREACH),
            _ => Err(EINVAL),
        }
    }

    /// The socket that `file` would reach at this address; `None` if it is a frozen process's.
    pub(super) fn find_socket(&mut self, file: FileId, address: &[u8]) -> Result<Option<FileId>> {
        let kind = self.socket(file)?.settings.kind;
        let name = self.name_for(address, kind)?;
        if let Name::Path(inode) = name {
            self.check_access(inode, W_OK)?;
        }
        let owner = self.network.names.iter().find(|(bound, _)| *bound == name).ok_or(ECONNREFUSED)?.1;
        match owner {
            Some(owner) if self.socket(owner)?.settings.kind != kind => Err(EPROTOTYPE),
            _ => Ok(owner),
        }
    }

    /// Gives an Internet socket that has no port one, as its first use does.
    pub(super) fn ensure_port(&mut self, file: FileId) -> Result<()> {
        let settings = &self.socket(file)?.settings;
        if settings.family == AF_UNIX || settings.address.get(2..4) != Some(&[0, 0]) {
            return Ok(());
        }
        let address = settings.address.clone();
        self.bind_to(file, address)
    }

    fn bind_to(&mut self, file: FileId, mut address: Vec<u8>) -> Result<()> {
        let (kind, is_unix) = self.socket(file).map(|socket| (socket.settings.kind, socket.is_unix()))?;
        self.network.automatic_names = (self.network.automatic_names + 1) % 20_000;
        let automatic = self.network.automatic_names;
        if !is_unix && address[2..4] == [0, 0] {
            address[2..4].copy_from_slice(&(FIRST_AUTOMATIC_PORT + automatic).to_be_bytes());
        } else if is_unix && address.len() == 2 {
            address.extend_from_slice(format!("\0{automatic:05x}").as_bytes());
        } else if is_unix && address[2] != 0 {
            let created = self.create_at(AT_FDCWD as u64, path_of(&address), NewInode::Special(S_IFSOCK), 0o777);
            created.map_err(|error| if error == EEXIST { EADDRINUSE } else { error })?;
        }
        let name = self.name_for(&address, kind).map_err(|error| if is_unix { error } else { EADDRNOTAVAIL })?;
        if self.network.names.iter().any(|(bound, _)| *bound == name) {
            return Err(EADDRINUSE);
        }
        self.network.names.push((name, Some(file)));
        self.socket(file)?.settings.address = address;
        Ok(())
    }

    pub(in super::super) fn bind(&mut self, [fd, at, length, ..]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let address = self.read_address(file, at, length)?;
        let settings = &self.socket(file)?.settings;
        match settings.family {
            // It asks for any name, and has one.
            AF_UNIX if address.len() == 2 && settings.address.len() > 2 => Ok(0),
            family @ (AF_UNIX | AF_INET | AF_INET6) if settings.address == unnamed(family) => {
                self.bind_to(file, address).and(Ok(0))
            }
            _ => Err(EINVAL),
        }
    }

    pub(in super::super) fn getsockname(&mut self, [fd, at, length_at, ..]: Arguments) -> Answer {
        let address = self.socket(self.file(fd)?)?.settings.address.clone();
        self.write_address(&address, at, length_at).and(Ok(0))
    }

    pub(in super::super) fn getpeername(&mut self, [fd, at, length_at, ..]: Arguments) -> Answer {
        let socket = self.socket(self.file(fd)?)?;
        if !socket.is_connected() {
            return Err(ENOTCONN);
        }
        let address = socket.peer_address.clone();
        self.write_address(&address, at, length_at).and(Ok(0))
    }
}
