//! Message sequences for ipcsnap: storage, inference and mutation.
//!
//! A [`Protocol`] cuts recorded traffic into messages and marks the fields of each. From then on a message carries
//! its own fields, so the [`Mutator`], the [`Trimmer`] and the text form work alike whatever found them. A
//! protocol with a [`codec`], such as a [`Description`], also decodes messages to typed values, and generates them.

mod alteration;
mod check;
pub mod codec;
mod description;
mod dictionary;
mod edit;
mod field;
mod file;
mod framing;
mod infer;
mod minimize;
mod mutate;
mod naming;
mod number;
mod protocol;
mod rearrange;
mod seed;
mod sequence;
mod spoken;
mod text;
mod traffic;
mod trim;
mod variants;

pub use alteration::{Alteration, MemoryChange};
pub use check::{MAX_MESSAGE_BYTES, MAX_SEQUENCE_BYTES, MAX_STEPS};
pub use description::{Description, DescriptionError, Include, MAX_DESCRIPTION_BYTES};
pub use dictionary::{Dictionary, DictionaryError, MAX_WORD_BYTES, Source as WordSource};
pub use file::{FileError, MAX_FILE_BYTES, SequenceFile};
pub use minimize::Minimizer;
pub use mutate::{Freedom, Mutator, Recipe, Spot, Wish};
pub use protocol::Protocol;
pub use seed::Seed;
pub use sequence::{Closing, Descriptor, Reference, Send, Sequence, Step};
pub use spoken::{Fit, Misfit, Scope};
pub use traffic::{Transfer, Transport};
pub use trim::Trimmer;
