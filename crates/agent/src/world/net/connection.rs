//! Making sockets, and connections between them.

use super::super::open_file::{ANY_EVENT, FileId, READABLE};
use super::super::{Answer, Arguments, World};
use super::{Link, Settings, address};
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use alloc::{collections::VecDeque, vec::Vec};

const NETLINK_AUDIT: u32 = 9;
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
            (AF_INET | AF_INET6, SOCK_STREAM, IPPROTO_UDP) | (AF_INET | AF_INET6, SOCK_DGRAM, IPPROTO_TCP) => {
                Err(EPROTONOSUPPORT)
            }
            (AF_UNIX, ..) => Err(ESOCKTNOSUPPORT),
            // As on a kernel that was built without auditing, which programs that log to it allow for.
            (AF_NETLINK, _, NETLINK_AUDIT) => Err(EPROTONOSUPPORT),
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
        if self.socket(file)?.is_datagram() {
            return Err(EOPNOTSUPP);
        }
        self.ensure_port(file)?;
        let socket = self.socket(file)?;
        match socket.link {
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
        self.choose_source(client)?;
        let socket = self.socket(listener)?;
        if !socket.takes_connections() {
            return Err(ECONNREFUSED);
        }
        let address = address::seen_from_peer(&socket.settings.address);
        let (settings, owner) = (Settings { address, ..socket.settings.clone() }, socket.peer_credentials);
        let accepted = self.create_socket(settings, 0);
        self.point_at(accepted, client, who)?;
        self.point_at(client, accepted, owner)?;
        if let Link::Listening(backlog) = &mut self.socket(listener)?.link {
            backlog.push_back(accepted);
        }
        self.notify(listener, READABLE);
        Ok(accepted)
    }

    /// Gives an Internet socket the address that its peer will see.
    fn choose_source(&mut self, file: FileId) -> Result<()> {
        self.ensure_port(file)?;
        let settings = &mut self.socket(file)?.settings;
        settings.address = address::seen_from_peer(&settings.address);
        Ok(())
    }

    /// A Unix datagram socket that is connected hears only its peer. Whom the sender hears is not known.
    pub(super) fn check_may_reach(&mut self, file: FileId, other: FileId) -> Result<()> {
        let is_senders = self.player.credentials_of(other).is_some();
        let other = self.socket(other)?;
        if is_senders || matches!(other.link, Link::None) || other.peer() == Some(file) { Ok(()) } else { Err(EPERM) }
    }

    /// Gives a datagram socket another peer. A Unix one loses what the old peer had sent.
    pub(super) fn relink(&mut self, file: FileId, link: Link) -> Result<()> {
        let socket = self.socket(file)?;
        let old = core::mem::replace(&mut socket.link, link);
        let is_same = matches!(old, Link::Peer(peer) if socket.peer() == Some(peer));
        if !socket.is_unix() || is_same || matches!(old, Link::None) || socket.queue.is_empty() {
            return Ok(());
        }
        let in_flight = socket.queue.clear();
        if let Link::Peer(peer) = old
            && self.socket(peer)?.peer() == Some(file)
        {
            self.socket(peer)?.error = Some(ECONNRESET);
            self.notify(peer, ANY_EVENT);
        }
        in_flight.into_iter().for_each(|file| self.release(file));
        Ok(())
    }

    fn connect_datagram(&mut self, file: FileId, address: Vec<u8>) -> Result<()> {
        let is_unix = self.socket(file)?.is_unix();
        let (link, address) = match self.find_socket(file, &address) {
            Ok(Some(peer)) if is_unix => {
                self.check_may_reach(file, peer)?;
                (Link::Peer(peer), self.socket(peer)?.settings.address.clone())
            }
            Ok(None) => (Link::Frozen { asked: false }, address),
            // UDP looks for its peer at each write.
            Ok(Some(_)) | Err(ECONNREFUSED) if !is_unix => (Link::Gone, address),
            found => return found.map(drop),
        };
        self.socket(file)?.peer_address = address::seen_from_peer(&address);
        self.relink(file, link)
    }

    fn connect_stream(&mut self, file: FileId, address: Vec<u8>) -> Result<()> {
        let (credentials, listener) = (self.credentials(), self.find_socket(file, &address));
        let listener = listener.and_then(|found| match found {
            Some(listener) if !self.socket(listener)?.takes_connections() => Err(ECONNREFUSED),
            found => Ok(found),
        });
        let socket = self.socket(file)?;
        match (listener, &socket.link) {
            (Err(error), _) if socket.is_unix() => Err(error),
            (_, Link::Listening(_)) if socket.is_unix() => Err(EINVAL),
            (_, Link::Listening(_) | Link::Peer(_) | Link::Frozen { .. } | Link::Gone) => Err(EISCONN),
            (Err(error), Link::None) => Err(error),
            (Ok(Some(listener)), Link::None) => self.join(file, listener, credentials).map(drop),
            (Ok(None), Link::None) => {
                (socket.link, socket.peer_address) = (Link::Frozen { asked: false }, address);
                Ok(())
            }
        }
    }

    /// TCP that does not block learns at once how it went, but says so only when it is asked.
    fn connect_tcp(&mut self, file: FileId, address: Vec<u8>) -> Result<()> {
        let is_blocking = self.files[file].is_blocking();
        let socket = self.socket(file)?;
        if core::mem::take(&mut socket.is_connecting) {
            if !matches!(socket.link, Link::None) {
                return Ok(());
            }
            (socket.reads_closed, socket.writes_closed) = (false, false);
            return Err(socket.error.take().unwrap_or(ECONNABORTED));
        }
        let outcome = self.connect_stream(file, address);
        let socket = self.socket(file)?;
        match outcome {
            Ok(()) if !is_blocking => {}
            Err(ECONNREFUSED) if !is_blocking => {
                (socket.error, socket.reads_closed, socket.writes_closed) = (Some(ECONNREFUSED), true, true);
            }
            _ => return outcome,
        }
        socket.is_connecting = true;
        Err(EINPROGRESS)
    }

    pub(in super::super) fn connect(&mut self, [fd, at, length, ..]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let socket = self.socket(file)?;
        let (is_datagram, is_unix) = (socket.is_datagram(), socket.is_unix());
        if is_datagram && length as u32 >= 2 && u32::from(u16::from_le_bytes(self.user.array(at)?)) == AF_UNSPEC {
            return self.relink(file, Link::None).and(Ok(0));
        }
        let address = self.read_address(file, at, length)?;
        let outcome = match (is_datagram, is_unix) {
            (true, _) => self.connect_datagram(file, address),
            (false, true) => self.connect_stream(file, address),
            (false, false) => self.connect_tcp(file, address),
        };
        if matches!(outcome, Ok(()) | Err(EINPROGRESS)) {
            self.choose_source(file)?;
            self.notify(file, ANY_EVENT);
        }
        outcome.and(Ok(0))
    }

    pub(in super::super) fn accept4(&mut self, [fd, at, length_at, flags, ..]: Arguments) -> Answer {
        let (file, flags) = (self.file(fd)?, flags as u32);
        if flags & !SOCKET_FLAGS != 0 {
            return Err(EINVAL);
        }
        self.free_descriptor(0)?;
        let is_blocking = self.files[file].is_blocking();
        let socket = self.socket(file)?;
        let (timeout, is_datagram) = (socket.settings.receive_timeout, socket.is_datagram());
        let is_shut = socket.reads_closed && (is_blocking || !socket.is_unix());
        let Link::Listening(backlog) = &mut socket.link else {
            return Err(if is_datagram { EOPNOTSUPP } else { EINVAL });
        };
        let Some(accepted) = backlog.pop_front() else {
            return Err(match () {
                _ if is_shut => EINVAL,
                _ if self.timed_out(timeout) => EAGAIN,
                _ => self.wait_for(file),
            });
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
        if !socket.is_unix() && !socket.is_connected() && !socket.takes_connections() {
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
