//! Recorded traffic: what inference and seeds are made from.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sequence::Descriptor;

/// What a channel allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transport {
    /// Each write arrives on its own, as on a seqpacket or datagram socket.
    pub packets: bool,
    /// Descriptors can be passed: a Unix socket, not a pipe or TCP.
    pub descriptors: bool,
    /// The channel came from a listening socket, so a sequence may connect again.
    pub listening: bool,
}

/// One write, by either side. A conversation is a list of them in the order they were made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub from_sender: bool,
    pub bytes: Vec<u8>,
    pub descriptors: Vec<Descriptor>,
    pub at: Duration,
}

/// All that one side of a conversation wrote, joined.
#[derive(Default)]
pub(crate) struct Stream {
    pub bytes: Vec<u8>,
    /// Where each write ends.
    pub write_ends: Vec<usize>,
    /// Where the other side spoke.
    pub turn_ends: Vec<usize>,
}

impl Stream {
    pub fn of(conversation: &[Transfer], from_sender: bool) -> Self {
        let mut stream = Self::default();
        for write in conversation {
            if write.from_sender == from_sender {
                stream.bytes.extend_from_slice(&write.bytes);
                stream.write_ends.push(stream.bytes.len());
            } else if !write.bytes.is_empty() && stream.turn_ends.last() != Some(&stream.bytes.len()) {
                stream.turn_ends.push(stream.bytes.len());
            }
        }
        stream
    }

    /// The end of the write that holds the byte at `place`.
    pub fn write_end(&self, place: usize) -> usize {
        let index = self.write_ends.partition_point(|end| *end <= place);
        self.write_ends.get(index).copied().unwrap_or(self.bytes.len())
    }
}
