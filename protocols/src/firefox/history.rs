//! Follows the traffic of one launch: its ports, and the actors that come and go on them.

use std::collections::{HashMap, VecDeque};

use ipcsnap_message::{Descriptor, Transfer};

use super::catalog::Catalog;
use super::wire::*;

/// A whole message, by either side.
pub struct Said {
    pub from_sender: bool,
    pub bytes: Vec<u8>,
    pub descriptors: Vec<Descriptor>,
}

/// In the order in which they were completed.
pub fn messages(conversation: &[Transfer]) -> Vec<Said> {
    let (mut said, mut streams) = (Vec::new(), [Vec::new(), Vec::new()]);
    let mut passed = VecDeque::new();
    for &Transfer { from_sender, ref bytes, ref descriptors, .. } in conversation {
        let stream = &mut streams[usize::from(from_sender)];
        stream.extend_from_slice(bytes);
        passed.extend(descriptors.iter().filter(|_| from_sender).cloned());
        let mut rest = &stream[..];
        while let Some(bytes) = frame(rest).and_then(|size| rest.split_off(..size)) {
            let count = if from_sender { passed.len().min(word(bytes, 40) as usize) } else { 0 };
            said.push(Said { from_sender, bytes: bytes.into(), descriptors: passed.drain(..count).collect() });
        }
        stream.drain(..stream.len() - rest.len());
    }
    said
}

/// One of the receiver's ports, as far as the sender's events have brought it.
#[derive(Clone)]
pub struct Port {
    /// The next message that it accepts.
    pub next: Event,
    /// Events that have overtaken an earlier one, as the sender's threads race to write.
    early: Vec<Event>,
    /// The sender counts its actors downwards.
    pub lowest_route: i64,
}

impl Port {
    pub fn new(to: Name, from: Name) -> Self {
        let next = Event { kind: USER_MESSAGE, to, from, control: 1, sequence: 1, peer: 0 };
        Self { next, early: Vec::new(), lowest_route: 0 }
    }

    pub fn take(&mut self, event: Event) {
        let is_due = |event: &Event, next: &Event| (event.from, event.control) == (next.from, next.control);
        if !is_due(&event, &self.next) {
            return self.early.push(event);
        }
        let mut due = Some(event);
        while let Some(event) = due {
            self.next.control += 1;
            match event.kind {
                USER_MESSAGE => self.next.sequence = self.next.sequence.max(event.sequence.saturating_add(1)),
                NEW_PEER => (self.next.from, self.next.control) = (event.peer, 1),
                _ => {}
            }
            let index = self.early.iter().position(|event| is_due(event, &self.next));
            due = index.map(|index| self.early.swap_remove(index));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Actor {
    pub protocol: u16,
    pub port: usize,
    pub route: i64,
    pub is_live: bool,
    manager: Option<usize>,
}

impl Actor {
    pub fn new(protocol: u16, port: usize, route: i64) -> Self {
        Self { protocol, port, route, is_live: true, manager: None }
    }
}

#[derive(Default)]
pub struct History {
    /// The sender's name.
    pub process: Name,
    pub ports: Vec<Port>,
    /// The oldest first.
    pub actors: Vec<Actor>,
    /// For each type, the number of the receiver's latest message, which a reply echoes.
    pub asked: HashMap<u32, i64>,
    places: HashMap<(usize, i64), usize>,
}

impl History {
    /// Gives the actor that the message is for.
    pub fn follow(&mut self, catalog: &Catalog, said: &Said) -> Option<usize> {
        let message = Message::parse(&said.bytes)?;
        if said.from_sender && message.kind == ACCEPT_INVITE {
            self.process = name(message.body, 0);
        }
        let event = message.event().filter(|event| event.from != 0)?;
        let port = if said.from_sender { self.sent_to(event) } else { self.received_from(event)? };
        if event.kind == CLOSURE {
            self.actors.iter_mut().filter(|actor| actor.port == port).for_each(|actor| actor.is_live = false);
        } else if message.kind == ENDPOINT_DROPPED {
            self.actor_at(port, message.route).into_iter().for_each(|actor| self.destroy(actor));
        }
        (event.kind == USER_MESSAGE && message.protocol() != 0).then_some(())?;
        let actor = self.meet(Actor::new(message.protocol(), port, message.route));
        if let Some(protocol) = catalog.constructed(message.kind) {
            self.meet(Actor { manager: Some(actor), ..Actor::new(protocol, port, long(message.body, 0)) });
        }
        if catalog.kinds.get(&message.kind).is_some_and(|kind| kind.is_destructor()) {
            self.destroy(actor);
        }
        if !said.from_sender {
            self.asked.insert(message.kind, message.number);
        }
        Some(actor)
    }

    pub fn actor_at(&self, port: usize, route: i64) -> Option<usize> {
        self.places.get(&(port, route)).copied()
    }

    pub fn port_named(&self, name: Name) -> Option<usize> {
        self.ports.iter().position(|port| port.next.to == name)
    }

    fn sent_to(&mut self, event: Event) -> usize {
        let port = self.port_named(event.to).unwrap_or_else(|| {
            self.ports.push(Port::new(event.to, event.from));
            self.ports.len() - 1
        });
        self.ports[port].take(event);
        port
    }

    /// While a port is being handed over, one of its two names is still that of a proxy.
    fn received_from(&self, event: Event) -> Option<usize> {
        self.port_named(event.from).or_else(|| self.ports.iter().position(|port| port.next.from == event.to))
    }

    fn meet(&mut self, actor: Actor) -> usize {
        let port = &mut self.ports[actor.port];
        port.lowest_route = port.lowest_route.min(actor.route);
        *self.places.entry((actor.port, actor.route)).or_insert_with(|| {
            self.actors.push(actor);
            self.actors.len() - 1
        })
    }

    /// Those that it manages go with it.
    fn destroy(&mut self, actor: usize) {
        self.actors[actor].is_live = false;
        for later in actor + 1..self.actors.len() {
            self.actors[later].is_live &= self.actors[later].manager.is_none_or(|one| self.actors[one].is_live);
        }
    }

    /// The live actors of a protocol, the newest first.
    pub fn live(&self, protocol: u16) -> impl Iterator<Item = usize> {
        let is_wanted = move |&index: &usize| self.actors[index].is_live && self.actors[index].protocol == protocol;
        (0..self.actors.len()).rev().filter(is_wanted)
    }
}
