//! Plays the sender's part. It stays stopped, and its calls are injected, so that the receiver sees
//! its credentials; replies are read from our own duplicates of its ends.
//!
//! An injected call fails if either side has closed the connection or the sender has been killed.
//! Then the step does nothing, as the program's format says.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use ipcsnap_sys::ptrace::{Courier, Injection, Stopped};
use ipcsnap_sys::{Pid, socket};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, SockType, setsockopt, sockopt};

use super::descriptors::Descriptors;
use crate::launch::Gate;
use crate::pause::Ends;
use crate::program::{Closing, Descriptor};
use crate::traffic::{Address, Name, Object, Outgoing, Sockets, holdings};
use crate::{Transport, speak};

/// Larger than any datagram that a socket's default buffer holds.
const READ_SIZE: usize = 256 << 10;

/// What waits for room in the channel.
enum Queued {
    /// With the descriptors to close once it has gone.
    Message(Outgoing, Vec<RawFd>),
    Close(Closing),
}

struct Connection {
    source: Object,
    /// The sender's descriptor, until it stops writing.
    fd: Option<RawFd>,
    /// The same as `source`, but for pipes.
    reply_object: Option<Object>,
    /// Our duplicates.
    messages: Option<OwnedFd>,
    replies: Option<OwnedFd>,
    outbox: VecDeque<Queued>,
    /// What the receiver has yet to read of each message.
    unread: VecDeque<usize>,
}

pub(super) struct Sender {
    thread: Stopped,
    courier: Courier,
    transport: Transport,
    /// The sockets' family; `None` for pipes.
    family: Option<i32>,
    /// Where datagrams go.
    addressee: Address,
    /// The listener's address and name.
    listener: Option<(Address, Name)>,
    /// `None` where `Connect` failed.
    connections: Vec<Option<Connection>>,
    pub descriptors: Descriptors,
    buffer: Vec<u8>,
    pub messages_read: u32,
    is_dead: bool,
}

impl Sender {
    pub fn new(thread: Stopped, pid: Pid, gate: &Gate, channel: &Ends, sockets: &Sockets) -> io::Result<Self> {
        let (tid, socket) = (thread.tid(), sockets.get(gate.source));
        let mut injection = thread.inject(None)?;
        let courier = Courier::open(&mut injection, pid)?;
        let messages = courier.take(&mut injection, gate.fd)?;
        let connection = if socket.is_some() {
            Connection::on_socket(gate.source, gate.fd, messages)?
        } else {
            let ends = holdings(tid, |metadata| Some(Object::from(metadata)) == channel.replies);
            let replies =
                ends.iter().find(|end| end.readable).map(|end| courier.take(&mut injection, end.fd)).transpose()?;
            replies.iter().try_for_each(|pipe| fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))?;
            Connection { reply_object: channel.replies, replies, ..Connection::new(gate.source, gate.fd, messages) }
        };
        injection.finish()?;
        let dialled = socket.and_then(|socket| socket.dialled.clone()).filter(|_| channel.listener.is_some());
        let mut sender = Self {
            thread,
            courier,
            transport: channel.transport,
            family: socket.map(|socket| socket.family),
            addressee: gate.address.clone(),
            listener: dialled.and_then(|(_, address)| Some((address.clone(), address.name(tid)?))),
            connections: vec![Some(connection)],
            descriptors: Descriptors::default(),
            buffer: vec![0; READ_SIZE],
            messages_read: 0,
            is_dead: false,
        };
        // What it had not read by the boundary is in reply 0 already.
        sender.collect(&mut Vec::new());
        sender.descriptors.received.clear();
        Ok(sender)
    }

    pub fn tid(&self) -> Pid {
        self.thread.tid()
    }

    pub fn connect(&mut self, sockets: &mut Sockets) {
        let connection = self.try_connect(sockets).ok();
        self.connections.push(connection);
    }

    fn try_connect(&mut self, sockets: &mut Sockets) -> io::Result<Connection> {
        let ((address, name), family) = self.listener.as_ref().zip(self.family).ok_or(io::ErrorKind::NotFound)?;
        let kind = if self.transport == Transport::Seqpacket { SockType::SeqPacket } else { SockType::Stream } as i32;
        let mut injection = self.thread.inject(None)?;
        let fd = injection.call(libc::SYS_socket, &[family as u64, (kind | libc::SOCK_NONBLOCK) as u64])?;
        let at = injection.stage(&address.0)?;
        match injection.call(libc::SYS_connect, &[fd, at, address.0.len() as u64]) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let object = Object::of(self.thread.tid(), fd as RawFd)?;
        sockets.made(object, family, kind, None);
        sockets.dialling(object, address.clone(), name);
        Connection::on_socket(object, fd as RawFd, self.courier.take(&mut injection, fd as RawFd)?)
    }

    pub fn send<'a>(&mut self, index: u8, bytes: Vec<u8>, descriptors: impl Iterator<Item = Descriptor<'a>>) {
        let Some(connection) = open(&mut self.connections, index).filter(|connection| connection.accepts_messages())
        else {
            return;
        };
        if bytes.is_empty() && !self.transport.keeps_boundaries() {
            return;
        }
        let can_pass = self.family == Some(libc::AF_UNIX);
        let made: Vec<OwnedFd> =
            descriptors.filter(|_| can_pass).filter_map(|one| self.descriptors.make(one).ok()).collect();
        let borrowed: Vec<BorrowedFd> = made.iter().map(AsFd::as_fd).collect();
        let give = || self.courier.give(&mut self.thread.inject(None)?, &borrowed);
        let numbers = if made.is_empty() { Vec::new() } else { give().unwrap_or_default() };
        connection.unread.push_back(bytes.len());
        let message = Outgoing { address: self.addressee.clone(), control: socket::rights(&numbers), bytes };
        connection.outbox.push_back(Queued::Message(message, numbers));
        self.flush();
    }

    pub fn shut_down(&mut self, index: u8, closing: Closing) {
        if let Some(connection) = open(&mut self.connections, index) {
            connection.outbox.push_back(Queued::Close(closing));
            self.flush();
        }
    }

    /// Sends what has been waiting for room. Returns whether any of it went.
    pub fn flush(&mut self) -> bool {
        let waiting = self.connections.iter_mut().flatten().filter(|connection| !connection.outbox.is_empty());
        let flush = |connection: &mut Connection| {
            self.thread.inject(None).is_ok_and(|mut injection| connection.flush(&mut injection, self.family.is_none()))
        };
        waiting.map(flush).filter(|&moved| moved).count() > 0
    }

    /// Appends all that the receiver has written. Returns whether there was any.
    pub fn collect(&mut self, reply: &mut Vec<u8>) -> bool {
        let mut found = false;
        for end in self.connections.iter().flatten().filter_map(|connection| connection.replies.as_ref()) {
            loop {
                let read = match self.family {
                    Some(_) => socket::receive(end, &mut self.buffer),
                    None => {
                        nix::unistd::read(end, &mut self.buffer).map(|length| (length, Vec::new())).map_err(Into::into)
                    }
                };
                match read {
                    // It is reported once, ahead of what the receiver wrote before it closed.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
                    // An empty packet is not the end.
                    Ok((length, descriptors)) if length > 0 || self.transport.keeps_boundaries() && has_more(end) => {
                        reply.extend(&self.buffer[..length]);
                        self.descriptors.received.extend(descriptors);
                        found = true;
                    }
                    _ => break,
                }
            }
            if self.family.is_some_and(|family| family != libc::AF_UNIX) {
                // The receiver's TCP may be holding more back until this has been acknowledged.
                let _ = socket::acknowledge_now(end);
                found |= has_more(end);
            }
        }
        found
    }

    /// The receiver has read `amount` bytes, or packets, from `object`.
    pub fn note_read(&mut self, sockets: &Sockets, object: Object, mut amount: usize, channel_input: Object) {
        let reads = |(index, connection): &(usize, &mut Option<Connection>)| match (index, connection) {
            (0, _) => object == channel_input,
            (_, connection) => connection.as_ref().and_then(|one| sockets.get(one.source)?.peer) == Some(object),
        };
        let Some((_, Some(connection))) = self.connections.iter_mut().enumerate().find(reads) else { return };
        while let Some(left) = connection.unread.front_mut().filter(|_| amount > 0) {
            let cost = if self.transport.keeps_boundaries() { 1 } else { *left };
            if amount < cost {
                *left -= amount;
                break;
            }
            amount -= cost;
            connection.unread.pop_front();
            self.messages_read += 1;
        }
    }

    pub fn has_unread_input(&self) -> bool {
        let is_waiting = |connection: &Connection| !connection.unread.is_empty() && !connection.is_hung_up();
        self.connections.iter().flatten().any(is_waiting)
    }

    /// Whether it has stopped writing to the channel.
    pub fn has_left(&self) -> bool {
        self.connections[0].as_ref().is_none_or(|connection| connection.fd.is_none())
    }

    pub fn is_hung_up_on(&self) -> bool {
        self.is_dead || self.connections[0].as_ref().is_some_and(Connection::is_hung_up)
    }

    /// Our duplicates must not keep its ends open.
    pub fn died(&mut self) {
        self.is_dead = true;
        self.connections.fill_with(|| None);
    }
}

fn open(connections: &mut [Option<Connection>], index: u8) -> Option<&mut Connection> {
    connections.get_mut(usize::from(index))?.as_mut()
}

fn has_more(end: &OwnedFd) -> bool {
    socket::unread_input(end).is_ok_and(|waiting| waiting > 0)
}

fn shows(end: &Option<OwnedFd>, events: PollFlags) -> bool {
    end.as_ref().is_some_and(|end| poll(&mut [PollFd::new(end.as_fd(), events)], PollTimeout::ZERO) == Ok(1))
}

impl Connection {
    fn new(source: Object, fd: RawFd, messages: OwnedFd) -> Self {
        let (outbox, unread) = Default::default();
        Self { source, fd: Some(fd), reply_object: None, messages: Some(messages), replies: None, outbox, unread }
    }

    fn on_socket(source: Object, fd: RawFd, end: OwnedFd) -> io::Result<Self> {
        // It fails unless the socket is TCP.
        let _ = setsockopt(&end, sockopt::TcpNoDelay, &true);
        Ok(Self { replies: Some(end.try_clone()?), ..Self::new(source, fd, end) })
    }

    fn accepts_messages(&self) -> bool {
        self.fd.is_some() && !self.outbox.iter().any(|queued| matches!(queued, Queued::Close(_)))
    }

    fn is_hung_up(&self) -> bool {
        shows(&self.messages, PollFlags::empty()) || shows(&self.replies, PollFlags::from_bits_retain(libc::POLLRDHUP))
    }

    /// Returns whether anything went.
    fn flush(&mut self, sender: &mut Injection, is_pipe: bool) -> bool {
        let mut moved = false;
        while let Some(queued) = self.outbox.front_mut() {
            match (queued, self.fd) {
                (Queued::Message(message, passed), Some(fd)) => {
                    let length = message.bytes.len();
                    match speak::write_some(sender, fd, is_pipe, message) {
                        Ok(false) => return moved || message.bytes.len() < length,
                        Ok(true) => {}
                        Err(_) => drop(self.unread.pop_back()),
                    }
                    let _ = passed.iter().try_for_each(|&fd| sender.close(fd));
                }
                (Queued::Message(..), None) => {}
                (&mut Queued::Close(closing), _) => self.close(sender, closing, is_pipe),
            }
            self.outbox.pop_front();
            moved = true;
        }
        moved
    }

    fn close(&mut self, sender: &mut Injection, closing: Closing, is_pipe: bool) {
        if let Some(end) = self.replies.as_ref().filter(|_| !is_pipe) {
            // Unlike closing, this works though another process holds the end too.
            let how = if closing == Closing::Both { Shutdown::Both } else { Shutdown::Write };
            let _ = nix::sys::socket::shutdown(std::os::fd::AsRawFd::as_raw_fd(end), how);
        }
        (self.fd, self.messages) = (None, None);
        let mut closed = vec![Some(self.source).filter(|_| is_pipe || closing == Closing::Both)];
        if closing == Closing::Both {
            self.replies = None;
            closed.push(self.reply_object);
        }
        for end in holdings(sender.memory().0, |metadata| closed.contains(&Some(Object::from(metadata)))) {
            let _ = sender.close(end.fd);
        }
    }
}
