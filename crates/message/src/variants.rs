//! Variants of a sequence that put a question to the receiver: does this grow, and did that come from the message?

use crate::check::MAX_CONNECTS;
use crate::framing::Framing;
use crate::protocol::Protocol;
use crate::sequence::{Closing, Sequence, Step};

/// Time for a receiver to finish clearing up after a hang-up.
const GRACE_NANOSECONDS: u64 = 61_000_000_000;
/// A shorter string overruns no buffer.
const SHORTEST_OVERRUN: usize = 8;

fn connects(sequence: &Sequence) -> usize {
    sequence.steps.iter().filter(|step| **step == Step::Connect).count()
}

impl Protocol {
    /// How often [`Self::repeated`] can repeat it before it runs out of connections.
    pub fn most_rounds(&self, sequence: &Sequence, reconnects: bool) -> usize {
        MAX_CONNECTS.checked_div(connects(sequence) + usize::from(reconnects)).unwrap_or(usize::MAX)
    }

    /// `sequence` so many times over, after which the sender hangs up. Each round closes the connections that it has
    /// opened; if it `reconnects`, it opens one to use in place of the channel.
    pub fn repeated(&self, sequence: &Sequence, rounds: usize, reconnects: bool) -> Sequence {
        let (messages, opened) = (sequence.sends().count(), connects(sequence) + usize::from(reconnects));
        let hang_up = |connection: usize| Step::Shutdown { connection: connection as u8, closing: Closing::Both };
        let mut steps = Vec::new();
        for round in 0..rounds.min(self.most_rounds(sequence, reconnects)) {
            steps.extend(reconnects.then_some(Step::Connect));
            let is_kept = |step: &&Step| reconnects || !matches!(step, Step::Shutdown { connection: 0, .. });
            for mut step in sequence.steps.iter().filter(is_kept).cloned() {
                if let Some(connection) = step.connection_mut().filter(|connection| reconnects || **connection > 0) {
                    *connection = (round * opened + usize::from(*connection) + usize::from(reconnects)) as u8;
                }
                let references = step.send_mut().into_iter().flat_map(|send| &mut send.references);
                references.filter(|one| one.reply > 0).for_each(|one| one.reply += (round * messages) as u32);
                steps.push(step);
            }
            steps.extend((1..=opened).map(|connection| hang_up(round * opened + connection)));
        }
        // The receiver first reads all that it has been sent.
        steps.extend([Step::Advance { nanoseconds: 0 }, hang_up(0), Step::Advance { nanoseconds: GRACE_NANOSECONDS }]);
        let mut repeated = Sequence { steps };
        repeated.recount(sequence);
        if let Some(mut speaker) = self.speaker() {
            speaker.renumber(&mut repeated, &mut Vec::new());
            speaker.seal(&mut repeated);
        }
        repeated
    }

    /// With `new` wherever a message or its descriptors hold `old`, which is as long and not empty.
    pub fn respelled(&self, sequence: &Sequence, old: &[u8], new: &[u8]) -> Sequence {
        let places = |bytes: &[u8]| {
            Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(old)).map(|at| at..at + old.len()))
        };
        let mut respelled = sequence.clone();
        for send in respelled.sends_mut() {
            let end = send.bytes.len() - self.framing.terminator(&send.bytes);
            for place in places(&send.bytes[..end]) {
                if send.is_plain(&place) {
                    send.bytes[place].copy_from_slice(new);
                }
            }
            for content in send.descriptors.iter_mut().filter_map(|descriptor| descriptor.content_mut()) {
                places(content)
                    .into_iter()
                    .for_each(|place| std::sync::Arc::make_mut(content)[place].copy_from_slice(new));
            }
        }
        self.speaker().into_iter().for_each(|mut speaker| speaker.seal(&mut respelled));
        respelled
    }

    /// For each string or body of the last message: the sequence with up to `replaced` bytes at its end, and `added`
    /// more, made letters. Eight of those are no address, so a return to them faults where it is made.
    pub fn overrun_further(&self, sequence: &Sequence, replaced: usize, added: usize) -> Vec<Sequence> {
        let Some(index) = sequence.steps.iter().rposition(|step| step.send().is_some()) else { return Vec::new() };
        let added = if matches!(self.framing, Framing::Fixed(_)) { 0 } else { added };
        let variant = |owner| {
            let mut variant = sequence.clone();
            let send = variant.steps[index].send_mut()?;
            let content =
                Some(send.content(owner, &self.framing)).filter(|content| content.len() >= SHORTEST_OVERRUN)?;
            let tail = content.end - replaced.min(content.len())..content.end;
            (send.is_plain(&tail) && send.is_directly_in(owner, &(content.end - 1..content.end))).then_some(())?;
            send.replace(tail.clone(), &vec![b'A'; tail.len() + added], owner);
            self.speaker().into_iter().for_each(|mut speaker| speaker.seal(&mut variant));
            Some(variant)
        };
        sequence.steps[index].send().into_iter().flat_map(|send| send.owners()).filter_map(variant).collect()
    }
}
