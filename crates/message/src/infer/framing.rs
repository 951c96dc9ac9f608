//! Finding the framing: every rule is tried on the recording, and the one with the most evidence wins.
//!
//! Evidence is roughly in bits. A rule earns it when messages end where writes end, above all with lengths that
//! differ, and pays for how unusual it is, since among thousands of rules some fit by chance.

use super::is_text;
use crate::framing::{Framing, LengthRule, Part, Preamble};
use crate::number::{Format, Slot};
use crate::traffic::{Stream, Transfer};

/// A length lies within this many bytes of the start, and leaves at most this many uncounted.
const HEADER_BYTES: u8 = 64;
/// What one message earns for a usual rule, and not for an unusual one.
const ENOUGH: f32 = 3.25;
const HOPELESS: f32 = -16.0;
/// A walk over a stream stops with a verdict after this many messages.
const WALKED_MESSAGES: usize = 512;

pub(super) fn infer(conversations: &[&[Transfer]], packets: bool) -> (Preamble, Framing) {
    let streams = |from_sender| -> Vec<_> {
        let all = conversations.iter().map(|writes| Stream::of(writes, from_sender));
        all.filter(|stream| !stream.bytes.is_empty()).collect()
    };
    let (sent, replied) = (streams(true), streams(false));
    if sent.is_empty() {
        return (Preamble::NONE, Framing::Writes);
    }
    if let Some(delimiter) = [b'\n', 0].into_iter().find(|byte| sent.iter().all(|stream| is_delimited(stream, *byte))) {
        return (Preamble::NONE, Framing::Delimited(delimiter));
    }
    let has_lines = !packets && sent.iter().any(|stream| !Preamble::Lines.ends(stream).is_empty());
    let mut preambles = vec![(Preamble::NONE, 0.0), (Preamble::Writes(1), 4.0), (Preamble::Writes(2), 8.0)];
    preambles.extend(has_lines.then_some((Preamble::Lines, 0.0)));

    let mut best = (ENOUGH, None);
    for (preamble, cost) in preambles {
        let trial = Trial { sent: skip(&sent, preamble), replied: skip(&replied, preamble), packets };
        for rule in rules() {
            let evidence = trial.evidence(&rule).map_or(HOPELESS, |evidence| evidence - cost);
            if evidence > best.0 {
                best = (evidence, Some((preamble, Framing::Length(rule))));
            }
        }
    }
    best.1.unwrap_or_else(|| match record_size(&sent) {
        Some(size) if !has_lines => (Preamble::NONE, Framing::Fixed(size)),
        _ => (if has_lines { Preamble::Lines } else { Preamble::NONE }, Framing::Writes),
    })
}

fn is_delimited(stream: &Stream, delimiter: u8) -> bool {
    let Some(records) = stream.bytes.strip_suffix(&[delimiter]) else { return false };
    let broken_turns = stream.turn_ends.iter().filter(|end| **end > 0 && stream.bytes[**end - 1] != delimiter).count();
    // Runs of NUL are the padding of a record, not empty records.
    let is_record = |record: &[u8]| is_text(record) && (delimiter != 0 || !record.is_empty());
    records.split(|byte| *byte == delimiter).all(is_record) && broken_turns * 2 <= stream.turn_ends.len()
}

/// The size of the shortest write, if most are as long and the rest hold a whole number of them.
fn record_size(streams: &[Stream]) -> Option<u32> {
    let mut sizes = Vec::new();
    for stream in streams {
        sizes.extend(stream.write_ends.iter().scan(0, |start, end| Some(end - std::mem::replace(start, *end))));
    }
    let size = sizes.iter().copied().min().filter(|size| *size >= 2)?;
    let single = sizes.iter().filter(|other| **other == size).count();
    let fits = single >= 2 && single * 2 >= sizes.len() && sizes.iter().all(|other| other % size == 0);
    u32::try_from(size).ok().filter(|_| fits)
}

/// Each stream that goes on after its preamble, and where.
fn skip(streams: &[Stream], preamble: Preamble) -> Vec<(&Stream, usize)> {
    let starts = streams.iter().map(|stream| (stream, preamble.ends(stream).last().copied().unwrap_or(0)));
    starts.filter(|(stream, start)| *start < stream.bytes.len()).collect()
}

fn rules() -> impl Iterator<Item = LengthRule> {
    let formats = Format::NAMES.into_iter().map(|(_, format)| format).filter(|format| format.width().is_power_of_two());
    let slots = formats.flat_map(|format| (0..HEADER_BYTES).map(move |at| Slot { at, format }));
    let single = slots.flat_map(|slot| {
        let outside = move |header: &u8| *header <= slot.at || usize::from(*header) >= slot.end();
        (0..=HEADER_BYTES).filter(outside).map(move |uncounted| LengthRule { slot, uncounted, part: None })
    });
    let mut double = Vec::new();
    for format in [Format::U32Le, Format::U32Be, Format::U16Le, Format::U16Be] {
        let slots = (0..24).step_by(format.width()).map(|at| Slot { at, format });
        for (slot, first) in slots.clone().flat_map(|slot| slots.clone().map(move |first| (slot, first))) {
            let end = slot.end().max(first.end()) as u8;
            for uncounted in (end..end + 12).filter(|header| slot != first && (*header == end || header % 4 == 0)) {
                let part = |align| Some(Part { slot: first, align });
                double.extend([1, 8, 4].map(|align| LengthRule { slot, uncounted, part: part(align) }));
            }
        }
    }
    single.chain(double)
}

/// How unusual a rule is.
fn cost(rule: &LengthRule) -> f32 {
    let (slot, uncounted) = (rule.slot, usize::from(rule.uncounted));
    let end = rule.part.map_or(0, |part| part.slot.end()).max(slot.end());
    let base = match uncounted.checked_sub(end) {
        _ if uncounted == 0 => 0.0,
        Some(0) => 0.0,
        Some(1..=12) if uncounted.is_multiple_of(4) => 2.0,
        Some(1..=4) => 3.0,
        None if uncounted == slot.start() => 3.0,
        _ => 5.0,
    };
    // Zeros beside a narrow length are more often a part of it than a field of their own.
    let (width, misaligned) = match slot.format {
        Format::U64Le | Format::U64Be => (-1.25, 3.0),
        Format::U32Le | Format::U32Be => (-1.0, if uncounted == end { 1.0 } else { 2.0 }),
        Format::U16Le | Format::U16Be => (0.0, 0.75),
        Format::U8 => (1.25, 0.0),
        Format::Leb128 | Format::Bincode => (1.5, 0.0),
        _ => (-3.0, 0.0),
    };
    let place =
        f32::from(slot.at) / 8.0 + if slot.start().is_multiple_of(slot.format.width()) { 0.0 } else { misaligned };
    base + width + place + rule.part.map_or(0.0, |part| if part.align == 1 { 6.0 } else { 7.0 })
}

struct Trial<'a> {
    sent: Vec<(&'a Stream, usize)>,
    replied: Vec<(&'a Stream, usize)>,
    packets: bool,
}

impl Trial<'_> {
    fn evidence(&self, rule: &LengthRule) -> Option<f32> {
        let sent = self.walk(&self.sent, rule).filter(|walk| !walk.sizes.is_empty())?;
        let mut evidence = sent.evidence - cost(rule);
        let replied = self.walk(&self.replied, rule);
        if let Some(replied) = &replied {
            let is_news = replied.sizes.iter().any(|size| !sent.sizes.contains(size));
            evidence += replied.evidence.clamp(0.0, if is_news { 12.0 } else { 0.5 });
        } else if sent.sizes.len() == 1 && self.is_constant(rule.slot) {
            return None;
        }
        // A field that is always zero fits anything.
        let counts = |walk: &Walk| walk.counts_body && (walk.counts_part || rule.part.is_none());
        (counts(&sent) || replied.as_ref().is_some_and(counts)).then_some(evidence)
    }

    /// Whether a reply that the rule does not fit has the sender's value in `slot`: it is a version or a magic number.
    fn is_constant(&self, slot: Slot) -> bool {
        let first = |streams: &[(&Stream, usize)]| slot.read(&streams.first()?.0.bytes[streams[0].1..]);
        first(&self.sent) == first(&self.replied)
    }

    fn walk(&self, streams: &[(&Stream, usize)], rule: &LengthRule) -> Option<Walk> {
        let mut walk = Walk::default();
        for &(stream, start) in streams {
            walk.stream(stream, start, rule, self.packets)?;
        }
        Some(walk)
    }
}

/// The reading of streams by one rule.
#[derive(Default)]
struct Walk {
    evidence: f32,
    /// The different sizes of messages, up to a number beyond which more prove nothing.
    sizes: Vec<usize>,
    counts_body: bool,
    counts_part: bool,
    /// Where the last message that took several writes was first cut.
    last_cut: usize,
}

impl Walk {
    fn stream(&mut self, stream: &Stream, first: usize, rule: &LengthRule, packets: bool) -> Option<()> {
        let (mut start, mut starts_write) = (first, true);
        for count in 0..WALKED_MESSAGES {
            let rest = &stream.bytes[start..];
            if rest.is_empty() {
                break;
            }
            let Some(counted) = rule.counted(rest).filter(|counted| counted.end <= rest.len()) else {
                // A recording may stop in the middle of its last message.
                let is_last = stream.write_ends.iter().rev().take_while(|end| **end > start).count() <= 2;
                self.evidence -= 8.0;
                return (count >= 3 && starts_write && is_last && !packets).then_some(());
            };
            let end = start + counted.end;
            let ends_write = stream.write_end(end - 1) == end;
            if packets && stream.write_end(start) != end {
                return None;
            }
            self.counts_body |= !counted.is_empty();
            self.counts_part |= counted.start > rule.uncounted.into();
            self.evidence += self.of_size(rule, counted.end, counted.is_empty(), starts_write, ends_write);
            self.evidence += self.of_cuts(stream, start, end, rule);
            if !starts_write {
                self.evidence += likeness(&stream.bytes[first..], &rest[..counted.end], rule);
            }
            if self.evidence < HOPELESS {
                return None;
            }
            (start, starts_write) = (end, ends_write);
        }
        Some(())
    }

    fn of_size(&mut self, rule: &LengthRule, size: usize, is_zero: bool, starts_write: bool, ends_write: bool) -> f32 {
        let is_first = self.sizes.is_empty();
        let is_new = !self.sizes.contains(&size) && self.sizes.len() < 64;
        if is_new {
            self.sizes.push(size);
        }
        let is_zero = is_zero && rule.part.is_none();
        // Inside a write, a wide length has only its high zeros to show.
        let smallness = match rule.slot.format.width() {
            _ if is_zero => -1.25,
            1 => -0.25,
            2 if is_new => 0.5,
            width @ 4.. if is_new => {
                if rule.slot.start().is_multiple_of(width) {
                    2.0
                } else {
                    0.5
                }
            }
            _ => 0.0,
        };
        match (starts_write, ends_write) {
            (_, false) => smallness,
            (false, true) if is_zero || !is_new => 2.0,
            (false, true) => 4.0 + smallness,
            (true, true) if !is_new => 0.0,
            (true, true) if is_zero => 3.0,
            (true, true) if is_first => 5.0,
            (true, true) => 7.0,
        }
    }

    /// What the writes and replies in the middle of a message say. A header is often written on its own.
    fn of_cuts(&mut self, stream: &Stream, start: usize, end: usize, rule: &LengthRule) -> f32 {
        let inside = |places: &[usize]| {
            places.partition_point(|place| *place < end) - places.partition_point(|place| *place <= start)
        };
        let cut = stream.write_end(start) - start;
        if start + cut >= end {
            return 0.0;
        }
        let is_usual = cut == rule.uncounted.into() || cut == rule.slot.end() || cut == self.last_cut;
        self.last_cut = cut;
        // A long message leaves in pieces anyway.
        let pieces = inside(&stream.write_ends).saturating_sub(1 + (end - start) / 1024);
        let first = if is_usual {
            1.0
        } else if cut < 1024 {
            -3.0
        } else {
            0.0
        };
        first - 1.5 * pieces as f32 - 4.0 * inside(&stream.turn_ends) as f32
    }
}

/// Whether the header of a message found in the middle of a write looks like that of the first.
fn likeness(first: &[u8], message: &[u8], rule: &LengthRule) -> f32 {
    let header = usize::from(rule.uncounted).max(rule.slot.end() + usize::from(rule.slot.at == 0));
    let pairs = first.iter().zip(message).take(header.min(8)).enumerate();
    if message.iter().all(|byte| *byte == 0) {
        return -4.0;
    }
    let mut others = pairs.filter(|(place, _)| !(rule.slot.start()..rule.slot.end()).contains(place));
    if others.all(|(_, (one, other))| one.abs_diff(*other) <= 24) { 0.25 } else { -1.0 }
}
