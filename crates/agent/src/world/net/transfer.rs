//! Sending and receiving.

use super::super::open_file::{FileId, READABLE, WRITABLE};
use super::super::queue::Extras;
use super::super::user::{Span, total};
use super::super::{Answer, Arguments, World};
use super::control::Control;
use super::{Link, address};
use crate::linux::{errno::*, *};
use alloc::{boxed::Box, vec::Vec};

const MMSGHDR_SIZE: u64 = 64;
const MSGHDR_SIZE: u64 = 56;
const MOST_MESSAGES: u32 = 1024;

#[derive(Default)]
struct Received {
    /// What the call returns.
    count: usize,
    truncated: bool,
    extras: Option<Box<Extras>>,
}

impl World {
    /// Waits for the socket, unless the call or its timeout says not to.
    fn wait_on_socket(&mut self, file: FileId, flags: u32, timeout: Option<u64>, frozen: bool) -> Errno {
        if flags & MSG_DONTWAIT != 0 || self.timed_out(timeout) { EAGAIN } else { self.wait_for_peer(file, frozen) }
    }

    fn send(
        &mut self,
        file: FileId,
        spans: &[Span],
        flags: u32,
        to: Option<Vec<u8>>,
        mut extras: Option<Extras>,
    ) -> Answer {
        let (length, done, user) = (total(spans), self.thread().progress.bytes, self.user);
        let socket = self.socket(file)?;
        let (is_stream, is_datagram, is_unix) = (socket.is_stream(), socket.is_datagram(), socket.is_unix());
        let (buffer, timeout) = (socket.settings.send_buffer, socket.settings.send_timeout);
        if flags & MSG_OOB != 0 {
            return Err(self.refuse(EOPNOTSUPP));
        }
        if !(is_stream && is_unix)
            && let Some(error) = socket.error.take()
        {
            return Err(error);
        }
        if !is_stream && length + 32 > buffer {
            return Err(EMSGSIZE);
        }
        let destination = match (&mut socket.link, to) {
            (Link::None | Link::Listening(_), Some(_)) if is_stream && is_unix => return Err(EOPNOTSUPP),
            (_, Some(_)) if is_stream && is_unix => return Err(EISCONN),
            _ if socket.writes_closed && done > 0 => return Ok(done as u64),
            (Link::None | Link::Listening(_), _) if is_stream && !is_unix => {
                return Err(self.closed_for_writing(true, flags));
            }
            _ if socket.writes_closed => return Err(self.closed_for_writing(is_stream, flags)),
            (_, Some(address)) if is_datagram => match self.find_socket(file, &address) {
                Err(ECONNREFUSED) if !is_unix => None,
                found => found?,
            },
            (Link::None, _) if !is_unix => return Err(EDESTADDRREQ),
            (Link::None | Link::Listening(_), _) => return Err(ENOTCONN),
            (Link::Peer(peer), _) => Some(*peer),
            (Link::Frozen { asked }, _) => {
                *asked = true;
                None
            }
            (link @ Link::Gone, _) if is_datagram => {
                *link = Link::None;
                return Err(ECONNREFUSED);
            }
            (Link::Gone, _) => {
                (socket.writes_closed, socket.error) = (true, Some(EPIPE));
                None
            }
        };
        let Some(peer) = destination.filter(|_| length > 0 || !is_stream) else { return Ok(length as u64) };
        if is_datagram {
            self.ensure_port(file)?;
            let (credentials, extras) = (self.credentials(), extras.get_or_insert_default());
            extras.credentials.get_or_insert(credentials);
            extras.source.clone_from(&self.socket(file)?.settings.address);
        }
        let receiver = self.socket(peer)?;
        let room = buffer.saturating_sub(receiver.charge());
        if room == 0 {
            return match self.wait_on_socket(file, flags, timeout, false) {
                EAGAIN | EINTR if done > 0 => Ok(done as u64),
                error => Err(error),
            };
        }
        let count = if is_stream { room.min(length - done) } else { length };
        let extras = extras.filter(|_| done == 0 && (is_unix || is_datagram));
        let files = extras.as_ref().map_or(Vec::new(), |extras| extras.files.clone());
        receiver.queue.push(count, |bytes| user.gather(spans, done, bytes))?.extras = extras.map(Box::new);
        for file in files {
            self.retain(file);
        }
        self.notify(peer, READABLE);
        if flags & MSG_DONTWAIT != 0 { Ok(count as u64) } else { self.finish_transfer(file, done + count, length) }
    }

    fn closed_for_writing(&mut self, is_stream: bool, flags: u32) -> Errno {
        if is_stream && flags & MSG_NOSIGNAL == 0 { self.broken_pipe() } else { EPIPE }
    }

    #[inline]
    fn receive(&mut self, file: FileId, spans: &[Span], flags: u32) -> Result<Received> {
        let (room, user) = (total(spans), self.user);
        let socket = self.socket(file)?;
        let (is_stream, peeks) = (socket.is_stream(), flags & MSG_PEEK != 0);
        if flags & MSG_OOB != 0 {
            return Err(EINVAL);
        }
        if !socket.is_datagram() && matches!(socket.link, Link::None | Link::Listening(_)) {
            return Err(if is_stream && socket.is_unix() { EINVAL } else { ENOTCONN });
        }
        // A stream's read ends with the first write that carries descriptors.
        let (mut available, mut carrier) = (0, None);
        for (index, packet) in socket.queue.packets.iter().enumerate() {
            available += packet.length;
            carrier = packet.extras.is_some().then_some(index);
            if !is_stream || available >= room || carrier.is_some() {
                break;
            }
        }
        let wants_more = is_stream && flags & MSG_WAITALL != 0 && available < room && carrier.is_none();
        if (socket.queue.is_empty() || !is_stream)
            && let Some(error) = socket.error.take()
        {
            return Err(error);
        }
        if (socket.queue.is_empty() || wants_more) && !socket.reads_closed {
            let (timeout, frozen) = (socket.settings.receive_timeout, matches!(socket.link, Link::Frozen { .. }));
            match self.wait_on_socket(file, flags, timeout, frozen) {
                EAGAIN | EINTR if available > 0 => {}
                error => return Err(error),
            }
        }
        let socket = self.socket(file)?;
        let count = available.min(room);
        user.scatter(spans, 0, &socket.queue.bytes()[..count])?;
        let mut received = Received { count, truncated: !is_stream && count < available, extras: None };
        if received.truncated && flags & MSG_TRUNC != 0 {
            received.count = available;
        }
        if peeks {
            received.extras = carrier.and_then(|index| socket.queue.packets[index].extras.clone());
            for &file in received.extras.iter().flat_map(|extras| &extras.files) {
                self.retain(file);
            }
        } else if !socket.queue.is_empty() {
            received.extras = carrier.and_then(|index| socket.queue.packets[index].extras.take());
            let messages = socket.queue.consume(if is_stream { count } else { available });
            if let Link::Peer(peer) = socket.link {
                self.notify(peer, WRITABLE);
            }
            self.record.messages_read += messages;
        }
        Ok(received)
    }

    /// For the calls that take no control messages: descriptors that came are closed.
    fn without_control(&mut self, received: Received) -> u64 {
        if let Some(extras) = received.extras {
            extras.files.into_iter().for_each(|file| self.release(file));
        }
        received.count as u64
    }

    /// The address that a read reports, which is empty for a peer with no name.
    fn source(&mut self, file: FileId, received: &Received) -> Result<Vec<u8>> {
        let socket = self.socket(file)?;
        let source = match &received.extras {
            Some(extras) if socket.is_datagram() => &extras.source,
            _ => &socket.peer_address,
        };
        let is_silent = *source == address::unnamed(AF_UNIX) || socket.is_stream() && !socket.is_unix();
        Ok(if is_silent { Vec::new() } else { source.clone() })
    }

    pub(in super::super) fn receive_plainly(&mut self, file: FileId, spans: &[Span]) -> Answer {
        let received = self.receive(file, spans, 0)?;
        Ok(self.without_control(received))
    }

    pub(in super::super) fn send_plainly(&mut self, file: FileId, spans: &[Span]) -> Answer {
        self.send(file, spans, 0, None, None)
    }

    fn destination(&mut self, file: FileId, at: u64, length: u64) -> Result<Option<Vec<u8>>> {
        let is_modelled = [AF_UNIX, AF_INET, AF_INET6].contains(&self.socket(file)?.settings.family);
        (is_modelled && at != 0 && length as u32 != 0).then(|| self.read_address(file, at, length)).transpose()
    }

    pub(in super::super) fn sendto(&mut self, [fd, address, length, flags, to, to_length]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let to = self.destination(file, to, to_length)?;
        self.send(file, &[Span::new(address, length)?], flags as u32, to, None)
            .inspect(|sent| self.record.bytes_moved += sent)
    }

    pub(in super::super) fn recvfrom(&mut self, [fd, address, length, flags, from, length_at]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let received = self.receive(file, &[Span::new(address, length)?], flags as u32)?;
        let source = (from != 0).then(|| self.source(file, &received));
        let count = self.without_control(received);
        self.record.bytes_moved += count;
        source.map_or(Ok(()), |source| self.write_address(&source?, from, length_at)).and(Ok(count))
    }

    pub(in super::super) fn sendmsg(&mut self, [fd, header, flags, ..]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let [to, to_length, vectors, count, control, control_length] = self.user.words(header)?;
        let to = self.destination(file, to, to_length)?;
        let spans = self.user.spans(vectors, count).map_err(|error| if count > 1024 { EMSGSIZE } else { error })?;
        let extras = (control_length != 0).then(|| self.read_control(control, control_length)).transpose()?;
        let extras = extras.filter(|extras| !extras.files.is_empty() || extras.credentials.is_some());
        self.send(file, &spans, flags as u32, to, extras).inspect(|sent| self.record.bytes_moved += sent)
    }

    pub(in super::super) fn recvmsg(&mut self, [fd, header, flags, ..]: Arguments) -> Answer {
        let (file, flags) = (self.file(fd)?, flags as u32);
        let [from, _, vectors, count, control_at, room] = self.user.words(header)?;
        let spans = self.user.spans(vectors, count).map_err(|error| if count > 1024 { EMSGSIZE } else { error })?;
        let received = self.receive(file, &spans, flags)?;
        self.record.bytes_moved += received.count as u64;
        let source = (from != 0).then(|| self.source(file, &received));

        let mut control =
            Control { bytes: Vec::new(), room: if control_at == 0 { 0 } else { room as usize }, truncated: false };
        let socket = self.socket(file)?;
        if socket.settings.passes_credentials && socket.is_unix() {
            let (link, maker) = (socket.peer(), socket.peer_credentials);
            let claimed = received.extras.as_ref().and_then(|extras| extras.credentials);
            control.add_credentials(claimed.or_else(|| self.player.credentials_of(link?)).unwrap_or(maker));
        }
        if let Some(extras) = received.extras {
            self.add_files(&mut control, extras.files, flags);
        }
        self.user.put(control_at, &control.bytes)?;
        source.map_or(Ok(()), |source| self.write_address(&source?, from, header + 8))?;
        let reported = flags & MSG_CMSG_CLOEXEC
            | (u32::from(received.truncated) * MSG_TRUNC)
            | (u32::from(control.truncated) * MSG_CTRUNC);
        self.user.put_words(header + 40, [control.bytes.len() as u64])?;
        self.user.put_u32(header + 48, reported).and(Ok(received.count as u64))
    }

    /// Only the first message may wait; after it the call returns with what it has.
    fn for_each_message(
        &mut self,
        [fd, headers, count, flags, ..]: Arguments,
        call: fn(&mut Self, Arguments) -> Answer,
    ) -> Answer {
        let count = u64::from((count as u32).min(MOST_MESSAGES));
        for index in 0..count {
            let header = headers.wrapping_add(index * MMSGHDR_SIZE);
            let flags = flags as u32 & !MSG_WAITFORONE | if index > 0 { MSG_DONTWAIT } else { 0 };
            match call(self, [fd, header, flags.into(), 0, 0, 0]) {
                Ok(length) => self.user.put_u32(header + MSGHDR_SIZE, length as u32)?,
                Err(error) if index == 0 => return Err(error),
                Err(_) => return Ok(index),
            }
            self.thread().progress.bytes = 0;
        }
        Ok(count)
    }

    pub(in super::super) fn sendmmsg(&mut self, arguments: Arguments) -> Answer {
        self.for_each_message(arguments, Self::sendmsg)
    }

    pub(in super::super) fn recvmmsg(&mut self, arguments: Arguments) -> Answer {
        self.for_each_message(arguments, Self::recvmsg)
    }
}
