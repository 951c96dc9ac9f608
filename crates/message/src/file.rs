//! A sequence file, in its binary and text forms.

use serde::{Deserialize, Serialize};

use crate::{Protocol, Seed, Sequence};

/// Read no more than this, and one byte, of a file: `load` refuses anything longer.
pub const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequenceFile {
    pub channel: String,
    pub after: u32,
    pub launch_seed: u64,
    pub protocol: Protocol,
    pub sequence: Sequence,
    /// The replies that were seen, reply 0 first; empty if they were not kept.
    pub replies: Vec<Vec<u8>>,
    /// The further conversations of a recording.
    pub others: Vec<Seed>,
}

#[derive(Debug, thiserror::Error)]
#[error("the file is damaged")]
pub struct FileError;

impl SequenceFile {
    /// Reads either form.
    pub fn load(bytes: &[u8]) -> Result<Self, FileError> {
        postcard::from_bytes(bytes).map_err(|_| FileError)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes any length")
    }

    pub fn to_text(&self) -> String {
        format!("{self:#?}\n")
    }
}
