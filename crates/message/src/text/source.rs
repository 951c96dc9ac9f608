//! The end of the text form: the source of its protocol, after the line `description`.

/// Cuts off what follows the line `description`, and gives the number of that line too.
pub(super) fn split(text: &[u8]) -> (&[u8], &[u8], usize) {
    let mut start = 0;
    for (line, number) in text.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        if line.trim_ascii_end().eq_ignore_ascii_case(b"description") {
            return (&text[..start], &text[start + line.len()..], number);
        }
        start += line.len();
    }
    (text, &[], 0)
}

/// All but printable ASCII and line ends is written `\u{…}`.
pub(super) fn escaped(source: &str) -> String {
    let mut text = String::new();
    for (at, character) in source.char_indices() {
        if matches!(character, '\n' | ' '..='~') && !source[at..].starts_with("\\u{") {
            text.push(character);
        } else {
            text.extend(character.escape_unicode());
        }
    }
    text
}

pub(super) fn unescaped(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text).replace("\r\n", "\n");
    let mut pieces = text.split("\\u{");
    let mut source = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let escape = piece
            .split_once('}')
            .and_then(|(digits, rest)| Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest)));
        source += &escape.map_or_else(|| format!("\\u{{{piece}"), |(character, rest)| format!("{character}{rest}"));
    }
    source
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_source_comes_back_from_printable_text() {
        let source = "# é \"\x1b[0m\"\r\n\t\\u{41} \\\\u{ \\é";
        assert!(escaped(source).bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')));
        assert_eq!(unescaped(escaped(source).as_bytes()), source);
    }
}
