//! Reading recorded traffic with a codec.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::{Speaker, Spoken, Start};
use crate::check::{MAX_DESCRIPTORS, MAX_MESSAGE_BYTES, MAX_STEPS};
use crate::codec::{Codec, Mismatch, Purpose, Tree, Usage};
use crate::infer;
use crate::mutate::Mutator;
use crate::protocol::Protocol;
use crate::seed::{Dialogue, Seed};
use crate::sequence::{Descriptor, Send, Sequence, Step};
use crate::traffic::{Transfer, Transport};

/// How well a conversation matches a protocol. Its first 4,096 messages are read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fit {
    pub messages: usize,
    pub decoded: usize,
    /// The messages that the receiver wrote.
    pub replies: usize,
    pub decoded_replies: usize,
    pub misfits: Vec<Misfit>,
}

/// A message that does not match, and so is kept as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// From 1; of a reply, that of the message before it.
    pub number: usize,
    pub is_reply: bool,
    /// The byte at which it stops matching, and the first few from there on.
    pub at: usize,
    pub found: Vec<u8>,
    pub reason: String,
}

impl Misfit {
    fn new(speaker: &Speaker, is_reply: bool, bytes: &[u8], mismatch: Mismatch) -> Self {
        let found = bytes.iter().skip(mismatch.at).take(8).copied().collect();
        Self { number: speaker.passed as usize, is_reply, at: mismatch.at, found, reason: speaker.explain(&mismatch) }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let what = if self.is_reply { "reply" } else { "message" };
        write!(out, "{what} {}, byte {}: {}, found", self.number, self.at, self.reason)?;
        if self.found.is_empty() {
            return write!(out, " its end");
        }
        self.found.iter().try_for_each(|byte| write!(out, " {byte:02x}"))
    }
}

impl Speaker {
    /// Gives the messages their forms, fields, references and own descriptors.
    pub fn read_dialogue(&mut self, dialogue: &mut Dialogue) -> Fit {
        let (mut fit, tree) = (Fit::default(), &mut Tree::default());
        // A write that holds several messages brings the descriptors of all with the first.
        let (mut waiting, mut bringer) = (VecDeque::new(), 0);
        self.read_reply(&dialogue.replies[0], None, tree, &mut fit);
        for index in 0..dialogue.sends.len() {
            if !dialogue.sends[index].descriptors.is_empty() {
                dialogue.sends[bringer].descriptors.extend(waiting.drain(..));
                (waiting, bringer) = (std::mem::take(&mut dialogue.sends[index].descriptors).into(), index);
            }
            let send = &mut dialogue.sends[index];
            let form = self.read_recorded(send, &mut waiting, tree);
            self.pass_message(send);
            fit.messages += 1;
            fit.decoded += usize::from(form.is_ok());
            fit.misfits.extend(form.err().map(|mismatch| Misfit::new(self, false, &send.bytes, mismatch)));
            self.read_reply(&dialogue.replies[index + 1], form.ok(), tree, &mut fit);
        }
        dialogue.sends.get_mut(bringer).into_iter().for_each(|send| send.descriptors.extend(waiting.drain(..)));
        fit
    }

    fn read_recorded(
        &mut self,
        send: &mut Send,
        waiting: &mut VecDeque<Descriptor>,
        tree: &mut Tree,
    ) -> Result<usize, Mismatch> {
        if send.bytes.len() > MAX_MESSAGE_BYTES {
            return Err(Mismatch::new(MAX_MESSAGE_BYTES, "a message of 1 MiB at most"));
        }
        let form = self.decode(send, None, tree)?;
        let wanted = tree.taken.max(tree.announced).min(waiting.len()).min(MAX_DESCRIPTORS);
        send.descriptors.extend(waiting.drain(..wanted));
        self.decode(send, Some(form), tree)?;
        for index in 0..tree.nodes.len() {
            let item = tree.item(index);
            if let (Purpose::Handle { resource, usage }, Some(value)) = (item.purpose, item.handle_value())
                && usage != Usage::Creates
            {
                tree.nodes[index].origin = self.objects.named(resource, value).and_then(|object| object.origin);
            }
        }
        send.references = self.mark(form, tree, send).map(|encoded| encoded.references).unwrap_or_default();
        Ok(form)
    }

    fn read_reply(&mut self, reply: &[u8], form: Option<usize>, tree: &mut Tree, fit: &mut Fit) {
        self.pass_reply(reply, form, tree, |speaker, range, decoded| {
            fit.replies += 1;
            match decoded {
                Ok(_) => fit.decoded_replies += 1,
                Err(mismatch) if fit.misfits.len() < MAX_STEPS => {
                    fit.misfits.push(Misfit::new(
                        speaker,
                        true,
                        reply,
                        Mismatch { at: range.start + mismatch.at, ..mismatch },
                    ));
                }
                Err(_) => {}
            }
        });
    }

    /// A codec that knows no resources gets the echoes that inference finds, where they are one value of a message.
    pub fn infer_echoes(&mut self, protocol: &Protocol, dialogue: &mut Dialogue) {
        if !self.codec.resources().is_empty() {
            return;
        }
        infer::mark_echoes(protocol, dialogue);
        let (tree, mut encoded) = (&mut Tree::default(), Send::new(Vec::new()));
        for send in dialogue.sends.iter_mut().filter(|send| !send.references.is_empty()) {
            let Some(form) = self.form_of(send) else { continue };
            encoded.references.clear();
            let _ = self.decode(send, Some(form), tree).and_then(|_| self.encode(form, tree, &mut encoded));
            // Inside a value, only what looks like a token is more than a likeness.
            let is_token =
                |bytes: &[u8]| bytes.len() >= 8 && (!bytes.is_ascii() || bytes.iter().all(u8::is_ascii_hexdigit));
            send.references.retain(|one| encoded.references.contains(one) || is_token(&send.bytes[one.target()]));
        }
    }

    /// How many of `sends` open the connection, and how much of the codec's handshake that is.
    pub fn greeting<'a>(&self, sends: impl Iterator<Item = &'a Send>) -> (usize, usize) {
        let (handshake, mut count, mut greeted) = (self.codec.handshake(), 0, 0usize);
        for send in sends {
            // All but the last may be sent again, as when one way to authenticate is refused.
            let from = greeted.saturating_sub(1);
            let found = handshake[from..].iter().position(|form| Some(*form) == self.form_of(send));
            let Some(place) = found.filter(|_| greeted < handshake.len()) else { break };
            (count, greeted) = (count + 1, from + place + 1);
        }
        (count, greeted)
    }
}

impl Protocol {
    /// Messages as a description or a built-in reads them.
    pub fn spoken(codec: Arc<dyn Codec>, transport: Transport) -> Self {
        Self { spoken: Some(Spoken::new(codec)), ..Self::bytes(transport) }
    }

    /// Reads the first `limit` messages of a conversation from its very start.
    fn read_with_codec(&self, conversation: &[Transfer], limit: usize) -> Option<(Speaker, Dialogue, Fit)> {
        let mut speaker = self.speaker_at(true)?;
        let mut dialogue = Dialogue::new(self, conversation);
        dialogue.sends.truncate(limit);
        let fit = speaker.read_dialogue(&mut dialogue);
        Some((speaker, dialogue, fit))
    }

    /// With no codec there is nothing to match, and every count is 0.
    pub fn fit(&self, conversation: &[Transfer]) -> Fit {
        self.read_with_codec(conversation, MAX_STEPS).map(|(_, _, fit)| fit).unwrap_or_default()
    }

    /// How many leading messages are the codec's handshake.
    pub fn handshake(&self, conversation: &[Transfer]) -> u32 {
        let read = self.read_with_codec(conversation, MAX_STEPS);
        read.map_or(0, |(speaker, dialogue, _)| speaker.greeting(dialogue.sends.iter()).0 as u32)
    }

    /// Notes what the first `after` messages leave behind: the counter, the resources, and the state of the handshake.
    pub fn start_after(&mut self, conversation: &[Transfer], after: u32) {
        let Some(((speaker, dialogue, _), spoken)) =
            self.read_with_codec(conversation, after as usize).zip(self.spoken.as_mut())
        else {
            return;
        };
        let reply_starts: Vec<_> = dialogue
            .replies
            .iter()
            .scan(0, |start, reply| Some(std::mem::replace(start, *start + reply.len() as u32)))
            .collect();
        let made = speaker.objects.list.iter().skip(speaker.given.len()).filter(|object| object.is_live);
        let held = made.take(MAX_STEPS).map(|object| {
            let name =
                speaker.codec.resources().get(usize::from(object.resource)).map_or("", |one| speaker.name(one.name));
            let from = object.origin.and_then(|origin| Some(reply_starts[origin.reply as usize] + origin.from?));
            (name.into(), object.value, from)
        });
        let (count, greeted) = speaker.greeting(dialogue.sends.iter());
        let greeted = if count < dialogue.sends.len() { speaker.codec.handshake().len() } else { greeted };
        spoken.start = Start { greeted: greeted as u32, counter: speaker.objects.counter, held: held.collect() };
    }

    /// A generated seed, for a campaign that has no recorded one. `None` with no codec.
    pub fn opening(&self, seed: u64) -> Option<Seed> {
        let mut sequence = Sequence::default();
        Mutator::new(self, &[], seed).generate(&mut sequence);
        (!sequence.steps.is_empty()).then_some(Seed { sequence, replies: Vec::new() })
    }

    /// Reads a sequence that was made under another protocol with this one. What it sends does not change.
    pub fn adopt(&self, seed: &mut Seed) {
        let tree = &mut Tree::default();
        let Some(mut speaker) = self.speaker() else { return };
        for step in &mut seed.sequence.steps {
            if let Step::Send(send) = step {
                speaker.adopt(send, tree);
            }
            speaker.pass(step);
        }
    }
}
