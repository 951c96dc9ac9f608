//! A sequence: one test case.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequence {
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    Connect,
    Send(Send),
    Shutdown { connection: u8, closing: Closing },
    Advance { nanoseconds: u64 },
}

/// Make one with [`Send::new`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Send {
    pub connection: u8,
    pub wait: bool,
    pub bytes: Vec<u8>,
    pub references: Vec<Reference>,
    pub descriptors: Vec<Descriptor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reference {
    pub reply: u32,
    pub from: u32,
    pub to: u32,
    pub width: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Descriptor {
    Memfd { size: u64, seals: u32, content: Arc<[u8]> },
    File { size: u64, writable: bool, content: Arc<[u8]> },
    PipeReader { content: Arc<[u8]> },
    PipeWriter,
    Socket { content: Arc<[u8]> },
    EventFd,
    Null,
    Received { index: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Closing {
    Writes,
    Both,
}

impl Send {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { connection: 0, wait: true, bytes, references: Vec::new(), descriptors: Vec::new() }
    }
}

impl Sequence {
    pub fn sends(&self) -> impl Iterator<Item = &Send> {
        self.steps.iter().filter_map(|step| if let Step::Send(send) = step { Some(send) } else { None })
    }

    /// The bytes of all its messages.
    pub fn size(&self) -> usize {
        self.sends().map(|send| send.bytes.len()).sum()
    }
}
