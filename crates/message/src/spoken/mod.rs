//! A protocol that a codec reads: a description, or a built-in.

mod portable;
mod recording;
mod scope;
mod speaker;
mod tracking;

use std::fmt;
use std::sync::Arc;

pub use recording::{Fit, Misfit};
use scope::Allowed;
pub use scope::Scope;
use serde::{Deserialize, Serialize};
pub(crate) use speaker::Speaker;
pub(crate) use tracking::Held;

use crate::codec::{Codec, Registry};
use crate::description::Description;
use crate::file::FileError;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spoken {
    pub name: String,
    pub source: Arc<str>,
    pub start: Start,
    /// `None` only while a file is being read.
    #[serde(skip)]
    pub codec: Option<Arc<dyn Codec>>,
    /// It belongs to a campaign, and not to its files.
    #[serde(skip)]
    pub allowed: Allowed,
}

/// What the messages before the boundary leave behind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Start {
    /// How many of the codec's handshake messages are past.
    pub greeted: u32,
    pub counter: Option<u64>,
    /// The name of each resource, its handle, and its place in reply 0 if the receiver made it.
    #[serde(deserialize_with = "crate::check::short_list")]
    pub held: Vec<(String, u64, Option<u32>)>,
}

impl Spoken {
    pub fn new(codec: Arc<dyn Codec>) -> Self {
        let name = codec.name().replace(char::is_control, "?");
        Self {
            name,
            source: codec.source().into(),
            start: Start::default(),
            codec: Some(codec),
            allowed: Allowed::default(),
        }
    }

    /// Makes the codec of a file. Its source begins after `line` lines of that file.
    pub fn bind(&mut self, registry: Registry, line: usize) -> Result<(), FileError> {
        let name = self.name.escape_debug();
        let codec: Arc<dyn Codec> = match registry(&self.name, &self.source) {
            Some(made) => made.map_err(|cause| FileError::Protocol(format!("{name:.60}: {}", cause.escape_debug())))?,
            None if self.source.trim().is_empty() => {
                return Err(FileError::Protocol(format!(
                    "\"{name}\" is not built in, and the file has no description; `ipcsnap protocol list` shows the built-ins"
                )));
            }
            None => Arc::new(Description::parse(&self.name, &self.source).map_err(|error| FileError::Syntax {
                line: line + error.line,
                column: error.column,
                message: error.message,
            })?),
        };
        *self = Self { start: std::mem::take(&mut self.start), ..Self::new(codec) };
        Ok(())
    }
}

impl PartialEq for Spoken {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.source, &self.start) == (&other.name, &other.source, &other.start)
    }
}

impl Eq for Spoken {}

impl fmt::Debug for Spoken {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Spoken").field("name", &self.name).field("start", &self.start).finish_non_exhaustive()
    }
}
