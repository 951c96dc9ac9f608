//! `coverage.json`: the blocks that a job has reached, by addresses that mean something without a process.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Reach {
    pub files: Vec<ReachedFile>,
    /// Every type of message that the protocol knows of.
    pub message_types: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ReachedFile {
    pub path: String,
    pub build: String,
    /// Where the blocks start, numbered as in the file, by the type of the message that first reached each.
    pub blocks: BTreeMap<String, Vec<u64>>,
}
