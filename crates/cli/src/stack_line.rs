//! Takes a line of a finding's stack apart again, for formats that want the pieces.

#[derive(Debug, PartialEq)]
pub struct StackLine<'a> {
    pub function: Option<&'a str>,
    pub place: Place<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Place<'a> {
    Source { file: &'a str, line: u32 },
    Module { name: &'a str, offset: u64 },
    Unknown,
}

impl<'a> StackLine<'a> {
    /// `[FUNCTION ]FILE:LINE` or `[FUNCTION ](MODULE+0xOFFSET)`. Both the function and a full path may hold spaces.
    pub fn parse(text: &'a str) -> Self {
        let in_module = || {
            let (function, place) = text.strip_suffix(')')?.rsplit_once('(')?;
            let (name, offset) = place.rsplit_once("+0x")?;
            Some((function, Place::Module { name, offset: u64::from_str_radix(offset, 16).ok()? }))
        };
        let in_source = || {
            let (rest, line) = text.rsplit_once(':')?;
            let space = if rest.starts_with('/') { None } else { rest.find(" /").or(rest.rfind(' ')) };
            let (function, file) = rest.split_at(space.map_or(0, |space| space + 1));
            Some((function, Place::Source { file, line: line.parse().ok()? }))
        };
        let (function, place) = in_module().or_else(in_source).unwrap_or((text, Place::Unknown));
        Self { function: Some(function.trim_end()).filter(|name| !name.is_empty()), place }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_do_not_move_the_place() {
        let source = |file| Place::Source { file, line: 7 };
        for (text, function, place) in [
            ("Table::drop(int, char) /my src/a.cc:7", Some("Table::drop(int, char)"), source("/my src/a.cc")),
            ("<A as B>::f src/a.rs:7", Some("<A as B>::f"), source("src/a.rs")),
            ("/my src/a.c:7", None, source("/my src/a.c")),
            ("f(int) (libc++.so+0x1f)", Some("f(int)"), Place::Module { name: "libc++.so", offset: 31 }),
            ("(broker+0x10)", None, Place::Module { name: "broker", offset: 16 }),
        ] {
            assert_eq!(StackLine::parse(text), StackLine { function, place });
        }
    }
}
