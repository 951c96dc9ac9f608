//! With a live sender, a sequence is played as changes to what the sender writes.
//!
//! Each message is matched with one of the recording. Where it still has the recorded bytes, the
//! receiver gets the bytes that the sender has written in this run; so a value that only the sender
//! can work out stays right around the mutated ones.

use std::ops::Range;

use ipcsnap_message::{Send, Sequence, Step};
use ipcsnap_snapshot::program::{Reference, Take, Writer};

use crate::translate::{descriptor_to_pass, reference, write_step};

/// How many recorded messages in a row a sequence may leave out and still be followed.
const LOOKAHEAD: usize = 4;

/// The messages that the sender wrote when it was recorded.
#[derive(Debug)]
pub struct Script(Vec<Send>);

impl Script {
    pub fn of(recorded: &Sequence) -> Self {
        Self(recorded.sends().cloned().collect())
    }

    /// Replaces what `out` holds.
    pub fn write_program(&self, sequence: &Sequence, out: &mut Vec<u8>) {
        out.clear();
        let (mut writer, mut next) = (Writer(out), 0);
        for (index, step) in sequence.steps.iter().enumerate() {
            let following = sequence.steps[index + 1..].iter().find_map(Step::send);
            let matched = step.send().and_then(|send| Some((send, self.counterpart(next, send, following)?)));
            let Some((send, counterpart)) = matched else {
                write_step(&mut writer, step);
                continue;
            };
            (next..counterpart).for_each(|dropped| writer.take(self.take(dropped)));
            next = counterpart + 1;
            self.write_edit(&mut writer, counterpart, send);
        }
    }

    /// The recorded message, from `next` on, that `send` stands for; `None` if it is an extra one.
    fn counterpart(&self, next: usize, send: &Send, following: Option<&Send>) -> Option<usize> {
        let (expected, is_same) =
            (self.0.get(next).filter(|_| send.connection == 0)?, |other: &Send| other.bytes == send.bytes);
        if is_same(expected) {
            return Some(next);
        }
        if following.is_some_and(|following| following.bytes == expected.bytes) {
            return None;
        }
        match self.0[next..].iter().take(LOOKAHEAD).position(is_same) {
            None if self.0.iter().any(is_same) => None,
            ahead => Some(next + ahead.unwrap_or(0)),
        }
    }

    fn take(&self, index: usize) -> Take {
        let length = |index: usize| self.0.get(index).map_or(u32::MAX, |send| send.bytes.len() as u32);
        Take { length: length(index), slack: length(index + 1), keeps_bytes: false, keeps_descriptors: false }
    }

    fn write_edit(&self, writer: &mut Writer, index: usize, send: &Send) {
        let recorded = &self.0[index];
        let keeps_bytes = send.bytes == recorded.bytes && send.references == recorded.references;
        writer.take(Take {
            keeps_bytes,
            keeps_descriptors: send.descriptors == recorded.descriptors,
            ..self.take(index)
        });
        // Later ones win: the sender's own bytes over a recorded reference, and a mutated reference over those.
        let references = |recorded_ones| {
            send.references.iter().filter(move |one| recorded.references.contains(one) == recorded_ones)
        };
        let kept = unchanged(&recorded.bytes, if keeps_bytes { &[] } else { &send.bytes }).map(|(from, span)| {
            Reference { reply: Reference::TAKEN, from: from as u32, to: span.start as u32, width: span.len() as u32 }
        });
        let references = references(true).map(reference).chain(kept).chain(references(false).map(reference));
        writer.send(0, send.wait, &send.bytes, references, send.descriptors.iter().map(descriptor_to_pass));
    }
}

/// The spans of `mutant` that have the recorded bytes, each with where it starts in the recording.
fn unchanged<'a>(recorded: &'a [u8], mutant: &'a [u8]) -> impl Iterator<Item = (usize, Range<usize>)> + 'a {
    let tail = recorded.iter().rev().zip(mutant.iter().rev()).take_while(|(one, other)| one == other).count();
    let (head, mut at) = (recorded.len().min(mutant.len()) - tail, 0);
    let in_place = std::iter::from_fn(move || {
        let start = (at..head).find(|&index| recorded[index] == mutant[index])?;
        at = (start..head).find(|&index| recorded[index] != mutant[index]).unwrap_or(head);
        Some((start, start..at))
    });
    in_place.chain((tail > 0).then(|| (recorded.len() - tail, mutant.len() - tail..mutant.len())))
}

/// The sequence with the bytes that went out when it was played, which needs no sender to play again.
pub fn as_sent(sequence: &Sequence, sent: Vec<Vec<u8>>) -> Sequence {
    let (mut sequence, mut sent) = (sequence.clone(), sent.into_iter());
    for step in &mut sequence.steps {
        if let Step::Send(send) = step
            && let Some(bytes) = sent.next()
        {
            let mut plain = Send::new(bytes);
            (plain.connection, plain.wait, plain.descriptors) = (send.connection, send.wait, send.descriptors.clone());
            *send = plain;
        }
    }
    sequence
}

#[cfg(test)]
mod tests {
    use ipcsnap_snapshot::program::{Op, Reader};

    use super::*;

    /// What the receiver gets, if the sender was recorded in lower case and now writes in upper case.
    fn received(recorded: &[&str], mutant: &[&str]) -> Vec<String> {
        let sequence = |texts: &[&str]| Sequence {
            steps: texts.iter().map(|text| Step::Send(Send::new(text.as_bytes().into()))).collect(),
        };
        let (mut program, mut written, mut taken) = (Vec::new(), recorded.iter(), None);
        Script::of(&sequence(recorded)).write_program(&sequence(mutant), &mut program);
        let play = |op| match op {
            Op::Take(take) => {
                taken = written.next().map(|text| (take, text.to_uppercase().into_bytes()));
                None
            }
            Op::Send(send) => Some(match taken.take() {
                Some((take, live)) if take.keeps_bytes => live,
                Some((_, live)) => send.references().fold(send.bytes.to_vec(), |mut bytes, reference| {
                    reference.apply(&live, &mut bytes);
                    bytes
                }),
                None => send.bytes.to_vec(),
            }),
            _ => None,
        };
        Reader(&program).filter_map(play).map(|bytes| String::from_utf8(bytes).unwrap()).collect()
    }

    #[test]
    fn unchanged_bytes_are_the_senders_own() {
        assert_eq!(received(&["one", "two", "three"], &["one", "txo", "th..ree"]), ["ONE", "TxO", "TH..REE"]);
        assert_eq!(received(&["abcdef"], &["xbf"]), ["xBF"]);
    }

    #[test]
    fn messages_stay_matched_past_removals_insertions_and_repeats() {
        let recorded = ["one", "two", "three"];
        assert_eq!(received(&recorded, &["one", "three"]), ["ONE", "THREE"]);
        assert_eq!(received(&recorded, &["one", "new", "two"]), ["ONE", "new", "TWO"]);
        assert_eq!(
            received(&recorded, &["one", "one", "one", "txo", "three", "more"]),
            ["ONE", "one", "one", "TxO", "THREE", "more"]
        );
    }
}
