//! The protocols and message types of one build, and what a recording has shown of them.

use std::collections::BTreeMap;
use std::fmt;

use super::NAME;
use crate::lines::{Line, lines};

/// More actors of one protocol are not told apart.
pub const MOST_LIVE: u32 = 16;

#[derive(Clone, Default)]
pub struct Catalog {
    pub protocols: BTreeMap<u16, Protocol>,
    /// By type: the protocol's number above the message's own.
    pub kinds: BTreeMap<u32, Kind>,
}

#[derive(Clone)]
pub struct Protocol {
    pub name: String,
    /// How many actors it has at the boundary.
    pub live: u32,
}

#[derive(Clone)]
pub struct Kind {
    pub name: String,
    pub seen: Seen,
    /// The protocol of the actor or the port that it makes.
    pub makes: Option<Made>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Never,
    Received,
    Sent { flags: u32 },
}

#[derive(Clone, Copy)]
pub enum Made {
    Actor(u16),
    Port(u16),
}

impl Kind {
    pub fn is_destructor(&self) -> bool {
        self.name == "__delete__"
    }

    pub fn is_reply(&self) -> bool {
        self.name.starts_with("Reply_")
    }
}

fn number<T: TryFrom<u32>>(line: &mut Line) -> Result<T, String> {
    let number = line.word().parse::<u32>().ok().and_then(|number| number.try_into().ok());
    number.ok_or_else(|| line.expected("a number that fits"))
}

pub fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Catalog {
    pub fn parse(source: &str) -> Result<Self, String> {
        let (mut catalog, mut protocol) = (Self::default(), None);
        for mut line in lines(source) {
            let first = line.word().to_ascii_lowercase();
            match (first.as_str(), protocol.zip(first.parse::<u16>().ok())) {
                ("codec", _) => _ = line.word(),
                ("protocol", _) => {
                    let number = *protocol.insert(number::<u16>(&mut line)?);
                    let name = line.word_that(is_name, "a name")?.into();
                    line.word_that(|word| word.eq_ignore_ascii_case("live"), "`live`")?;
                    let live = self::number::<u32>(&mut line)?.min(MOST_LIVE);
                    catalog.protocols.insert(number, Protocol { name, live });
                }
                (_, Some((protocol, own))) => {
                    catalog.kinds.insert(u32::from(protocol) << 16 | u32::from(own), parse_kind(&mut line)?);
                }
                _ => return Err(line.expected("`protocol`, or the number of one of its messages")),
            }
            line.finish()?;
        }
        Ok(catalog)
    }

    /// The protocol of the actor that a constructor makes.
    pub fn constructed(&self, kind: u32) -> Option<u16> {
        if let Made::Actor(protocol) = self.kinds.get(&kind)?.makes? { Some(protocol) } else { None }
    }
}

fn parse_kind(line: &mut Line) -> Result<Kind, String> {
    let mut kind = Kind { name: line.word_that(is_name, "a name")?.into(), seen: Seen::Never, makes: None };
    loop {
        match line.word().to_ascii_lowercase().as_str() {
            "" => return Ok(kind),
            "received" => kind.seen = Seen::Received,
            "sent" => kind.seen = Seen::Sent { flags: number(line)? },
            "makes" => kind.makes = Some(Made::Actor(number(line)?)),
            "opens" => kind.makes = Some(Made::Port(number(line)?)),
            _ => return Err(line.expected("`sent`, `received`, `makes` or `opens`")),
        }
    }
}

impl fmt::Display for Catalog {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "codec {NAME}")?;
        for (&number, Protocol { name, live }) in &self.protocols {
            writeln!(out, "protocol {number} {name} live {live}")?;
            let first = u32::from(number) << 16;
            for (&number, kind) in self.kinds.range(first..=first | 0xffff) {
                write!(out, "{} {}", number as u16, kind.name)?;
                match kind.seen {
                    Seen::Never => {}
                    Seen::Received => write!(out, " received")?,
                    Seen::Sent { flags } => write!(out, " sent {flags}")?,
                }
                match kind.makes {
                    None => writeln!(out)?,
                    Some(Made::Actor(protocol)) => writeln!(out, " makes {protocol}")?,
                    Some(Made::Port(protocol)) => writeln!(out, " opens {protocol}")?,
                }
            }
        }
        Ok(())
    }
}
