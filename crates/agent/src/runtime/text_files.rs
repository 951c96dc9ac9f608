//! Reading the lines and fields of files in `/proc`.

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// 0 for what is no number.
pub fn number(word: &[u8], radix: u32) -> u64 {
    core::str::from_utf8(word).ok().and_then(|word| u64::from_str_radix(word, radix).ok()).unwrap_or(0)
}

/// The number after `label`, whether or not space lies between them.
pub fn field(text: &[u8], label: &[u8], radix: u32) -> u64 {
    let mut words = words(text);
    match words.find_map(|word| word.strip_prefix(label)) {
        Some([]) => words.next().map_or(0, |word| number(word, radix)),
        rest => rest.map_or(0, |word| number(word, radix)),
    }
}

/// The two halves of a word such as `7f00-7f80`.
pub fn halves(word: &[u8], separator: u8) -> [&[u8]; 2] {
    let mut parts = word.splitn(2, |&byte| byte == separator);
    [(); 2].map(|()| parts.next().unwrap_or_default())
}
