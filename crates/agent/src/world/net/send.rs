//! Where a write to a socket goes, and how much of it.

use super::super::open_file::{ANY_EVENT, FileId, READABLE};
use super::super::queue::Extras;
use super::super::user::Source;
use super::super::{Answer, World};
use super::{Link, Settings, address};
use crate::linux::{errno::*, *};
use alloc::{boxed::Box, vec::Vec};

const LARGEST_UDP: usize = 65_507;

impl World {
    /// The socket that a write on a connection goes to; `None` if it is swallowed.
    #[inline]
    fn route_connected(&mut self, file: FileId, is_addressed: bool) -> Result<Option<FileId>> {
        let socket = self.socket(file)?;
        let (is_unix, is_unix_stream) = (socket.is_unix(), socket.is_unix() && socket.is_stream());
        if !is_unix_stream && let Some(error) = socket.error.take() {
            return Err(error);
        }
        match &mut socket.link {
            Link::None | Link::Listening(_) if is_addressed && is_unix_stream => Err(EOPNOTSUPP),
            Link::None | Link::Listening(_) => Err(if is_unix { ENOTCONN } else { EPIPE }),
            _ if is_addressed && is_unix_stream => Err(EISCONN),
            _ if socket.writes_closed => Err(EPIPE),
            Link::Peer(peer) => Ok(Some(*peer)),
            Link::Frozen { asked } => {
                *asked = true;
                // An event loop that listens there is expecting an answer.
                if self.files[file].is_awaited() {
                    self.host.note(crate::abi::ring::Gap::FrozenPeer);
                }
                Ok(None)
            }
            // TCP learns that its peer has closed from the answer to this write.
            Link::Gone => {
                (socket.writes_closed, socket.error) = (true, Some(EPIPE));
                self.notify(file, ANY_EVENT);
                Ok(None)
            }
        }
    }

    /// The same for a datagram.
    fn route_datagram(&mut self, file: FileId, to: Option<Vec<u8>>) -> Result<Option<FileId>> {
        let socket = self.socket(file)?;
        if let Some(error) = socket.error.take().or(socket.writes_closed.then_some(EPIPE)) {
            return Err(error);
        }
        if let Link::Frozen { asked } = &mut socket.link {
            *asked = true;
        }
        let destination = match (to, &socket.link) {
            (to, _) if !socket.is_unix() => return self.route_udp(file, to),
            (Some(address), _) => self.find_socket(file, &address)?,
            (None, &Link::Peer(peer)) => Some(peer),
            (None, Link::Frozen { .. }) => None,
            (None, Link::Gone) => return self.relink(file, Link::None).and(Err(ECONNREFUSED)),
            (None, Link::None | Link::Listening(_)) => return Err(ENOTCONN),
        };
        destination.map(|peer| self.check_may_reach(file, peer).and(Ok(peer))).transpose()
    }

    /// UDP looks for its peer at each write, and only a connected socket is told that nobody was there.
    fn route_udp(&mut self, file: FileId, to: Option<Vec<u8>>) -> Result<Option<FileId>> {
        self.ensure_port(file)?;
        let socket = self.socket(file)?;
        let peer = (!matches!(socket.link, Link::None)).then(|| socket.peer_address.clone());
        let address = to.as_ref().or(peer.as_ref()).ok_or(EDESTADDRREQ)?;
        match self.find_socket(file, address) {
            Err(ECONNREFUSED) if peer.as_ref() == Some(address) => {
                self.socket(file)?.error = Some(ECONNREFUSED);
                self.notify(file, POLLERR);
                Ok(None)
            }
            Err(ECONNREFUSED) => Ok(None),
            found => found,
        }
    }

    pub(super) fn send(
        &mut self,
        file: FileId,
        source: Source,
        flags: u32,
        to: Option<Vec<u8>>,
        extras: Option<Extras>,
    ) -> Answer {
        let done = self.thread().progress.bytes;
        match self.try_send(file, source, flags, to, extras) {
            Err(EAGAIN | EINTR | EPIPE) if done > 0 => Ok(done as u64),
            Err(EPIPE) if flags & MSG_NOSIGNAL == 0 && self.socket(file)?.is_stream() => Err(self.broken_pipe()),
            answer => answer,
        }
    }

    #[inline]
    fn try_send(
        &mut self,
        file: FileId,
        source: Source,
        flags: u32,
        to: Option<Vec<u8>>,
        mut extras: Option<Extras>,
    ) -> Answer {
        let (length, done, user) = (source.len(), self.thread().progress.bytes, self.user);
        let socket = self.socket(file)?;
        let (is_stream, is_datagram, is_unix) = (socket.is_stream(), socket.is_datagram(), socket.is_unix());
        let Settings { send_buffer, send_timeout, passes_credentials, .. } = socket.settings;
        if flags & MSG_OOB != 0 {
            return Err(self.refuse(EOPNOTSUPP));
        }
        if !is_stream && length > if is_unix { send_buffer.saturating_sub(32) } else { LARGEST_UDP } {
            return Err(EMSGSIZE);
        }
        let destination =
            if is_datagram { self.route_datagram(file, to) } else { self.route_connected(file, to.is_some()) }?;
        let Some(peer) = destination.filter(|_| length > 0 || !is_stream) else { return Ok(length as u64) };
        let receiver = self.socket(peer)?;
        if is_unix && receiver.reads_closed {
            return Err(EPIPE);
        }
        let room = send_buffer.saturating_sub(receiver.charge());
        let is_signed = is_unix && (passes_credentials || receiver.settings.passes_credentials);
        if room == 0 {
            // UDP drops what its receiver has no room for.
            let is_udp = is_datagram && !is_unix;
            return if is_udp { Ok(length as u64) } else { Err(self.wait_on_socket(file, flags, send_timeout, false)) };
        }
        extras.take_if(|_| done > 0 || !is_unix);
        if is_signed {
            let credentials = self.credentials();
            extras.get_or_insert_default().credentials.get_or_insert(credentials);
        }
        if is_datagram {
            extras.get_or_insert_default().source = address::seen_from_peer(&self.socket(file)?.settings.address);
        }
        let count = if is_stream { room.min(length - done) } else { length };
        let files = extras.as_ref().map_or(Vec::new(), |extras| extras.files.clone());
        self.socket(peer)?.queue.push(count, |bytes| user.gather(source, done, bytes))?.extras = extras.map(Box::new);
        for file in files {
            self.retain(file);
        }
        self.notify(peer, READABLE);
        if done + count == length || flags & MSG_DONTWAIT != 0 || self.timed_out(send_timeout) {
            return Ok((done + count) as u64);
        }
        self.finish_transfer(file, done + count, length)
    }
}
