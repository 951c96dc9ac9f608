//! Spares the engine the runs that no oracle would mind, and the deliberate stops that it has seen before.

use super::bytes::read_target;
use crate::abi::ring::End;
use crate::abi::watch::{Act, Event, KnownStop, Watch, contains, is_within};
use crate::world::World;
use alloc::{vec, vec::Vec};

const REMEMBERED: usize = 4096;
/// A match is told from others by its place and by so many bytes before its end.
const TELLING_BYTES: usize = 8;

#[derive(Default)]
pub struct Sieve {
    pub watch: Watch,
    is_on: bool,
    pub stops: Vec<KnownStop>,
    /// The index of each stop that a run has met, since they were last taken.
    pub stopped: Vec<u32>,
    seen: Seen,
}

/// Keys with their counts. What comes up again and again is passed on at ever longer intervals.
#[derive(Default)]
struct Seen(Vec<[u64; 2]>);

impl Seen {
    fn is_due(&mut self, start: u64, bytes: impl Iterator<Item = u8>) -> bool {
        let mix = |key: u64, value: u64| (key.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let key = bytes.fold(mix(0, start), |key, byte| mix(key, byte.into()));
        let slot = &mut self.0[(key >> 32) as usize % REMEMBERED];
        *slot = [key, if slot[0] == key { slot[1] + 1 } else { 1 }];
        slot[1].is_power_of_two()
    }
}

impl Sieve {
    pub fn set(&mut self, watch: Watch) {
        self.is_on = watch != Watch::default();
        if self.seen.0.is_empty() {
            self.seen.0 = vec![[0; 2]; REMEMBERED];
        }
        self.watch = watch;
    }

    #[inline]
    pub fn suspects(&mut self, world: &World) -> bool {
        self.is_on && self.sift(world)
    }

    fn sift(&mut self, world: &World) -> bool {
        let (record, mut is_due) = (&world.record, false);
        for event in &world.watcher.events {
            is_due |= self.minds(event);
        }
        let ends = record.reply_starts.iter().skip(1).map(|&end| end as usize).chain([record.replies.len()]);
        let replies = record.reply_starts.iter().zip(ends).map(|(&start, end)| &record.replies[start as usize..end]);
        let texts = replies.map(|reply| (&self.watch.in_replies, reply));
        for (automaton, text) in texts.chain([(&self.watch.in_output, &record.output[..])]) {
            let Some(automaton) = automaton else { continue };
            automaton.search(text, |at| {
                let last = text[at.saturating_sub(TELLING_BYTES)..at].iter().copied();
                is_due |= self.seen.is_due((text.len() << 32 | at) as u64, last);
            });
        }
        is_due
    }

    fn minds(&mut self, Event { act, place, .. }: &Event) -> bool {
        match act {
            Act::Path { resolved, .. } if self.watch.folders.iter().any(|folder| is_within(resolved, folder)) => false,
            // Plain names in one folder are alike.
            Act::Path { given, resolved, .. } if given == resolved => {
                let folder = given.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
                self.seen.is_due(place.rsp, given[..folder].iter().copied())
            }
            Act::Path { given, .. } => self.seen.is_due(!place.rsp, given.iter().copied()),
            // So are arguments that differ only in letters and digits.
            Act::Program { path, arguments } => {
                let marks = arguments.iter().flatten().filter(|byte| byte.is_ascii_punctuation() || **byte == b'\n');
                self.seen.is_due(place.rsp, path.iter().chain(marks).copied())
            }
            Act::Wrote { .. } | Act::Opened { .. } => false,
        }
    }

    /// Counts the run if it has ended in a known stop.
    #[inline]
    pub fn excuses(&mut self, end: &End, output: &[u8]) -> bool {
        let place = match end {
            _ if self.stops.is_empty() => return false,
            End::Killed { place, .. } | End::Panic { place } => Some([place.rip, place.rsp]),
            End::Exited { .. } => None,
            _ => return false,
        };
        let is_in_place = |&[address, value]: &[u64; 2]| {
            let mut word = [0; 8];
            read_target(address, &mut word).is_ok() && u64::from_le_bytes(word) == value
        };
        let fits = |stop: &KnownStop| {
            stop.place == place && stop.returns.iter().all(is_in_place) && contains(output, &stop.text)
        };
        self.stops.iter().position(fits).map(|index| self.stopped.push(index as u32)).is_some()
    }
}
