//! Sockets: Unix ones of every type, and TCP and UDP on the loopback interface.

mod address;
mod connection;
mod control;
mod options;
mod receive;
mod send;
mod transfer;

pub use address::Name;

use super::World;
use super::open_file::{ANY_EVENT, FileId, Object, READABLE, WRITABLE};
use super::queue::Queue;
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

/// The default of `net.core.wmem_default`.
const DEFAULT_BUFFER: usize = 212_992;
/// About what the kernel charges a sender for each write, on top of its bytes.
const PACKET_OVERHEAD: usize = 768;

pub enum Link {
    None,
    /// Holds a reference to each connection that waits to be accepted.
    Listening(VecDeque<FileId>),
    Peer(FileId),
    /// The peer is in a process that does not run: it takes everything and says nothing.
    Frozen {
        asked: bool,
    },
    Gone,
}

/// A value for `getsockopt` that the model only stores.
#[derive(Clone)]
pub struct StoredOption {
    pub level: u32,
    pub name: u32,
    pub value: Vec<u8>,
}

/// What an accepted socket takes over from its listener.
#[derive(Clone)]
pub struct Settings {
    pub family: u32,
    pub kind: u32,
    pub address: Vec<u8>,
    pub passes_credentials: bool,
    pub send_buffer: usize,
    pub receive_timeout: Option<u64>,
    pub send_timeout: Option<u64>,
    pub options: Vec<StoredOption>,
}

impl Settings {
    pub fn new(family: u32, kind: u32) -> Self {
        Self {
            family,
            kind,
            address: address::unnamed(family),
            passes_credentials: false,
            send_buffer: DEFAULT_BUFFER,
            receive_timeout: None,
            send_timeout: None,
            options: Vec::new(),
        }
    }
}

pub struct Socket {
    pub link: Link,
    pub queue: Queue,
    pub reads_closed: bool,
    pub writes_closed: bool,
    pub error: Option<Errno>,
    /// `connect` has said `EINPROGRESS`, and says 0 if it is asked again.
    is_connecting: bool,
    pub settings: Settings,
    pub peer_address: Vec<u8>,
    pub peer_credentials: Credentials,
}

impl Socket {
    pub fn is_stream(&self) -> bool {
        self.settings.kind == SOCK_STREAM
    }

    pub fn is_datagram(&self) -> bool {
        !matches!(self.settings.kind, SOCK_STREAM | SOCK_SEQPACKET)
    }

    pub fn is_unix(&self) -> bool {
        self.settings.family == AF_UNIX
    }

    pub fn peer(&self) -> Option<FileId> {
        if let Link::Peer(peer) = self.link { Some(peer) } else { None }
    }

    pub fn is_bound(&self) -> bool {
        self.settings.address != address::unnamed(self.settings.family)
    }

    fn takes_connections(&self) -> bool {
        matches!(self.link, Link::Listening(_)) && !self.reads_closed
    }

    fn is_connected(&self) -> bool {
        match self.link {
            Link::None | Link::Listening(_) => false,
            // TCP that has been reset.
            Link::Gone => self.is_unix() || self.is_datagram() || !self.writes_closed,
            Link::Peer(_) | Link::Frozen { .. } => true,
        }
    }

    /// What `FIONREAD` says.
    pub fn unread(&self) -> Result<usize> {
        match self.link {
            Link::Listening(_) => Err(EINVAL),
            _ if self.is_datagram() => Ok(self.queue.packets.front().map_or(0, |packet| packet.length)),
            _ => Ok(self.queue.len()),
        }
    }

    /// How much of its senders' buffers its queue takes up.
    fn charge(&self) -> usize {
        self.queue.len() + self.queue.packets.len() * PACKET_OVERHEAD
    }
}

#[derive(Default)]
pub struct Network {
    /// `None` for a socket of a frozen process.
    pub names: Vec<(Name, Option<FileId>)>,
    automatic_names: u16,
}

impl World {
    pub(super) fn socket(&mut self, file: FileId) -> Result<&mut Socket> {
        match &mut self.files[file].object {
            Object::Socket(socket) => Ok(socket),
            _ => Err(ENOTSOCK),
        }
    }

    pub(super) fn create_socket(&mut self, settings: Settings, flags: u32) -> FileId {
        let socket = Socket {
            link: Link::None,
            queue: Queue::default(),
            reads_closed: false,
            writes_closed: false,
            error: None,
            is_connecting: false,
            peer_address: address::unnamed(settings.family),
            settings,
            peer_credentials: Credentials { pid: 0, uid: u32::MAX, gid: u32::MAX },
        };
        self.create_file(Object::Socket(Box::new(socket)), O_RDWR | flags & O_NONBLOCK)
    }

    /// Makes `peer` the peer of `file`, but not the other way round.
    pub(super) fn point_at(&mut self, file: FileId, peer: FileId, credentials: Credentials) -> Result<()> {
        let address = self.socket(peer)?.settings.address.clone();
        let socket = self.socket(file)?;
        (socket.link, socket.peer_address) = (Link::Peer(peer), address);
        if socket.is_unix() {
            socket.peer_credentials = credentials;
        }
        Ok(())
    }

    fn peer_charge(&self, socket: &Socket) -> usize {
        match socket.link {
            Link::Peer(peer) if let Object::Socket(peer) = &self.files[peer].object => peer.charge(),
            _ => 0,
        }
    }

    /// What `SIOCOUTQ` says.
    pub(super) fn unsent(&self, file: FileId) -> usize {
        match &self.files[file].object {
            Object::Socket(socket) if socket.is_unix() => self.peer_charge(socket),
            _ => 0,
        }
    }

    pub(super) fn has_asked_frozen_peer(&self, file: FileId) -> bool {
        matches!(&self.files[file].object, Object::Socket(socket) if matches!(socket.link, Link::Frozen { asked: true }))
    }

    pub(super) fn socket_readiness(&self, socket: &Socket) -> u32 {
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        let (has_input, has_room) = match &socket.link {
            Link::Listening(backlog) => (!backlog.is_empty(), false),
            _ => (!socket.queue.is_empty(), self.peer_charge(socket) * 4 <= socket.settings.send_buffer),
        };
        let unconnected = matches!(socket.link, Link::None) && !socket.is_datagram();
        let writable = WRITABLE | when(socket.is_unix() || socket.is_datagram(), POLLWRBAND);
        when(has_input, READABLE)
            | when(socket.reads_closed, READABLE | POLLRDHUP)
            | when(socket.reads_closed && socket.writes_closed || unconnected, POLLHUP)
            | when(socket.error.is_some(), POLLERR)
            | when(has_room, writable)
    }

    pub(super) fn close_socket(&mut self, id: FileId, mut socket: Socket) {
        self.network.names.retain(|(_, owner)| *owner != Some(id));
        if socket.is_datagram() {
            for file in self.files.values_mut() {
                if let Object::Socket(other) = &mut file.object
                    && matches!(other.link, Link::Peer(peer) if peer == id)
                {
                    other.link = Link::Gone;
                }
            }
        }
        let (had_unread, is_datagram) = (!socket.queue.is_empty(), socket.is_datagram());
        match socket.link {
            Link::Listening(backlog) => {
                for connection in backlog {
                    // A connection that nobody accepted is reset, like one with unread bytes.
                    if let Ok(accepted) = self.socket(connection) {
                        accepted.queue.push_bytes(&[]);
                    }
                    self.release(connection);
                }
            }
            Link::Peer(file) if !is_datagram && let Ok(peer) = self.socket(file) => {
                (peer.link, peer.reads_closed) = (Link::Gone, true);
                // TCP lets one more write through, unless it has been reset.
                peer.writes_closed |= peer.is_unix() || had_unread;
                peer.error = had_unread.then_some(ECONNRESET);
                self.notify(file, ANY_EVENT);
            }
            Link::Peer(file) if had_unread && file != id => self.notify(file, WRITABLE),
            _ => {}
        }
        socket.queue.clear().into_iter().for_each(|file| self.release(file));
    }
}
