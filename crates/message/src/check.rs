//! What must hold of a sequence for the rest of the crate to rely on it. Every file is checked as it is read.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::field::{Field, Kind};
use crate::sequence::{Send, Sequence, Step};

pub const MAX_STEPS: usize = 4096;
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Of messages and descriptor content together.
pub const MAX_SEQUENCE_BYTES: usize = 16 << 20;
/// The kernel's `SCM_MAX_FD`.
pub(crate) const MAX_DESCRIPTORS: usize = 253;
/// In one message, and as many references.
pub(crate) const MAX_FIELDS: usize = 256;
/// A connection's number is one byte.
pub(crate) const MAX_CONNECTS: usize = 255;

pub(crate) fn at_most(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count > limit { Err(format!("{count} {what}, and the limit is {limit}")) } else { Ok(()) }
}

/// Decodes a list, and refuses one that is longer than any in a sequence before it is built: a step is one byte in a
/// file, and a hundred in memory.
pub(crate) fn short_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct Short<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Short<T> {
        type Value = Vec<T>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            write!(out, "a list of about {MAX_STEPS} items at most")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            let count = items.size_hint().unwrap_or(usize::MAX);
            // There is one reply more than there are messages.
            if count > MAX_STEPS + 1 {
                return Err(de::Error::invalid_length(count, &self));
            }
            std::iter::from_fn(|| items.next_element().transpose()).collect()
        }
    }

    input.deserialize_seq(Short(PhantomData))
}

impl Sequence {
    pub(crate) fn check(&self) -> Result<(), String> {
        at_most(self.steps.len(), MAX_STEPS, "steps")?;
        at_most(self.size(), MAX_SEQUENCE_BYTES, "bytes in one sequence")?;
        at_most(self.steps.iter().filter(|step| **step == Step::Connect).count(), MAX_CONNECTS, "connects")?;
        self.sends().enumerate().try_for_each(|(earlier, send)| {
            send.check(earlier).map_err(|fault| format!("{fault}, in message {}", earlier + 1))
        })
    }
}

impl Send {
    /// `earlier` is the number of messages before this one.
    pub(crate) fn check(&self, earlier: usize) -> Result<(), String> {
        at_most(self.bytes.len(), MAX_MESSAGE_BYTES, "bytes")?;
        at_most(self.descriptors.len(), MAX_DESCRIPTORS, "descriptors")?;
        at_most(self.fields.len(), MAX_FIELDS, "fields")?;
        at_most(self.references.len(), MAX_FIELDS, "references")?;
        let mut free = 0;
        for field in &self.fields {
            if field.range().start < free || !self.is_sound(field) {
                return Err(format!("a field that does not fit at byte {}", field.at));
            }
            free = field.range().end;
        }
        free = 0;
        for reference in &self.references {
            let target = reference.target();
            if reference.reply as usize > earlier {
                return Err(format!("a copy from reply {}, but the latest is reply {earlier}", reference.reply));
            }
            if target.start < free || target.is_empty() || !self.is_edge(target.start) || target.end > self.bytes.len()
            {
                return Err(format!("a copy of {} bytes that does not fit at byte {}", reference.width, reference.to));
            }
            free = target.end;
        }
        Ok(())
    }

    fn is_sound(&self, field: &Field) -> bool {
        let Some(bytes) = self.bytes.get(field.range()) else { return false };
        match field.kind {
            Kind::Padding(multiple) => multiple > 0 && bytes.iter().all(|byte| *byte == 0),
            Kind::Header(_, format) => format.is_fixed() && bytes.len() == format.width(),
            Kind::Handle(handle) => {
                handle.format.is_none_or(|format| !format.is_fixed() || bytes.len() == format.width())
            }
            Kind::Length(length) => {
                let span = length.span();
                field.value(&self.bytes).is_some()
                    && span.start <= span.end
                    && self.is_edge(span.start)
                    && self.is_edge(span.end)
                    && (!length.frame || span.end == self.bytes.len())
            }
        }
    }

    /// Whether `place` is in the message, and not in the middle of a field.
    fn is_edge(&self, place: usize) -> bool {
        place <= self.bytes.len()
            && !self.fields.iter().any(|field| field.range().start < place && place < field.range().end)
    }
}
