//! Following a sequence to know which resources exist, and numbering those that the sender makes.

use std::ops::Range;

use super::Speaker;
use crate::check::MAX_FIELDS;
use crate::codec::{Context, Item, Mismatch, Origin, Purpose, Tree, Usage};
use crate::field::{Field, Handle, Kind, Role};
use crate::sequence::{Send, Sequence, Step};

/// A handle in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub resource: u16,
    pub value: u64,
    pub from: u32,
}

/// What tells one string of bytes from another, as far as handles go.
fn token_value(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rfold(0, |value, byte| value << 8 | u64::from(*byte))
}

impl Item<'_> {
    pub(crate) fn handle_value(self) -> Option<u64> {
        self.integer().or_else(|_| self.string().map(token_value)).ok()
    }
}

impl Field {
    pub(crate) fn handle(&self) -> Option<Handle> {
        if let Kind::Handle(handle) = self.kind { Some(handle) } else { None }
    }

    fn handle_value(&self, message: &[u8]) -> u64 {
        self.value(message).unwrap_or_else(|| token_value(&message[self.range()]))
    }
}

impl Speaker {
    /// Goes back to the boundary.
    pub fn rewind(&mut self) {
        self.objects.list.clone_from(&self.start.list);
        (self.objects.counter, self.objects.connection) = (self.start.counter, 0);
        (self.passed, self.connections) = (0, 0);
    }

    pub fn add_given(&mut self) {
        self.given.iter().for_each(|(resource, value)| self.objects.add(*resource, *value, None));
    }

    /// Goes to the place after `steps`.
    pub fn follow(&mut self, steps: &[Step]) {
        self.rewind();
        steps.iter().for_each(|step| self.pass(step));
    }

    /// With the reply that such a message usually has.
    pub fn pass(&mut self, step: &Step) {
        match step {
            Step::Send(send) => {
                self.pass_message(send);
                self.expect_reply(send);
            }
            Step::Connect => {
                self.connections = self.connections.saturating_add(1);
                (self.objects.connection, self.objects.counter) = (self.connections, None);
                self.add_given();
            }
            Step::Shutdown { .. } | Step::Alter(_) | Step::Advance { .. } | Step::Schedule { .. } => {}
        }
    }

    pub fn pass_message(&mut self, send: &Send) {
        self.objects.connection = send.connection;
        self.passed += 1;
        for field in &send.fields {
            match field.kind {
                Kind::Header(Role::Counter, _) => self.objects.counter = field.value(&send.bytes),
                Kind::Handle(Handle { resource, usage: Usage::Creates, .. }) => {
                    self.objects.add(resource, field.handle_value(&send.bytes), None);
                }
                Kind::Handle(Handle { resource, usage: Usage::Consumes, .. }) => {
                    self.objects.consume(resource, field.handle_value(&send.bytes), send.origin_at(field.at));
                }
                _ => {}
            }
        }
    }

    fn expect_reply(&mut self, send: &Send) {
        for held in self.form_of(send).map_or(&[][..], |form| &self.outlets[form]) {
            self.objects.add(held.resource, held.value, Some(Origin { reply: self.passed, from: Some(held.from) }));
        }
    }

    /// Takes the handles from the reply to the latest message, which was of `form`. `seen` gets each message in it.
    pub fn pass_reply(
        &mut self,
        reply: &[u8],
        form: Option<usize>,
        tree: &mut Tree,
        mut seen: impl FnMut(&Self, Range<usize>, Result<&Tree, Mismatch>),
    ) -> Vec<Held> {
        let (mut start, mut handed) = (0, Vec::new());
        while start < reply.len() {
            let rest = &reply[start..];
            let message = &rest[..self.codec.frame(rest, false).map_or(rest.len(), |size| size.clamp(1, rest.len()))];
            tree.clear();
            let decoded =
                self.codec.decode(message, &Context { from_sender: false, form, objects: &self.objects }, tree);
            for item in (0..decoded.map_or(0, |_| tree.nodes.len())).map(|index| tree.item(index)) {
                let Purpose::Handle { resource, usage: Usage::Uses | Usage::Creates } = item.purpose else { continue };
                let (value, from) = (item.handle_value().unwrap_or(0), start as u32 + item.at);
                let is_own = self.objects.live(resource).any(|object| object.value == value && object.origin.is_none());
                if !is_own && handed.len() < MAX_FIELDS {
                    self.objects.add(resource, value, Some(Origin { reply: self.passed, from: Some(from) }));
                    handed.push(Held { resource, value, from });
                }
            }
            seen(self, start..start + message.len(), decoded.map(|_| &*tree));
            start += message.len();
        }
        handed
    }

    /// After steps were moved: gives the sender's resources numbers with no gaps, and points each use at one that is
    /// there. `orphans` gets the steps that use a kind of which there is none.
    pub fn renumber(&mut self, sequence: &mut Sequence, orphans: &mut Vec<usize>) {
        orphans.clear();
        // A message that is not described may create one, whose number would then be given away.
        if sequence.sends().any(|send| send.form == 0) {
            return;
        }
        self.rewind();
        for (index, step) in sequence.steps.iter_mut().enumerate() {
            let Step::Send(send) = step else {
                self.pass(step);
                continue;
            };
            self.objects.connection = send.connection;
            let before = self.objects.list.len();
            if (0..send.fields.len()).all(|field| self.renumber_field(send, field).is_some()) {
                self.passed += 1;
                self.expect_reply(send);
            } else {
                self.objects.list.truncate(before);
                self.passed += 1;
                orphans.push(index);
            }
        }
    }

    /// `None` if it names nothing.
    fn renumber_field(&mut self, send: &mut Send, index: usize) -> Option<()> {
        let field = send.fields[index];
        let Some(Handle { resource, usage, format: Some(format) }) = field.handle() else { return Some(()) };
        let old = field.handle_value(&send.bytes);
        if send.origin_at(field.at).is_some() || (usage == Usage::MayUse && old == 0) {
            return Some(());
        }
        let objects = &mut self.objects;
        let value = if usage == Usage::Creates {
            let value = objects.fresh(resource);
            objects.add(resource, value, None);
            objects.list.last_mut()?.alias = old;
            value
        } else {
            let named = objects.here().rfind(|object| object.alias == old && objects.is_a(object.resource, resource));
            match named.or_else(|| objects.live(resource).rfind(|object| object.origin.is_none())) {
                Some(object) => object.value,
                None if !objects.is_numbered(resource) => old,
                None if usage == Usage::MayUse => 0,
                None => return None,
            }
        };
        if usage == Usage::Consumes {
            objects.consume(resource, value, None);
        }
        if value != old && send.rewrite(index, &format.encode(value)) {
            send.settle();
        }
        Some(())
    }
}

impl Send {
    fn origin_at(&self, at: u32) -> Option<Origin> {
        let reference = self.references.iter().find(|reference| reference.to == at)?;
        Some(Origin { reply: reference.reply, from: Some(reference.from) })
    }
}
