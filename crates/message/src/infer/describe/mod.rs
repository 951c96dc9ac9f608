//! Writing what was inferred as a description, for the user to improve.

mod shape;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use shape::{Item, Reading};

use crate::description::Description;
use crate::edit::Owner;
use crate::field::{Kind, Role};
use crate::framing::Framing;
use crate::number::Format;
use crate::protocol::Protocol;
use crate::seed::Dialogue;
use crate::sequence::{Descriptor, Reference, Send};
use crate::text::quoted;
use crate::traffic::Transfer;

const SAMPLED_MESSAGES: usize = 1024;
const MOST_TYPES: usize = 256;
/// Of one type. The others fit the message that fits all.
const MOST_SHAPES: usize = 4;

const INTRODUCTION: &str = "\
# Inferred from a recording. The names are made up, and each range and example is only what was seen.
# Improve it, and try it with `ipcsnap protocol check`.
";

/// A type of message, or `None` for what the receiver writes first; and an offset and a width in it or in its reply.
type Place = (Option<u64>, u32, u32);

struct Writer<'a> {
    protocol: &'a Protocol,
    /// For each resource, its width.
    widths: Vec<u32>,
    given: BTreeMap<Place, usize>,
    used: HashMap<Place, usize>,
    /// The types of the messages that were answered.
    answered: BTreeSet<Option<u64>>,
    /// Whether every message has the same header, which then is the frame.
    has_frame: bool,
    /// The types whose body begins with a further tag, as that of a nested enum does.
    nested: BTreeSet<u64>,
}

impl Protocol {
    /// A description of the conversations, as this inferred protocol reads them.
    pub fn describe(&self, conversations: &[Vec<Transfer>]) -> String {
        let sample = conversations.iter().take(super::SAMPLED_CONVERSATIONS);
        let dialogues: Vec<_> =
            sample.map(|conversation| self.dialogue(conversation, SAMPLED_MESSAGES, true)).collect();
        let mut writer = Writer::new(self, &dialogues);
        let mut types: BTreeMap<u64, Vec<&Send>> = BTreeMap::new();
        for send in dialogues.iter().flat_map(|dialogue| dialogue.sends.iter().skip(dialogue.opening)) {
            let is_whole = self.framing.rule().is_none() || send.frame().is_some();
            if is_whole && self.header.len() == header_fields(send) {
                types.entry(writer.type_of(send)).or_default().push(send);
            }
        }
        writer.has_frame &= !types.is_empty();
        let mut text = format!("{INTRODUCTION}endian {}\n", if self.is_big_endian() { "big" } else { "little" });
        for (width, number) in writer.widths.iter().zip(1..) {
            let base =
                if matches!(width, 1 | 2 | 4 | 8) { format!("u{}", width * 8) } else { format!("bytes({width})") };
            text += &format!("resource Handle{number} = {base}\n");
        }
        text += &writer.frame(&Vec::from_iter(types.values().flatten().copied()));
        text += "reply frame { body }\n";
        let heading = text.clone();
        text += &writer.opening(dialogues.first());
        // Of two words that begin alike, the longer must be tried first.
        let mut types: Vec<_> = types.into_iter().take(MOST_TYPES).collect();
        types.sort_by_key(|(_, sends)| Reverse(writer.verb(sends[0]).len()));
        for (kind, sends) in &types {
            // One with more fields than the language allows is left to the message that fits all.
            let is_sound = |message: &String| Description::parse("", &(heading.clone() + message)).is_ok();
            text.extend(writer.messages(*kind, sends).into_iter().filter(is_sound));
        }
        text += &writer.other(types.first().map(|(_, sends)| sends[0]));
        text + &format!("\nevent greeting {}\n", writer.reply(None))
    }
}

fn header_fields(send: &Send) -> usize {
    send.fields.iter().filter(|field| matches!(field.kind, Kind::Header(..))).count()
}

/// Where the last of the frame's length and the header's integers ends.
fn header_end(send: &Send) -> usize {
    send.content(Owner::Body, &Framing::Writes).start
}

/// The integer after the header, in the format of the type.
fn inner_tag(protocol: &Protocol, send: &Send) -> Option<(u64, Format)> {
    let (_, slot) = protocol.header.iter().find(|(role, _)| *role == Role::Type)?;
    Some((slot.format.read(&send.bytes[header_end(send)..])?.0, slot.format))
}

/// Those whose messages differ in size, and begin with integers that count up from 0 or 1 with few gaps.
fn nested_types(protocol: &Protocol, dialogues: &[Dialogue]) -> impl Iterator<Item = u64> {
    let mut seen: BTreeMap<u64, (BTreeSet<u64>, BTreeSet<usize>)> = BTreeMap::new();
    for send in dialogues.iter().flat_map(|dialogue| &dialogue.sends) {
        let Some(kind) = send.get(Role::Type) else { continue };
        let (tags, sizes) = seen.entry(kind).or_default();
        tags.insert(inner_tag(protocol, send).map_or(u64::MAX, |(tag, _)| tag));
        sizes.insert(send.bytes.len());
    }
    let is_nested = |tags: &BTreeSet<u64>| {
        tags.len() >= 3 && tags.first() <= Some(&1) && tags.last() < Some(&(2 * tags.len() as u64))
    };
    seen.into_iter().filter(move |(_, (tags, sizes))| is_nested(tags) && sizes.len() > 1).map(|(kind, _)| kind)
}

fn braced(fields: &[String]) -> String {
    match fields.join(", ") {
        line if line.is_empty() => "{}".into(),
        line if line.len() < 72 => format!("{{ {line} }}"),
        _ => format!("{{\n    {}\n}}", fields.join("\n    ")),
    }
}

fn descriptor(descriptor: &Descriptor) -> String {
    let size = |size: &u64| u32::try_from(*size).unwrap_or(u32::MAX);
    match descriptor {
        Descriptor::Memfd { size: own, .. } => format!("fd(memfd, {})", size(own)),
        Descriptor::File { size: own, .. } => format!("fd(file, {})", size(own)),
        Descriptor::PipeReader { .. } => "fd(pipe_reader)".into(),
        Descriptor::PipeWriter => "fd(pipe_writer)".into(),
        Descriptor::Socket { .. } => "fd(socket)".into(),
        Descriptor::EventFd => "fd(eventfd)".into(),
        Descriptor::Null | Descriptor::Received { .. } => "fd(null)".into(),
    }
}

impl<'a> Writer<'a> {
    fn new(protocol: &'a Protocol, dialogues: &[Dialogue]) -> Self {
        let has_frame = dialogues.iter().all(|dialogue| dialogue.opening == 0)
            && protocol.framing.rule().is_none_or(|rule| rule.part.is_none());
        let mut writer = Self {
            protocol,
            widths: Vec::new(),
            given: BTreeMap::new(),
            used: HashMap::new(),
            answered: BTreeSet::new(),
            has_frame,
            nested: nested_types(protocol, dialogues).filter(|_| has_frame).collect(),
        };
        for dialogue in dialogues {
            for (send, reply) in dialogue.sends.iter().zip(&dialogue.replies[1..]) {
                let kind = Some(writer.type_of(send));
                writer.answered.extend((!reply.is_empty()).then_some(kind));
                for &Reference { reply, from, to, width } in &send.references {
                    let producer = (reply as usize).checked_sub(1).map(|index| writer.type_of(&dialogue.sends[index]));
                    let (given, used) = ((producer, from, width), (kind, to, width));
                    let known = writer.given.get(&given).or(writer.used.get(&used)).copied();
                    let resource = known.unwrap_or(writer.widths.len());
                    writer.widths.extend(known.is_none().then_some(width));
                    writer.given.entry(given).or_insert(resource);
                    writer.used.entry(used).or_insert(resource);
                }
            }
        }
        writer
    }

    /// The word that begins a line of text.
    fn verb<'s>(&self, send: &'s Send) -> &'s [u8] {
        let is_text = self.protocol.header.is_empty() && matches!(self.protocol.framing, Framing::Delimited(_));
        &send.bytes[..send.bytes.iter().take(32).take_while(|byte| is_text && byte.is_ascii_alphabetic()).count()]
    }

    fn type_of(&self, send: &Send) -> u64 {
        let Some(kind) = send.get(Role::Type) else { return crc32fast::hash(self.verb(send)).into() };
        kind << 32 | self.inner_tag(send).map_or(0, |(tag, _)| tag)
    }

    fn inner_tag(&self, send: &Send) -> Option<(u64, Format)> {
        inner_tag(self.protocol, send).filter(|_| send.get(Role::Type).is_some_and(|kind| self.nested.contains(&kind)))
    }

    fn reading<'r>(&self, resource: &'r dyn Fn(&Reference) -> Option<usize>) -> Reading<'r> {
        let is_fixed = matches!(self.protocol.framing, Framing::Fixed(_));
        Reading { is_big_endian: self.protocol.is_big_endian(), varies_from: None, is_fixed, resource }
    }

    fn delimiter(&self) -> Option<u8> {
        if let Framing::Delimited(byte) = self.protocol.framing { Some(byte) } else { None }
    }

    fn frame(&self, sends: &[&Send]) -> String {
        if !self.has_frame {
            return String::new();
        }
        let reading = self.reading(&|_| None);
        let rows: Vec<_> = sends.iter().map(|send| reading.header(send, header_end(send))).collect();
        let rows: Vec<_> = rows.iter().filter(|row| is_alike(row, &rows[0])).cloned().collect();
        let mut fields = reading.fields(&rows, true);
        if let Some((index, length)) = sends[0].frame() {
            let place = |offset: u32| rows[0].iter().position(|item| item.range.start >= offset as usize);
            let own = place(sends[0].fields[index].at).unwrap_or(0);
            let part = match place(length.start) {
                None => "body".into(),
                Some(0) => "frame".into(),
                Some(first) if first == own + 1 => "rest".into(),
                Some(first) => format!(
                    "{}..body",
                    if first == own { "size" } else { fields[first].split(':').next().unwrap_or("") }
                ),
            };
            fields[own] = format!("size: {} = size({part})", reading.name(length.format));
        }
        fields.push("body".into());
        fields.extend(self.delimiter().map(|byte| format!("end: u8 = {byte:#04x}")));
        format!("\nframe {}\n", braced(&fields))
    }

    /// The messages before the framed ones, just as they were.
    fn opening(&self, dialogue: Option<&Dialogue>) -> String {
        let sends = dialogue.map_or(&[][..], |dialogue| &dialogue.sends[..dialogue.opening.min(dialogue.sends.len())]);
        let names: Vec<_> = (1..=sends.len()).map(|number| format!("Opening{number}")).collect();
        let message = |(send, name): (&Send, &String)| {
            format!("message {name} {{ data: bytes = {} }} -> {{ data: bytes }}\n", quoted(&send.bytes))
        };
        let messages: String = sends.iter().zip(&names).map(message).collect();
        if sends.is_empty() { messages } else { format!("\nhandshake {}\n{messages}", names.join(", ")) }
    }

    fn messages(&self, kind: u64, sends: &[&Send]) -> Vec<String> {
        let resource = |reference: &Reference| self.used.get(&(Some(kind), reference.to, reference.width)).copied();
        let (verb, inner) = (self.verb(sends[0]), self.inner_tag(sends[0]));
        let lead = verb.len() + inner.map_or(0, |(_, format)| format.width());
        let shapes_by = |reading: Reading| {
            let mut shapes: Vec<Vec<Vec<Item>>> = Vec::new();
            for send in sends {
                let start = if self.has_frame { header_end(send) } else { 0 } + lead;
                let is_ended = self.has_frame && send.bytes.last().copied() == self.delimiter();
                let end = (send.bytes.len() - usize::from(is_ended && !send.bytes.is_empty())).max(start);
                let row = if self.delimiter().is_some() {
                    reading.line(send, start..end)
                } else {
                    reading.items(send, start..end)
                };
                match shapes.iter_mut().find(|rows| is_alike(&rows[0], &row)) {
                    Some(rows) => rows.push(row),
                    None => shapes.push(vec![row]),
                }
            }
            shapes
        };
        let reading = self.reading(&resource);
        let shortest = sends.iter().map(|send| send.bytes.len()).min();
        let has_end = self.has_frame || self.protocol.framing.rule().is_some();
        let (exact, loose) = (shapes_by(reading), shapes_by(Reading { varies_from: shortest, ..reading }));
        let mut shapes = if loose.len() < exact.len() && has_end { loose } else { exact };
        shapes.sort_by_key(|rows| Reverse(rows.len()));
        shapes.truncate(MOST_SHAPES);
        // Bytes are read as the first shape that fits, so the most detailed comes first.
        shapes.sort_by_key(|rows| Reverse(rows[0].len()));
        let tag = sends[0].get(Role::Type);
        let message = |(rows, number): (&Vec<Vec<Item>>, usize)| {
            let mut fields = Vec::from_iter((!verb.is_empty()).then(|| format!("verb: string = {}", quoted(verb))));
            fields.extend(inner.map(|(tag, format)| format!("inner_op: {} = {tag}", reading.name(format))));
            fields.extend(reading.fields(rows, false));
            let fewest =
                sends.iter().min_by_key(|send| send.descriptors.len()).map_or(&[][..], |send| &send.descriptors);
            fields.extend(fewest.iter().zip(1..).map(|(one, number)| format!("fd{number}: {}", descriptor(one))));
            if self.protocol.framing == Framing::Writes && !self.protocol.transport.packets {
                // So that it goes to the end of its write, as nothing else says where it ends.
                fields.push("more: bytes(max 0)".into());
            }
            let stem = tag.map_or_else(|| format!("Say{}", verb.escape_ascii()), |tag| format!("Type{tag}"));
            let stem = stem + &inner.map(|(tag, _)| format!("_{tag}")).unwrap_or_default();
            let name = if number == 1 { stem } else { format!("{stem}_shape{number}") };
            let tag = tag.filter(|_| self.has_frame).map(|tag| format!(" = {tag}")).unwrap_or_default();
            let reply = if self.answered.contains(&Some(kind)) {
                format!(" -> {}", self.reply(Some(kind)))
            } else {
                String::new()
            };
            format!("\nmessage {name}{tag} {}{reply}\n", braced(&fields))
        };
        shapes.iter().zip(1..).map(message).collect()
    }

    /// The message that fits all, through which types that were never seen are tried too.
    fn other(&self, example: Option<&Send>) -> String {
        let example = example.filter(|_| self.has_frame);
        let tag = if example.is_some_and(|send| send.get(Role::Type).is_some()) { " = _" } else { "" };
        let data = match (self.protocol.framing, example) {
            (Framing::Fixed(size), Some(send)) => {
                format!("bytes({})", (size as usize).saturating_sub(header_end(send)))
            }
            (Framing::Delimited(_), _) => "string".into(),
            _ => "bytes".into(),
        };
        format!("\nmessage Other{tag} {{ data: {data} }} -> {{ data: bytes }}\n")
    }

    fn reply(&self, kind: Option<u64>) -> String {
        let (mut fields, mut at) = (Vec::new(), 0);
        for (&(_, from, width), resource) in self.given.range((kind, 0, 0)..=(kind, u32::MAX, u32::MAX)).take(32) {
            if from >= at {
                fields.extend((from > at).then(|| format!("at{at}: bytes({})", from - at)));
                fields.push(format!("at{from}: Handle{}", resource + 1));
                at = from + width;
            }
        }
        fields.push("data: bytes".into());
        braced(&fields)
    }
}

fn is_alike(one: &[Item], other: &[Item]) -> bool {
    one.iter().map(|item| &item.what).eq(other.iter().map(|item| &item.what))
}
