//! Learning the structure of messages from a recording.

mod describe;
mod echoes;
mod framing;
mod handles;
mod header;
mod lengths;
mod padding;

pub(crate) use echoes::mark_echoes;
pub(crate) use lengths::mark_lengths;

use crate::field::is_printable;
use crate::protocol::{Protocol, Source};
use crate::traffic::{Transfer, Transport};

/// More than this teaches nothing new, and would delay the start of a campaign.
const SAMPLED_CONVERSATIONS: usize = 16;
const SAMPLED_WRITES: usize = 256;

pub(crate) fn protocol(conversations: &[Vec<Transfer>], transport: Transport) -> Protocol {
    let spoken = conversations.iter().filter(|writes| writes.iter().any(|write| write.from_sender));
    let sample: Vec<_> = spoken.take(SAMPLED_CONVERSATIONS).map(|writes| first_writes(writes)).collect();
    let (preamble, framing) = framing::infer(&sample, transport.packets);
    let mut protocol = Protocol { source: Source::Inferred, preamble, framing, ..Protocol::bytes(transport) };
    protocol.header = header::infer(&protocol, &sample);
    protocol
}

fn first_writes(conversation: &[Transfer]) -> &[Transfer] {
    let mut sent = conversation.iter().enumerate().filter(|(_, write)| write.from_sender);
    sent.nth(SAMPLED_WRITES).map_or(conversation, |(index, _)| &conversation[..index])
}

/// UTF-8 with no control character but those of layout.
fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| is_printable(*byte) || *byte >= 0x80 || b"\t\r\n".contains(byte))
        && str::from_utf8(bytes).is_ok()
}

/// Whether the bytes on both sides of `place` are of a run of five or more printable ones.
fn is_inside_text(bytes: &[u8], place: usize) -> bool {
    let (before, after) = bytes.split_at(place.min(bytes.len()));
    let before = before.iter().rev().take(4).take_while(|byte| is_printable(**byte)).count();
    let after = after.iter().take(4).take_while(|byte| is_printable(**byte)).count();
    before > 0 && after > 0 && before + after >= 5
}

/// Whether a string of `size` bytes follows the zeros at `place`. An integer that ends there is more likely its length
/// than anything else.
fn is_before_text(bytes: &[u8], place: usize, size: u64) -> bool {
    let following = bytes.iter().skip(place).skip_while(|byte| **byte == 0);
    let text = following.take_while(|byte| is_printable(**byte)).count() as u64;
    text >= 4 && (text..=text + 1).contains(&size)
}
