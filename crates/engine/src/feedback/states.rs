//! State feedback: new kinds of reply, and new orders of them.
//!
//! Nothing says which bytes of a reply are its kind. So at first all of them count, and a byte stops counting once it
//! has had many values. A run with a new state waits until that has had time to happen, and is kept if it still is new.
//!
//! Nor does anything say which replies are errors. A state is taken to be telling if its reply is like one that a seed
//! got, or if it is reached only after other messages.

use std::collections::{HashSet, VecDeque};

use ipcsnap_message::{Protocol, Send, Sequence, Step};
use ipcsnap_snapshot::Report;
use ipcsnap_snapshot::states::{self, ALIASES, Feature, HEAD, KINDS, MASKS, SIZE};

use crate::queue::Entry;

/// A byte with more values than this, in replies to one kind of message, is data.
const MOST_VALUES: usize = 12;
const TURNS_OF_WAITING: u64 = 24;
const MOST_WAITING: usize = 256;
/// Entries that are kept for a state alone: so many, and one more for every few others. As many are kept for an order.
const ALLOWANCE: usize = 48;
/// So many of the seeds' replies are compared with each new one.
const MOST_USUAL: usize = 256;
const ENTRIES_PER_STATE: usize = 4;

type Table = [u8; SIZE];
/// The kind of each message that was read, and the head of its reply.
type Exchanges = Vec<(u8, Box<[u8]>)>;

/// 0 stands for all kinds that no entry has.
#[inline]
fn kind_of(send: &Send) -> u8 {
    let hash = send.message_type().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (1 + hash % (KINDS as u64 - 1)) as u8
}

/// Those of the leading messages that each get a reply of their own. After any other, replies are out of step.
#[inline]
pub fn kinds<'a>(protocol: &'a Protocol, steps: &'a [Step]) -> impl Iterator<Item = u8> {
    steps.iter().filter_map(Step::send).take_while(|send| send.wait && protocol.is_one_message(send)).map(kind_of)
}

pub struct Newcomer {
    pub sequence: Sequence,
    pub parent: usize,
    since: u64,
    exchanges: Exchanges,
}

pub struct States {
    protocol: Protocol,
    /// By kind and place in the head.
    values: Vec<Vec<u8>>,
    entries: Vec<Exchanges>,
    /// The heads of the seeds' replies, and by kind those that need earlier messages.
    usual: HashSet<Box<[u8]>>,
    prepared: Vec<Vec<Box<[u8]>>>,
    /// The features of the entries; `None` since a mask has changed.
    held: Option<HashSet<Feature>>,
    waiting: VecDeque<Newcomer>,
    /// How many entries have been kept for a state, and for an order.
    admitted: [usize; 2],
    /// Of the former, those that are one failing message.
    errors: usize,
    /// The next entry is a newcomer.
    is_admitting: bool,
}

fn features(table: &Table, exchanges: &Exchanges) -> Vec<(usize, Feature)> {
    let mut found = Vec::new();
    states::features(table, exchanges.iter().map(|(kind, head)| (*kind, &head[..])), |at, one| found.push((at, one)));
    found
}

impl States {
    pub fn new(protocol: &Protocol, table: &mut Table) -> Self {
        table[MASKS..ALIASES].fill(0xff);
        Self {
            protocol: protocol.clone(),
            values: vec![Vec::new(); KINDS * HEAD],
            entries: Vec::new(),
            usual: HashSet::new(),
            prepared: vec![Vec::new(); KINDS],
            held: None,
            waiting: VecDeque::new(),
            admitted: [0; 2],
            errors: 0,
            is_admitting: false,
        }
    }

    /// `replies` begins with reply 0.
    fn exchanges(&self, sequence: &Sequence, replies: &[Vec<u8>], messages_read: u32) -> Exchanges {
        let heads = replies.iter().skip(1).map(|reply| reply[..reply.len().min(HEAD)].into());
        kinds(&self.protocol, &sequence.steps).zip(heads).take(messages_read as usize).collect()
    }

    /// Learns from the replies, and stops them from making a run notable. Returns whether they did.
    fn see(&mut self, table: &mut Table, exchanges: &Exchanges, is_entry: bool) -> bool {
        for (kind, head) in exchanges {
            let row = usize::from(table[ALIASES + usize::from(*kind)]) * HEAD;
            for (place, byte) in (row..).zip(head) {
                if table[MASKS + place] != 0 && !self.values[place].contains(byte) {
                    self.values[place].push(*byte);
                    if self.values[place].len() > MOST_VALUES {
                        (table[MASKS + place], self.held) = (0, None);
                    }
                }
            }
        }
        let mut is_new = false;
        // Which orders there are follows from which states are telling.
        for is_order in [false, true] {
            for (index, feature) in features(table, exchanges).into_iter().filter(|(_, one)| one.is_order == is_order) {
                let is_unseen = !feature.is_seen(table);
                if is_unseen || is_entry {
                    feature.mark(table, !is_order && self.is_telling(table, &exchanges[index]));
                }
                is_new |= is_unseen;
            }
        }
        is_new
    }

    fn is_telling(&self, table: &Table, (kind, head): &(u8, Box<[u8]>)) -> bool {
        let kind = usize::from(table[ALIASES + usize::from(*kind)]);
        let mask = &table[MASKS + kind * HEAD..][..HEAD];
        let is_like = |other: &[u8]| {
            let byte = |head: &[u8], place: usize| head.get(place).map_or(0, |byte| byte & mask[place]);
            head.is_empty() == other.is_empty() && (0..HEAD).all(|place| byte(head, place) == byte(other, place))
        };
        kind != 0 && self.usual.iter().chain(&self.prepared[kind]).any(|other| is_like(other))
    }

    /// For a sequence that enters the queue. Returns whether its last state is telling.
    pub fn hold(&mut self, table: &mut Table, entry: &Entry, replies: &[Vec<u8>]) -> bool {
        let exchanges = self.exchanges(&entry.sequence, replies, entry.messages_read);
        // Or each made-up type that was kept for its reply would bring states of its own.
        let is_for_a_state = std::mem::take(&mut self.is_admitting);
        for (kind, head) in exchanges.iter().filter(|_| !is_for_a_state) {
            if std::mem::replace(&mut table[ALIASES + usize::from(*kind)], *kind) != *kind {
                self.held = None;
            }
            if entry.is_seed && self.usual.len() < MOST_USUAL {
                self.usual.insert(head.clone());
            }
        }
        // It has been trimmed, so the earlier messages are needed. If the state is new, it is what they are needed for.
        let last =
            features(table, &exchanges).into_iter().rfind(|(_, feature)| !feature.is_order).map(|(_, last)| last);
        if let [_, .., (kind, head)] = &exchanges[..]
            && !entry.rejected
            && last.is_some_and(|last| !self.held(table).contains(&last))
            && self.prepared[usize::from(*kind)].len() < MOST_VALUES
        {
            self.prepared[usize::from(*kind)].push(head.clone());
        }
        self.see(table, &exchanges, true);
        self.held.iter_mut().for_each(|held| held.extend(features(table, &exchanges).into_iter().map(|(_, one)| one)));
        let is_in_step = exchanges.len() == entry.sequence.sends().count();
        let is_telling = is_in_step && exchanges.last().is_some_and(|last| self.is_telling(table, last));
        self.entries.push(exchanges);
        is_telling
    }

    fn held(&mut self, table: &Table) -> &HashSet<Feature> {
        let all = || self.entries.iter().flat_map(|entry| features(table, entry)).map(|(_, feature)| feature).collect();
        self.held.get_or_insert_with(all)
    }

    /// For a run that was notable for its states alone.
    pub fn offer(&mut self, table: &mut Table, sequence: &Sequence, report: &Report, parent: usize, turn: u64) {
        let exchanges = self.exchanges(sequence, &report.replies, report.messages_read);
        if self.see(table, &exchanges, false) && self.waiting.len() < MOST_WAITING {
            self.waiting.push_back(Newcomer { sequence: sequence.clone(), parent, since: turn, exchanges });
        }
    }

    /// One that has waited and still is new, with its new feature. There is room for it in the queue.
    pub fn next_newcomer(&mut self, table: &mut Table, turn: u64) -> Option<(Newcomer, Feature)> {
        self.waiting.front().filter(|first| first.since + 2 * TURNS_OF_WAITING <= turn || self.held.is_some())?;
        let allowance = self.allowance();
        while let Some(newcomer) = self.waiting.pop_front_if(|first| first.since + TURNS_OF_WAITING <= turn) {
            self.see(table, &newcomer.exchanges, false);
            let admitted = self.admitted;
            let has_room = |feature: &Feature| admitted[usize::from(feature.is_order)] < allowance;
            let held = self.held(table);
            let new = features(table, &newcomer.exchanges).into_iter().map(|(_, feature)| feature);
            if let Some(feature) = new.filter(|new| !held.contains(new)).filter(has_room).min_by_key(|new| new.is_order)
            {
                return Some((newcomer, feature));
            }
        }
        None
    }

    fn allowance(&self) -> usize {
        ALLOWANCE + self.entries.len().saturating_sub(self.admitted.iter().sum()) / ENTRIES_PER_STATE
    }

    /// For a newcomer that has been trimmed. False if it is one more error than there is room for.
    pub fn admit(&mut self, table: &Table, feature: Feature, trimmed: &Sequence) -> bool {
        let is_error = !feature.is_order && !feature.is_telling(table) && trimmed.sends().nth(1).is_none();
        let is_admitted = !is_error || self.errors < self.allowance() / 4;
        self.is_admitting = is_admitted;
        self.errors += usize::from(is_admitted && is_error);
        self.admitted[usize::from(feature.is_order)] += usize::from(is_admitted);
        is_admitted
    }

    pub fn shows(&self, table: &Table, feature: Feature, sequence: &Sequence, report: &Report) -> bool {
        let exchanges = self.exchanges(sequence, &report.replies, report.messages_read);
        features(table, &exchanges).iter().any(|&(_, one)| one == feature)
    }
}
