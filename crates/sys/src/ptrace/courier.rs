//! Moving descriptors and messages through a stopped process, by calls injected into it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use super::Injection;
use crate::process::PidFd;
use crate::{Pid, socket};

const STREAM: u64 = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) as u64;
const MESSAGE_HEADER: u64 = size_of::<libc::msghdr>() as u64;

impl Injection<'_> {
    pub fn close(&mut self, fd: RawFd) -> io::Result<()> {
        self.call(libc::SYS_close, &[fd as u64]).map(drop)
    }

    /// Lays out a `msghdr` and all that it points to. Returns its address and that of the control buffer.
    fn stage_message(&mut self, address: &[u8], control: &[u8], bytes: &[u8]) -> io::Result<(u64, u64)> {
        let header = self.stage(&[&[0; MESSAGE_HEADER as usize + 16], control, address, bytes].concat())?;
        let [address_size, control_size, size] = [address, control, bytes].map(|part| part.len() as u64);
        let (piece, control_at) = (header + MESSAGE_HEADER, header + MESSAGE_HEADER + 16);
        let address_at = control_at + control_size;
        let name = if address.is_empty() { 0 } else { address_at };
        let words = [name, address_size, piece, 1, control_at, control_size, 0, address_at + address_size, size];
        self.memory().write_words(header, words)?;
        Ok((header, control_at))
    }

    /// One `sendmsg` that does not wait. Returns the number of bytes sent.
    pub fn send(&mut self, fd: RawFd, address: &[u8], control: &[u8], bytes: &[u8]) -> io::Result<usize> {
        let (header, _) = self.stage_message(address, control, bytes)?;
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        Ok(self.call(libc::SYS_sendmsg, &[fd as u64, header, flags as u64])? as usize)
    }

    /// The `sockaddr` of one of the process's sockets.
    pub fn socket_name(&mut self, fd: RawFd) -> io::Result<Vec<u8>> {
        const ROOM: u64 = size_of::<libc::sockaddr_storage>() as u64;
        let length = self.stage(&ROOM.to_ne_bytes())?;
        self.call(libc::SYS_getsockname, &[fd as u64, length + 8, length])?;
        self.memory().bytes(length + 8, self.memory().word(length)?.min(ROOM) as usize)
    }
}

/// A socket between us and a traced process. The process keeps its end until `close`.
pub struct Courier {
    ours: OwnedFd,
    theirs: RawFd,
}

impl Courier {
    /// `process` is the process of the injected thread.
    pub fn open(injection: &mut Injection, process: Pid) -> io::Result<Self> {
        Self::by_pidfd(injection, process).or_else(|_| Self::by_name(injection))
    }

    fn by_pidfd(injection: &mut Injection, process: Pid) -> io::Result<Self> {
        let pair = injection.scratch(8)?;
        injection.call(libc::SYS_socketpair, &[libc::AF_UNIX as u64, STREAM, 0, pair])?;
        let pair = injection.memory().word(pair)?;
        let (theirs, other) = (pair as RawFd, (pair >> 32) as RawFd);
        let ours = PidFd::open(process).and_then(|process| process.descriptor(other));
        injection.close(other)?;
        if ours.is_err() {
            injection.close(theirs)?;
        }
        Ok(Self { ours: ours?, theirs })
    }

    /// Where `pidfd_getfd` is denied so are namespaces, and we share the process's abstract
    /// sockets. It listens and we connect, because Landlock forbids the opposite.
    fn by_name(injection: &mut Injection) -> io::Result<Self> {
        let listener = injection.call(libc::SYS_socket, &[libc::AF_UNIX as u64, STREAM])?;
        let any_name = injection.stage(&(libc::AF_UNIX as u16).to_ne_bytes())?;
        injection.call(libc::SYS_bind, &[listener, any_name, 2])?;
        injection.call(libc::SYS_listen, &[listener, 1])?;
        let name = injection.socket_name(listener as RawFd)?;
        let ours = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.get(3..).unwrap_or_default())?)?;
        let theirs = injection.call(libc::SYS_accept4, &[listener, 0, 0, libc::SOCK_CLOEXEC as u64])? as RawFd;
        injection.close(listener as RawFd)?;
        Ok(Self { ours: ours.into(), theirs })
    }

    /// Installs duplicates of up to 253 descriptors in the process, close-on-exec, and returns their numbers.
    pub fn give(&self, injection: &mut Injection, descriptors: &[BorrowedFd]) -> io::Result<Vec<RawFd>> {
        socket::send_descriptors(&self.ours, descriptors)?;
        let room = vec![0; socket::rights(&vec![0; descriptors.len()]).len()];
        let (header, control) = injection.stage_message(&[], &room, &[0])?;
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        injection.call(libc::SYS_recvmsg, &[self.theirs as u64, header, flags as u64])?;
        let numbers = socket::rights_in(&injection.memory().bytes(control, room.len())?);
        if numbers.len() == descriptors.len() { Ok(numbers) } else { Err(io::Error::from_raw_os_error(libc::EMFILE)) }
    }

    /// Duplicates one of the process's descriptors.
    pub fn take(&self, injection: &mut Injection, fd: RawFd) -> io::Result<OwnedFd> {
        injection.send(self.theirs, &[], &socket::rights(&[fd]), &[0])?;
        let (_, mut descriptors) = socket::receive(self.ours.as_fd(), &mut [0])?;
        descriptors.pop().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }

    pub fn close(self, injection: &mut Injection) -> io::Result<()> {
        injection.close(self.theirs)
    }
}
