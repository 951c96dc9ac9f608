//! What the receiver does with each type of message, from a sample of the runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use ipcsnap_message::{Sequence, Step};
use ipcsnap_snapshot::Report;

use super::Campaign;
use crate::folder::MessageType;
use crate::replay::is_rejection;
use crate::{Fault, Kind, Result};

/// A sample costs as much as a few runs. At first each turn gives one, so that there is soon something to show.
const RUNS_PER_SAMPLE: u64 = 1024;
const EARLY_RUNS: u64 = 1 << 16;
const MOST_TYPES: usize = 512;
const MOST_REPLIES: usize = 64;
const KEPT_REPLY_BYTES: usize = 256;
/// Mutation makes up any number of types. One of those has a row of its own if it is one message in so many.
const RAREST_UNKNOWN_TYPE: u64 = 50;
const OTHER_TYPES: &str = "(others)";

#[derive(Default)]
pub struct Traffic {
    /// By `Send::message_type`.
    types: HashMap<u64, MessageType>,
    others: MessageType,
    /// The names of those that the seeds or the protocol have.
    known: HashSet<String>,
    /// The messages of the seeds, and the count of all that differ from them, with their replies.
    recorded: HashSet<Vec<u8>>,
    pub changed: MessageType,
    replies: HashMap<Vec<u8>, u64>,
    reply_count: u64,
    entries_seen: usize,
    samples: u64,
    next_sample: u64,
    /// Loaded by a run, and so with no breakpoints.
    pub late_libraries: BTreeSet<String>,
}

impl Traffic {
    /// Several may have one name.
    pub fn types(&self) -> Vec<MessageType> {
        let all: u64 = self.types.values().chain([&self.others]).map(|tally| tally.sent).sum();
        let row = |tally: &MessageType| {
            let has_row = self.known.contains(&tally.name) || tally.sent * RAREST_UNKNOWN_TYPE >= all;
            let name = if has_row && !tally.name.is_empty() { tally.name.clone() } else { OTHER_TYPES.into() };
            MessageType { name, ..*tally }
        };
        self.types.values().chain([&self.others]).filter(|tally| tally.sent > 0).map(row).collect()
    }

    /// To changed messages, with how often it came and how many replies there were in all.
    pub fn commonest_reply(&self) -> Option<(&[u8], u64, u64)> {
        let (reply, &count) = self.replies.iter().max_by_key(|&(reply, count)| (count, reply))?;
        Some((reply, count, self.reply_count))
    }

    /// Messages behind the first that was not accepted had no chance, and are left out.
    fn count(&mut self, sequence: &Sequence, report: &Report, accepted: usize) {
        let mut has_waited = true;
        for (index, send) in sequence.sends().enumerate().take(accepted + 1) {
            let is_changed = !self.recorded.contains(&send.bytes);
            let reply = report.replies.get(index + 1).filter(|reply| !reply.is_empty());
            let of_type = self.types.get_mut(&send.message_type()).unwrap_or(&mut self.others);
            for tally in [of_type].into_iter().chain(is_changed.then_some(&mut self.changed)) {
                tally.sent += 1;
                tally.accepted += u64::from(index < accepted);
                tally.answered += u64::from(reply.is_some());
            }
            // The replies to messages that were sent together come as one.
            let is_alone = std::mem::replace(&mut has_waited, send.wait) && send.wait;
            let Some(reply) = reply.filter(|_| is_changed && is_alone) else { continue };
            let reply = &reply[..reply.len().min(KEPT_REPLY_BYTES)];
            self.reply_count += 1;
            if self.replies.len() < MOST_REPLIES || self.replies.contains_key(reply) {
                *self.replies.entry(reply.to_vec()).or_default() += 1;
            }
        }
    }
}

impl Campaign<'_> {
    /// Plays `mutant` again if a sample is due, which goes by the count of runs.
    pub(super) fn sample_traffic(&mut self, mutant: &Sequence) -> Result<()> {
        let runs = self.executor.runs();
        if runs < self.chores.traffic.next_sample {
            return Ok(());
        }
        self.chores.traffic.next_sample = runs + if runs < EARLY_RUNS { 0 } else { RUNS_PER_SAMPLE };
        self.chores.traffic.samples += 1;
        self.learn_types();
        // What follows the sender's own hanging up is no rejection, and behind broken framing no message is itself.
        let is_whole =
            |send: &_| self.scene.protocol.is_whole(send) || self.chores.traffic.recorded.contains(&send.bytes);
        let is_telling = |step: &&Step| !matches!(step, Step::Shutdown { .. }) && step.send().is_none_or(is_whole);
        let sequence = Sequence { steps: mutant.steps.iter().take_while(is_telling).cloned().collect() };
        let timeout = self.short_timeout(self.slowest_seed);
        let Some(report) = self.executor.run(&sequence, timeout)? else { return Ok(()) };
        if Fault::of(&report).is_some_and(|fault| fault.kind == Kind::Hang) {
            return Ok(());
        }
        if self.chores.traffic.samples <= 16 || self.chores.traffic.samples.is_power_of_two() {
            self.chores.traffic.late_libraries.extend(self.executor.snapshot().late_libraries());
        }
        let read = report.messages_read as usize;
        // The conversation ended over the last message that was read whole, or over the start of the next.
        let ended_over_last = is_rejection(&report.end)
            && (read >= sequence.sends().count()
                || self.executor.run(&opening(&sequence, read), timeout)?.is_none_or(|it| is_rejection(&it.end)));
        self.chores.traffic.count(&sequence, &report, read.saturating_sub(ended_over_last.into()));
        Ok(())
    }

    fn learn_types(&mut self) {
        let Traffic { types, known, recorded, entries_seen, .. } = &mut self.chores.traffic;
        if *entries_seen == 0 {
            let sends = self.seeds.iter().flat_map(|seed| seed.sequence.sends());
            known.extend(sends.clone().map(|send| self.scene.protocol.type_name(send)));
            known.extend(self.scene.protocol.type_names());
            recorded.extend(sends.map(|send| send.bytes.clone()));
        }
        let new_entries = &self.queue.entries()[std::mem::replace(entries_seen, self.queue.entries().len())..];
        for send in new_entries.iter().flat_map(|entry| entry.sequence.sends()) {
            if types.len() < MOST_TYPES {
                let named = || MessageType { name: self.scene.protocol.type_name(send), ..MessageType::default() };
                types.entry(send.message_type()).or_insert_with(named);
            }
        }
    }
}

/// All before the message that follows the first `messages`.
fn opening(sequence: &Sequence, messages: usize) -> Sequence {
    let mut sends = 0;
    let steps = sequence.steps.iter().take_while(|step| {
        sends += usize::from(step.send().is_some());
        sends <= messages
    });
    Sequence { steps: steps.cloned().collect() }
}
