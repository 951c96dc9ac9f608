//! Reading the text form: its settings and steps.

use super::tokens::{Parsed, Tokens};
use super::typed::Scribe;
use super::{CLOSINGS, UNITS, message, source};
use crate::alteration::Alteration;
use crate::check::{MAX_SEQUENCE_BYTES, MAX_STEPS, at_most};
use crate::codec::Registry;
use crate::field::Role;
use crate::file::{FileError, MAX_CONVERSATIONS, MAX_FILE_BYTES, SequenceFile, VERSION};
use crate::framing::{Framing, LengthRule, Part, Preamble};
use crate::number::Slot;
use crate::protocol::{Protocol, Source};
use crate::seed::Seed;
use crate::sequence::{Sequence, Step};
use crate::spoken::{Spoken, Start};
use crate::traffic::Transport;

pub(crate) fn has_heading(text: &[u8]) -> bool {
    let mut tokens = Tokens::new(text);
    tokens.take("ipcsnap") && tokens.take("sequence")
}

pub(crate) fn parse(text: &[u8], registry: Registry) -> Parsed<SequenceFile> {
    let (text, description, description_line) = source::split(text);
    let tokens = &mut Tokens::new(text);
    if tokens.is_at_end() {
        return Err(FileError::Empty);
    }
    if !tokens.take("ipcsnap") {
        return Err(FileError::Foreign { start: text[..text.len().min(16)].to_vec() });
    }
    tokens.require("sequence")?;
    let version = tokens.number()?;
    if version > u64::from(VERSION) {
        return Err(FileError::Newer { version });
    }
    let mut file = SequenceFile {
        channel: String::new(),
        after: 0,
        launch_seed: 0,
        handshake: 0,
        protocol: Protocol::bytes(Transport::default()),
        sequence: Sequence::default(),
        replies: Vec::new(),
        others: Vec::new(),
        oracle: String::new(),
    };
    let mut start = Start::default();
    while setting(tokens, &mut file)? || start_setting(tokens, &mut start)? {}
    if description_line > 0 && file.protocol.spoken.is_none() {
        file.protocol.spoken = Some(named("description"));
    }
    if let Some(spoken) = &mut file.protocol.spoken {
        (spoken.source, spoken.start) = (source::unescaped(description).into(), start);
        spoken.bind(registry, description_line)?;
        file.protocol = Protocol { spoken: file.protocol.spoken.take(), ..Protocol::bytes(file.protocol.transport) };
    }
    let scribe = &mut file.protocol.speaker().map(Scribe::new);
    // `repeat` makes much of little, so the text's own size is no limit.
    let mut room = MAX_FILE_BYTES;
    file.sequence = sequence(tokens, &mut room, scribe)?;
    while file.others.len() <= MAX_CONVERSATIONS && tokens.take("conversation") {
        file.others.push(Seed { sequence: sequence(tokens, &mut room, scribe)?, replies: Vec::new() });
    }
    if tokens.is_at_end() || file.others.len() > MAX_CONVERSATIONS {
        return Ok(file);
    }
    let steps = "a step (`send`, `connect`, `advance`, `hang-up` or `half-close`)";
    let last = file.others.last().map_or(&file.sequence, |other| &other.sequence).steps.last();
    Err(tokens.expected(&match last {
        Some(Step::Send(_)) => format!("pairs of hex digits, a string, a field, `descriptor` or {steps}"),
        Some(_) => steps.into(),
        None => format!("a setting or {steps}"),
    }))
}

/// Whether there was one.
fn setting(tokens: &mut Tokens, file: &mut SequenceFile) -> Parsed<bool> {
    let protocol = &mut file.protocol;
    if tokens.take("channel") {
        file.channel = unicode(tokens)?;
    } else if tokens.take("oracle") {
        file.oracle = unicode(tokens)?;
    } else if tokens.take("after") {
        file.after = tokens.number()?;
    } else if tokens.take("launch-seed") {
        file.launch_seed = tokens.number()?;
    } else if tokens.take("handshake") {
        file.handshake = tokens.number()?;
    } else if tokens.take("protocol") {
        let mut name = Vec::new();
        if let Some(source) = tokens.take_any(&Source::NAMES) {
            protocol.source = source;
        } else if tokens.word().is_empty() {
            tokens.string(&mut name)?;
            protocol.spoken = Some(named(&String::from_utf8_lossy(&name)));
        } else {
            protocol.spoken = Some(named(&tokens.name()?));
        }
    } else if tokens.take("transport") {
        let packets = tokens.keyword(["stream", "packets"])? == "packets";
        let (descriptors, listening) = (tokens.take("descriptors"), tokens.take("listening"));
        protocol.transport = Transport { packets, descriptors: descriptors || tokens.take("descriptors"), listening };
    } else if tokens.take("preamble") {
        let is_lines = tokens.keyword(["lines", "writes"])? == "lines";
        protocol.preamble = if is_lines { Preamble::Lines } else { Preamble::Writes(tokens.number()?) };
    } else if tokens.take("framing") {
        protocol.framing = framing(tokens)?;
    } else if tokens.take("header") {
        let role = tokens.one_of(&Role::NAMES)?;
        protocol.header.retain(|(other, _)| *other != role);
        protocol.header.push((role, slot(tokens)?));
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn unicode(tokens: &mut Tokens) -> Parsed<String> {
    let (place, mut bytes) = (tokens.place(), Vec::new());
    tokens.string(&mut bytes)?;
    String::from_utf8(bytes).map_err(|_| tokens.error_at(place, "expected UTF-8".into()))
}

fn named(name: &str) -> Spoken {
    Spoken { name: name.into(), source: "".into(), start: Start::default(), codec: None, allowed: Default::default() }
}

/// Whether there was one.
fn start_setting(tokens: &mut Tokens, start: &mut Start) -> Parsed<bool> {
    if tokens.take("greeted") {
        start.greeted = tokens.number()?;
    } else if tokens.take("last-counter") {
        start.counter = Some(tokens.number()?);
    } else if start.held.len() < MAX_STEPS && tokens.take("held") {
        let mut name = Vec::new();
        tokens.string(&mut name)?;
        let (value, from) = (tokens.number()?, if tokens.take("at") { Some(tokens.number()?) } else { None });
        start.held.push((String::from_utf8_lossy(&name).into(), value, from));
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn slot(tokens: &mut Tokens) -> Parsed<Slot> {
    let format = tokens.format()?;
    tokens.require("at")?;
    Ok(Slot { at: tokens.number()?, format })
}

fn framing(tokens: &mut Tokens) -> Parsed<Framing> {
    Ok(match tokens.keyword(["writes", "delimiter", "fixed", "length"])? {
        "writes" => Framing::Writes,
        "delimiter" => Framing::Delimited(tokens.number()?),
        "fixed" => Framing::Fixed(tokens.number()?),
        _ => {
            let mut rule = LengthRule { slot: slot(tokens)?, uncounted: tokens.number_after("plus")?, part: None };
            if tokens.take("part") {
                rule.part = Some(Part { slot: slot(tokens)?, align: tokens.number_after::<u8>("align")?.max(1) });
            }
            Framing::Length(rule)
        }
    })
}

fn sequence(tokens: &mut Tokens, room: &mut usize, scribe: &mut Option<Scribe>) -> Parsed<Sequence> {
    scribe.iter_mut().for_each(|scribe| scribe.speaker.rewind());
    let (mut steps, mut messages, mut size) = (Vec::new(), 0, 0);
    loop {
        let place = tokens.place();
        let step = if tokens.take("send") {
            Step::Send(message::send(tokens, scribe.as_mut())?)
        } else if tokens.take("connect") {
            Step::Connect
        } else if tokens.take("advance") {
            Step::Advance { nanoseconds: duration(tokens)? }
        } else if tokens.take("schedule") {
            let is_number = |tokens: &Tokens| tokens.word().starts_with(|first: char| first.is_ascii_digit());
            Step::Schedule {
                choices: std::iter::from_fn(|| is_number(tokens).then(|| tokens.number())).collect::<Parsed<_>>()?,
            }
        } else if let Some(alteration) = Alteration::parse(tokens)? {
            Step::Alter(alteration)
        } else if let Some(closing) = tokens.take_any(&CLOSINGS) {
            Step::Shutdown { connection: tokens.number_after("on")?, closing }
        } else {
            return Ok(Sequence { steps });
        };
        let mut checked = at_most(steps.len() + 1, MAX_STEPS, "steps");
        if let Step::Send(send) = &step {
            size += send.size();
            checked = checked
                .and_then(|()| send.check(messages))
                .and_then(|()| at_most(size, MAX_SEQUENCE_BYTES, "bytes in one sequence"))
                .and_then(|()| at_most(MAX_FILE_BYTES - *room + send.size(), MAX_FILE_BYTES, "bytes in all"));
            *room = room.saturating_sub(send.size());
            messages += 1;
        }
        checked.map_err(|fault| tokens.error_at(place, format!("this step makes {fault}")))?;
        scribe.iter_mut().for_each(|scribe| scribe.speaker.pass(&step));
        steps.push(step);
    }
}

/// A number and its unit, with or without a space between them.
fn duration(tokens: &mut Tokens) -> Parsed<u64> {
    let (place, word) = (tokens.place(), tokens.word());
    let digits = &word[..word.bytes().take_while(u8::is_ascii_digit).count()];
    let count: u64 = digits.parse().map_err(|_| tokens.expected("a time such as `250 ms`"))?;
    tokens.skip(digits.len());
    let nanoseconds = count.checked_mul(tokens.one_of(&UNITS)?);
    nanoseconds.ok_or_else(|| tokens.error_at(place, "expected a time of less than 584 years".into()))
}
