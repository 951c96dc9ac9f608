//! Finding the lengths inside a message: those of strings and blobs, and any that count it where no framing does.

use std::collections::HashMap;
use std::ops::Range;

use super::{is_inside_text, is_text, padding};
use crate::check::MAX_FIELDS;
use crate::edit::Owner;
use crate::field::{Field, Kind, Length, is_printable};
use crate::framing::Framing;
use crate::number::Format::{self, *};
use crate::protocol::Protocol;
use crate::sequence::Send;

/// Room is left for the padding of each.
const MOST_LENGTHS: usize = MAX_FIELDS / 4;
const DEEPEST_NESTING: usize = 3;
/// The search of one stretch stops after this many bytes that nothing explains.
const SEARCHED_BYTES: usize = 512;
/// How far a length may lie before the bytes that it counts.
const WIDEST_GAP: usize = 32;

pub(crate) fn mark_lengths(protocol: &Protocol, sends: &mut [Send]) {
    if matches!(protocol.framing, Framing::Delimited(_)) {
        return;
    }
    let frame = protocol.framing.rule().map(|rule| rule.slot.format);
    let mut formats = vec![U64Le, U32Le, U64Be, U32Be, U16Le, U16Be, U8, Leb128, Bincode];
    // A big-endian frame often carries a little-endian body, but not the reverse.
    let is_little = matches!(frame, Some(U16Le | U32Le | U64Le));
    formats.retain(|format| !(is_little && format.is_big_endian()) && (*format != U64Be || frame == Some(U64Be)));
    let mut marked = mark_all(sends, &formats);

    // A big-endian length may be a narrower one after a field that is zero. The more common reading wins.
    let uses = |marked: &[Send], wanted: &dyn Fn(Format) -> bool| {
        marked.iter().flat_map(Send::lengths).filter(|(_, length)| !length.frame && wanted(length.format)).count()
    };
    for wide in [U64Be, U32Be, U16Be] {
        let narrower =
            |format: Format| format.width() < wide.width() && (format.width() == 1 || format.is_big_endian());
        if (1..=uses(&marked, &narrower)).contains(&uses(&marked, &|format| format == wide)) {
            formats.retain(|format| *format != wide);
            marked = mark_all(sends, &formats);
        }
    }
    // One long string shows what the one-byte lengths of the short ones are.
    if let Some(varint) = [Leb128, Bincode].into_iter().find(|varint| uses(&marked, &|format| format == *varint) > 0) {
        formats.retain(|format| format.width() > 1 || *format == varint);
        marked = mark_all(sends, &formats);
    }
    padding::mark(&mut marked);
    sends.clone_from_slice(&marked);
}

fn mark_all(sends: &[Send], formats: &[Format]) -> Vec<Send> {
    let mut by_type: HashMap<u64, Vec<&Send>> = HashMap::new();
    sends.iter().for_each(|send| by_type.entry(send.message_type()).or_default().push(send));
    let mark = |original: &Send| {
        let peers = &by_type[&original.message_type()];
        let peers = &peers[..peers.len().min(16)];
        let body = original.content(Owner::Body, &Framing::Writes).start;
        let mut search = Search { send: original.clone(), body, formats, peers };
        search.message();
        search.send
    };
    sends.iter().map(mark).collect()
}

struct Search<'a> {
    send: Send,
    /// Where the header ends. No string holds a part of it.
    body: usize,
    formats: &'a [Format],
    /// Messages of the same type.
    peers: &'a [&'a Send],
}

/// An integer that may be a length.
#[derive(Clone, Copy)]
struct Candidate {
    at: usize,
    format: Format,
    value: usize,
    /// Where the integer itself ends.
    end: usize,
}

impl Candidate {
    /// The integer at `at`, if that many bytes follow it in `bytes`.
    fn read(bytes: &[u8], at: usize, format: Format) -> Option<Self> {
        let (value, width) = format.read(bytes.get(at..)?)?;
        let value = usize::try_from(value).ok().filter(|value| *value <= bytes.len() - at - width)?;
        Some(Self { at, format, value, end: at + width })
    }

    fn following(&self) -> Range<usize> {
        self.end..self.end + self.value
    }

    fn width(&self) -> usize {
        self.end - self.at
    }
}

impl Search<'_> {
    fn message(&mut self) {
        let size = self.send.bytes.len();
        let part = self.send.lengths().find(|(_, length)| !length.frame).map(|(_, length)| length.span());
        match (part, self.send.frame().map(|(_, frame)| frame.span())) {
            (Some(part), Some(body)) => [part, body].into_iter().for_each(|range| self.stretch(range, 0)),
            (None, Some(_)) => self.stretch(0..size, 0),
            (_, None) => {
                self.whole_message();
                self.stretch(0..size, 0);
            }
        }
    }

    fn whole_message(&mut self) {
        let size = self.send.bytes.len();
        let wide = self.formats.iter().filter(|format| format.width() > 1);
        let found = (0..16).flat_map(|at| wide.clone().map(move |format| (at, *format))).find(|(at, format)| {
            self.send.is_plain(&(*at..at + format.width()))
                && format.read(&self.send.bytes[*at..]).is_some_and(|(value, _)| value == size as u64)
        });
        if let Some((at, format)) = found {
            self.send.mark(Field::new(at, format.width(), Kind::Length(Length::new(format, 0..size, true))));
        }
    }

    fn stretch(&mut self, range: Range<usize>, depth: usize) {
        // A length that lies before a gap is taken only if no other explains the bytes that it would count.
        let mut distant = None;
        let (mut at, mut searched) = (range.start, 0);
        let is_opaque = depth > 0 && zeros(&self.send.bytes[range.clone()]) * 16 <= range.len();
        let patience = if is_opaque { 4 } else { SEARCHED_BYTES };
        while at < range.end && searched < patience && self.send.fields.len() < MOST_LENGTHS {
            let found = self.candidates(at, range.end).find_map(|candidate| self.evident(candidate, range.end));
            let Some(found) = found else {
                distant = distant.or_else(|| {
                    self.candidates(at, range.end).find_map(|candidate| self.counts_tail(candidate, range.end))
                });
                (at, searched) = (at + 1, searched + 1);
                continue;
            };
            for (candidate, span) in found {
                at = span.end;
                self.add(candidate, span, depth);
            }
            distant = distant.filter(|(_, span): &(_, Range<usize>)| span.start >= at);
        }
        if let Some((candidate, span)) = distant.filter(|(one, _)| self.send.is_plain(&(one.at..one.end))) {
            self.add(candidate, span, DEEPEST_NESTING);
        }
    }

    fn candidates(&self, at: usize, end: usize) -> impl Iterator<Item = Candidate> {
        let read = self.formats.iter().filter_map(move |format| Candidate::read(&self.send.bytes[..end], at, *format));
        read.filter(|candidate| candidate.value > 0 && self.send.is_plain(&(candidate.at..candidate.end)))
    }

    fn is_in_body(&self, span: &Range<usize>) -> bool {
        span.start >= self.body || self.send.lengths().any(|(_, part)| !part.frame && part.span().contains(&span.start))
    }

    fn add(&mut self, candidate: Candidate, span: Range<usize>, depth: usize) {
        let cuts_field =
            |edge| self.send.fields.iter().any(|field| field.range().start < edge && edge < field.range().end);
        let is_free = self.send.is_plain(&(candidate.at..candidate.end)) && self.send.fields.len() < MOST_LENGTHS;
        if !is_free || !self.is_in_body(&span) || cuts_field(span.start) || cuts_field(span.end) {
            return;
        }
        let length = Length::new(candidate.format, span.clone(), false);
        self.send.mark(Field::new(candidate.at, candidate.width(), Kind::Length(length)));
        if depth < DEEPEST_NESTING && !is_string(&self.send.bytes[span.clone()]) {
            self.stretch(span, depth + 1);
        }
    }

    /// The lengths, this one first, that it is evidence of, with their spans.
    fn evident(&self, candidate: Candidate, end: usize) -> Option<Vec<(Candidate, Range<usize>)>> {
        let bytes = &self.send.bytes[..end];
        let span = candidate.following();
        if !self.is_in_body(&span) {
            return None;
        }
        // Bytes that are mostly zeros are more often integers, after one that happens to equal their size.
        let is_data = || zeros(&bytes[span.clone()]) * 4 <= span.len() || candidate.width() >= 4 && span.len() > 8;
        let is_last = span.end == end
            && candidate.value + candidate.width() > 2
            && (is_data() || self.peers_vary())
            && self.peers_agree(candidate, 0);
        if counts_string(bytes, candidate) || is_last || counts_blob(bytes, candidate) {
            return Some(vec![(candidate, span)]);
        }
        // Two lengths, then both of their strings.
        let second = Candidate::read(bytes, candidate.end, candidate.format);
        if let Some(second) = second.filter(|second| second.end + candidate.value + second.value == end) {
            let middle = second.end + candidate.value;
            if second.value > 0
                && (is_string(&bytes[second.end..middle]) || candidate.width() > 1 && end - second.end > 8)
            {
                return Some(vec![(candidate, second.end..middle), (second, middle..end)]);
            }
        }
        let chain = [0, 1, 2, 4].into_iter().find_map(|tag| chain(bytes, candidate, tag))?;
        Some(chain.into_iter().map(|link| (link, link.following())).collect())
    }

    /// A length in a structure whose last member is the bytes that it counts.
    fn counts_tail(&self, candidate: Candidate, end: usize) -> Option<(Candidate, Range<usize>)> {
        let bytes = &self.send.bytes;
        let span = end - candidate.value..end;
        let gap = Some(span.start - candidate.end).filter(|gap| (1..=WIDEST_GAP).contains(gap))?;
        let is_whole_string =
            candidate.value >= 3 && is_string(&bytes[span.clone()]) && !is_printable(bytes[span.start - 1]);
        let is_wide = candidate.width() > 1;
        let is_no_integer = candidate.value > 8 && gap <= 8 && gap.is_multiple_of(candidate.width().min(4));
        let is_evident = (is_whole_string && (is_wide || gap <= 3))
            || (self.peers_vary() && end == bytes.len())
            || (is_wide && is_no_integer);
        (is_evident && (end < bytes.len() || self.peers_agree(candidate, gap))).then_some((candidate, span))
    }

    fn peers_vary(&self) -> bool {
        self.peers.iter().any(|peer| peer.bytes.len() != self.send.bytes.len())
    }

    /// Whether all messages of this type have this length, `gap` bytes before their tail. They are not asked if what
    /// comes before it varies in size.
    fn peers_agree(&self, candidate: Candidate, gap: usize) -> bool {
        let size = self.send.bytes.len();
        let has_lengths = self.send.lengths().any(|(_, length)| !length.frame);
        let agrees = |peer: &&Send| {
            let same = Candidate::read(&peer.bytes, candidate.at, candidate.format);
            same.is_some_and(|same| same.end + gap + same.value == peer.bytes.len())
        };
        let is_among_varints = candidate.format.width() == 1 && candidate.value > 8;
        if gap == 0 && (has_lengths || is_among_varints || candidate.following().end < size) {
            return true;
        }
        self.peers.iter().all(agrees)
    }
}

fn zeros(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == 0).count()
}

/// Text, perhaps with the NUL that ends it.
fn is_string(bytes: &[u8]) -> bool {
    let text = bytes.strip_suffix(&[0]).unwrap_or(bytes);
    !text.is_empty() && is_text(text)
}

fn counts_string(bytes: &[u8], candidate: Candidate) -> bool {
    let span = candidate.following();
    let continues = is_printable(bytes[span.end - 1]) && bytes.get(span.end).is_some_and(|next| is_printable(*next));
    // A letter in the middle of a text is no length, however well it fits.
    let is_in_text = candidate.at > 0 && bytes[candidate.at - 1..candidate.end].iter().all(|byte| is_printable(*byte));
    let is_likely = match candidate.width() {
        1 => candidate.value >= 2 && !is_in_text && (!continues || candidate.value >= 6 && candidate.value < 32),
        _ => !continues || candidate.value >= 3,
    };
    is_likely && is_string(&bytes[span])
}

/// A wide length before bytes that are no run of small integers, or that begin with a counted string.
fn counts_blob(bytes: &[u8], candidate: Candidate) -> bool {
    let span = candidate.following();
    let blob = &bytes[span.clone()];
    let is_dense = || zeros(blob) * 16 <= blob.len() && !is_text(blob) && !is_inside_text(bytes, span.end);
    let inner = Candidate::read(&bytes[..span.end], span.start, candidate.format);
    let holds_strings = inner.is_some_and(|inner| {
        inner.value > 0 && counts_string(&bytes[..span.end], inner) && chain(&bytes[..span.end], inner, 0).is_some()
    });
    // In random data, two bytes often count some stretch of it.
    let is_small = candidate.value < 1 << (4 * candidate.width().min(4));
    candidate.format.width() > 1 && candidate.value >= 8 && (is_small && is_dense() || holds_strings)
}

/// Counted values, `tag` bytes apart, that end exactly where `bytes` do.
fn chain(bytes: &[u8], first: Candidate, tag: usize) -> Option<Vec<Candidate>> {
    let mut links = vec![first];
    let mut end = first.following().end;
    while end < bytes.len() && links.len() < MOST_LENGTHS {
        let link = Candidate::read(bytes, end + tag, first.format)?;
        end = link.following().end;
        links.push(link);
    }
    if end != bytes.len() {
        return None;
    }
    // Narrow lengths and empty values chain by chance.
    let filled = links.iter().filter(|link| link.value > 0).count();
    let is_sound = |link: &Candidate| {
        let span = link.following();
        let has_small_tag = tag > 0 && link.at.checked_sub(tag).is_some_and(|start| bytes[start] < 32);
        link.value > 0 && !is_inside_text(bytes, span.end) && (has_small_tag || is_string(&bytes[span]))
    };
    let is_likely = match first.format.width() {
        1 => filled >= 3 && links.iter().all(is_sound),
        _ => filled >= 2 && (links.len() - filled) * 2 <= filled,
    };
    is_likely.then_some(links)
}
