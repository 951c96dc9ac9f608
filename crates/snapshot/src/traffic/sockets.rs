//! The target's sockets, and which is connected to which, as learned from its calls.

use std::collections::{HashMap, VecDeque};

use super::{Address, Name, Object};
use crate::Transport;

#[derive(Clone, Debug)]
pub(crate) struct Socket {
    pub transport: Transport,
    pub family: i32,
    pub peer: Option<Object>,
    /// Its own address, if it was bound.
    pub address: Address,
    /// The index of the listener that it connected to, and the address that it used.
    pub dialled: Option<(usize, Address)>,
}

/// A listening socket, or a datagram socket with a name.
#[derive(Debug)]
pub(crate) struct Listener {
    pub object: Object,
    /// Who has connected and not been accepted, in order.
    backlog: VecDeque<Object>,
}

#[derive(Default)]
pub(crate) struct Sockets {
    sockets: HashMap<Object, Socket>,
    names: HashMap<Name, Object>,
    pub listeners: Vec<Listener>,
}

impl Sockets {
    pub fn get(&self, object: Object) -> Option<&Socket> {
        self.sockets.get(&object)
    }

    pub fn named(&self, name: &Name) -> Option<Object> {
        self.names.get(name).copied()
    }

    pub fn listener_index(&self, object: Object) -> Option<usize> {
        self.listeners.iter().position(|listener| listener.object == object)
    }

    /// The inodes of each two sockets that are connected to each other.
    pub fn pairs(&self) -> Vec<[u64; 2]> {
        let pair = |(&object, socket): (&Object, &Socket)| {
            let peer = socket.peer.filter(|&peer| object < peer)?;
            (self.get(peer)?.peer == Some(object)).then_some([object.inode, peer.inode])
        };
        let mut pairs: Vec<_> = self.sockets.iter().filter_map(pair).collect();
        pairs.sort_unstable();
        pairs
    }

    /// `family` and `kind` are as given to `socket`. Other sockets than ours are ignored.
    pub fn made(&mut self, object: Object, family: i32, kind: i32, peer: Option<Object>) {
        let transport = match (family, kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)) {
            (libc::AF_UNIX | libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM) => Transport::Stream,
            (libc::AF_UNIX, libc::SOCK_SEQPACKET) => Transport::Seqpacket,
            (libc::AF_UNIX, libc::SOCK_DGRAM) => Transport::Datagram,
            _ => return,
        };
        self.sockets.insert(object, Socket { transport, family, peer, address: Address::default(), dialled: None });
    }

    pub fn bound(&mut self, object: Object, address: Address, name: Name) {
        let Some(socket) = self.sockets.get_mut(&object) else { return };
        socket.address = address;
        self.names.insert(name, object);
        if socket.transport == Transport::Datagram {
            self.listening(object);
        }
    }

    pub fn listening(&mut self, object: Object) {
        if self.sockets.contains_key(&object) && self.listener_index(object).is_none() {
            self.listeners.push(Listener { object, backlog: VecDeque::new() });
        }
    }

    /// Notes a `connect` as it begins, since the `accept` may be seen to return before it does.
    /// Returns whether it is a first attempt on one of the target's listeners.
    pub fn dialling(&mut self, object: Object, address: Address, name: &Name) -> bool {
        let Some(index) = self.named(name).and_then(|listener| self.listener_index(listener)) else { return false };
        let Some(socket) = self.sockets.get_mut(&object) else { return false };
        match socket.transport {
            Transport::Datagram => socket.peer = Some(self.listeners[index].object),
            _ if socket.dialled.is_some() => return false,
            _ => self.listeners[index].backlog.push_back(object),
        }
        socket.dialled = Some((index, address));
        true
    }

    pub fn dialling_failed(&mut self, object: Object) {
        let Some(socket) = self.sockets.get_mut(&object) else { return };
        socket.peer = None;
        if let Some((index, _)) = socket.dialled.take() {
            self.listeners[index].backlog.retain(|&waiting| waiting != object);
        }
    }

    pub fn accepted(&mut self, listener: Object, object: Object) {
        let Some(index) = self.listener_index(listener) else { return };
        let peer = self.listeners[index].backlog.pop_front();
        self.sockets.insert(object, Socket { peer, ..self.sockets[&listener].clone() });
        if let Some(dialler) = peer.and_then(|peer| self.sockets.get_mut(&peer)) {
            dialler.peer = Some(object);
        }
    }
}
