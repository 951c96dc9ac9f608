//! Finding the values that the sender took from earlier replies, and first the tokens, which their bytes give away.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{handles, is_inside_text, is_text};
use crate::check::MAX_FIELDS;
use crate::field::Kind;
use crate::protocol::Protocol;
use crate::seed::Dialogue;
use crate::sequence::{Reference, Send};

const WIDEST_TOKEN: usize = 32;
/// Tokens are looked for in this many bytes of each message and reply.
const TOKEN_SEARCH: usize = 2048;

pub(crate) fn mark_echoes(protocol: &Protocol, dialogue: &mut Dialogue) {
    let mut origins: Vec<_> = dialogue.replies.iter().map(|reply| unexplained(protocol, reply)).collect();
    mark_tokens(protocol, dialogue, &mut origins);
    handles::mark(dialogue, &origins, protocol.is_big_endian());
}

/// For each searched byte of a reply, whether a value of the receiver's own may lie there: not in its header's fields.
fn unexplained(protocol: &Protocol, reply: &[u8]) -> Vec<bool> {
    let mut free = vec![true; reply.len().min(TOKEN_SEARCH)];
    let Some(rule) = protocol.framing.rule() else { return free };
    let mut start = 0;
    while let Some(counted) = rule.counted(&reply[start..]).filter(|counted| start + counted.end <= reply.len()) {
        let mut message = Send::new(reply[start..start + counted.end].to_vec());
        protocol.mark_header(&mut message);
        // In the body, a reply may have a value where a message has its type.
        let header = counted.start.max(rule.slot.end());
        for field in
            message.fields.iter().filter(|field| matches!(field.kind, Kind::Length(_)) || field.range().end <= header)
        {
            free.iter_mut().skip(start + field.range().start).take(field.width.into()).for_each(|byte| *byte = false);
        }
        start += counted.end;
        if start >= free.len() {
            break;
        }
    }
    free
}

/// Each run of three bytes that are mostly large and never zero, which is unlikely to be seen twice by chance, and its place.
fn triples(bytes: &[u8]) -> impl Iterator<Item = (usize, [u8; 3])> {
    let searched = &bytes[..bytes.len().min(TOKEN_SEARCH)];
    searched
        .array_windows()
        .copied()
        .enumerate()
        .filter(|(_, triple)| !triple.contains(&0) && triple.iter().filter(|byte| **byte >= 16).count() >= 2)
}

fn mark_tokens(protocol: &Protocol, dialogue: &mut Dialogue, origins: &mut [Vec<bool>]) {
    let mut sent: HashSet<[u8; 4]> = HashSet::new();
    // The first few places in the replies of each triple.
    let mut given: HashMap<[u8; 3], Vec<(usize, usize)>> = HashMap::new();
    for (latest, send) in dialogue.sends.iter_mut().enumerate() {
        let (reply, free) = (&dialogue.replies[latest], &mut origins[latest]);
        for (place, word) in reply[..free.len()].array_windows().enumerate() {
            if sent.contains(word) {
                free[place..place + 4].fill(false);
            }
        }
        for (place, triple) in triples(reply).filter(|(place, _)| free[*place]) {
            let places = given.entry(triple).or_default();
            if places.len() == 8 {
                places.remove(0);
            }
            places.push((latest, place));
        }
        let bytes = send.bytes.clone();
        for (to, triple) in triples(&bytes) {
            let places = given.get(&triple).filter(|_| send.is_plain(&(to..to + 3))).into_iter().flatten();
            let tokens = places.filter_map(|&(reply, from)| {
                let source = Match { reply: &dialogue.replies[reply], free: &origins[reply], send, from, to };
                let target = source.token(protocol.is_big_endian())?;
                Some(Reference::new(reply, from + target.start - to, target))
            });
            // Among many replies, three bytes match by chance.
            let shortest = if given.len() > 256 { 4 } else { 3 };
            let token = tokens.max_by_key(|token| token.width).filter(|token| token.width >= shortest);
            if let Some(token) = token.filter(|_| send.references.len() < MAX_FIELDS) {
                send.refer(token);
            }
        }
        let words = bytes[..bytes.len().min(TOKEN_SEARCH)].array_windows::<4>();
        sent.extend(words.filter(|word| word.iter().filter(|byte| **byte == 0).count() <= 1));
    }
}

/// Bytes at `from` in a reply that are also at `to` in a later message.
struct Match<'a> {
    reply: &'a [u8],
    free: &'a [bool],
    send: &'a Send,
    from: usize,
    to: usize,
}

impl Match<'_> {
    /// Whether the message's byte at `place` is plain, and equal to its twin in the reply.
    fn holds(&self, place: usize) -> bool {
        (self.from + place).checked_sub(self.to).is_some_and(|twin| {
            self.free.get(twin) == Some(&true)
                && self.send.bytes.get(place) == Some(&self.reply[twin])
                && self.send.is_plain(&(place..place + 1))
        })
    }

    /// The token's place in the message.
    fn token(&self, is_big_endian: bool) -> Option<Range<usize>> {
        let bytes = &self.send.bytes;
        let before = (0..self.to).rev().take(WIDEST_TOKEN).take_while(|place| self.holds(*place)).count();
        let after = (self.to..).take(2 * WIDEST_TOKEN).take_while(|place| self.holds(*place)).count();
        let matched = self.to - before..self.to + after;
        // One zero may be a part of a random token; more are the high bytes of an integer, or other fields.
        let is_value = |place: &usize| bytes[*place] != 0;
        let is_gap = |place: &usize| matched.contains(&(place + 1)) && bytes[*place] == 0 && bytes[place + 1] == 0;
        let start = (matched.start..self.to).rfind(is_gap).map_or(matched.start, |gap| gap + 2);
        let end = (self.to..matched.end).find(is_gap).unwrap_or(matched.end);
        let mut token = (start..end).find(is_value)?..(start..end).rfind(is_value)? + 1;

        if token.len() >= 3 && is_text(&bytes[token.clone()]) && self.is_in_text(&token) {
            return self.word(token);
        }
        let is_magic = token.start == 0 && self.from == self.to;
        let is_filler = bytes[token.clone()].iter().all(|byte| *byte == bytes[token.start]);
        if !(3..=WIDEST_TOKEN).contains(&token.len()) || is_magic || is_filler {
            return None;
        }
        // The zeros at its ends may be other bytes on another launch.
        let missing = token.len().next_power_of_two() - token.len();
        let (left, right) = (token.start - matched.start >= missing, matched.end - token.end >= missing);
        if left && (is_big_endian || !right) {
            token.start -= missing;
        } else if right {
            token.end += missing;
        }
        Some(token).filter(|token| self.send.is_plain(token))
    }

    /// Four random bytes are often all printable, so a short token is text only if text goes on around it.
    fn is_in_text(&self, token: &Range<usize>) -> bool {
        let bytes = &self.send.bytes;
        token.len() > 4
            || bytes[token.clone()].iter().all(u8::is_ascii_lowercase)
            || is_inside_text(bytes, token.start + 1)
    }

    /// The first whole word in `matched` that has a digit. Other words are those of the protocol.
    fn word(&self, matched: Range<usize>) -> Option<Range<usize>> {
        let is_letter = |bytes: &[u8], place: usize| {
            bytes.get(place).is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        };
        let in_either = |place: usize| {
            is_letter(&self.send.bytes, place) || is_letter(self.reply, (self.from + place).wrapping_sub(self.to))
        };
        matched.clone().filter(|start| !in_either(start.wrapping_sub(1))).find_map(|start| {
            let word = start..(start..=matched.end).find(|place| !in_either(*place))?;
            let is_token = (3..=WIDEST_TOKEN).contains(&word.len())
                && self.send.is_plain(&word)
                && self.send.bytes[word.clone()].iter().any(u8::is_ascii_digit);
            is_token.then_some(word)
        })
    }
}
