//! Changes to text: odd strings and paths, words of other messages, and integers of varying width.

use std::ops::Range;

use super::Mutator;
use crate::edit::Owner;
use crate::field::is_printable;
use crate::framing::Framing;
use crate::number::Format;
use crate::sequence::{Send, Sequence};

#[rustfmt::skip]
pub(super) const ODD_STRINGS: &[&[u8]] = &[
    b"", b".", b"..", b"/", b"//", b"../", b"/..", b"./", b"../../../../../../../../etc/passwd", b"/etc/passwd",
    b"/dev/null", b"/dev/zero", b"/proc/self/exe", b"/proc/self/fd/0", b"/tmp", b"a/b/c", b"~", b"*", b"?", b"\\",
    b"%s%s%s%s%s%s%s%s", b"%n%n%n%n", b"%", b"%00", b"$(x)", b"`x`", b";x", b"|", b"&", b"${x}", b"$", b"'", b"\"",
    b" ", b"\t", b"\r", b"\n", b"\0", b"=", b":", b",", b"-", b"--", b"@", b"#", b"(", b")", b"[", b"]", b"{", b"}",
    b"<", b"[]", b"{}", b"null", b"true", b"0", b"-1", b"0x", b"1e999", b"4294967296", b"\\u0000", b"\\ud800",
    // Out of a shell's quotes, and out of a folder that a filter guards.
    b"';x;'", b"\";x;\"", b"/bin/sh", b"../x", b"/../../x", b"....//....//x",
    // Characters of two, three and four bytes; then a lone, an unfinished, an overlong and a surrogate one.
    b"\xc3\xa9", b"\xe2\x82\xac", b"\xf0\x9f\x92\xa9", b"\xff", b"\xe2\x82", b"\xc0\xaf", b"\xed\xa0\x80",
];

#[rustfmt::skip]
pub(super) const ODD_PATHS: &[&[u8]] = &[
    b"", b".", b"..", b"/", b"//", b"../", b"/..", b"/../", b"./", b"/.", b"....//", b"..\\", b"%2e%2e/", b"\0", b"~/",
    b"../../../../../../../../etc/passwd", b"/etc/passwd", b"/dev/null", b"/dev/zero", b"/proc/self/exe",
    b"/proc/self/root/", b"/proc/self/cwd/", b"/proc/self/fd/0", b"/tmp", b"a/b/c", b"a/../", b"-", b"../x", b"....//....//x", b"/bin/sh",
];

/// Runs are followed no further than this, so that a change to a long message costs no more than one to a short one.
const LONGEST_RUN: usize = 256;

/// The bytes around `at`, within `limits`, that all pass `test`.
fn run_at(bytes: &[u8], limits: Range<usize>, at: usize, test: impl Fn(u8) -> bool) -> Range<usize> {
    let before = bytes[limits.start..at].iter().rev().take(LONGEST_RUN).take_while(|byte| test(**byte)).count();
    let after = bytes[at..limits.end].iter().take(LONGEST_RUN).take_while(|byte| test(**byte)).count();
    at - before..at + after
}

pub(super) fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-./".contains(&byte)
}

impl Mutator {
    /// A whole string, or one word of it.
    fn pick_text(&mut self, send: &Send) -> Option<(Range<usize>, Owner)> {
        let owner = self.pick_owner(send);
        let content = send.content(owner, &self.protocol.framing);
        let is_whole = self.dice.chance(if matches!(self.protocol.framing, Framing::Delimited(_)) { 1 } else { 3 }, 4);
        if owner != Owner::Body && is_whole && !send.fields.iter().any(|field| content.contains(&field.range().start)) {
            return Some((content, owner));
        }
        let test = if is_whole { is_printable } else { is_in_word };
        (0..3).find_map(|_| {
            let run = run_at(&send.bytes, content.clone(), self.dice.within(content.clone()), test);
            let is_text = run.len() >= 2 || matches!(self.protocol.framing, Framing::Delimited(_));
            (is_text && send.is_plain(&run)).then(|| (run.clone(), owner_of(send, &run)))
        })
    }

    pub(super) fn change_string(&mut self, send: &mut Send, donor: &Sequence) -> Option<()> {
        let (text, owner) = self.pick_text(send)?;
        self.scratch.clear();
        let range = match self.dice.below(8) {
            0..=1 => {
                let other = self.dice.choose(donor.sends())?;
                let (word, _) = self.pick_text(other)?;
                self.scratch.extend_from_slice(&other.bytes[word]);
                text.clone()
            }
            3 if let Some(word) = self.dictionary.word(&mut self.dice) => {
                self.scratch.extend_from_slice(word);
                text.clone()
            }
            2 => {
                let count = self.other_size(text.len(), text.len());
                self.fill_scratch(&send.bytes[text.clone()], count);
                text.clone()
            }
            _ => {
                self.scratch.extend_from_slice(self.dice.pick::<&[u8]>(ODD_STRINGS));
                if self.dice.one_in(5) {
                    let times = if self.dice.one_in(8) { 2048 } else { 128 };
                    let count = self.scratch.len() * self.dice.magnitude(times);
                    self.repeat_scratch(count);
                }
                let inside = self.dice.within(text.clone());
                let at = *self.dice.pick(&[text.start, text.end, inside]);
                if self.dice.one_in(2) { text.clone() } else { at..at }
            }
        };
        if let Framing::Delimited(delimiter) = self.protocol.framing {
            self.scratch.retain(|byte| *byte != delimiter);
        }
        (self.scratch != send.bytes[range.clone()]).then_some(())?;
        let is_in_buffer = owner == Owner::Body && send.bytes[text.end..].starts_with(&[0, 0]);
        if (is_in_buffer && self.dice.chance(7, 8)) || !self.may_resize() {
            return self.put_in_buffer(send, range, text.end);
        }
        (range.len() < send.bytes.len() + self.scratch.len()).then_some(())?;
        self.put(send, range, owner)
    }

    /// Puts a word of the dictionary anywhere, over other bytes or between them.
    pub(super) fn put_word(&mut self, send: &mut Send) -> Option<()> {
        self.scratch.clear();
        self.scratch.extend_from_slice(self.dictionary.word(&mut self.dice)?);
        if self.dice.one_in(2) || !self.may_resize() {
            let place = self.pick_place(send, self.scratch.len())?;
            send.bytes[place].copy_from_slice(&self.scratch);
            return Some(());
        }
        let owner = self.pick_owner(send);
        let content = send.content(owner, &self.protocol.framing);
        let inside = self.dice.within(content.clone());
        let ranges = [content.clone(), content.start..content.start, content.end..content.end, inside..inside];
        let range = self.dice.pick(&ranges).clone();
        send.is_plain(&range).then_some(())?;
        self.put(send, range, owner)
    }

    /// Puts the scratch bytes in a string that ends at `end` in an array of fixed size. It may fill the array, and leave no NUL.
    fn put_in_buffer(&mut self, send: &mut Send, range: Range<usize>, end: usize) -> Option<()> {
        let buffer = range.start..end + send.bytes[end..].iter().take_while(|byte| **byte == 0).count();
        send.is_plain(&buffer).then_some(())?;
        self.scratch.extend_from_slice(&send.bytes[range.end..end]);
        self.scratch.resize(buffer.len(), 0);
        send.bytes[buffer].copy_from_slice(&self.scratch);
        Some(())
    }

    /// Changes the integer at `at` if it is written in digits, or may be a varint: its width changes with its value.
    pub(super) fn change_written_integer(&mut self, send: &mut Send, at: usize) -> Option<()> {
        let is_varint = self.dice.one_in(self.recorded.varint_rarity);
        (is_varint || send.bytes[at].is_ascii_digit()).then_some(())?;
        let body = send.content(Owner::Body, &self.protocol.framing);
        body.contains(&at).then_some(())?;
        let digits = run_at(&send.bytes, body.clone(), at, |byte| byte.is_ascii_digit());
        let is_text = digits.len() > 1 || matches!(self.protocol.framing, Framing::Delimited(_));
        let (format, start) = if is_text && !digits.is_empty() {
            (Format::Decimal, digits.start)
        } else {
            let mut formats = send.lengths().map(|(_, length)| length.format);
            let known = formats.find(|format| matches!(format, Format::Leb128 | Format::Bincode));
            let format = is_varint.then(|| known.unwrap_or(*self.dice.pick(&[Format::Leb128, Format::Bincode])));
            (format?, at)
        };
        let (old, width) = format.read(&send.bytes[start..body.end])?;
        let range = start..start + width;
        let owner = owner_of(send, &range);
        // Among the bytes of a counted string there are digits, but no varints.
        (send.is_plain(&range) && (format == Format::Decimal || owner == Owner::Body) && self.may_resize())
            .then_some(())?;
        let max = *self.dice.pick(&[u16::MAX.into(), u32::MAX.into(), u32::MAX.into(), u64::MAX]);
        let value = self.other_value(send, old, max);
        self.scratch.clear();
        self.scratch.extend((format == Format::Decimal && self.dice.one_in(8)).then_some(b'-'));
        self.scratch.extend_from_slice(&format.encode(value));
        self.put(send, range, owner)
    }
}

/// The innermost span that holds `range`.
pub(super) fn owner_of(send: &Send, range: &Range<usize>) -> Owner {
    let holders = send
        .lengths()
        .filter(|(_, length)| !length.frame && length.span().contains(&range.start) && range.end <= length.span().end);
    holders.min_by_key(|(_, length)| length.counted()).map_or(Owner::Body, |(index, _)| Owner::Span(index))
}
