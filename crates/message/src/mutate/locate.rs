//! Tracing a value that the receiver compared back to the places in a sequence that may have supplied it.

use std::hash::Hash;
use std::ops::Range;

use super::Mutator;
use crate::edit::Owner;
use crate::field::{Kind, Length, overlap};
use crate::number::Format;
use crate::sequence::{Descriptor, Send, Sequence};

/// So many earlier messages are searched too: a value may be stored by one and compared for another.
const EARLIER_MESSAGES: usize = 8;
/// Of a message or of a descriptor's content.
const SEARCHED_BYTES: usize = 8192;
/// So many bytes of a keyword may be right already.
const CHANCE_MATCHES: usize = 3;
const MOST_MATCHES: usize = 64;
/// A size that is compared may leave out a header of up to this many bytes.
const LONGEST_HEADER: u64 = 32;

/// The receiver has one value, and would have gone another way with the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wish {
    /// Both are `width` bytes wide.
    Integer { found: u64, wanted: u64, width: u8 },
    /// C strings come without their NULs.
    Bytes { found: Box<[u8]>, wanted: Box<[u8]>, are_c_strings: bool },
}

/// A place that may have supplied a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    pub step: usize,
    /// How unlikely it is that the value is there by chance.
    pub evidence: u32,
    pub(super) range: Range<usize>,
    pub(super) coding: Coding,
    /// The bytes after `range` in its message.
    pub(super) after: usize,
    /// Its message is not the one that was being handled.
    is_earlier: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coding {
    Number(Format),
    Hexadecimal,
    /// Bytes, which give way to others of any length,
    Replaced,
    /// or are written over in an array of fixed size.
    Overwritten,
    /// The value is the size of the range, give or take a constant.
    Size(Owner),
    DescriptorSize(usize),
    /// The bytes of a descriptor's content, in this order if they are an integer.
    Content {
        descriptor: usize,
        format: Option<Format>,
    },
}

impl Spot {
    /// Equal for the same place in two messages.
    pub fn place(&self) -> impl Hash {
        (
            self.range.start,
            self.after,
            self.is_earlier,
            std::mem::discriminant(&self.coding),
            matches!(self.coding, Coding::Number(format) if format.is_big_endian()),
        )
    }

    /// Whether the value is written in the message, and is not the size of something.
    pub fn is_in_place(&self) -> bool {
        matches!(self.coding, Coding::Number(_) | Coding::Hexadecimal | Coding::Overwritten)
    }

    /// Whether it is where `other` was in its own message, or just after that.
    fn is_like(&self, other: &Self) -> bool {
        let is_there = (other.range.start..=other.range.end + CHANCE_MATCHES).contains(&self.range.start)
            || self.after == other.after;
        // A field seems as wide as the values that were compared.
        let are_alike = match (self.coding, other.coding) {
            (Coding::Number(one), Coding::Number(other)) => one.is_fixed() == other.is_fixed(),
            (one, other) => one == other,
        };
        are_alike && (is_there || self.range.end == other.range.end)
    }
}

/// The fewest bytes that hold both values, with zeros or the sign in the rest of `width`.
pub(super) fn narrowest(values: [u64; 2], width: u8) -> usize {
    let signed = |value: u64, bytes: usize| (value << (64 - 8 * bytes)).cast_signed() >> (64 - 8 * bytes);
    let holds = |bytes: &usize| {
        values.iter().all(|&value| value >> (8 * bytes) == 0)
            || values.iter().all(|&value| signed(value, *bytes) == signed(value, width.into()))
    };
    [1, 2, 4].into_iter().filter(|&bytes| bytes < width.into()).find(holds).unwrap_or(width.into())
}

fn matches<'a>(bytes: &'a [u8], pattern: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    let windows = bytes[..bytes.len().min(SEARCHED_BYTES)].windows(pattern.len().max(1)).enumerate();
    let starts = windows.filter(move |(_, window)| window.first() == pattern.first() && *window == pattern);
    starts.map(|(start, _)| start..start + pattern.len()).take(MOST_MATCHES)
}

/// Zeros and `0xff` are everywhere.
fn evidence_of(pattern: &[u8]) -> u32 {
    pattern
        .iter()
        .map(|byte| {
            if matches!(byte, 0 | 0xff) {
                1
            } else if *byte < 4 {
                4
            } else {
                8
            }
        })
        .sum::<u32>()
        .min(64)
}

struct Search<'a> {
    send: &'a Send,
    found: Vec<(Range<usize>, Coding, u32)>,
}

impl Mutator {
    /// The places for `wish` when `sent` messages had been sent, the likeliest first.
    pub fn locate(&self, sequence: &Sequence, sent: usize, wish: &Wish) -> Vec<Spot> {
        self.search(sequence, sent.saturating_sub(EARLIER_MESSAGES + 1)..sent, wish)
    }

    /// The same in the last of those messages, where a value was found before.
    pub fn locate_like(&self, sequence: &Sequence, sent: usize, wish: &Wish, before: &Spot) -> Vec<Spot> {
        let mut spots = self.search(sequence, sent.saturating_sub(1)..sent, wish);
        spots.retain(|spot| spot.is_like(before));
        spots
    }

    fn search(&self, sequence: &Sequence, messages: Range<usize>, wish: &Wish) -> Vec<Spot> {
        let steps = sequence.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.send()?)));
        let mut spots = Vec::new();
        for (number, (step, send)) in steps.enumerate().take(messages.end).skip(messages.start) {
            let mut search = Search { send, found: Vec::new() };
            match *wish {
                Wish::Integer { found, wanted, width } => self.search_integer(&mut search, found, wanted, width),
                Wish::Bytes { ref found, ref wanted, are_c_strings } => {
                    search.bytes(found, wanted.len(), are_c_strings)
                }
            }
            let is_current = number + 1 == messages.end;
            for (range, coding, evidence) in
                search.found.into_iter().filter(|&(.., evidence)| is_current || evidence >= 8)
            {
                let (evidence, after) =
                    (if is_current { evidence + 6 } else { evidence }, send.bytes.len().saturating_sub(range.end));
                spots.push(Spot { step, evidence, range, coding, after, is_earlier: !is_current });
            }
        }
        spots.sort_by_key(|spot| std::cmp::Reverse((spot.evidence, spot.step)));
        spots
    }

    fn search_integer(&self, search: &mut Search, found: u64, wanted: u64, width: u8) {
        let (send, least) = (search.send, narrowest([found, wanted], width));
        let usual = self.protocol.is_big_endian();
        for is_big in [usual, !usual].into_iter().take(if least == 1 { 1 } else { 2 }) {
            let format = Format::fixed(least, is_big);
            let pattern = format.encode(found & format.max());
            for range in matches(&send.bytes, &pattern) {
                // The rest of a wider field bears it out.
                let is_wider = |bytes: &usize| {
                    let start = if is_big { range.end.checked_sub(*bytes) } else { Some(range.start) };
                    let wider = Format::fixed(*bytes, is_big);
                    start
                        .and_then(|start| wider.read(&send.bytes[start..]))
                        .is_some_and(|(value, _)| value == found & wider.max())
                };
                let wider = [2, 4, 8]
                    .into_iter()
                    .filter(|&bytes| bytes > least && bytes <= width.into())
                    .filter(is_wider)
                    .count();
                let is_aligned = range.start % least == 0;
                let evidence =
                    evidence_of(&pattern) + 2 * wider as u32 + u32::from(is_aligned) + u32::from(is_big == usual);
                search.add(range, Coding::Number(format), evidence);
            }
            search.contents(&pattern, Some(format));
        }
        // Unless the message is known to have them, a varint is taken for one only if it is not a mere byte.
        for format in [Format::Leb128, Format::Bincode].into_iter().filter(|_| least > 1) {
            let pattern = format.encode(found);
            if pattern.len() > 1 || self.recorded.varint_rarity < 8 {
                matches(&send.bytes, &pattern)
                    .for_each(|range| search.add(range, Coding::Number(format), evidence_of(&pattern)));
            }
        }
        search.digits(&Format::Decimal.encode(found), Coding::Number(Format::Decimal), u8::is_ascii_digit);
        search.digits(format!("{found:x}").as_bytes(), Coding::Hexadecimal, u8::is_ascii_hexdigit);
        self.search_sizes(search, found, wanted);
    }

    fn search_sizes(&self, search: &mut Search, found: u64, wanted: u64) {
        let send = search.send;
        for (index, descriptor) in send.descriptors.iter().enumerate() {
            if matches!(descriptor, Descriptor::Memfd { size, .. } | Descriptor::File { size, .. } if *size == found) {
                search.found.push((0..0, Coding::DescriptorSize(index), 16));
            }
        }
        if wanted > super::LONGEST_MESSAGE as u64 {
            return;
        }
        let spans = send.lengths().filter(|(_, length)| !length.frame).map(|(index, _)| Owner::Span(index));
        for owner in spans.chain([Owner::Body]) {
            let content = send.content(owner, &self.protocol.framing);
            let is_counted = match owner {
                Owner::Span(index) => send.fields[index].value(&send.bytes) == Some(found),
                Owner::Body => {
                    found == send.bytes.len() as u64 || send.frame().is_some_and(|(_, frame)| frame.counted() == found)
                }
            };
            if is_counted || found == content.len() as u64 {
                search.found.push((content, Coding::Size(owner), 12));
            } else if owner == Owner::Body && (1..=LONGEST_HEADER).contains(&(content.len() as u64).wrapping_sub(found))
            {
                search.found.push((content, Coding::Size(owner), 2));
            }
        }
        // A comparison of strings begins with their lengths.
        let words = send.bytes[..send.bytes.len().min(SEARCHED_BYTES)].split(|&byte| !super::strings::is_in_word(byte));
        let ranges = words.scan(0, |start, word| Some(std::mem::replace(start, *start + word.len() + 1)..*start - 1));
        for range in ranges.filter(|range| range.len() as u64 == found && found > 1 && send.is_plain(range)).take(4) {
            search.found.push((range.clone(), Coding::Size(super::strings::owner_of(send, &range)), 8));
        }
    }
}

impl Search<'_> {
    /// A length within the message may have been inferred wrongly, so it can be written over. The frame cannot.
    fn add(&mut self, range: Range<usize>, coding: Coding, evidence: u32) {
        let mut fields = self.send.fields.iter().filter(|field| overlap(&field.range(), &range));
        let keeps_size = matches!(coding, Coding::Number(format) if format.is_fixed()) || coding == Coding::Overwritten;
        if fields.all(|field| {
            keeps_size
                && matches!(field.kind, Kind::Header(..) | Kind::Handle(_) | Kind::Length(Length { frame: false, .. }))
        }) {
            self.found.push((range, coding, evidence));
        }
    }

    fn digits(&mut self, digits: &[u8], coding: Coding, is_digit: fn(&u8) -> bool) {
        let bytes = &self.send.bytes;
        for mut range in matches(bytes, digits) {
            range.start -= bytes[..range.start].iter().rev().take_while(|byte| **byte == b'0').count();
            if !bytes[..range.start].last().is_some_and(is_digit) && !bytes.get(range.end).is_some_and(is_digit) {
                self.add(range, coding, 4 + 6 * digits.len() as u32 - u32::from(coding == Coding::Hexadecimal));
            }
        }
    }

    fn contents(&mut self, pattern: &[u8], format: Option<Format>) {
        for (descriptor, content) in
            self.send.descriptors.iter().enumerate().filter_map(|(at, one)| Some((at, one.content()?)))
        {
            let found = matches(content, pattern)
                .take(8)
                .map(|range| (range, Coding::Content { descriptor, format }, evidence_of(pattern)));
            self.found.extend(found);
        }
    }

    /// What was compared may run past the end of the field, or be a copy in another letter case.
    fn bytes(&mut self, found: &[u8], wanted: usize, are_c_strings: bool) {
        let bytes = &self.send.bytes[..self.send.bytes.len().min(SEARCHED_BYTES)];
        let shared = |start: usize| {
            bytes[start..].iter().zip(found).take_while(|(one, other)| one.eq_ignore_ascii_case(other)).count()
        };
        let least = if are_c_strings { found.len() } else { found.len().min(2) }.max(1);
        let ranges = Vec::from_iter(
            (0..bytes.len())
                .map(|start| start..start + shared(start))
                .filter(|range| range.len() >= least)
                .take(MOST_MATCHES),
        );
        for range in ranges {
            let evidence = evidence_of(&bytes[range.clone()]);
            if range.len() != wanted {
                self.add(range.clone(), Coding::Replaced, evidence + 1);
            }
            let has_terminator = are_c_strings && range.len() != wanted;
            let end = range.start + wanted + usize::from(has_terminator);
            if end <= bytes.len() + usize::from(has_terminator) {
                self.add(range.start..end.min(bytes.len()), Coding::Overwritten, evidence);
            }
        }
        self.contents(found, None);
    }
}
