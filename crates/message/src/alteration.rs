//! The step in which the sender changes memory that it shares with the receiver, and its text form.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{Parsed, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alteration {
    /// Whether the memory is a file that the receiver has handed out, or one that a message has carried.
    pub received: bool,
    /// Which of those, counted back from the latest.
    pub index: u8,
    /// It waits until so many more of the receiver's system calls have succeeded.
    pub calls: u8,
    pub change: MemoryChange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MemoryChange {
    Resize {
        size: u64,
    },
    /// The first `width` bytes of `value`, lowest first.
    Write {
        offset: u64,
        value: u64,
        width: u8,
    },
}

const SOURCES: [&str; 2] = ["passed", "received"];

impl Alteration {
    /// `None` if the next step is of another kind.
    pub(crate) fn parse(tokens: &mut Tokens) -> Parsed<Option<Self>> {
        let Some(resizes) = tokens.take_any(&[("resize-memory", true), ("overwrite-memory", false)]) else {
            return Ok(None);
        };
        let (received, index) = (tokens.keyword(SOURCES)? == SOURCES[1], tokens.number()?);
        let change = if resizes {
            tokens.require("to")?;
            MemoryChange::Resize { size: tokens.number()? }
        } else {
            tokens.require("at")?;
            let offset = tokens.number()?;
            tokens.require("width")?;
            let width = tokens.number_up_to(8)? as u8;
            tokens.require("with")?;
            MemoryChange::Write { offset, value: tokens.number()?, width }
        };
        Ok(Some(Self { received, index, calls: tokens.number_after("after-calls")?, change }))
    }
}

impl fmt::Display for Alteration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let memory = format!("{} {}", SOURCES[usize::from(self.received)], self.index);
        match self.change {
            MemoryChange::Resize { size } => write!(out, "resize-memory {memory} to {size}")?,
            MemoryChange::Write { offset, value, width } => {
                write!(out, "overwrite-memory {memory} at {offset} width {} with {value:#x}", width.min(8))?
            }
        }
        if self.calls > 0 { write!(out, " after-calls {}", self.calls) } else { Ok(()) }
    }
}
