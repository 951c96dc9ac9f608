//! Completes portable messages for one launch: actors get their routes, and messages their footers.

use std::collections::HashMap;
use std::sync::Arc;

use ipcsnap_message::Transfer;
use ipcsnap_message::codec::Session;

use super::catalog::Catalog;
use super::history::{Actor, History, Port, messages};
use super::wire::*;

/// Our messages count down from here, far from the sender's, so that replies are the same on every launch.
const FIRST_NUMBER: i64 = -(1 << 24);
/// Routes that the sender has given out may not have been seen yet.
const SPARE_ROUTES: i64 = 64;
const FIRST_PORT_NAME: Name = 0x706f_7274 << 64;

struct Boundary {
    process: Name,
    /// By protocol, the newest first.
    actors: HashMap<u16, Vec<Actor>>,
    asked: HashMap<u32, i64>,
}

#[derive(Clone)]
pub struct Launch {
    boundary: Arc<Boundary>,
    ports: Vec<Port>,
    /// The actors that this run has made, each with the number that its messages know it by.
    made: Vec<(u32, Actor)>,
    number: i64,
}

impl Launch {
    pub fn new(catalog: &Catalog, prelude: &[Transfer]) -> Self {
        let mut history = History::default();
        messages(prelude).iter().for_each(|said| _ = history.follow(catalog, said));
        let live = |&protocol| (protocol, history.live(protocol).map(|index| history.actors[index]).collect());
        let actors = catalog.protocols.keys().map(live).collect();
        let History { process, mut ports, asked, .. } = history;
        ports.iter_mut().for_each(|port| port.lowest_route = port.lowest_route.saturating_sub(SPARE_ROUTES));
        Self { boundary: Boundary { process, actors, asked }.into(), ports, made: Vec::new(), number: FIRST_NUMBER }
    }

    /// The actor with that number, or else another of the protocol.
    fn find(&self, protocol: u16, number: u32) -> Option<Actor> {
        let mut made = self.made.iter().filter(|(_, actor)| actor.protocol == protocol);
        let own = made.clone().rfind(|(known, _)| *known == number).map(|&(_, actor)| actor);
        let old = self.boundary.actors.get(&protocol).filter(|all| !all.is_empty());
        let old = old.map(|all| all[if number < Token::FIRST_NEW { number as usize % all.len() } else { 0 }]);
        own.or(old).or(made.next_back().map(|&(_, actor)| actor))
    }

    fn route_for(&mut self, token: Token, port: usize) -> i64 {
        if !token.is_new {
            return self.find(token.protocol, token.number).map_or(0, |actor| actor.route);
        }
        let route = self.ports[port].lowest_route.wrapping_sub(1);
        self.ports[port].lowest_route = route;
        self.made.push((token.number, Actor::new(token.protocol, port, route)));
        route
    }

    fn open_port(&mut self, token: Token) -> [Name; 2] {
        let names = [0, 1].map(|side| FIRST_PORT_NAME + 2 * self.ports.len() as Name + side);
        self.made.push((token.number, Actor::new(token.protocol, self.ports.len(), TOP_LEVEL)));
        self.ports.push(Port::new(names[0], names[1]));
        names
    }
}

impl Session for Launch {
    fn complete(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let Some(message) = Message::parse(bytes) else { return };
        let Some(actor) = self.find(message.protocol(), word(bytes, ROUTE_AT)) else { return };
        let start = out.len();
        out.extend_from_slice(&bytes[..HEADER + message.body.len()]);
        out.resize(start + (out.len() - start).next_multiple_of(4), PADDING);
        for at in (start + HEADER..out.len()).step_by(4) {
            if let Some(token) = Token::read(out, at) {
                out[at..at + 8].copy_from_slice(&self.route_for(token, actor.port).to_le_bytes());
            }
        }
        let opened = PORTS_AT.iter().filter_map(|&at| Token::read(bytes, at));
        let (opened, size) = (Vec::from_iter(opened.map(|token| self.open_port(token))), out.len() - start);
        let event = self.ports[actor.port].next;
        event.write(self.boundary.process, &opened, out);
        self.ports[actor.port].take(event);

        self.number -= 1;
        // A reply's type follows that of its request.
        let asked = (message.flags & REPLY != 0).then(|| self.boundary.asked.get(&message.kind.wrapping_sub(1)));
        let number = asked.flatten().copied().unwrap_or(self.number);
        let transaction = if message.flags & SYNC != 0 { number } else { -1 };
        let (body, footer) = out[start + HEADER..].split_at(size - HEADER);
        let header = Message { route: actor.route, transaction, number, body, footer, ..message }.header();
        out[start..start + HEADER].copy_from_slice(&header);
    }

    fn duplicate(&self) -> Box<dyn Session> {
        Box::new(self.clone())
    }
}
