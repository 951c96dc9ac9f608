//! A sequence: one test case.
//!
//! Connection 0 is the channel, and each `Connect` opens the next. Reply 0 is all that the receiver wrote before the
//! boundary; reply `n` is what it wrote after the `n`th `Send` and before the next.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::alteration::Alteration;
use crate::field::Field;

#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequence {
    #[serde(deserialize_with = "crate::check::short_list")]
    pub steps: Vec<Step>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// Connects again to the socket that accepted the channel.
    Connect,
    Send(Send),
    Shutdown {
        connection: u8,
        closing: Closing,
    },
    Advance {
        nanoseconds: u64,
    },
    /// One choice for each of the next moments at which another of the receiver's threads could run. 0 is the usual
    /// order, and `n` lets the `n`th of the others go first.
    Schedule {
        choices: Vec<u8>,
    },
    Alter(Alteration),
}

/// One message. Make it with [`Send::new`].
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Send {
    pub connection: u8,
    /// Whether the receiver runs until it is idle before the next step.
    pub wait: bool,
    /// As they are sent, but for the references: lengths and counters are already in them.
    pub bytes: Vec<u8>,
    /// In the order of their places in the message.
    #[serde(deserialize_with = "crate::check::short_list")]
    pub references: Vec<Reference>,
    #[serde(deserialize_with = "crate::check::short_list")]
    pub descriptors: Vec<Descriptor>,
    #[serde(deserialize_with = "crate::check::short_list")]
    pub(crate) fields: Vec<Field>,
    /// The form of the protocol's codec that it was made as, counted from 1; 0 if none.
    pub(crate) form: u32,
}

/// Copies `width` bytes at `from` in reply `reply` to `to` in the message, if the reply is that long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reference {
    pub reply: u32,
    pub from: u32,
    pub to: u32,
    pub width: u32,
}

/// A descriptor that the sender makes and passes. Content is shared, so that a copy of a sequence does not copy it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Descriptor {
    /// `content`, cut or zero-extended to `size`, then sealed with the `F_SEAL_*` bits.
    Memfd {
        size: u64,
        seals: u32,
        content: Arc<[u8]>,
    },
    /// An unlinked regular file.
    File {
        size: u64,
        writable: bool,
        content: Arc<[u8]>,
    },
    PipeReader {
        content: Arc<[u8]>,
    },
    PipeWriter,
    Socket {
        content: Arc<[u8]>,
    },
    EventFd,
    /// `/dev/null`.
    Null,
    /// The one that the receiver handed out `index`th in this run.
    Received {
        index: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Closing {
    /// Half-close: replies still arrive.
    Writes,
    Both,
}

impl Sequence {
    pub fn sends(&self) -> impl Iterator<Item = &Send> + Clone {
        self.steps.iter().filter_map(Step::send)
    }

    pub(crate) fn sends_mut(&mut self) -> impl Iterator<Item = &mut Send> {
        self.steps.iter_mut().filter_map(Step::send_mut)
    }

    /// The bytes of all its messages, and of their descriptors' content.
    pub fn size(&self) -> usize {
        self.sends().map(Send::size).sum()
    }

    /// The message that reply `reply` answers.
    pub(crate) fn producer(&self, reply: u32) -> Option<&Send> {
        self.sends().nth((reply as usize).checked_sub(1)?)
    }
}

impl Step {
    pub fn send(&self) -> Option<&Send> {
        if let Self::Send(send) = self { Some(send) } else { None }
    }

    pub(crate) fn send_mut(&mut self) -> Option<&mut Send> {
        if let Self::Send(send) = self { Some(send) } else { None }
    }

    pub(crate) fn connection_mut(&mut self) -> Option<&mut u8> {
        match self {
            Self::Send(Send { connection, .. }) | Self::Shutdown { connection, .. } => Some(connection),
            Self::Connect | Self::Advance { .. } | Self::Schedule { .. } | Self::Alter(_) => None,
        }
    }
}

impl Send {
    /// Plain bytes on the channel, after which the receiver runs until it is idle.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            connection: 0,
            wait: true,
            bytes,
            references: Vec::new(),
            descriptors: Vec::new(),
            fields: Vec::new(),
            form: 0,
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.descriptors.iter().filter_map(Descriptor::content).map(<[u8]>::len).sum::<usize>()
    }

    /// Adds a reference over plain bytes.
    pub(crate) fn refer(&mut self, reference: Reference) {
        let index = self.references.partition_point(|other| other.to < reference.to);
        self.references.insert(index, reference);
    }
}

impl Reference {
    pub(crate) fn new(reply: usize, from: usize, target: Range<usize>) -> Self {
        Self { reply: reply as u32, from: from as u32, to: target.start as u32, width: target.len() as u32 }
    }

    pub(crate) fn target(&self) -> Range<usize> {
        self.to as usize..self.to as usize + self.width as usize
    }
}

impl Descriptor {
    pub fn content(&self) -> Option<&[u8]> {
        match self {
            Self::Memfd { content, .. }
            | Self::File { content, .. }
            | Self::PipeReader { content }
            | Self::Socket { content } => Some(content),
            Self::PipeWriter | Self::EventFd | Self::Null | Self::Received { .. } => None,
        }
    }

    pub(crate) fn content_mut(&mut self) -> Option<&mut Arc<[u8]>> {
        match self {
            Self::Memfd { content, .. }
            | Self::File { content, .. }
            | Self::PipeReader { content }
            | Self::Socket { content } => Some(content),
            Self::PipeWriter | Self::EventFd | Self::Null | Self::Received { .. } => None,
        }
    }
}

// A derived `clone_from` would throw the buffers away.

impl Clone for Sequence {
    fn clone(&self) -> Self {
        Self { steps: self.steps.clone() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.steps.clone_from(&source.steps);
    }
}

impl Clone for Step {
    fn clone(&self) -> Self {
        match *self {
            Self::Connect => Self::Connect,
            Self::Send(ref send) => Self::Send(send.clone()),
            Self::Shutdown { connection, closing } => Self::Shutdown { connection, closing },
            Self::Advance { nanoseconds } => Self::Advance { nanoseconds },
            Self::Alter(alteration) => Self::Alter(alteration),
            Self::Schedule { ref choices } => Self::Schedule { choices: choices.clone() },
        }
    }

    fn clone_from(&mut self, source: &Self) {
        match (self, source) {
            (Self::Send(send), Self::Send(source)) => send.clone_from(source),
            (step, source) => *step = source.clone(),
        }
    }
}

impl Clone for Send {
    fn clone(&self) -> Self {
        let mut copy = Self::new(Vec::new());
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        let Self { connection, wait, bytes, references, descriptors, fields, form } = source;
        (self.connection, self.wait, self.form) = (*connection, *wait, *form);
        self.bytes.clone_from(bytes);
        self.fields.clone_from(fields);
        // Most messages have neither, and a copy of nothing still costs a call.
        if self.references.len() + references.len() + self.descriptors.len() + descriptors.len() > 0 {
            self.references.clone_from(references);
            self.descriptors.clone_from(descriptors);
        }
    }
}
