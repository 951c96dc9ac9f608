//! A codec at work on a sequence: between messages and their trees.

use std::sync::Arc;

use super::{Allowed, Held, Start};
use crate::check::MAX_DESCRIPTORS;
use crate::codec::{Codec, Context, Format, Mismatch, Objects, Origin, Symbol, Tree, Value, Wire};
use crate::field::{Kind, Role};
use crate::protocol::Protocol;
use crate::sequence::{Send, Sequence};

pub(crate) struct Speaker {
    pub codec: Arc<dyn Codec>,
    pub allowed: Allowed,
    /// Those that exist after the messages that were passed.
    pub objects: Objects,
    /// How many were.
    pub passed: u32,
    /// How many further connections were opened.
    pub connections: u8,
    /// Those at the boundary.
    pub start: Objects,
    /// The resources that exist on every connection.
    pub given: Vec<(u16, u64)>,
    /// For each form, what its reply holds.
    pub outlets: Vec<Vec<Held>>,
    /// The counts and checksums of the message that was encoded last.
    pub derived: Vec<(usize, Format)>,
    /// For deriving checksums.
    scratch: Tree,
}

impl Protocol {
    /// It stands at the boundary.
    pub(crate) fn speaker(&self) -> Option<Speaker> {
        self.speaker_at(false)
    }

    pub(crate) fn speaker_at(&self, very_start: bool) -> Option<Speaker> {
        let (spoken, nothing) = (self.spoken.as_ref()?, Start::default());
        let speaker = Speaker::new(spoken.codec.clone()?, if very_start { &nothing } else { &spoken.start });
        Some(Speaker { allowed: spoken.allowed.clone(), ..speaker })
    }
}

impl Speaker {
    fn new(codec: Arc<dyn Codec>, start: &Start) -> Self {
        let resources = codec.resources();
        let given =
            resources.iter().zip(0..).flat_map(|(one, index)| one.given.iter().map(move |value| (index, *value)));
        let outlets = codec.forms().iter().map(|form| {
            form.outlets.iter().map(|outlet| Held { resource: outlet.resource, value: 0, from: outlet.from }).collect()
        });
        let mut speaker = Self {
            objects: Objects { resources: resources.into(), counter: start.counter, ..Objects::default() },
            allowed: Allowed::default(),
            passed: 0,
            connections: 0,
            start: Objects::default(),
            given: given.collect(),
            outlets: outlets.collect(),
            derived: Vec::new(),
            scratch: Tree::default(),
            codec: codec.clone(),
        };
        speaker.add_given();
        for (name, value, from) in &start.held {
            if let Some(resource) = resources.iter().position(|one| speaker.name(one.name) == name) {
                speaker.objects.add(resource as u16, *value, from.map(|from| Origin { reply: 0, from: Some(from) }));
            }
        }
        speaker.start = speaker.objects.clone();
        speaker
    }

    pub fn name(&self, symbol: Symbol) -> &str {
        self.codec.names().get(symbol as usize).map_or("", String::as_str)
    }

    pub fn form_of(&self, send: &Send) -> Option<usize> {
        (send.form as usize).checked_sub(1).filter(|form| *form < self.outlets.len())
    }

    /// As a message of `form`, or with `None` of any. Its references and descriptors go into the tree too.
    pub fn decode(&self, send: &Send, form: Option<usize>, tree: &mut Tree) -> Result<usize, Mismatch> {
        tree.clear();
        let form =
            self.codec.decode(&send.bytes, &Context { from_sender: true, form, objects: &self.objects }, tree)?;
        if !send.descriptors.is_empty() {
            tree.descriptors.extend_from_slice(&send.descriptors);
            tree.unclaimed = tree.taken.min(send.descriptors.len())..send.descriptors.len();
        }
        for reference in &send.references {
            let mut leaves =
                tree.nodes.iter_mut().filter(|node| matches!(node.value, Value::Integer { .. } | Value::String { .. }));
            if let Some(node) = leaves.rfind(|node| node.at == reference.to) {
                node.origin = Some(Origin { reply: reference.reply, from: Some(reference.from) });
            }
        }
        Ok(form)
    }

    /// As the form that it was made as, and failing that as any.
    pub fn read(&self, send: &Send, tree: &mut Tree) -> Result<usize, Mismatch> {
        let known = self.form_of(send).and_then(|form| self.decode(send, Some(form), tree).ok());
        known.map_or_else(|| self.decode(send, None, tree), Ok)
    }

    /// Replaces all of `out` but its connection and whether it waits.
    pub fn encode(&mut self, form: usize, tree: &Tree, out: &mut Send) -> Result<(), Mismatch> {
        out.bytes.clear();
        out.fields.clear();
        out.references.clear();
        out.descriptors.clear();
        out.form = form as u32 + 1;
        self.derived.clear();
        let mut wire =
            Wire { send: out, objects: &self.objects, derived: &mut self.derived, created: 0, has_moved: false };
        self.codec.encode(form, tree.item(0), &mut wire)?;
        let is_misaligned = wire.has_moved && out.fields.iter().any(|field| matches!(field.kind, Kind::Padding(_)));
        out.descriptors.extend_from_slice(&tree.descriptors[tree.unclaimed.clone()]);
        out.finish_encoding();
        if is_misaligned {
            out.settle();
            self.derived.clear();
        }
        if is_misaligned || !out.descriptors.is_empty() {
            self.codec.seal(form, &mut out.bytes, &mut self.scratch);
        }
        Ok(())
    }

    /// Gives a message that `tree` was decoded from the fields that its encoding has. The bytes stay as they are.
    pub fn mark(&mut self, form: usize, tree: &Tree, send: &mut Send) -> Option<Send> {
        send.form = form as u32 + 1;
        let mut encoded = Send::new(Vec::new());
        self.encode(form, tree, &mut encoded).ok().filter(|()| encoded.bytes.len() == send.bytes.len())?;
        encoded.fields.retain(|field| encoded.bytes[field.range()] == send.bytes[field.range()]);
        std::mem::swap(&mut send.fields, &mut encoded.fields);
        if send.check(usize::MAX).is_err() {
            send.fields.clear();
        }
        Some(encoded)
    }

    /// Marks a message whose fields were found some other way, if the codec reads it.
    pub fn adopt(&mut self, send: &mut Send, tree: &mut Tree) {
        self.objects.connection = send.connection;
        send.form = 0;
        send.fields.retain(|field| field.handle().is_none());
        if let Ok(form) = self.decode(send, None, tree) {
            self.mark(form, tree, send);
        }
    }

    /// Derives every checksum again.
    pub fn seal(&mut self, sequence: &mut Sequence) {
        for send in sequence.sends_mut() {
            if let Some(form) = self.form_of(send) {
                self.codec.seal(form, &mut send.bytes, &mut self.scratch);
            }
        }
    }

    pub fn explain(&self, mismatch: &Mismatch) -> String {
        let within = [mismatch.form, mismatch.field].map(|symbol| self.name(symbol));
        match within {
            ["", ""] => format!("expected {}", mismatch.expected),
            ["", name] | [name, ""] => format!("in `{name}`, expected {}", mismatch.expected),
            [form, field] => format!("in `{field}` of `{form}`, expected {}", mismatch.expected),
        }
    }
}

impl Send {
    /// What is known only once a message is whole.
    pub(crate) fn finish_encoding(&mut self) {
        self.descriptors.truncate(MAX_DESCRIPTORS);
        if !self.descriptors.is_empty() {
            self.set(Role::DescriptorCount, self.descriptors.len() as u64);
        }
        // A length that something follows, such as a checksum, is not the frame that the rest of the crate knows.
        let size = self.bytes.len() as u32;
        for field in &mut self.fields {
            if let Kind::Length(length) = &mut field.kind {
                length.frame &= length.end == size;
            }
        }
    }
}
