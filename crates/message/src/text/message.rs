//! Reading the text of one message: bytes, fields, spans, references and descriptors.

use std::sync::Arc;

use super::tokens::{Parsed, Tokens};
use super::typed::Scribe;
use crate::check::{MAX_DESCRIPTORS, MAX_FIELDS, MAX_MESSAGE_BYTES, MAX_SEQUENCE_BYTES, at_most};
use crate::field::{Field, Kind, Length, Role};
use crate::number::Format;
use crate::sequence::{Descriptor, Reference, Send};

/// All that follows the word `send`.
pub(super) fn send(tokens: &mut Tokens, mut scribe: Option<&mut Scribe>) -> Parsed<Send> {
    let mut draft = Draft { send: Send::new(Vec::new()), spans: Vec::new(), lengths: Vec::new() };
    let no_wait = tokens.take("no-wait");
    draft.send.connection = tokens.number_after("on")?;
    draft.send.wait = !(no_wait || tokens.take("no-wait"));
    let is_raw = tokens.take("raw");
    if let Some(scribe) = scribe.as_mut().filter(|_| !is_raw) {
        if let Some(form) = scribe.form_before(tokens) {
            return scribe.read(tokens, form, &mut draft.send).map(|()| draft.send);
        }
        if tokens.is_word_before(b'{') {
            return Err(tokens.expected("the name of a message of the protocol, or `raw`"));
        }
    }
    loop {
        let place = tokens.place();
        if !draft.item(tokens)? {
            let mut send = draft.finish(tokens)?;
            scribe.into_iter().for_each(|scribe| scribe.speaker.adopt(&mut send, &mut scribe.tree));
            return Ok(send);
        }
        draft.check().map_err(|fault| tokens.error_at(place, format!("this makes a message with {fault}")))?;
    }
}

struct Draft {
    send: Send,
    spans: Vec<Span>,
    /// For each length, the name of its span and its own place in the text.
    lengths: Vec<(String, usize)>,
}

struct Span {
    name: String,
    /// In the text.
    place: usize,
    start: usize,
    end: Option<usize>,
}

impl Draft {
    fn check(&self) -> Result<(), String> {
        at_most(self.send.bytes.len(), MAX_MESSAGE_BYTES, "bytes")?;
        at_most(self.send.fields.len().max(self.spans.len()), MAX_FIELDS, "fields or spans")?;
        at_most(self.send.references.len(), MAX_FIELDS, "copies")?;
        at_most(self.send.descriptors.len(), MAX_DESCRIPTORS, "descriptors")?;
        at_most(self.send.size(), MAX_SEQUENCE_BYTES, "bytes of content")
    }

    /// Whether there was one.
    fn item(&mut self, tokens: &mut Tokens) -> Parsed<bool> {
        let place = tokens.place();
        if tokens.is_word_before(b'{') {
            let name = tokens.name()?;
            tokens.require("{")?;
            if self.spans.iter().any(|span| span.name == name) {
                return Err(tokens.error_at(
                    place,
                    format!("expected a new name, but this message has a span `{name:.40}` already"),
                ));
            }
            self.spans.push(Span { name, place, start: self.send.bytes.len(), end: None });
        } else if tokens.take("}") {
            self.close(tokens, place, None)?;
        } else if tokens.take("descriptor") {
            self.send.descriptors.push(descriptor(tokens)?);
        } else if !plain(tokens, &mut self.send.bytes)? {
            if !tokens.is_word_before(b'(') {
                return Ok(false);
            }
            self.call(tokens)?;
        }
        Ok(true)
    }

    fn close(&mut self, tokens: &Tokens, place: usize, name: Option<String>) -> Parsed<()> {
        let is_meant = |span: &&mut Span| span.end.is_none() && name.as_ref().is_none_or(|name| *name == span.name);
        let span = self.spans.iter_mut().rfind(is_meant);
        span.ok_or_else(|| tokens.error_at(place, "expected an open span for this to close".into()))?.end =
            Some(self.send.bytes.len());
        Ok(())
    }

    fn call(&mut self, tokens: &mut Tokens) -> Parsed<()> {
        let (place, at) = (tokens.place(), self.send.bytes.len());
        let word = tokens.keyword(["type", "counter", "descriptor-count", "frame", "length", "pad", "copy", "end"])?;
        tokens.require("(")?;
        if let Some((_, role)) = Role::NAMES.into_iter().find(|(name, _)| *name == word) {
            let format =
                tokens.one_of(&Format::NAMES.into_iter().filter(|(_, one)| one.is_fixed()).collect::<Vec<_>>())?;
            tokens.require(",")?;
            self.push(Kind::Header(role, format), &format.encode(tokens.number_up_to(format.max())?));
        } else if word == "pad" {
            let multiple = tokens.number::<u8>()?.max(1);
            self.push(Kind::Padding(multiple), &vec![0; at.next_multiple_of(multiple.into()) - at]);
        } else if word == "copy" {
            let mut numbers = [0; 3];
            for (number, name) in numbers.iter_mut().zip(["reply", "at", "width"]) {
                tokens.require(name)?;
                *number = tokens.number()?;
                tokens.take(",");
            }
            let [reply, from, width] = numbers;
            self.send.references.push(Reference { reply, from, to: at as u32, width });
        } else if word == "end" {
            let name = tokens.name()?;
            self.close(tokens, place, Some(name))?;
        } else {
            let format = tokens.format()?;
            tokens.require(",")?;
            self.lengths.push((tokens.name()?, place));
            let pinned = tokens.take(",");
            let value = if pinned { tokens.number_up_to(format.max())? } else { 0 };
            self.push(
                Kind::Length(Length { pinned, ..Length::new(format, 0..0, word == "frame") }),
                &format.encode(value),
            );
        }
        tokens.require(")")
    }

    fn push(&mut self, kind: Kind, bytes: &[u8]) {
        self.send.fields.push(Field::new(self.send.bytes.len(), bytes.len(), kind));
        self.send.bytes.extend_from_slice(bytes);
    }

    /// Ties each length to its span, and derives it.
    fn finish(mut self, tokens: &Tokens) -> Parsed<Send> {
        if let Some(open) = self.spans.iter().find(|span| span.end.is_none()) {
            let is_cut_short =
                !tokens.is_at_end() && !super::STEPS.iter().any(|step| tokens.word().eq_ignore_ascii_case(step));
            return Err(if is_cut_short {
                tokens.expected("pairs of hex digits, a string, a field or `}`")
            } else {
                tokens.error_at(open.place, format!("expected a `}}` to close the span `{:.40}`", open.name))
            });
        }
        let size = self.send.bytes.len();
        let lengths = self
            .send
            .fields
            .iter_mut()
            .filter_map(|field| if let Kind::Length(length) = &mut field.kind { Some(length) } else { None });
        let mut was_pinned = Vec::new();
        for (length, (name, place)) in lengths.zip(&self.lengths) {
            let span = self.spans.iter().find(|span| span.name == *name);
            let span = span
                .ok_or_else(|| tokens.error_at(*place, format!("expected a span `{name:.40}{{ }}` in this message")))?;
            (length.start, length.end) = (span.start as u32, span.end.unwrap_or(size) as u32);
            if length.frame && length.end as usize != size {
                let message = format!(
                    "expected the span `{name:.40}` of a frame to end the message; for one that does not, write `length`"
                );
                return Err(tokens.error_at(*place, message));
            }
            was_pinned.push(length.pinned);
        }
        if let Some(reference) = self.send.references.iter().find(|reference| reference.target().end > size) {
            let message = format!("expected {} bytes after the `copy`, for it to replace", reference.width);
            return Err(tokens.error_at(tokens.place(), message));
        }
        self.send.settle();
        for (((_, length), was_pinned), (_, place)) in self.send.lengths().zip(was_pinned).zip(&self.lengths) {
            if length.pinned && !was_pinned {
                let (name, count) = (length.format.name(), length.counted());
                return Err(tokens.error_at(
                    *place,
                    format!("a {name} cannot count {count} bytes; expected a wider format, or a value"),
                ));
            }
        }
        Ok(self.send)
    }
}

/// Appends hex digits, a string, a run or an integer, and says whether there was one.
pub(super) fn plain(tokens: &mut Tokens, out: &mut Vec<u8>) -> Parsed<bool> {
    if tokens.take_bytes(out)? {
        return Ok(true);
    }
    if let Some(format) = tokens.take_any(&Format::NAMES) {
        tokens.require("(")?;
        out.extend_from_slice(&format.encode(tokens.number_up_to(format.max())?));
    } else if tokens.take("repeat") {
        tokens.require("(")?;
        let mut unit = Vec::new();
        while tokens.take_bytes(&mut unit)? {}
        tokens.require(",")?;
        let most = MAX_SEQUENCE_BYTES.saturating_sub(out.len()) / unit.len().max(1);
        out.extend(unit.repeat(tokens.number_up_to(most as u64)? as usize));
    } else {
        return Ok(false);
    }
    tokens.require(")").map(|()| true)
}

pub(super) fn descriptor(tokens: &mut Tokens) -> Parsed<Descriptor> {
    let content = Arc::default();
    let kinds = ["memfd", "file", "pipe-reader", "pipe-writer", "socket", "eventfd", "null", "received"];
    let mut descriptor = match tokens.keyword(kinds)? {
        "memfd" => Descriptor::Memfd { size: size(tokens)?, seals: tokens.number_after("seals")?, content },
        "file" => Descriptor::File { size: size(tokens)?, writable: tokens.take("writable"), content },
        "pipe-reader" => Descriptor::PipeReader { content },
        "pipe-writer" => Descriptor::PipeWriter,
        "socket" => Descriptor::Socket { content },
        "eventfd" => Descriptor::EventFd,
        "null" => Descriptor::Null,
        _ => Descriptor::Received { index: tokens.number()? },
    };
    if let Some(content) = descriptor.content_mut().filter(|_| tokens.take("content")) {
        let mut bytes = Vec::new();
        tokens.require("{")?;
        while plain(tokens, &mut bytes)? {}
        tokens.require("}")?;
        *content = bytes.into();
    }
    Ok(descriptor)
}

fn size(tokens: &mut Tokens) -> Parsed<u64> {
    tokens.require("size")?;
    tokens.number()
}
