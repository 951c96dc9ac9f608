//! What a read of a socket finds.

use super::super::open_file::{FileId, WRITABLE};
use super::super::queue::{Extras, Packet};
use super::super::user::{Span, total};
use super::super::{Answer, BLOCKED, World};
use super::{Link, Socket};
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};

#[derive(Default)]
pub struct Received {
    /// What the call returns.
    pub count: usize,
    pub truncated: bool,
    /// Waiting would have added nothing.
    is_whole: bool,
    /// There was nothing to read, and there will be nothing.
    pub is_end: bool,
    pub extras: Extras,
}

impl Socket {
    /// How many bytes a read of `room` finds, the last packet that it reaches, and whether it could take no more.
    /// A stream's read ends with a write that carries descriptors, and before one of another `writer`.
    #[inline]
    fn reach(&self, room: usize, writer: Option<Credentials>) -> (usize, usize, bool) {
        let writer_of = |packet: &Packet| packet.extras.as_ref().and_then(|extras| extras.credentials).or(writer);
        let mut available = 0;
        for (index, packet) in self.queue.packets.iter().enumerate() {
            if writer.is_some() && writer_of(packet) != writer_of(&self.queue.packets[0]) {
                return (available, index - 1, true);
            }
            available += packet.length;
            let has_files = packet.extras.as_ref().is_some_and(|extras| !extras.files.is_empty());
            if !self.is_stream() || available >= room || has_files {
                return (available, index, true);
            }
        }
        (available, self.queue.packets.len().saturating_sub(1), false)
    }
}

impl World {
    /// For a socket that asks who writes to it: who that is, where a write does not say.
    #[inline]
    fn usual_writer(&mut self, file: FileId) -> Result<Option<Credentials>> {
        let socket = self.socket(file)?;
        let (asks, peer, maker) =
            (socket.settings.passes_credentials && socket.is_unix(), socket.peer(), socket.peer_credentials);
        Ok(asks.then(|| peer.and_then(|peer| self.player.credentials_of(peer)).unwrap_or(maker)))
    }

    #[inline]
    pub(super) fn receive(&mut self, file: FileId, spans: &[Span], flags: u32) -> Result<Received> {
        if flags & (MSG_WAITALL | MSG_PEEK) != MSG_WAITALL {
            return self.receive_part(file, spans, 0, flags);
        }
        // Bytes are taken as they come, or a sender could never get more of them in than its buffer holds.
        let mut credentials = None;
        loop {
            let done = self.thread().progress.bytes;
            match self.receive_part(file, spans, done, flags) {
                Ok(part) if part.is_whole || part.is_end => {
                    return Ok(Received { count: done + part.count, is_end: part.is_end && done == 0, ..part });
                }
                Ok(part) => (self.thread().progress.bytes, credentials) = (done + part.count, part.extras.credentials),
                Err(error) if error == BLOCKED || done == 0 => return Err(error),
                Err(_) => {
                    let extras = Extras { credentials, ..Extras::default() };
                    return Ok(Received { count: done, extras, ..Received::default() });
                }
            }
        }
    }

    /// Reads what is there into `spans`, after their first `done` bytes.
    #[inline]
    fn receive_part(&mut self, file: FileId, spans: &[Span], done: usize, flags: u32) -> Result<Received> {
        let (room, user, writer) = (total(spans).saturating_sub(done), self.user, self.usual_writer(file)?);
        let may_wait = self.files[file].is_blocking() && flags & MSG_DONTWAIT == 0;
        let socket = self.socket(file)?;
        let (is_stream, is_unix, is_end) = (socket.is_stream(), socket.is_unix(), socket.queue.is_empty());
        // A peek finds descriptors even beyond the bytes that it has room for.
        let (available, last, is_whole) = socket.reach(if flags & MSG_PEEK != 0 { usize::MAX } else { room }, writer);
        if flags & MSG_OOB != 0 {
            return Err(EINVAL);
        }
        if !socket.is_datagram() && matches!(socket.link, Link::None | Link::Listening(_)) {
            return Err(if is_stream && is_unix { EINVAL } else { socket.error.take().unwrap_or(ENOTCONN) });
        }
        // `EPIPE` is kept for a write.
        if let Some(error) = socket.error.take_if(|error| (is_end || !is_stream) && *error != EPIPE) {
            return Err(error);
        }
        let peeks_at_all = !flags & (MSG_PEEK | MSG_WAITALL) == 0 && is_stream && !is_unix;
        if (is_end || peeks_at_all && available < room) && (!socket.reads_closed || socket.is_datagram() && !may_wait) {
            let (timeout, frozen) = (socket.settings.receive_timeout, matches!(socket.link, Link::Frozen { .. }));
            match self.wait_on_socket(file, flags, timeout, frozen) {
                EAGAIN | EINTR if available > 0 => {}
                error => return Err(error),
            }
        }
        let socket = self.socket(file)?;
        let (count, truncated) = (available.min(room), !is_stream && room < available);
        let is_discarded = is_stream && !is_unix && flags & MSG_TRUNC != 0;
        let copied = if is_discarded { Ok(()) } else { user.scatter(spans, done, &socket.queue.bytes()[..count]) };
        // A packet is gone even if it could not be copied.
        if is_stream {
            copied?;
        }
        let mut extras = self.take_packets(file, last, if is_stream { count } else { available }, flags)?;
        extras.credentials = writer.map(|writer| extras.credentials.unwrap_or(writer));
        let count = if truncated && flags & MSG_TRUNC != 0 { available } else { count };
        let received = Received { count, truncated, is_whole, is_end, extras };
        match copied {
            Ok(()) => Ok(received),
            Err(error) => self.without_control(received).and(Err(error)),
        }
    }

    /// Removes `count` bytes unless the call only peeks, and returns what came with packet `last`.
    #[inline]
    fn take_packets(&mut self, file: FileId, last: usize, count: usize, flags: u32) -> Result<Extras> {
        let socket = self.socket(file)?;
        let (before, peer) = (socket.queue.packets.len(), socket.peer());
        let found = socket.queue.packets.get_mut(last).and_then(|packet| packet.extras.as_deref_mut());
        if flags & MSG_PEEK != 0 {
            let extras = found.cloned().unwrap_or_default();
            for &file in &extras.files {
                self.retain(file);
            }
            return Ok(extras);
        }
        // The rest of a write that is read in parts still has its credentials.
        let extras = found.map_or_else(Extras::default, |extras| {
            core::mem::replace(extras, Extras { credentials: extras.credentials, ..Extras::default() })
        });
        let messages = socket.queue.consume(count);
        if socket.queue.packets.len() < before
            && let Some(peer) = peer
        {
            self.notify(peer, WRITABLE);
        }
        self.record.messages_read += messages;
        Ok(extras)
    }

    /// For the calls that take no control messages: descriptors that came are closed.
    #[inline]
    pub(super) fn without_control(&mut self, received: Received) -> Answer {
        received.extras.files.into_iter().for_each(|file| self.release(file));
        Ok(received.count as u64)
    }
}
