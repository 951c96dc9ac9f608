//! Making sockets, and connections between them.

use super::super::open_file::{ANY_EVENT, FileId, READABLE};
use super::super::{Answer, Arguments, World};
use super::{Link, Settings, address};
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use alloc::collections::VecDeque;

const SOCKET_FLAGS: u32 = O_NONBLOCK | O_CLOEXEC;

impl World {
    fn settings_for(&mut self, family: u32, kind: u32, protocol: u32) -> Result<Settings> {
        match (family, kind & !SOCKET_FLAGS, protocol) {
            (_, 11.., _) => Err(EINVAL),
            (AF_UNIX, _, 2..) => Err(EPROTONOSUPPORT),
            (AF_UNIX, SOCK_RAW, _) => Ok(Settings::new(family, SOCK_DGRAM)),
            (AF_UNIX, kind @ (SOCK_STREAM | SOCK_DGRAM | SOCK_SEQPACKET), _)
            | (AF_INET | AF_INET6, kind @ SOCK_STREAM, 0 | IPPROTO_TCP)
            | (AF_INET | AF_INET6, kind @ SOCK_DGRAM, 0 | IPPROTO_UDP) => Ok(Settings::new(family, kind)),
            (AF_UNIX, ..) => Err(ESOCKTNOSUPPORT),
            _ => Err(self.refuse(EAFNOSUPPORT)),
        }
    }

    pub(in super::super) fn new_socket(&mut self, [family, kind, protocol, ..]: Arguments) -> Answer {
        let settings = self.settings_for(family as u32, kind as u32, protocol as u32)?;
        let file = self.create_socket(settings, kind as u32);
        self.install(file, kind as u32)
    }

    pub(in super::super) fn create_pair(
        &mut self,
        settings: Settings,
        flags: u32,
        maker: Credentials,
    ) -> Result<[FileId; 2]> {
        let [first, second] = [settings.clone(), settings].map(|settings| self.create_socket(settings, flags));
        self.point_at(first, second, maker)?;
        self.point_at(second, first, maker)?;
        Ok([first, second])
    }

    pub(in super::super) fn socketpair(&mut self, [family, kind, protocol, at, ..]: Arguments) -> Answer {
        let settings = self.settings_for(family as u32, kind as u32, protocol as u32)?;
        if settings.family != AF_UNIX {
            return Err(EOPNOTSUPP);
        }
        let maker = self.credentials();
        let pair = self.create_pair(settings, kind as u32, maker)?;
        self.install_pair(pair, kind as u32, at)
    }

    pub(in super::super) fn listen(&mut self, [fd, ..]: Arguments) -> Answer {
        let (file, credentials) = (self.file(fd)?, self.credentials());
        self.ensure_port(file)?;
        let socket = self.socket(file)?;
        match socket.link {
            _ if socket.is_datagram() => return Err(EOPNOTSUPP),
            Link::None if socket.settings.address != address::unnamed(AF_UNIX) => {
                (socket.link, socket.peer_credentials) = (Link::Listening(VecDeque::new()), credentials);
            }
            Link::Listening(_) => {}
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    /// Connects `client`, and returns the socket that now waits in the listener's backlog.
    pub(in super::super) fn join(&mut self, client: FileId, listener: FileId, who: Credentials) -> Result<FileId> {
        self.ensure_port(client)?;
        let socket = self.socket(listener)?;
        let (Link::Listening(_), settings, owner) = (&socket.link, socket.settings.clone(), socket.peer_credentials)
        else {
            return Err(ECONNREFUSED);
        };
        let accepted = self.create_socket(settings, 0);
        self.point_at(accepted, client, who)?;
        self.point_at(client, accepted, owner)?;
        if let Link::Listening(backlog) = &mut self.socket(listener)?.link {
            backlog.push_back(accepted);
        }
        self.notify(listener, READABLE);
        Ok(accepted)
    }

    pub(in super::super) fn connect(&mut self, [fd, at, length, ..]: Arguments) -> Answer {
        let (file, credentials) = (self.file(fd)?, self.credentials());
        let address = self.read_address(file, at, length)?;
        let found = self.find_socket(file, &address);
        let socket = self.socket(file)?;
        let (is_datagram, is_unix) = (socket.is_datagram(), socket.is_unix());
        match (found, &socket.link) {
            // UDP does not know whether anybody is there.
            (Err(ECONNREFUSED), _) if is_datagram && !is_unix => socket.link = Link::Frozen { asked: false },
            (Err(error), _) => return Err(error),
            (_, Link::Listening(_)) => return Err(EINVAL),
            (_, Link::Peer(_) | Link::Frozen { .. } | Link::Gone) if !is_datagram => return Err(EISCONN),
            (Ok(None), _) => socket.link = Link::Frozen { asked: false },
            (Ok(Some(peer)), _) if is_datagram => socket.link = Link::Peer(peer),
            (Ok(Some(listener)), _) => drop(self.join(file, listener, credentials)?),
        }
        self.socket(file)?.peer_address = address;
        self.ensure_port(file)?;
        self.notify(file, ANY_EVENT);
        if is_unix || is_datagram || self.files[file].is_blocking() { Ok(0) } else { Err(EINPROGRESS) }
    }

    pub(in super::super) fn accept4(&mut self, [fd, at, length_at, flags, ..]: Arguments) -> Answer {
        let (file, flags) = (self.file(fd)?, flags as u32);
        if flags & !SOCKET_FLAGS != 0 {
            return Err(EINVAL);
        }
        self.free_descriptor(0)?;
        let socket = self.socket(file)?;
        let (timeout, is_datagram) = (socket.settings.receive_timeout, socket.is_datagram());
        let Link::Listening(backlog) = &mut socket.link else {
            return Err(if is_datagram { EOPNOTSUPP } else { EINVAL });
        };
        let Some(accepted) = backlog.pop_front() else {
            return Err(if self.timed_out(timeout) { EAGAIN } else { self.wait_for(file) });
        };
        self.files[accepted].flags |= flags & O_NONBLOCK;
        if at != 0 {
            let address = self.socket(accepted)?.peer_address.clone();
            self.write_address(&address, at, length_at).inspect_err(|_| self.release(accepted))?;
        }
        self.install(accepted, flags)
    }

    pub(in super::super) fn accept(&mut self, [fd, at, length_at, ..]: Arguments) -> Answer {
        self.accept4([fd, at, length_at, 0, 0, 0])
    }

    pub(in super::super) fn shut_down(&mut self, file: FileId, how: u32) -> Answer {
        let socket = self.socket(file)?;
        if how > SHUT_RDWR {
            return Err(EINVAL);
        }
        if !socket.is_unix() && matches!(socket.link, Link::None) {
            return Err(ENOTCONN);
        }
        let (reads, writes) = (how != SHUT_WR, how != SHUT_RD);
        socket.reads_closed |= reads;
        socket.writes_closed |= writes;
        if let (Link::Peer(peer), false) = (&socket.link, socket.is_datagram()) {
            let peer = *peer;
            let other = self.socket(peer)?;
            other.reads_closed |= writes;
            other.writes_closed |= reads && other.is_unix();
            self.notify(peer, ANY_EVENT);
        }
        self.notify(file, ANY_EVENT);
        Ok(0)
    }

    pub(in super::super) fn shutdown(&mut self, [fd, how, ..]: Arguments) -> Answer {
        self.shut_down(self.file(fd)?, how as u32)
    }
}
