//! Channels, what was said on them, and the point in a conversation at which a launch pauses.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::program::Descriptor;
use crate::{Role, Tailor, Transport};

/// Narrows the choice of channel. A pattern is text that the process's command line contains.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub receiver: Option<String>,
    pub sender: Option<String>,
    /// An index into [`Recording::channels`], which is also the number that users see.
    pub channel: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Recording {
    pub channels: Vec<Channel>,
    pub chosen: usize,
}

/// One direction of a socket or pipe between two processes.
#[derive(Clone, Debug)]
pub struct Channel {
    pub role: Role,
    pub transport: Transport,
    /// The sender's command line, with control bytes escaped.
    pub sender: String,
    /// The receiver's command line, with control bytes escaped.
    pub receiver: String,
    /// Those that the receiver has its code from, if it still ran at the end of the recording.
    pub files: Vec<PathBuf>,
    /// Whether a sequence can open further connections.
    pub listening: bool,
    /// One for each connection. With `Target::connect` there is one, in which the sender says nothing.
    pub conversations: Vec<Vec<Transfer>>,
}

/// One write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from_sender: bool,
    pub bytes: Vec<u8>,
    pub descriptors: Vec<PassedDescriptor>,
    /// Since the launch.
    pub at: Duration,
}

/// The owned twin of [`Descriptor`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PassedDescriptor {
    Memfd { size: u64, seals: u32, content: Vec<u8> },
    File { size: u64, writable: bool, content: Vec<u8> },
    PipeReader { content: Vec<u8> },
    PipeWriter,
    Socket { content: Vec<u8> },
    EventFd,
    Null,
    Received { index: u32 },
}

impl PassedDescriptor {
    pub fn borrowed(&self) -> Descriptor<'_> {
        match *self {
            Self::Memfd { size, seals, ref content } => Descriptor::Memfd { size, seals, content },
            Self::File { size, writable, ref content } => Descriptor::File { size, writable, content },
            Self::PipeReader { ref content } => Descriptor::PipeReader { content },
            Self::PipeWriter => Descriptor::PipeWriter,
            Self::Socket { ref content } => Descriptor::Socket { content },
            Self::EventFd => Descriptor::EventFd,
            Self::Null => Descriptor::Null,
            Self::Received { index } => Descriptor::Received { index },
        }
    }
}

/// Sees a conversation of this launch, with the sender's pending write last. `Some(n)` puts the
/// boundary `n` bytes into that write.
pub type Cut = dyn Fn(&[Transfer]) -> Option<usize> + Send + Sync;

#[derive(Clone)]
pub struct Boundary {
    pub role: Role,
    /// Asked about each of the channel's conversations until it answers. With `Target::connect` it
    /// is not asked: the boundary is the fresh connection.
    pub cut: Arc<Cut>,
    /// For messages that have to be completed for each launch.
    pub tailor: Option<Arc<Tailor>>,
}
