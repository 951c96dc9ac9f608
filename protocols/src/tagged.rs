//! Protocols that fix a header and leave the payloads to each program: imsg, and Rust enums with no schema at hand.
//! A message is described for each type in the recording.

use std::collections::{BTreeMap, BTreeSet};

use ipcsnap_message::codec::Format;

use crate::envelope::Envelope;
use crate::traffic::{Traffic, all_messages, quoted};

const IMSG_FRAME: &str = include_str!("../descriptions/imsg-frame.ipc");
const TMUX: &str = include_str!("../descriptions/imsg-tmux.ipc");
const IMSG_HEADER: usize = 16;
const LARGEST_PID: u32 = 1 << 22;
const MOST_TYPES: usize = 256;
const MOST_EXAMPLES: usize = 4;
const LONGEST_EXAMPLE: usize = 512;

struct Imsg<'a> {
    kind: u32,
    marks: u16,
    peer: u32,
    pid: u32,
    payload: &'a [u8],
}

fn imsgs(streams: &[Vec<u8>]) -> Option<Vec<Imsg<'_>>> {
    let frame =
        |bytes: &[u8]| Some(Format::U16Le.read(bytes.get(4..)?)?.0 as usize).filter(|size| *size >= IMSG_HEADER);
    let parsed = all_messages(streams, frame)?.into_iter().map(|message| {
        let word = |index: usize| Format::U32Le.read(&message[4 * index..]).map_or(0, |(value, _)| value as u32);
        Imsg {
            kind: word(0),
            marks: (word(1) >> 16) as u16,
            peer: word(2),
            pid: word(3),
            payload: &message[IMSG_HEADER..],
        }
    });
    Some(parsed.collect())
}

/// Many headers are a type and a length. This one also marks each descriptor, and ends with the sender's pid or -1.
pub fn is_imsg(traffic: &Traffic) -> bool {
    let Some((sent, received)) = imsgs(&traffic.sent).zip(imsgs(&traffic.received)) else { return false };
    let is_usual = |one: &Imsg| {
        [0, 1, 0x8000].contains(&one.marks) && (one.pid == u32::MAX || (1..LARGEST_PID).contains(&one.pid))
    };
    let pids: BTreeSet<_> = sent.iter().map(|one| one.pid).filter(|pid| *pid != u32::MAX).collect();
    sent.len() > 2
        && pids.len() <= traffic.sent.len()
        && sent.iter().chain(&received).all(is_usual)
        && sent.iter().filter(|one| one.marks != 0).count() == traffic.descriptors
}

pub fn describe_imsg(traffic: &Traffic) -> String {
    let sent = imsgs(&traffic.sent).unwrap_or_default();
    let identifies = |kind| sent.iter().any(|one| (one.kind, one.peer) == (kind, 8));
    if identifies(101) && identifies(106) {
        return format!("{IMSG_FRAME}{TMUX}");
    }
    let mut types = BTreeMap::<_, Vec<_>>::new();
    sent.iter().for_each(|one| types.entry((one.kind, one.marks)).or_default().push(one));
    let mut text = format!("{IMSG_FRAME}\n");
    for ((kind, marks), seen) in types.iter().take(MOST_TYPES) {
        let (suffix, file) = if *marks == 0 { (String::new(), "") } else { (format!("_marked_{marks}"), ", file: fd") };
        let (peer, pid) = (seen[0].peer, seen[0].pid);
        text += &format!(
            "message type_{kind}{suffix} = {kind} {{ marks: u16 = {marks}, peer: range(u32, {peer}, {peer}), \
             pid: range(u32, {pid}, {pid}), data: {}{file} }}\n",
            payload(seen.iter().map(|one| one.payload))
        );
    }
    let fields = "{ marks: enum(u16, plain), peer: u32, pid: u32, data: bytes(max 64) }";
    text + &unseen(types.keys().map(|(kind, _)| u64::from(*kind)).collect(), fields)
}

/// A Rust enum: its variant in `format`, after the length that fits the recording. `prelude` defines `Variant`.
pub fn describe_enum(traffic: &Traffic, prelude: &str, format: Format) -> String {
    let lengths = Envelope::NAMES.into_iter().filter(|(_, envelope)| matches!(envelope, Envelope::Length(_)));
    let mut fitting = lengths.filter_map(|(name, envelope)| {
        let messages = all_messages(&traffic.sent, |bytes| envelope.frame(bytes))?;
        let contents = messages.into_iter().filter_map(|message| Some(&message[envelope.open(message).ok()?]));
        Some((format!("length: {name} = size(rest), "), contents.collect()))
    });
    let packets = || (String::new(), traffic.sent.iter().map(Vec::as_slice).collect());
    let (length, contents): (String, Vec<&[u8]>) = fitting.next().unwrap_or_else(packets);
    let mut variants = BTreeMap::<_, Vec<_>>::new();
    for content in contents {
        format.read(content).inspect(|(variant, size)| variants.entry(*variant).or_default().push(&content[*size..]));
    }
    let mut text = format!("{prelude}\nframe {{ {length}variant: Variant = tag, body }}\n");
    for (variant, seen) in variants.iter().take(MOST_TYPES) {
        text += &format!("message variant_{variant} = {variant} {{ data: {} }}\n", payload(seen.iter().copied()));
    }
    text + &unseen(variants.into_keys().collect(), "{ data: bytes(max 64) }")
}

/// The type of a payload, with the recorded ones as its examples.
fn payload<'a>(seen: impl Iterator<Item = &'a [u8]> + Clone) -> String {
    let text = |payload: &'a [u8]| {
        payload.strip_suffix(&[0]).filter(|text| text.len() > 1 && !text.iter().any(u8::is_ascii_control))
    };
    let is_text = seen.clone().all(|payload| text(payload).is_some());
    let short = seen.filter(|payload| payload.len() <= LONGEST_EXAMPLE);
    let examples: BTreeSet<_> =
        short.map(|payload| quoted(text(payload).filter(|_| is_text).unwrap_or(payload))).collect();
    let examples: String = examples.iter().take(MOST_EXAMPLES).map(|example| format!(", {example}")).collect();
    format!("{}max {LONGEST_EXAMPLE}{examples})", if is_text { "string(nul, " } else { "bytes(" })
}

/// Messages for the types next to those that were `seen`, and for all others.
fn unseen(seen: BTreeSet<u64>, fields: &str) -> String {
    let near = seen.iter().take(MOST_TYPES).flat_map(|tag| [tag.saturating_sub(1), tag.saturating_add(1)]).chain(0..4);
    let near: BTreeSet<_> = near.filter(|tag| !seen.contains(tag) && *tag <= u32::MAX.into()).collect();
    let guesses: String = near.iter().map(|tag| format!("message unseen_{tag} = {tag} weight 2 {fields}\n")).collect();
    format!("{guesses}message other = _ weight 1 {fields}\nevent answer = _ {fields}\n")
}
