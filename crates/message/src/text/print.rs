//! Writing the text form. Nothing but printable ASCII and line ends comes out.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter, Write};

use super::typed::{self, Scribe};
use super::{CLOSINGS, UNITS, source};
use crate::field::{Field, Kind, Length, is_printable};
use crate::file::{SequenceFile, VERSION};
use crate::framing::{Framing, Preamble};
use crate::protocol::Protocol;
use crate::sequence::{Descriptor, Reference, Send, Sequence, Step};
use crate::spoken::Start;

const LINE_WIDTH: usize = 100;
/// Shorter runs of printable bytes, and of one byte, are mostly parts of integers.
const SHORTEST_STRING: usize = 3;
const SHORTEST_RUN: usize = 24;
const LONGEST_STRING: usize = 72;
const SHOWN_REPLY_BYTES: usize = 1024;
const SHOWN_REPLIES: usize = 256;

pub(crate) struct Listing<'a>(pub &'a SequenceFile);

impl Display for Listing<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let file = self.0;
        writeln!(out, "ipcsnap sequence {VERSION}")?;
        writeln!(out, "channel {}", quoted(file.channel.as_bytes()))?;
        writeln!(out, "after {}\nlaunch-seed {}\nhandshake {}", file.after, file.launch_seed, file.handshake)?;
        if !file.oracle.is_empty() {
            writeln!(out, "oracle {}", quoted(file.oracle.as_bytes()))?;
        }
        protocol(out, &file.protocol)?;
        let scribe = &mut file.protocol.speaker().map(Scribe::new);
        sequence(out, &file.sequence, &file.replies, scribe)?;
        for other in &file.others {
            writeln!(out, "\nconversation")?;
            sequence(out, &other.sequence, &other.replies, scribe)?;
        }
        if let Some(spoken) = file.protocol.spoken.as_ref().filter(|spoken| !spoken.source.is_empty()) {
            writeln!(out, "\ndescription")?;
            write!(out, "{}", source::escaped(&spoken.source))?;
        }
        Ok(())
    }
}

fn protocol(out: &mut Formatter, protocol: &Protocol) -> fmt::Result {
    let flag = |is_set, word| if is_set { word } else { "" };
    let transport = protocol.transport;
    match &protocol.spoken {
        Some(spoken) => writeln!(out, "protocol {}", quoted(spoken.name.as_bytes()))?,
        None => writeln!(out, "protocol {}", protocol.name())?,
    }
    write!(out, "transport {}", if transport.packets { "packets" } else { "stream" })?;
    writeln!(out, "{}{}", flag(transport.descriptors, " descriptors"), flag(transport.listening, " listening"))?;
    if let Some(spoken) = &protocol.spoken {
        return start(out, &spoken.start);
    }
    match protocol.preamble {
        Preamble::NONE => {}
        Preamble::Writes(count) => writeln!(out, "preamble writes {count}")?,
        Preamble::Lines => writeln!(out, "preamble lines")?,
    }
    match protocol.framing {
        Framing::Writes => write!(out, "framing writes")?,
        Framing::Delimited(byte) => write!(out, "framing delimiter {byte:#04x}")?,
        Framing::Fixed(size) => write!(out, "framing fixed {size}")?,
        Framing::Length(rule) => {
            write!(out, "framing length {} plus {}", rule.slot, rule.uncounted)?;
            rule.part.iter().try_for_each(|part| write!(out, " part {} align {}", part.slot, part.align))?;
        }
    }
    writeln!(out)?;
    protocol.header.iter().try_for_each(|(role, slot)| writeln!(out, "header {} {slot}", role.name()))
}

fn start(out: &mut Formatter, start: &Start) -> fmt::Result {
    if start.greeted > 0 {
        writeln!(out, "greeted {}", start.greeted)?;
    }
    start.counter.iter().try_for_each(|counter| writeln!(out, "last-counter {counter}"))?;
    for (name, value, from) in &start.held {
        let from = from.map(|from| format!(" at {from}")).unwrap_or_default();
        writeln!(out, "held {} {value}{from}", quoted(name.as_bytes()))?;
    }
    Ok(())
}

fn sequence(out: &mut Formatter, sequence: &Sequence, replies: &[Vec<u8>], scribe: &mut Option<Scribe>) -> fmt::Result {
    scribe.iter_mut().for_each(|scribe| scribe.speaker.rewind());
    let on = |connection: u8| if connection == 0 { String::new() } else { format!(" on {connection}") };
    let (mut messages, mut connections) = (0, 0);
    reply(out, replies, 0, scribe.as_mut().map(|scribe| (scribe, None)))?;
    for step in &sequence.steps {
        writeln!(out)?;
        match step {
            Step::Connect => {
                connections += 1;
                scribe.iter_mut().for_each(|scribe| scribe.speaker.pass(step));
                writeln!(out, "connect  # connection {connections}")?;
            }
            Step::Shutdown { connection, closing } => {
                writeln!(out, "{}{}", CLOSINGS[*closing as usize].0, on(*connection))?
            }
            Step::Advance { nanoseconds } => {
                let (unit, size) = UNITS.into_iter().find(|(_, size)| nanoseconds % size == 0).unwrap_or(("ns", 1));
                writeln!(out, "advance {} {unit}", nanoseconds / size)?;
            }
            Step::Alter(alteration) => writeln!(out, "{alteration}")?,
            Step::Schedule { choices } => {
                let words = ["schedule".into()].into_iter().chain(choices.iter().map(u8::to_string));
                wrapped(out, "", &Vec::from_iter(words))?;
            }
            Step::Send(send) => {
                messages += 1;
                let wait = if send.wait { "" } else { " no-wait" };
                writeln!(out, "send{}{wait}  # message {messages}, {} bytes", on(send.connection), send.bytes.len())?;
                if let Some(words) = scribe.as_mut().and_then(|scribe| scribe.message(send)) {
                    wrapped(out, "  ", &words)?;
                } else {
                    let raw = scribe.iter().map(|_| "raw".into());
                    wrapped(out, "  ", &Vec::from_iter(raw.chain(message(send))))?;
                    send.descriptors.iter().try_for_each(|one| wrapped(out, "  ", &descriptor(one)))?;
                }
                let answered = scribe.as_mut().map(|scribe| {
                    let form = scribe.speaker.read(send, &mut scribe.tree).ok().or(scribe.speaker.form_of(send));
                    scribe.speaker.pass_message(send);
                    (scribe, form)
                });
                reply(out, replies, messages, answered)?;
            }
        }
    }
    Ok(())
}

/// With a codec, `answered` has the form of the message before it.
fn reply(
    out: &mut Formatter,
    replies: &[Vec<u8>],
    number: usize,
    answered: Option<(&mut Scribe, Option<usize>)>,
) -> fmt::Result {
    let Some(reply) = replies.get(number).filter(|reply| !reply.is_empty()) else { return Ok(()) };
    let mut lines = Vec::new();
    let undecoded = |bytes: &[u8]| {
        let mut words = vec![format!("reply {number}:")];
        plain(&mut words, &bytes[..bytes.len().min(SHOWN_REPLY_BYTES)], false);
        words.extend((bytes.len() > SHOWN_REPLY_BYTES).then(|| format!("... ({} bytes in all)", bytes.len())));
        words
    };
    if let Some((scribe, form)) = answered {
        scribe.speaker.pass_reply(reply, form, &mut scribe.tree, |speaker, range, decoded| {
            match (lines.len(), decoded) {
                (SHOWN_REPLIES, _) => lines.push(vec![format!("... ({} bytes in all)", reply.len())]),
                (SHOWN_REPLIES.., _) => {}
                (_, Ok(tree)) => {
                    typed::value(speaker, tree.item(0), format!("reply {number}: "), lines.push_mut(Vec::new()), 0)
                }
                (_, Err(_)) => lines.push(undecoded(&reply[range])),
            }
        });
    } else {
        lines.push(undecoded(reply));
    }
    lines.iter().try_for_each(|words| wrapped(out, "  # ", words))
}

fn wrapped(out: &mut Formatter, indent: &str, words: &[String]) -> fmt::Result {
    let mut line = String::new();
    for word in words {
        if !line.is_empty() && line.len() + word.len() >= LINE_WIDTH {
            writeln!(out, "{indent}{}", std::mem::take(&mut line))?;
        }
        line.extend((!line.is_empty()).then_some(' '));
        line += word;
    }
    if line.is_empty() { Ok(()) } else { writeln!(out, "{indent}{line}") }
}

pub(crate) fn quoted(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for byte in bytes {
        match byte {
            b'\'' => text.push('\''),
            0 => text.push_str("\\0"),
            _ => write!(text, "{}", byte.escape_ascii()).expect("a string takes any text"),
        }
    }
    text + "\""
}

/// Bytes as strings, runs and hex. `is_counted` says that they are all of a span, and so a string however short.
pub(super) fn plain(words: &mut Vec<String>, bytes: &[u8], is_counted: bool) {
    let is_text = |byte: &&u8| is_printable(**byte) || b"\r\n".contains(byte);
    let run = |rest: &[u8]| rest.iter().take_while(|byte| **byte == rest[0]).count();
    let (mut rest, mut is_in_string) = (bytes, false);
    while let Some(first) = rest.first() {
        let text = rest.iter().take(LONGEST_STRING).take_while(is_text).count();
        let text = (1..text)
            .find(|start| run(&rest[*start..rest.len().min(start + SHORTEST_RUN)]) == SHORTEST_RUN)
            .unwrap_or(text);
        let is_string = text >= SHORTEST_STRING || text > 0 && (is_in_string || is_counted && text == bytes.len());
        let (word, size) = match run(rest) {
            count @ SHORTEST_RUN.. => (format!("repeat({first:02x}, {count})"), count),
            _ if is_string => (quoted(&rest[..text]), text),
            _ => (format!("{first:02x}"), 1),
        };
        is_in_string = is_string;
        words.push(word);
        rest = &rest[size..];
    }
}

/// What is written at a place in a message, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    /// The span that began last closes first.
    Close(Reverse<(u32, usize)>),
    Empty(usize),
    EmptyField(usize),
    /// The longest span opens first.
    Open(Reverse<u32>, usize),
    Reference(usize),
    Field(usize),
    CloseFrame(usize),
}

fn marks(send: &Send) -> Vec<(u32, Mark)> {
    let mut marks: Vec<_> =
        send.references.iter().enumerate().map(|(index, one)| (one.to, Mark::Reference(index))).collect();
    for (index, field) in send.fields.iter().enumerate().filter(|(_, field)| !matches!(field.kind, Kind::Handle(_))) {
        marks.push((field.at, if field.width == 0 { Mark::EmptyField(index) } else { Mark::Field(index) }));
        match field.length() {
            Some(length) if length.counted() == 0 && !length.frame => marks.push((length.start, Mark::Empty(index))),
            Some(&Length { start, end, frame, .. }) => {
                let close = if frame { Mark::CloseFrame(index) } else { Mark::Close(Reverse((start, index))) };
                marks.extend([(start, Mark::Open(Reverse(end + u32::from(frame)), index)), (end, close)]);
            }
            None => {}
        }
    }
    marks.sort_unstable();
    marks
}

fn span_name(send: &Send, index: usize) -> String {
    match send.frame() {
        Some((frame, length)) if frame == index => if length.start == 0 { "all" } else { "body" }.into(),
        frame => {
            let earlier = send.lengths().filter(|(other, _)| *other < index && Some(*other) != frame.map(|(at, _)| at));
            format!("s{}", earlier.count() + 1)
        }
    }
}

fn message(send: &Send) -> Vec<String> {
    let (mut words, mut open) = (Vec::new(), Vec::new());
    let (mut written, mut is_after_open) = (0, false);
    for (place, mark) in marks(send) {
        let is_closing = matches!(mark, Mark::Close(_));
        plain(&mut words, send.bytes.get(written..place as usize).unwrap_or_default(), is_after_open && is_closing);
        written = written.max(place as usize);
        is_after_open = matches!(mark, Mark::Open(..));
        words.push(match mark {
            Mark::Open(_, index) => {
                open.push(index);
                format!("{}{{", span_name(send, index))
            }
            Mark::Close(Reverse((_, index))) | Mark::CloseFrame(index) => {
                let is_innermost = open.last() == Some(&index);
                open.retain(|other| *other != index);
                if is_innermost { "}".into() } else { format!("end({})", span_name(send, index)) }
            }
            Mark::Empty(index) => format!("{}{{ }}", span_name(send, index)),
            Mark::Reference(index) => {
                let Reference { reply, from, width, .. } = send.references[index];
                format!("copy(reply {reply}, at {from}, width {width})")
            }
            Mark::Field(index) | Mark::EmptyField(index) => {
                written = send.fields[index].range().end;
                field(send, index)
            }
        });
    }
    plain(&mut words, send.bytes.get(written..).unwrap_or_default(), false);
    words
}

fn field(send: &Send, index: usize) -> String {
    let field: &Field = &send.fields[index];
    let value = field.value(&send.bytes).unwrap_or(0);
    match field.kind {
        Kind::Handle(_) => String::new(),
        Kind::Padding(multiple) => format!("pad({multiple})"),
        Kind::Header(role, format) => format!("{}({}, {value})", role.name(), format.name()),
        Kind::Length(length) => {
            let pinned =
                if length.pinned || value != field.derived(&length) { format!(", {value}") } else { String::new() };
            let word = if length.frame { "frame" } else { "length" };
            format!("{word}({}, {}{pinned})", length.format.name(), span_name(send, index))
        }
    }
}

pub(super) fn descriptor(descriptor: &Descriptor) -> Vec<String> {
    let kind = match descriptor {
        Descriptor::Memfd { size, seals, .. } => format!("memfd size {size} seals {seals:#x}"),
        Descriptor::File { size, writable, .. } => {
            format!("file size {size}{}", if *writable { " writable" } else { "" })
        }
        Descriptor::PipeReader { .. } => "pipe-reader".into(),
        Descriptor::PipeWriter => "pipe-writer".into(),
        Descriptor::Socket { .. } => "socket".into(),
        Descriptor::EventFd => "eventfd".into(),
        Descriptor::Null => "null".into(),
        Descriptor::Received { index } => format!("received {index}"),
    };
    let mut words = vec![format!("descriptor {kind}")];
    if let Some(content) = descriptor.content().filter(|content| !content.is_empty()) {
        words.push("content {".into());
        plain(&mut words, content, true);
        words.push("}".into());
    }
    words
}
