//! Words and numbers that mutation puts into messages, and AFL's file format for them.

use std::collections::HashSet;

use crate::field::is_printable;
use crate::mutate::dice::Dice;

/// AFL++'s limit for a word is 128 bytes.
pub const MAX_WORD_BYTES: usize = 4096;
pub const MAX_GIVEN_WORDS: usize = 1 << 20;
/// Of each other source, and of numbers.
const MOST_LEARNT: usize = 1 << 14;
const LONGEST_FOUND_WORD: usize = 48;

/// Where a word comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    User,
    Comparison,
    Reply,
    Binary,
}

/// Each source is drawn from this often, however many words it has.
const WEIGHTS: [usize; 4] = [6, 4, 2, 2];

#[derive(Default)]
pub struct Dictionary {
    words: [Vec<Box<[u8]>>; 4],
    known: HashSet<(u8, Box<[u8]>)>,
    numbers: Vec<u64>,
    known_numbers: HashSet<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct DictionaryError {
    line: usize,
    cause: String,
}

impl Dictionary {
    pub fn add(&mut self, source: Source, word: &[u8]) {
        let words = &mut self.words[source as usize];
        let has_room = source == Source::User || words.len() < MOST_LEARNT;
        if has_room && !word.is_empty() && self.known.insert((source as u8, word.into())) {
            words.push(word.into());
        }
    }

    /// Adds the runs of text in `bytes` that could be names or keywords.
    pub fn add_words_in(&mut self, source: Source, bytes: &[u8]) {
        let is_name = |word: &&[u8]| {
            (3..=LONGEST_FOUND_WORD).contains(&word.len())
                && 2 * word.iter().filter(|byte| byte.is_ascii_alphabetic()).count() > word.len()
        };
        let ends_word = |&byte: &u8| !is_printable(byte) || b" \"%,;".contains(&byte);
        bytes.split(ends_word).filter(is_name).for_each(|word| self.add(source, word));
    }

    /// Mutation has small numbers already.
    pub fn add_number(&mut self, number: u64) {
        if number > 64 && self.numbers.len() < MOST_LEARNT && self.known_numbers.insert(number) {
            self.numbers.push(number);
        }
    }

    pub(crate) fn word(&self, dice: &mut Dice) -> Option<&[u8]> {
        let weights: [_; 4] = std::array::from_fn(|at| (at, if self.words[at].is_empty() { 0 } else { WEIGHTS[at] }));
        weights.iter().any(|&(_, weight)| weight > 0).then(|| {
            let source = dice.weighted(&weights);
            &**dice.pick(&self.words[source])
        })
    }

    pub(crate) fn number(&self, dice: &mut Dice) -> Option<u64> {
        self.numbers.get(dice.below(self.numbers.len())).copied()
    }

    /// Adds a file of lines such as `name="a\x00b"`, where the name and a level after `@` are optional.
    pub fn read(&mut self, text: &[u8]) -> Result<(), DictionaryError> {
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            return Err(DictionaryError { line: 1, cause: "the file is in UTF-16; save it as UTF-8".into() });
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let ends_line = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        for (entry, line) in text.split(|&byte| byte == ends_line).map(<[u8]>::trim_ascii).zip(1..) {
            if entry.first().is_some_and(|&first| first != b'#') {
                let word = unquoted(entry).and_then(|word| self.add_given(&word));
                word.map_err(|cause| DictionaryError { line, cause })?;
            }
        }
        Ok(())
    }

    pub fn add_given(&mut self, word: &[u8]) -> Result<(), String> {
        crate::check::at_most(word.len(), MAX_WORD_BYTES, "bytes in a word")?;
        crate::check::at_most(self.words[Source::User as usize].len() + 1, MAX_GIVEN_WORDS, "words")?;
        self.add(Source::User, word);
        Ok(())
    }
}

/// As in AFL++ and libFuzzer the word runs from the first quote to the last, so quotes within it need no escape.
fn unquoted(entry: &[u8]) -> Result<Vec<u8>, String> {
    let quoted = entry.iter().position(|&byte| byte == b'"').and_then(|first| entry[first + 1..].strip_suffix(b"\""));
    let shown = || entry[..entry.len().min(40)].escape_ascii();
    let mut rest = quoted.ok_or_else(|| format!("expected `\"word\"` or `name=\"word\"`, but found `{}`", shown()))?;
    let mut word = Vec::new();
    while !rest.is_empty() {
        let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let (byte, length) = match *rest {
            [b'\\', escaped @ (b'\\' | b'"'), ..] => (Some(escaped), 2),
            [b'\\', b'n', ..] => (Some(b'\n'), 2),
            [b'\\', b'r', ..] => (Some(b'\r'), 2),
            [b'\\', b't', ..] => (Some(b'\t'), 2),
            [b'\\', b'x' | b'X', high, low, ..] => (hex(&[high, low]).filter(|_| high != b'+'), 4),
            [b'\\', ..] => (None, 1),
            _ => (Some(rest[0]), 1),
        };
        let bad = || {
            format!(
                "`{}` is no escape; write `\\\\`, `\\\"` or `\\xNN`",
                String::from_utf8_lossy(&rest[..rest.len().min(4)]).replace(char::is_control, "?")
            )
        };
        word.push(byte.ok_or_else(bad)?);
        rest = &rest[length..];
    }
    Ok(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(text: &str) -> Result<Vec<Vec<u8>>, String> {
        let mut dictionary = Dictionary::default();
        dictionary.read(text.as_bytes()).map_err(|error| error.to_string())?;
        Ok(dictionary.words[0].iter().map(|word| word.to_vec()).collect())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "# é\nget=\"GET\"\n\"a\\x00\\xFf\\\\\\\"\"\n\n  deep@2 = \"x\"y\"\n";
        let words = [&b"GET"[..], b"a\0\xff\\\"", b"x\"y"].map(<[u8]>::to_vec).to_vec();
        for text in [clean.into(), format!("\u{feff}{clean}"), clean.replace('\n', " \r\n"), clean.replace('\n', "\r")]
        {
            assert_eq!(given(&text), Ok(words.clone()));
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        assert!(given("\"a\"\nGET\n").unwrap_err().starts_with("line 2: expected"));
        assert!(given("\"\\xZ1\"").unwrap_err().contains("`\\xZ1` is no escape"));
        assert!(given("\"").unwrap_err().contains("expected"));
        assert!(given(&format!("\"{}\"", "a".repeat(5000))).unwrap_err().contains("the limit is 4096"));
    }
}
