//! The words of the text form and of descriptions. Line ends are white space like any other.

use crate::file::FileError;
use crate::number::Format;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Web pages and mail put it in place of a space.
const NO_BREAK_SPACE: &[u8] = b"\xc2\xa0";

pub(crate) type Parsed<T> = Result<T, FileError>;

/// A cursor that always rests on the start of a token, or at the end.
#[derive(Clone)]
pub(crate) struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
    /// As in a description: letter case matters, and `-` is no part of a word.
    is_exact: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut tokens = Self { text: text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text), at: 0, is_exact: false };
        tokens.skip(0);
        tokens
    }

    pub fn exact(text: &'a [u8]) -> Self {
        Self { is_exact: true, ..Self::new(text) }
    }

    fn is_in_word(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || byte == b'_' || (byte == b'-' && !self.is_exact)
    }

    /// The text that was passed since `place`.
    pub fn since(&self, place: usize) -> &'a [u8] {
        &self.text[place..self.at]
    }

    pub fn place(&self) -> usize {
        self.at
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    pub fn is_at_end(&self) -> bool {
        self.rest().is_empty()
    }

    /// Passes `count` bytes, and the white space and comments after them.
    pub fn skip(&mut self, count: usize) {
        self.at += count;
        loop {
            self.at += match self.rest() {
                [b'#', comment @ ..] => 1 + comment.iter().take_while(|byte| !b"\r\n".contains(byte)).count(),
                [first, ..] if first.is_ascii_whitespace() => 1,
                rest if rest.starts_with(NO_BREAK_SPACE) => NO_BREAK_SPACE.len(),
                _ => return,
            };
        }
    }

    pub fn error_at(&self, place: usize, message: String) -> FileError {
        let before = &self.text[..place];
        let line = before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let column = 1 + line.iter().filter(|byte| **byte & 0xc0 != 0x80).count();
        FileError::Syntax { line: 1 + before.iter().filter(|byte| **byte == b'\n').count(), column, message }
    }

    pub fn expected(&self, what: &str) -> FileError {
        let found = match (self.word(), self.rest()) {
            (_, []) => "the end of the file".into(),
            ("", [b'\r' | b'\n', ..]) => "the end of the line".into(),
            ("", [first, ..]) => format!("`{}`", first.escape_ascii()),
            (word, _) => format!("`{word:.40}`"),
        };
        self.error_at(self.at, format!("expected {what}, found {found}"))
    }

    /// The next token if it is a word, or else nothing. It is not passed.
    pub fn word(&self) -> &'a str {
        let size = self.rest().iter().take_while(|byte| self.is_in_word(**byte)).count();
        str::from_utf8(&self.rest()[..size]).unwrap_or_default()
    }

    /// Whether the next token is a word with `punctuation` after it.
    pub fn is_word_before(&self, punctuation: u8) -> bool {
        let mut ahead = Self { ..*self };
        ahead.skip(self.word().len());
        !self.word().is_empty() && ahead.rest().first() == Some(&punctuation)
    }

    /// Whether a keyword or punctuation is next.
    pub fn is_before(&self, token: &str) -> bool {
        match (token.bytes().all(|byte| self.is_in_word(byte)), self.is_exact) {
            (true, true) => self.word() == token,
            (true, false) => self.word().eq_ignore_ascii_case(token),
            (false, _) => self.rest().starts_with(token.as_bytes()),
        }
    }

    /// Passes a keyword or punctuation if it is next.
    pub fn take(&mut self, token: &str) -> bool {
        let is_next = self.is_before(token);
        if is_next {
            self.skip(token.len());
        }
        is_next
    }

    pub fn require(&mut self, token: &str) -> Parsed<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn take_any<T: Copy>(&mut self, options: &[(&str, T)]) -> Option<T> {
        options.iter().find(|(name, _)| self.take(name)).map(|(_, value)| *value)
    }

    pub fn one_of<T: Copy>(&mut self, options: &[(&str, T)]) -> Parsed<T> {
        self.take_any(options).ok_or_else(|| {
            let names: Vec<_> = options.iter().map(|(name, _)| format!("`{name}`")).collect();
            self.expected(&format!("one of {}", names.join(", ")))
        })
    }

    /// One of `words`, in its own spelling.
    pub fn keyword<const N: usize>(&mut self, words: [&'static str; N]) -> Parsed<&'static str> {
        self.one_of(&words.map(|word| (word, word)))
    }

    pub fn format(&mut self) -> Parsed<Format> {
        self.one_of(&Format::NAMES)
    }

    pub fn name(&mut self) -> Parsed<String> {
        let word = self.word();
        if word.is_empty() {
            return Err(self.expected("the name of a span"));
        }
        self.skip(word.len());
        Ok(word.to_ascii_lowercase())
    }

    /// Decimal, or hexadecimal after `0x`.
    pub fn number_up_to(&mut self, max: u64) -> Parsed<u64> {
        let word = self.word();
        let value = match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => word.parse(),
        };
        let value = value.ok().filter(|value| *value <= max);
        let value = value.ok_or_else(|| self.expected(&format!("a number from 0 to {max}")))?;
        self.skip(word.len());
        Ok(value)
    }

    /// A negative one is sign-extended.
    pub fn signed(&mut self) -> Parsed<u64> {
        if !self.rest().starts_with(b"-") {
            return self.number();
        }
        self.skip(1);
        self.number_up_to(1 << 63).map(u64::wrapping_neg)
    }

    /// Any value of an unsigned type.
    pub fn number<T: TryFrom<u64> + Default>(&mut self) -> Parsed<T> {
        let value = self.number_up_to(u64::MAX >> (64 - 8 * size_of::<T>()))?;
        Ok(T::try_from(value).unwrap_or_default())
    }

    /// The number after a keyword that may be left out.
    pub fn number_after<T: TryFrom<u64> + Default>(&mut self, keyword: &str) -> Parsed<T> {
        if self.take(keyword) { self.number() } else { Ok(T::default()) }
    }

    /// Passes a string or a word of hex digits if one is next, and appends its bytes.
    pub fn take_bytes(&mut self, out: &mut Vec<u8>) -> Parsed<bool> {
        if self.rest().starts_with(b"\"") {
            self.string(out)?;
            return Ok(true);
        }
        let word = self.word();
        let digits = word.strip_prefix("0x").unwrap_or(word);
        let Some(bytes) = hex::decode(digits).ok().filter(|bytes| !bytes.is_empty()) else { return Ok(false) };
        out.extend(bytes);
        self.skip(word.len());
        Ok(true)
    }

    pub fn string(&mut self, out: &mut Vec<u8>) -> Parsed<()> {
        if !self.rest().starts_with(b"\"") {
            return Err(self.expected("a string in double quotes"));
        }
        self.at += 1;
        loop {
            let (byte, size) = match *self.rest() {
                [b'"', ..] => break,
                [] | [b'\r' | b'\n', ..] => return Err(self.expected("`\"` to close the string")),
                [b'\\', ..] => self.escape()?,
                [byte, ..] => (byte, 1),
            };
            out.push(byte);
            self.at += size;
        }
        self.skip(1);
        Ok(())
    }

    fn escape(&self) -> Parsed<(u8, usize)> {
        let escaped = match self.rest()[1..] {
            [b'n', ..] => Some((b'\n', 2)),
            [b'r', ..] => Some((b'\r', 2)),
            [b't', ..] => Some((b'\t', 2)),
            [b'0', ..] => Some((0, 2)),
            [byte @ (b'\\' | b'"' | b'\''), ..] => Some((byte, 2)),
            [b'x' | b'X', high, low, ..] => hex::decode([high, low]).ok().map(|byte| (byte[0], 4)),
            _ => None,
        };
        escaped.ok_or_else(|| self.error_at(self.at, r#"expected one of the escapes \n \r \t \0 \\ \" \xNN"#.into()))
    }
}
