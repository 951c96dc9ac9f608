//! State feedback: new kinds of reply, and new orders of them.
//!
//! Nothing says which bytes of a reply are its kind. So at first all of them count, and a byte stops counting once it
//! has had many values. A run with a new state waits until that has had time to happen, and is kept if it still is new.

use std::collections::{HashSet, VecDeque};

use ipcsnap_message::{Send, Sequence};
use ipcsnap_snapshot::Report;
use ipcsnap_snapshot::states::{self, ALIASES, COUNTS_ORDERS, Feature, HEAD, KINDS, MASKS, SIZE};

/// A byte with more values than this, in replies to one kind of message, is data.
const MOST_VALUES: usize = 12;
const TURNS_OF_WAITING: u64 = 24;
const MOST_WAITING: usize = 256;
/// Entries that are kept for a state alone: so many, and one more for every few others. Orders get half of that.
const ALLOWANCE: usize = 32;
const ENTRIES_PER_STATE: usize = 2;

type Table = [u8; SIZE];
/// The kind of each message that was read, and the head of its reply.
type Exchanges = Vec<(u8, Box<[u8]>)>;

/// 0 stands for all kinds that no entry has.
#[inline]
pub fn kind_of(send: &Send) -> u8 {
    let hash = send.message_type().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (1 + hash % (KINDS as u64 - 1)) as u8
}

pub struct Newcomer {
    pub sequence: Sequence,
    pub parent: usize,
    since: u64,
    exchanges: Exchanges,
}

pub struct States {
    /// By kind and place in the head.
    values: Vec<Vec<u8>>,
    entries: Vec<Exchanges>,
    /// The features of the entries; `None` since a mask has changed.
    held: Option<HashSet<Feature>>,
    waiting: VecDeque<Newcomer>,
    pub admitted: usize,
}

/// `replies` begins with reply 0.
fn exchanges(sequence: &Sequence, replies: &[Vec<u8>], messages_read: u32) -> Exchanges {
    let heads = replies.iter().skip(1).map(|reply| reply[..reply.len().min(HEAD)].into());
    sequence.sends().map(kind_of).zip(heads).take(messages_read as usize).collect()
}

fn features(table: &Table, exchanges: &Exchanges) -> Vec<(usize, Feature)> {
    let mut found = Vec::new();
    states::features(table, exchanges.iter().map(|(kind, head)| (*kind, &head[..])), |at, one| found.push((at, one)));
    found
}

impl States {
    pub fn new(table: &mut Table) -> Self {
        table[MASKS..ALIASES].fill(0xff);
        table[COUNTS_ORDERS] = 1;
        Self {
            values: vec![Vec::new(); KINDS * HEAD],
            entries: Vec::new(),
            held: None,
            waiting: VecDeque::new(),
            admitted: 0,
        }
    }

    /// Learns from the replies, and stops them from making a run notable. Returns whether they did.
    fn see(&mut self, table: &mut Table, exchanges: &Exchanges) -> bool {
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
        features(table, exchanges).into_iter().fold(false, |is_new, (_, feature)| {
            let (byte, bit) = feature.place();
            let was_seen = table[byte] & bit != 0;
            table[byte] |= bit;
            is_new || !was_seen
        })
    }

    /// For a sequence that enters the queue.
    pub fn hold(&mut self, table: &mut Table, sequence: &Sequence, replies: &[Vec<u8>], messages_read: u32) {
        let exchanges = exchanges(sequence, replies, messages_read);
        for &(kind, _) in &exchanges {
            if std::mem::replace(&mut table[ALIASES + usize::from(kind)], kind) != kind {
                self.held = None;
            }
        }
        self.see(table, &exchanges);
        self.held.iter_mut().for_each(|held| held.extend(features(table, &exchanges).into_iter().map(|(_, one)| one)));
        self.entries.push(exchanges);
    }

    /// For a run that was notable for its states alone.
    pub fn offer(&mut self, table: &mut Table, sequence: &Sequence, report: &Report, parent: usize, turn: u64) {
        let exchanges = exchanges(sequence, &report.replies, report.messages_read);
        if self.see(table, &exchanges) && self.waiting.len() < MOST_WAITING {
            self.waiting.push_back(Newcomer { sequence: sequence.clone(), parent, since: turn, exchanges });
        }
    }

    /// One that has waited and still is new, with its new feature. There is room for it in the queue.
    pub fn next_newcomer(&mut self, table: &mut Table, turn: u64) -> Option<(Newcomer, Feature)> {
        self.waiting.front().filter(|first| first.since + 2 * TURNS_OF_WAITING <= turn || self.held.is_some())?;
        let allowance = ALLOWANCE + self.entries.len().saturating_sub(self.admitted) / ENTRIES_PER_STATE;
        let counts_orders = u8::from(self.admitted < allowance / 2);
        if std::mem::replace(&mut table[COUNTS_ORDERS], counts_orders) != counts_orders {
            self.held = None;
        }
        let all = || self.entries.iter().flat_map(|entry| features(table, entry)).map(|(_, feature)| feature).collect();
        let held = self.held.get_or_insert_with(all);
        while let Some(newcomer) = self.waiting.pop_front_if(|first| first.since + TURNS_OF_WAITING <= turn) {
            let new = features(table, &newcomer.exchanges).into_iter().filter(|(_, feature)| !held.contains(feature));
            let best = new.min_by_key(|&(index, feature)| (feature.is_order, index));
            if let Some((_, feature)) = best.filter(|_| self.admitted < allowance) {
                return Some((newcomer, feature));
            }
        }
        None
    }

    pub fn shows(table: &Table, feature: Feature, sequence: &Sequence, report: &Report) -> bool {
        let exchanges = exchanges(sequence, &report.replies, report.messages_read);
        features(table, &exchanges).iter().any(|&(_, one)| one == feature)
    }
}
