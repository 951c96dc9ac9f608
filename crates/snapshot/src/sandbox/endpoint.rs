//! The sockets of `--listen` and `--connect`: a path, `@abstract` or a loopback `HOST:PORT`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

enum Endpoint {
    Unix(UnixAddr),
    Tcp(SocketAddr),
}

impl Endpoint {
    fn parse(text: &OsStr) -> io::Result<Self> {
        let tcp = text.to_str().and_then(|text| text.replace("localhost:", "127.0.0.1:").parse::<SocketAddr>().ok());
        Ok(match (tcp, text.as_bytes()) {
            (Some(address), _) if address.ip().is_loopback() => Self::Tcp(address),
            (Some(_), _) => return Err(io::Error::other("only a loopback address can be used")),
            (None, [b'@', name @ ..]) => Self::Unix(UnixAddr::new_abstract(name)?),
            (None, path) => Self::Unix(UnixAddr::new(path)?),
        })
    }
}

fn unix_socket(kind: SockType) -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None)
}

/// Like systemd, it makes the socket's folder, replaces an old socket, and lets anyone connect.
pub(super) fn listen(text: &OsStr) -> io::Result<OwnedFd> {
    let address = match Endpoint::parse(text)? {
        Endpoint::Tcp(address) => return Ok(TcpListener::bind(address)?.into()),
        Endpoint::Unix(address) => address,
    };
    if let Some(path) = address.path() {
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        if path.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
            fs::remove_file(path)?;
        }
    }
    let listener = unix_socket(SockType::Stream)?;
    socket::bind(listener.as_raw_fd(), &address)?;
    address.path().map_or(Ok(()), |path| fs::set_permissions(path, Permissions::from_mode(0o666)))?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener)
}

/// Connects with whichever type of socket the other side has.
pub(super) fn connect(text: &OsStr) -> io::Result<OwnedFd> {
    let address = match Endpoint::parse(text)? {
        Endpoint::Tcp(address) => return Ok(TcpStream::connect(address)?.into()),
        Endpoint::Unix(address) => address,
    };
    let mut refusal = nix::Error::EPROTOTYPE;
    for kind in [SockType::Stream, SockType::SeqPacket, SockType::Datagram] {
        let socket = unix_socket(kind)?;
        match socket::connect(socket.as_raw_fd(), &address) {
            Ok(()) if kind == SockType::Datagram => {
                // With no name of its own it could get no reply.
                socket::bind(socket.as_raw_fd(), &UnixAddr::new_unnamed())?;
                return Ok(socket);
            }
            Ok(()) => return Ok(socket),
            Err(error) => refusal = error,
        }
    }
    Err(refusal.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_on_another_host_is_not_an_endpoint() {
        assert!(Endpoint::parse("192.0.2.1:80".as_ref()).is_err());
        assert!(matches!(Endpoint::parse("localhost:80".as_ref()), Ok(Endpoint::Tcp(_))));
    }
}
