//! A sequence file. Its binary form is a magic, a version, the size and checksum of the rest, and then `postcard`.

use serde::{Deserialize, Serialize};

use crate::check::at_most;
use crate::codec::Registry;
use crate::protocol::Protocol;
use crate::seed::Seed;
use crate::sequence::Sequence;
use crate::text;
use crate::traffic::Transfer;

/// Read no more than this, and one byte, of a file: `load` refuses anything longer.
pub const MAX_FILE_BYTES: usize = 64 << 20;
pub(crate) const MAX_CONVERSATIONS: usize = 4096;

/// Like that of PNG, it is no text, and shows a conversion of line ends.
const MAGIC: &[u8; 12] = b"\x89ipcsnap\r\n\x1a\n";
pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequenceFile {
    /// The channel's role. In a stranger's file it may hold any character.
    pub channel: String,
    pub after: u32,
    pub launch_seed: u64,
    /// How many leading steps are as they were recorded, and were accepted. If they no longer are, a replay is stale.
    pub handshake: u32,
    pub protocol: Protocol,
    pub sequence: Sequence,
    /// The replies that were seen, reply 0 first; empty if they were not kept. The text form has them as comments.
    #[serde(deserialize_with = "crate::check::short_list")]
    pub replies: Vec<Vec<u8>>,
    /// The further conversations of a recording.
    #[serde(deserialize_with = "crate::check::short_list")]
    pub others: Vec<Seed>,
    /// The oracle that has found fault with it, or nothing. In the binary form it follows the rest, if it is there.
    #[serde(skip)]
    pub oracle: String,
}

/// Each reads well after the file's name and a colon.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("the file is empty; give one that `ipcsnap record` or `ipcsnap fuzz` wrote")]
    Empty,
    #[error("the file is larger than {} MiB, the limit for a sequence file", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error(
        "not a sequence file (it begins \"{}\"); give one that `ipcsnap record` or `ipcsnap fuzz` wrote, \
         or the text that `ipcsnap show` prints",
        .start.escape_ascii()
    )]
    Foreign { start: Vec<u8> },
    #[error("the text is saved as UTF-16; save it as UTF-8")]
    Utf16,
    #[error("the file has format version {version}, and this ipcsnap reads version {VERSION}; use a newer ipcsnap")]
    Newer { version: u64 },
    #[error("the file is truncated: it ends after {size} bytes; copy it again from where it was made")]
    Truncated { size: usize },
    #[error("the file is damaged: {0}; copy it again from where it was made")]
    Damaged(&'static str),
    #[error("the sequence cannot be played: it has {0}")]
    Invalid(String),
    #[error("its protocol cannot be used: {0}")]
    Protocol(String),
    #[error("line {line}, column {column}: {message}")]
    Syntax { line: usize, column: usize, message: String },
}

impl SequenceFile {
    /// Whether `bytes` are meant as a sequence file, sound or not, and so are no raw stream of messages.
    pub fn recognises(bytes: &[u8]) -> bool {
        is_binary(bytes) || text::has_heading(bytes)
    }

    /// Reads either form, with no built-in protocols.
    pub fn load(bytes: &[u8]) -> Result<Self, FileError> {
        Self::load_with(bytes, |_, _| None)
    }

    /// Reads either form.
    pub fn load_with(bytes: &[u8], registry: Registry) -> Result<Self, FileError> {
        Self::load_like(bytes, registry, None)
    }

    /// The same, but much faster where the file has the `likely` protocol, whose codec need not be made again.
    pub fn load_like(bytes: &[u8], registry: Registry, likely: Option<&Protocol>) -> Result<Self, FileError> {
        let file = match bytes {
            [] => return Err(FileError::Empty),
            _ if bytes.len() > MAX_FILE_BYTES => return Err(FileError::TooLarge),
            _ if bytes.starts_with(MAGIC) || MAGIC.starts_with(bytes) => {
                let mut file = Self::decode(bytes)?;
                match likely.filter(|likely| likely.spoken == file.protocol.spoken) {
                    Some(likely) => file.protocol.spoken.clone_from(&likely.spoken),
                    None => file.protocol.spoken.iter_mut().try_for_each(|spoken| spoken.bind(registry, 0))?,
                }
                file
            }
            _ if is_binary(bytes) => return Err(FileError::Damaged("its magic or its line ends are changed")),
            [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => return Err(FileError::Utf16),
            _ => text::parse(bytes, registry)?,
        };
        file.check().map_err(FileError::Invalid)?;
        Ok(file)
    }

    fn decode(bytes: &[u8]) -> Result<Self, FileError> {
        let truncated = || FileError::Truncated { size: bytes.len() };
        let mut rest = bytes.get(MAGIC.len()..).ok_or_else(truncated)?;
        let mut word = || {
            let (word, after) = rest.split_first_chunk().ok_or_else(truncated)?;
            rest = after;
            Ok(u32::from_le_bytes(*word))
        };
        // The version is there twice, so that a changed byte is not taken for a newer format.
        let (version, inverse) = (word()?, word()?);
        if version != !inverse || version == 0 {
            return Err(FileError::Damaged("its version is changed"));
        }
        if version > VERSION {
            return Err(FileError::Newer { version: version.into() });
        }
        let (size, checksum) = (word()? as usize, word()?);
        match (crc32fast::hash(rest) == checksum, rest.len().cmp(&size)) {
            (true, std::cmp::Ordering::Equal) => {}
            (false, std::cmp::Ordering::Less) => return Err(truncated()),
            (false, std::cmp::Ordering::Equal) => return Err(FileError::Damaged("its checksum does not match")),
            _ => return Err(FileError::Damaged("its size is not the one that it states")),
        }
        match postcard::take_from_bytes(rest).map(|(file, rest)| (file, str::from_utf8(rest))) {
            Ok((file, Ok(oracle))) => Ok(Self { oracle: oracle.into(), ..file }),
            _ => Err(FileError::Damaged("its content is no sequence, or is past the limits of one")),
        }
    }

    fn check(&self) -> Result<(), String> {
        self.protocol.check()?;
        at_most(self.others.len(), MAX_CONVERSATIONS, "further conversations")?;
        self.sequence.check()?;
        self.others.iter().try_for_each(|other| other.sequence.check())
    }

    /// Its sequences as traffic again: what they send on the channel, and the replies that were kept.
    pub fn conversations(&self) -> Vec<Vec<Transfer>> {
        let others = self.others.iter().map(|other| (&other.sequence, &other.replies));
        let traffic = |(sequence, replies): (&Sequence, &Vec<Vec<u8>>)| {
            let reply = |number: usize| {
                let bytes = replies.get(number).filter(|reply| !reply.is_empty())?.clone();
                Some(Transfer { bytes, ..Transfer::default() })
            };
            let mut transfers = Vec::from_iter(reply(0));
            for (send, number) in sequence.sends().zip(1..).filter(|(send, _)| send.connection == 0) {
                let (bytes, descriptors) = (send.bytes.clone(), send.descriptors.clone());
                transfers.push(Transfer { from_sender: true, bytes, descriptors, ..Transfer::default() });
                transfers.extend(reply(number));
            }
            transfers
        };
        [(&self.sequence, &self.replies)].into_iter().chain(others).map(traffic).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut content = postcard::to_stdvec(self).expect("every list in a sequence file knows its length");
        content.extend(self.oracle.bytes());
        let words = [VERSION, !VERSION, content.len() as u32, crc32fast::hash(&content)];
        [MAGIC, words.map(u32::to_le_bytes).as_flattened(), &content].concat()
    }

    /// Printable ASCII, whatever the file holds.
    pub fn to_text(&self) -> String {
        text::Listing(self).to_string()
    }
}

/// Whether `bytes` begin with the magic, or with what damage leaves of it.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC[..8]) || bytes.iter().zip(MAGIC).filter(|(byte, expected)| byte == expected).count() > 10
}
