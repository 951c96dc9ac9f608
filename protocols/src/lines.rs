//! The settings of a Rust codec: lines of words, the first of which says what the line sets.

/// A line that is neither blank nor a comment. Its words are taken one by one.
pub struct Line<'a> {
    number: usize,
    text: &'a str,
    /// From the word that was taken last.
    word: &'a str,
    rest: &'a str,
}

pub fn lines(source: &str) -> impl Iterator<Item = Line<'_>> {
    let numbered = source.trim_start_matches('\u{feff}').lines().zip(1..);
    let all = numbered.map(|(text, number)| Line { number, text, word: text, rest: text });
    all.filter(|line| !line.is_at_end())
}

impl<'a> Line<'a> {
    fn is_at_end(&self) -> bool {
        matches!(self.rest.trim_start().bytes().next(), None | Some(b'#'))
    }

    /// Empty at the end of the line.
    pub fn word(&mut self) -> &'a str {
        self.word = self.rest.trim_start();
        let size = if self.is_at_end() { 0 } else { self.word.find(char::is_whitespace).unwrap_or(self.word.len()) };
        let (word, rest) = self.word.split_at(size);
        self.rest = rest;
        word
    }

    /// All that is left, a `#` included.
    pub fn rest(&mut self) -> &'a str {
        self.word = std::mem::take(&mut self.rest).trim_start();
        self.word.trim_end()
    }

    pub fn word_that(&mut self, is_right: impl Fn(&str) -> bool, expected: &str) -> Result<&'a str, String> {
        Some(self.word()).filter(|word| is_right(word)).ok_or_else(|| self.expected(expected))
    }

    pub fn finish(&mut self) -> Result<(), String> {
        self.word_that(str::is_empty, "the end of the line").map(drop)
    }

    /// The error for the word that was taken last.
    pub fn expected(&self, what: &str) -> String {
        let column = self.text[..self.text.len() - self.word.len()].chars().count() + 1;
        format!("line {}, column {column}: expected {what}", self.number)
    }
}

/// The name after `codec`, if that is how the text begins.
pub fn codec_name(source: &str) -> Option<String> {
    let mut line = lines(source).next()?;
    line.word().eq_ignore_ascii_case("codec").then(|| line.word().to_ascii_lowercase())
}
