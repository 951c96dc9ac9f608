//! Changing the size of a part of a message, so that its lengths, padding and references stay right.

use std::ops::Range;

use crate::field::{Field, Kind, Length, is_printable, overlap};
use crate::framing::Framing;
use crate::sequence::Send;

/// What changed bytes belong to. It decides which spans take in bytes that are inserted at their very edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    /// The message as a whole.
    Body,
    /// The span of the length with this index.
    Span(usize),
}

/// A length that changes width changes the lengths around it. Real formats come to rest in two or three passes.
const SETTLING_PASSES: usize = 8;

impl Send {
    /// The bytes of `owner` that may come and go: not the header, nor what ends the message or a C string.
    pub(crate) fn content(&self, owner: Owner, framing: &Framing) -> Range<usize> {
        if let Owner::Span(index) = owner {
            let span = self.fields[index].length().map_or(0..0, Length::span);
            let is_c_string = matches!(self.bytes[span.clone()], [.., last, 0] if is_printable(last));
            return span.start..span.end - usize::from(is_c_string);
        }
        let header_ends = self.fields.iter().filter_map(|field| match field.kind {
            Kind::Length(length) if length.frame => Some(field.range().end.max(length.start as usize)),
            Kind::Header(..) => Some(field.range().end),
            _ => None,
        });
        let start = header_ends.max().unwrap_or(0);
        start..start.max(self.bytes.len() - framing.terminator(&self.bytes))
    }

    /// Replaces `range`, which lies within its owner. Fields and references that it touches are forgotten.
    pub(crate) fn replace(&mut self, range: Range<usize>, with: &[u8], owner: Owner) {
        let owner = match owner {
            Owner::Body => None,
            Owner::Span(index) => Some(self.fields[index]),
        };
        self.fields.retain(|field| !overlap(&field.range(), &range));
        let following = self.fields.partition_point(|field| (field.at as usize) < range.end);
        let holds = |length: &Length| match &owner {
            Some(owner) => encloses(length, owner),
            None => length.frame && length.start as usize <= range.start,
        };
        self.splice(range.clone(), with, following, holds);
        self.settle();
    }

    /// Derives every length that is not pinned, and all padding. A length that cannot count its span is pinned.
    pub(crate) fn settle(&mut self) {
        for _ in 0..SETTLING_PASSES {
            let mut moved = false;
            for index in 0..self.fields.len() {
                let field = self.fields[index];
                moved |= match &mut self.fields[index].kind {
                    Kind::Length(length) if !length.pinned => {
                        length.pinned = length.counted() > length.format.max();
                        let (format, value) = (length.format, field.derived(length));
                        if format.is_fixed() {
                            format.write(value, &mut self.bytes[field.range()]);
                            continue;
                        }
                        self.rewrite(index, &format.encode(value))
                    }
                    Kind::Padding(multiple) => {
                        let width = field.at.next_multiple_of((*multiple).into()) - field.at;
                        self.rewrite(index, &[0; 256][..width as usize])
                    }
                    _ => false,
                };
            }
            if !moved {
                return;
            }
        }
    }

    /// Gives a length a value of its own, or with `None` lets it follow its span again.
    pub(crate) fn pin(&mut self, index: usize, value: Option<u64>) {
        let Kind::Length(length) = &mut self.fields[index].kind else { return };
        length.pinned = value.is_some();
        let encoded = length.format.encode(value.unwrap_or(length.counted()));
        if self.rewrite(index, &encoded) || value.is_none() {
            self.settle();
        }
    }

    /// Replaces the bytes of a field, and says whether its width changed.
    pub(crate) fn rewrite(&mut self, index: usize, with: &[u8]) -> bool {
        let range = self.fields[index].range();
        if range.len() == with.len() {
            self.bytes[range].copy_from_slice(with);
            return false;
        }
        self.splice(range, with, index + 1, |_| false);
        self.fields[index].width = with.len() as u8;
        true
    }

    /// Moves the fields from index `following` on. Spans that `holds` take in the new bytes wherever those lie.
    pub(crate) fn splice(
        &mut self,
        range: Range<usize>,
        with: &[u8],
        following: usize,
        holds: impl Fn(&Length) -> bool,
    ) {
        let (old_size, new_end) = (self.bytes.len(), range.start + with.len());
        let size = old_size - range.len() + with.len();
        self.bytes.resize(size.max(old_size), 0);
        self.bytes.copy_within(range.end..old_size, new_end);
        self.bytes.truncate(size);
        self.bytes[range.start..new_end].copy_from_slice(with);

        let (start, end) = (range.start as u32, range.end as u32);
        let moved = |place: u32| if place >= end { place - end + new_end as u32 } else { place.min(start) };
        for (index, field) in self.fields.iter_mut().enumerate() {
            let own_end = field.range().end;
            if index >= following {
                field.at = moved(field.at);
            }
            let Kind::Length(length) = &mut field.kind else { continue };
            // An empty string stays with its length when bytes are put right after it.
            let is_before = length.end <= start && (length.start < end || own_end == length.start as usize);
            if holds(length) {
                length.end = moved(length.end);
            } else if !is_before {
                (length.start, length.end) = (moved(length.start), moved(length.end));
            }
            if length.frame {
                length.end = size as u32;
            }
        }
        self.references.retain_mut(|reference| {
            let survives = !overlap(&reference.target(), &range);
            reference.to = moved(reference.to);
            survives
        });
    }

    /// Moves the bytes from `at` on, and their references, to `rest`. Neither part has fields afterwards.
    pub(crate) fn split(&mut self, at: usize, rest: &mut Self) {
        self.fields.clear();
        rest.clone_from(self);
        rest.descriptors.clear();
        rest.replace(0..at, &[], Owner::Body);
        self.replace(at..self.bytes.len(), &[], Owner::Body);
    }
}

/// Whether `outer` counts the span of `inner`.
fn encloses(outer: &Length, inner: &Field) -> bool {
    let Some(span) = inner.length() else { return false };
    let covers = outer.start <= span.start && span.end <= outer.end;
    // An empty span at the edge of another is its neighbour, unless its length is inside too.
    let is_neighbour = span.counted() == 0 && outer.start > inner.at && !outer.frame && outer != span;
    covers && !is_neighbour
}
