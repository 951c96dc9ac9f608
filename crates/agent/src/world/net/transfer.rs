//! The calls that send and receive.

use super::super::open_file::FileId;
use super::super::user::{Source, Span};
use super::super::{Answer, Arguments, World};
use super::address;
use super::control::Control;
use super::receive::Received;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

const MMSGHDR_SIZE: u64 = 64;
const MSGHDR_SIZE: u64 = 56;
const MOST_MESSAGES: u32 = 1024;

impl World {
    /// Waits for the socket, unless the call or its timeout says not to.
    pub(super) fn wait_on_socket(&mut self, file: FileId, flags: u32, timeout: Option<u64>, frozen: bool) -> Errno {
        if flags & MSG_DONTWAIT != 0 || self.timed_out(timeout) { EAGAIN } else { self.wait_for_peer(file, frozen) }
    }

    /// The address that a read reports, which is empty for a peer with no name.
    fn source(&mut self, file: FileId, received: &Received) -> Result<Vec<u8>> {
        let socket = self.socket(file)?;
        let source = if socket.is_datagram() { &received.extras.source } else { &socket.peer_address };
        let is_silent = *source == address::unnamed(AF_UNIX) || socket.is_stream() && !socket.is_unix();
        Ok(if is_silent || received.is_end { Vec::new() } else { source.clone() })
    }

    pub(in super::super) fn receive_plainly(&mut self, file: FileId, spans: &[Span]) -> Answer {
        let received = self.receive(file, spans, 0)?;
        self.without_control(received)
    }

    pub(in super::super) fn send_plainly(&mut self, file: FileId, source: Source) -> Answer {
        self.send(file, source, 0, None, None)
    }

    fn destination(&mut self, file: FileId, at: u64, length: u64) -> Result<Option<Vec<u8>>> {
        let is_modelled = [AF_UNIX, AF_INET, AF_INET6].contains(&self.socket(file)?.settings.family);
        (is_modelled && at != 0 && length as u32 != 0).then(|| self.read_address(file, at, length)).transpose()
    }

    pub(in super::super) fn sendto(&mut self, [fd, address, length, flags, to, to_length]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let to = self.destination(file, to, to_length)?;
        self.send(file, Source::Target(&[Span::new(address, length)?]), flags as u32, to, None)
            .inspect(|sent| self.record.bytes_moved += sent)
    }

    pub(in super::super) fn recvfrom(&mut self, [fd, address, length, flags, from, length_at]: Arguments) -> Answer {
        let file = self.file(fd)?;
        let received = self.receive(file, &[Span::new(address, length)?], flags as u32)?;
        let source = (from != 0).then(|| self.source(file, &received));
        let count = self.without_control(received)?;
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
        self.send(file, Source::Target(&spans), flags as u32, to, extras)
            .inspect(|sent| self.record.bytes_moved += sent)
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
        received.extras.credentials.into_iter().for_each(|credentials| control.add_credentials(credentials));
        self.add_files(&mut control, received.extras.files, flags);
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
        self.socket(self.file(fd)?)?;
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
