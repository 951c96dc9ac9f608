//! Turns a recording into short, portable conversations that make sense at the boundary.
//!
//! Each message, from before the boundary or after it, comes with the messages that made its actor and prepared it.

use std::collections::{BTreeSet, HashMap};

use ipcsnap_message::Transfer;

use super::catalog::{Catalog, MOST_LIVE};
use super::history::{History, Said, messages};
use super::wire::*;

/// How many messages after the boundary make the first conversation.
const OPENING: usize = 16;
const SAMPLES_PER_KIND: usize = 3;
/// How many earlier messages to a new actor come with a sample.
const PREPARATION: usize = 6;
const LARGEST_SAMPLE: usize = 32 << 10;

/// A message of the sender, in its portable form.
struct Sample {
    kind: u32,
    actor: usize,
    is_late: bool,
    transfer: Transfer,
}

struct Recording<'a> {
    catalog: &'a Catalog,
    /// At its end, when the protocol of every actor has shown.
    whole: History,
    /// The numbers of the actors at the boundary.
    old: HashMap<usize, u32>,
    /// For each actor that the sender has made so far, the sample that did.
    makers: HashMap<usize, usize>,
    /// The actors that have been spoken of so far.
    met: BTreeSet<usize>,
    samples: Vec<Sample>,
}

/// Notes in `catalog` how many actors each protocol has after the sender's first `after` messages.
pub fn conversations(catalog: &mut Catalog, conversation: &[Transfer], after: usize) -> Vec<Vec<Transfer>> {
    let said = messages(conversation);
    let boundary = (0..said.len()).filter(|&index| said[index].from_sender).nth(after).unwrap_or(said.len());
    let mut whole = History::default();
    let mut actors: Vec<_> = said[..boundary].iter().map(|said| whole.follow(catalog, said)).collect();
    let mut old = HashMap::new();
    for (&number, protocol) in &mut catalog.protocols {
        protocol.live = (whole.live(number).count() as u32).min(MOST_LIVE);
        old.extend(whole.live(number).zip(0..));
    }
    actors.extend(said[boundary..].iter().map(|said| whole.follow(catalog, said)));
    let (makers, met, samples) = Default::default();
    let mut recording = Recording { catalog, whole, old, makers, met, samples };
    for (index, (said, actor)) in said.iter().zip(actors).enumerate() {
        recording.met.extend(actor);
        if let Some(actor) = actor.filter(|_| said.from_sender) {
            recording.add(said, actor, index >= boundary);
        }
    }
    recording.conversations()
}

impl Recording<'_> {
    fn token(&self, actor: usize) -> Token {
        let new = || self.makers.contains_key(&actor).then_some(Token::FIRST_NEW + actor as u32);
        let number = self.old.get(&actor).copied().or_else(new).unwrap_or(0);
        Token { number, protocol: self.whole.actors[actor].protocol, is_new: false }
    }

    /// The token by which the next sample makes `actor`.
    fn make(&mut self, actor: usize) -> Token {
        self.met.insert(actor);
        self.makers.insert(actor, self.samples.len());
        Token { number: Token::FIRST_NEW + actor as u32, is_new: true, ..self.token(actor) }
    }

    fn add(&mut self, said: &Said, actor: usize, is_late: bool) -> Option<()> {
        let message = Message::parse(&said.bytes)?;
        let (port, mut body) = (self.whole.actors[actor].port, message.body.to_vec());
        for at in (0..body.len()).step_by(4) {
            let (route, constructs) = (long(&body, at), at == 0 && self.catalog.constructed(message.kind).is_some());
            // The receiver's routes, and -1, look like too much else.
            let Some(named) = self.whole.actor_at(port, route).filter(|_| constructs || route < -1) else { continue };
            let token = if self.met.contains(&named) { self.token(named) } else { self.make(named) };
            body.get_mut(at..at + 8)?.copy_from_slice(&token.value().to_le_bytes());
        }
        let mut ports = [0; 2];
        for (token, name) in ports.iter_mut().zip(message.ports()) {
            let opened = self.whole.port_named(name).and_then(|port| self.whole.actor_at(port, TOP_LEVEL));
            // Of one that was never used, the protocol is not known.
            let unused = Token { number: Token::FIRST_NEW, protocol: 0, is_new: true };
            *token = opened.map_or(unused, |opened| self.make(opened)).value();
        }
        let ([transaction, number], route) = (ports, self.token(actor).value());
        let header = Message { route, transaction, number, body: &body, footer: &[], ..message }.header();
        let (bytes, descriptors) = ([&header[..], &body].concat(), said.descriptors.clone());
        let transfer = Transfer { from_sender: true, bytes, descriptors, ..Transfer::default() };
        self.samples.push(Sample { kind: message.kind, actor, is_late, transfer });
        Some(())
    }

    /// A sample, after those that make its actor and that actor's managers, and the first few to each of them.
    fn with_preparation(&self, mut index: usize) -> BTreeSet<usize> {
        let mut needed = BTreeSet::from([index]);
        while let actor = self.samples[index].actor
            && let Some(&maker) = self.makers.get(&actor).filter(|&&maker| maker < index)
            && !self.old.contains_key(&actor)
        {
            let earlier = (maker..index).filter(|&earlier| self.samples[earlier].actor == actor);
            needed.extend(earlier.take(PREPARATION).chain([maker]));
            index = maker;
        }
        needed
    }

    fn conversations(&self) -> Vec<Vec<Transfer>> {
        let all = 0..self.samples.len();
        let mut chosen = vec![BTreeSet::from_iter(all.clone().filter(|&at| self.samples[at].is_late).take(OPENING))];
        // Messages of one type and size are mostly alike.
        let mut sizes: HashMap<u32, BTreeSet<usize>> = HashMap::new();
        for (index, sample) in self.samples.iter().enumerate().rev() {
            let (sizes, size) = (sizes.entry(sample.kind).or_default(), sample.transfer.bytes.len());
            if size <= LARGEST_SAMPLE && sizes.len() < SAMPLES_PER_KIND && sizes.insert(size) {
                chosen.push(self.with_preparation(index));
            }
        }
        let transfers =
            |indices: BTreeSet<usize>| indices.iter().map(|&at| self.samples[at].transfer.clone()).collect();
        chosen.into_iter().filter(|indices| !indices.is_empty()).map(transfers).collect()
    }
}
