//! Message sequences for ipcsnap: storage, inference and mutation.
//!
//! A [`Protocol`] cuts recorded traffic into messages and marks the [`Field`]s of each. From then on a message carries
//! its own fields, so the [`Mutator`], trimming and the text form work alike whatever found them.

mod file;
mod mutate;
mod protocol;
mod sequence;
mod traffic;

pub use file::{FileError, MAX_FILE_BYTES, SequenceFile};
pub use mutate::{Mutator, Trimmer};
pub use protocol::{Protocol, Seed};
pub use sequence::{Closing, Descriptor, Reference, Send, Sequence, Step};
pub use traffic::{Transfer, Transport};
