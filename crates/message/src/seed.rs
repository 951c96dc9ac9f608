//! Turning a recorded conversation into the sequences that a campaign starts from.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::check::{MAX_DESCRIPTORS, MAX_MESSAGE_BYTES};
use crate::infer;
use crate::protocol::{Protocol, Source};
use crate::sequence::{Send, Sequence, Step};
use crate::traffic::{Stream, Transfer};

const SEED_MESSAGES: usize = 128;
const SEED_BYTES: usize = 256 << 10;
const SEEDS_PER_CONVERSATION: usize = 8;
/// Shorter pauses are the machine's, and would make seeds differ from one recording to the next.
const SHORTEST_PAUSE: Duration = Duration::from_millis(900);

/// A recorded sequence with its replies, reply 0 first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    pub sequence: Sequence,
    #[serde(deserialize_with = "crate::check::short_list")]
    pub replies: Vec<Vec<u8>>,
}

impl Seed {
    /// Takes the replies (reply 0 first) that playing the sequence gave, and points the references into them. A sender
    /// that does not wait for each answer records its replies at other steps than a run sees them.
    pub fn align(&mut self, played: &[Vec<u8>]) {
        let starts = |replies: &[Vec<u8>]| -> Vec<usize> {
            replies.iter().scan(0, |start, reply| Some(std::mem::replace(start, *start + reply.len()))).collect()
        };
        let (recorded_starts, played_starts) = (starts(&self.replies), starts(played));
        for (earlier, send) in self.sequence.sends_mut().enumerate() {
            for reference in &mut send.references {
                let reply = reference.reply as usize;
                let Some(start) = recorded_starts.get(reply) else { continue };
                if played.get(reply).is_some_and(|seen| seen.len() == self.replies[reply].len()) {
                    continue;
                }
                let place = start + reference.from as usize;
                let Some(reply) = played_starts.partition_point(|start| *start <= place).checked_sub(1) else {
                    continue;
                };
                let from = place - played_starts[reply];
                if reply <= earlier && from + reference.width as usize <= played[reply].len() {
                    (reference.reply, reference.from) = (reply as u32, from as u32);
                }
            }
        }
        self.replies = played.to_vec();
    }
}

/// A whole conversation as messages. `replies[n]` is what the receiver wrote once `n` of them had begun.
pub(crate) struct Dialogue {
    pub sends: Vec<Send>,
    pub replies: Vec<Vec<u8>>,
    /// How many of the messages are the preamble.
    pub opening: usize,
    /// For each message, the silence before it.
    pauses: Vec<Duration>,
}

impl Dialogue {
    /// The messages have no fields yet.
    pub fn new(protocol: &Protocol, conversation: &[Transfer]) -> Self {
        let stream = Stream::of(conversation, true);
        let messages = protocol.split(&stream);
        let mut dialogue = Self {
            sends: messages.iter().map(|range| Send::new(stream.bytes[range.clone()].to_vec())).collect(),
            replies: vec![Vec::new(); messages.len() + 1],
            opening: protocol.preamble.ends(&stream).len().min(messages.len()),
            pauses: vec![Duration::ZERO; messages.len()],
        };
        let (mut written, mut begun) = (0, 0);
        let mut previous = conversation.first().map_or(Duration::ZERO, |write| write.at);
        for write in conversation {
            let pause = write.at.saturating_sub(std::mem::replace(&mut previous, write.at));
            if !write.from_sender {
                dialogue.replies[begun].extend_from_slice(&write.bytes);
                continue;
            }
            let starts_one = messages.get(begun).is_some_and(|next| next.start == written);
            let first = if starts_one { begun } else { begun.saturating_sub(1) };
            if let Some(send) = dialogue.sends.get_mut(first) {
                send.descriptors.extend(write.descriptors.iter().cloned());
                send.descriptors.truncate(MAX_DESCRIPTORS);
                dialogue.pauses[first] += pause;
            }
            written += write.bytes.len();
            // An empty packet is a message too.
            let is_empty_packet = starts_one && messages[begun].is_empty();
            begun =
                messages.partition_point(|message| message.start < written).max(begun + usize::from(is_empty_packet));
        }
        dialogue
    }

    /// The messages `window`, for a snapshot that is taken after the first `after`.
    fn seed(&self, after: usize, window: Range<usize>) -> Seed {
        let early = &self.replies[..=after];
        let mut steps = Vec::new();
        for index in window.clone() {
            if index > window.start && self.pauses[index] >= SHORTEST_PAUSE {
                let seconds = self.pauses[index].as_secs_f64().round() as u64;
                steps.push(Step::Advance { nanoseconds: seconds.saturating_mul(1_000_000_000) });
            }
            let mut send = self.sends[index].clone();
            send.references.retain_mut(|reference| {
                let reply = reference.reply as usize;
                if reply <= after {
                    reference.from += early[..reply].iter().map(Vec::len).sum::<usize>() as u32;
                }
                reference.reply = reply.saturating_sub(window.start) as u32;
                reply <= after || reply > window.start
            });
            steps.push(Step::Send(send));
        }
        let later = self.replies[window.start + 1..=window.end].iter().cloned();
        Seed { sequence: Sequence { steps }, replies: std::iter::once(early.concat()).chain(later).collect() }
    }
}

impl Protocol {
    /// The messages that follow the first `after`: one seed, several if they are many, none if there are none.
    pub fn seeds(&self, conversation: &[Transfer], after: u32) -> Vec<Seed> {
        let after = after as usize;
        let dialogue = self.dialogue(conversation, after + SEED_MESSAGES * SEEDS_PER_CONVERSATION, after > 0);
        let (mut seeds, mut start) = (Vec::new(), after);
        while start < dialogue.sends.len() && seeds.len() < SEEDS_PER_CONVERSATION {
            let mut size = 0;
            let fitting = dialogue.sends[start..].iter().take(SEED_MESSAGES).take_while(|send| {
                size += send.size();
                size <= SEED_BYTES
            });
            let end = start + fitting.count().max(1);
            seeds.push(dialogue.seed(after, start..end));
            start = end;
        }
        // What is left out here is a message, or the content of descriptors, that is past the limits of a sequence.
        seeds.retain(|seed| seed.sequence.check().is_ok());
        seeds
    }

    /// Up to `limit` messages of a conversation, with their fields and references. Unless it `is_from_start`, it is
    /// played at the boundary, and meets the resources that are there.
    pub(crate) fn dialogue(&self, conversation: &[Transfer], limit: usize, is_from_start: bool) -> Dialogue {
        let mut dialogue = Dialogue::new(self, conversation);
        dialogue.sends.truncate(limit);
        let opening = dialogue.opening.min(limit);
        if let Some(mut speaker) = self.speaker_at(is_from_start) {
            speaker.read_dialogue(&mut dialogue);
            speaker.infer_echoes(self, &mut dialogue);
        } else if self.source == Source::Inferred {
            let framed = &mut dialogue.sends[opening..];
            framed
                .iter_mut()
                .filter(|send| send.bytes.len() <= MAX_MESSAGE_BYTES)
                .for_each(|send| self.mark_header(send));
            infer::mark_lengths(self, framed);
            infer::mark_echoes(self, &mut dialogue);
        }
        dialogue
    }
}
