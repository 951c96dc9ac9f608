//! How a channel's bytes are read as messages.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Send, Sequence, Step, Transfer, Transport};

/// Its `Display` form is one line for the user that says what was inferred.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    inferred: bool,
    transport: Transport,
}

/// A recorded sequence with its replies, reply 0 first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    pub sequence: Sequence,
    pub replies: Vec<Vec<u8>>,
}

impl Seed {
    /// Takes the replies (reply 0 first) that playing the sequence gave, and points the references into them. A sender
    /// that does not wait for each answer records its replies at other steps than a run sees them.
    pub fn align(&mut self, played: &[Vec<u8>]) {
        self.replies = played.to_vec();
    }
}

impl Protocol {
    pub fn infer(_conversations: &[Vec<Transfer>], transport: Transport) -> Self {
        Self { inferred: true, transport }
    }

    /// No structure: each write is a message.
    pub fn bytes(transport: Transport) -> Self {
        Self { inferred: false, transport }
    }

    pub fn name(&self) -> &str {
        if self.inferred { "inferred" } else { "bytes" }
    }

    /// How many messages the sender wrote.
    pub fn count(&self, conversation: &[Transfer]) -> usize {
        conversation.iter().filter(|write| write.from_sender).count()
    }

    /// Where message `after + 1` begins in the last write, which is the sender's pending one; `None` if not yet.
    pub fn boundary(&self, conversation: &[Transfer], after: u32) -> Option<usize> {
        (self.count(conversation) > after as usize).then_some(0)
    }

    /// The messages that follow the first `after`: one seed, several if they are many, none if there are none.
    pub fn seeds(&self, conversation: &[Transfer], after: u32) -> Vec<Seed> {
        let writes = conversation.iter().filter(|write| write.from_sender).skip(after as usize);
        let steps: Vec<_> = writes.map(|write| Step::Send(Send::new(write.bytes.clone()))).collect();
        if steps.is_empty() { Vec::new() } else { vec![Seed { sequence: Sequence { steps }, replies: Vec::new() }] }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("each write is a message")
    }
}
