//! Writing a message, and marking its fields on the way, so that changes to its bytes keep it framed.

use std::ops::Range;

use super::tree::Origin;
use super::{Item, Mismatch, Objects, Purpose, Usage, Value};
use crate::check::{MAX_DESCRIPTORS, MAX_FIELDS};
use crate::field::{Field, Handle, Kind, Length, Role};
use crate::number::Format;
use crate::sequence::{Reference, Send};

pub struct Wire<'a> {
    pub(crate) send: &'a mut Send,
    pub(crate) objects: &'a Objects,
    /// Where the counts, checksums and other derived integers are that no field marks.
    pub(crate) derived: &'a mut Vec<(usize, Format)>,
    /// How many handles this message has numbered.
    pub(crate) created: u64,
    /// Whether an integer of varying width has grown, and so moved the padding after it.
    pub(crate) has_moved: bool,
}

/// The place of an integer whose value is not known yet.
#[derive(Clone, Copy, Debug)]
pub struct Reserved {
    pub at: usize,
    pub format: Format,
}

impl Wire<'_> {
    pub fn position(&self) -> usize {
        self.send.bytes.len()
    }

    pub fn written(&self) -> &[u8] {
        &self.send.bytes
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.send.bytes.extend_from_slice(bytes);
    }

    pub fn zeros(&mut self, count: usize) {
        self.send.bytes.resize(self.position() + count, 0);
    }

    /// A fixed format keeps the low bits of a value that is too large for it.
    pub fn integer(&mut self, format: Format, value: u64) {
        if !format.is_fixed() {
            return self.bytes(&format.encode(value));
        }
        let at = self.position();
        self.bytes(&[0; 8]);
        self.send.bytes.truncate(at + format.width());
        format.write(value, &mut self.send.bytes[at..]);
    }

    /// Zeros up to a multiple of `multiple` bytes from the start of the message.
    pub fn pad(&mut self, multiple: u8) {
        let at = self.position();
        self.zeros(at.next_multiple_of(multiple.max(1).into()) - at);
        self.mark(at, Kind::Padding(multiple.max(1)));
    }

    /// The integer that says which type of message this is.
    pub fn tag(&mut self, format: Format, value: u64) {
        self.header(Role::Type, format, value);
    }

    /// An integer of a fixed width that gets the number of descriptors once the message is whole.
    pub fn descriptor_count(&mut self, format: Format) {
        self.header(Role::DescriptorCount, format, 0);
    }

    fn header(&mut self, role: Role, format: Format, value: u64) {
        let at = self.position();
        self.integer(format, value);
        if format.is_fixed() {
            self.mark(at, Kind::Header(role, format));
        }
    }

    /// The integer of a node, which may be copied from a reply. One that is left out, or is [`Value::None`], becomes the
    /// next counter, a new handle, the newest handle of its kind, or 0.
    pub fn value(&mut self, format: Format, item: Option<Item>, purpose: Purpose) -> Result<(), Mismatch> {
        let given = item.filter(|item| item.value != Value::None || item.label != 0).map(Item::integer).transpose()?;
        let is_negative = |value: u64| value | format.max() >> 1 == u64::MAX;
        if let Some((item, _)) = item.zip(given).filter(|(_, value)| *value > format.max() && !is_negative(*value)) {
            return Err(item.mismatch("a number that fits the field"));
        }
        let (usual, origin) = self.choose(item, given.is_some(), purpose)?;
        let (at, value) = (self.position(), given.unwrap_or(usual));
        match purpose {
            Purpose::Counter { .. } => self.header(Role::Counter, format, value),
            _ => self.integer(format, value),
        }
        self.note(at, Some(format), purpose, origin);
        Ok(())
    }

    /// The same for a string of `width` bytes.
    pub fn token(&mut self, width: usize, item: Option<Item>, purpose: Purpose) -> Result<(), Mismatch> {
        // A handle is chosen as a number, whatever it is written as.
        let number = item.filter(|_| purpose != Purpose::Plain).and_then(|item| item.integer().ok());
        let given = item.filter(|item| item.value != Value::None && number.is_none()).map(Item::string).transpose()?;
        if let Some((item, _)) = item.zip(given).filter(|(_, content)| content.len() > width) {
            return Err(item.mismatch("no more bytes than the field holds"));
        }
        let (usual, origin) = self.choose(item, given.is_some() || number.is_some(), purpose)?;
        let at = self.position();
        self.bytes(given.unwrap_or(&number.unwrap_or(usual).to_le_bytes()[..width.min(8)]));
        self.zeros(at + width - self.position());
        self.note(at, None, purpose, origin);
        Ok(())
    }

    /// The value for a node that gives none, and the place in a reply that it is copied from.
    fn choose(&mut self, item: Option<Item>, is_given: bool, purpose: Purpose) -> Result<Choice, Mismatch> {
        let origin = item.and_then(|item| item.origin);
        let objects = self.objects;
        Ok(match (purpose, item.zip(origin)) {
            (_, Some((item, Origin { reply, from: None }))) => {
                let Purpose::Handle { resource, .. } = purpose else { return Err(item.mismatch("`at` and an offset")) };
                let mut held = objects.list.iter().filter(|object| objects.is_a(object.resource, resource));
                let object = held.find(|object| object.origin.is_some_and(|origin| origin.reply == reply));
                let object = object.ok_or(item.mismatch("a reply that holds such a handle, or `at` and an offset"))?;
                (object.value, object.origin)
            }
            _ if is_given || origin.is_some() => (0, origin),
            (Purpose::Counter { first }, _) => {
                (objects.counter.map_or(first.into(), |last| last.wrapping_add(1)), None)
            }
            (Purpose::Handle { resource, usage: Usage::Creates }, _) => {
                self.created += 1;
                (objects.fresh(resource).wrapping_add(self.created - 1), None)
            }
            (Purpose::Handle { resource, usage: Usage::Uses | Usage::Consumes }, _) => {
                objects.live(resource).next_back().map_or((0, None), |object| (object.value, object.origin))
            }
            _ => (0, None),
        })
    }

    fn note(&mut self, at: usize, format: Option<Format>, purpose: Purpose, origin: Option<Origin>) {
        if let Purpose::Handle { resource, usage } = purpose {
            self.mark(at, Kind::Handle(Handle { resource, usage, format }));
        }
        if let Some(Origin { reply, from: Some(from) }) = origin
            && self.send.references.len() < MAX_FIELDS
            && at < self.position()
        {
            self.send.references.push(Reference::new(reply as usize, from as usize, at..self.position()));
        }
    }

    /// Passes the descriptor of a node, and gives its index among those of the message.
    pub fn descriptor(&mut self, item: Item) -> Result<u32, Mismatch> {
        let index = self.send.descriptors.len();
        match item.value {
            Value::Descriptor(own) if index < MAX_DESCRIPTORS => {
                self.send.descriptors.extend(item.tree.descriptors.get(own as usize).cloned());
            }
            Value::Descriptor(_) | Value::None => {}
            _ => return Err(item.mismatch("`descriptor` or `none`")),
        }
        Ok(index as u32)
    }

    /// Leaves the fewest bytes that `format` takes.
    pub fn reserve(&mut self, format: Format) -> Reserved {
        let at = self.position();
        self.integer(format, 0);
        Reserved { at, format }
    }

    /// Gives a count or a checksum its value. Says by how many bytes that moved all that follows.
    pub fn derive(&mut self, reserved: Reserved, value: u64) -> usize {
        let growth = self.fill(reserved, value);
        self.derived.push((reserved.at, reserved.format));
        growth
    }

    /// Makes an integer count the bytes of `span`. `is_frame` says that the receiver finds the next message by it. Says
    /// by how many bytes that moved all that follows, or gives `None` if the format cannot count so far.
    pub fn length(&mut self, reserved: Reserved, span: Range<usize>, is_frame: bool) -> Option<usize> {
        let Reserved { at, format } = reserved;
        let length = Length::new(format, span.clone(), is_frame);
        let value = Field::new(at, format.width(), Kind::Length(length)).derived(&length);
        let growth = (value <= format.max()).then(|| self.fill(reserved, value))?;
        let moved = |place: usize| if place > at { place + growth } else { place };
        let length = Length::new(format, moved(span.start)..moved(span.end), is_frame);
        if self.send.fields.len() < MAX_FIELDS - usize::from(!is_frame) {
            self.send.mark(Field::new(at, format.width() + growth, Kind::Length(length)));
        }
        Some(growth)
    }

    fn fill(&mut self, Reserved { at, format }: Reserved, value: u64) -> usize {
        if format.is_fixed() {
            format.write(value, &mut self.send.bytes[at..at + format.width()]);
            return 0;
        }
        let encoded = format.encode(value);
        let growth = encoded.len() - 1;
        self.has_moved |= growth > 0;
        let following = self.send.fields.partition_point(|field| field.at as usize <= at);
        self.send.splice(at..at + 1, &encoded, following, |_| false);
        self.derived.iter_mut().filter(|(place, _)| *place > at).for_each(|(place, _)| *place += growth);
        growth
    }

    /// Marks the bytes from `at` on. The last place is kept for the frame.
    fn mark(&mut self, at: usize, kind: Kind) {
        let width = self.position() - at;
        if self.send.fields.len() < MAX_FIELDS - 1 && width <= u8::MAX.into() {
            self.send.fields.push(Field::new(at, width, kind));
        }
    }
}

type Choice = (u64, Option<Origin>);
