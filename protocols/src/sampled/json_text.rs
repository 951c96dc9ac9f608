//! The escapes of JSON strings.

const SHORT: [(u8, u8); 7] =
    [(b'"', b'"'), (b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (0x08, b'b'), (0x0c, b'f')];

pub fn needs_escape(byte: &u8) -> bool {
    *byte < b' ' || *byte == b'"' || *byte == b'\\'
}

/// Escapes only what must be, in the shortest way.
pub fn escape(text: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(text.len() + 8);
    for byte in text {
        match SHORT.iter().find(|short| short.0 == *byte) {
            Some((_, letter)) => escaped.extend([b'\\', *letter]),
            None if needs_escape(byte) => escaped.extend(format!("\\u{byte:04x}").bytes()),
            None => escaped.push(*byte),
        }
    }
    escaped
}

/// The text that [`escape`] would turn into `escaped`, if there is one.
pub fn unescape(escaped: &[u8]) -> Option<Vec<u8>> {
    let (mut text, mut rest) = (Vec::new(), escaped);
    loop {
        let (byte, size) = match rest {
            [] => return (escape(&text) == escaped).then_some(text),
            [b'\\', b'u', b'0', b'0', high, low, ..] => (hex::decode([*high, *low]).ok()?[0], 6),
            [b'\\', letter, ..] => (SHORT.iter().find(|short| short.1 == *letter)?.0, 2),
            [byte, ..] => (*byte, 1),
        };
        text.push(byte);
        rest = &rest[size..];
    }
}

/// Where the closing quote is, in the bytes after the opening one.
pub fn end_of_string(bytes: &[u8]) -> Option<usize> {
    let mut is_escaped = false;
    bytes.iter().position(|byte| {
        let is_end = *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_end
    })
}
