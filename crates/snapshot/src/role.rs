//! Names for processes and channels that hold on every launch, whatever the pids and paths.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Landmark};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// A Unix stream socket, or loopback TCP.
    Stream,
    Seqpacket,
    Datagram,
    Pipe,
}

impl Transport {
    const ALL: [Self; 4] = [Self::Stream, Self::Seqpacket, Self::Datagram, Self::Pipe];

    /// Whether each write arrives as one message.
    pub fn keeps_boundaries(self) -> bool {
        matches!(self, Self::Seqpacket | Self::Datagram)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Stream => "stream",
            Self::Seqpacket => "seqpacket",
            Self::Datagram => "datagram",
            Self::Pipe => "pipe",
        })
    }
}

/// Which of the launch's programs a process descends from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Origin {
    Setup,
    Command,
    Client,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Setup => "setup",
            Self::Command => "command",
            Self::Client => "client",
        })
    }
}

/// A process by its place in the tree: `command.2.1` is the first child of the command's second child.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lineage {
    pub origin: Origin,
    pub births: Vec<u32>,
}

impl Lineage {
    fn parse(word: &str) -> Option<Self> {
        let mut parts = word.split('.');
        let origin = named(parts.next()?, [Origin::Command, Origin::Client])?;
        Some(Self { origin, births: parts.map(|birth| birth.parse().ok()).collect::<Option<_>>()? })
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.origin)?;
        self.births.iter().try_for_each(|birth| write!(f, ".{birth}"))
    }
}

/// How to tell, at a write, that it goes into the channel. Numbers count from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Route {
    /// Anything that a process of `origin` sends to the `number`th socket that began to listen.
    Listener { origin: Origin, number: u32 },
    /// The `number`th socket or pipe of this transport that `sender` writes to.
    Direct { sender: Lineage, transport: Transport, number: u32 },
    /// Whichever socket or pipe comes to the landmark, of a process with this text in its command line.
    Matching { sender: String, transport: Transport },
}

/// Names a channel on any launch: `command.1 stream 1 to command`, `client listener 1 to command`,
/// `any stream to command before Open from worker`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Role {
    pub(crate) route: Route,
    pub(crate) receiver: Lineage,
    pub(crate) landmark: Option<Landmark>,
}

impl Role {
    /// The same channel, with its boundary at `landmark`. Given a pattern for the `sender`, it no longer depends on
    /// the order in which processes were started.
    pub fn at(self, landmark: Landmark, sender: Option<&str>) -> Self {
        let route = match (self.route, sender) {
            (Route::Direct { transport, .. }, Some(sender)) => Route::Matching { sender: sender.into(), transport },
            (route, _) => route,
        };
        Self { route, landmark: Some(landmark), ..self }
    }

    pub fn landmark(&self) -> Option<&Landmark> {
        self.landmark.as_ref()
    }

    fn parse(text: &str) -> Option<Self> {
        let (text, pattern) = text.split_once(" from ").map_or((text, None), |(text, rest)| (text, Some(rest)));
        let words: Vec<_> = text.split_whitespace().collect();
        let (words, landmark) = match words.split_last_chunk() {
            Some((words, [kind, value])) if let Some(landmark) = Landmark::parse(kind, value) => {
                (words, Some(landmark))
            }
            _ => (&words[..], None),
        };
        let text = words.join(" ").to_ascii_lowercase();
        let (route, receiver) = match (&text.split(' ').collect::<Vec<_>>()[..], pattern) {
            (&["any", kind, "to", receiver], Some(sender)) if landmark.is_some() => {
                (Route::Matching { sender: sender.into(), transport: named(kind, Transport::ALL)? }, receiver)
            }
            (&[sender, kind, number, "to", receiver], None) => {
                let (sender, number) = (Lineage::parse(sender)?, number.parse().ok()?);
                let route = match kind {
                    "listener" if sender.births.is_empty() => Route::Listener { origin: sender.origin, number },
                    _ => Route::Direct { sender, transport: named(kind, Transport::ALL)?, number },
                };
                (route, receiver)
            }
            _ => return None,
        };
        Some(Self { route, receiver: Lineage::parse(receiver)?, landmark })
    }
}

fn named<T: fmt::Display>(word: &str, choices: impl IntoIterator<Item = T>) -> Option<T> {
    choices.into_iter().find(|choice| choice.to_string() == word)
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.route {
            Route::Listener { origin, number } => write!(f, "{origin} listener {number}"),
            Route::Direct { sender, transport, number } => write!(f, "{sender} {transport} {number}"),
            Route::Matching { transport, .. } => write!(f, "any {transport}"),
        }?;
        write!(f, " to {}", self.receiver)?;
        self.landmark.iter().try_for_each(|landmark| write!(f, " {landmark}"))?;
        if let Route::Matching { sender, .. } = &self.route { write!(f, " from {sender}") } else { Ok(()) }
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| Error::BadRole(text.chars().take(80).collect()))
    }
}

impl TryFrom<String> for Role {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Role> for String {
    fn from(role: Role) -> Self {
        role.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_parses_back_from_its_text() {
        for text in [
            "command.2.1 seqpacket 3 to command.2",
            "client listener 1 to command",
            "command pipe 1 to client",
            "command.1 stream 1 to command idle 500",
            "any stream to command before Open from  a from B",
        ] {
            assert_eq!(text.parse::<Role>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn spacing_and_case_do_not_matter() {
        assert_eq!(
            " Client\tLISTENER  1 to command\r".parse::<Role>().unwrap().to_string(),
            "client listener 1 to command"
        );
    }

    #[test]
    fn other_text_is_not_a_role() {
        for text in ["", "command", "command.x stream 1 to command", "client.1 listener 1 to command", "a pipe 1 to b"]
        {
            assert!(text.parse::<Role>().is_err(), "{text}");
        }
    }
}
