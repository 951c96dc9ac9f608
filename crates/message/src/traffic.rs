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
