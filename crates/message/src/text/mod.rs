//! The text form of a sequence file, which `docs/sequences.md` describes.

mod message;
mod parse;
mod print;
mod source;
mod tokens;
mod typed;

pub(crate) use parse::{has_heading, parse};
pub(crate) use print::{Listing, quoted};
pub(crate) use tokens::{Parsed, Tokens};

use crate::sequence::Closing;

/// Units of time with their nanoseconds, the largest first.
const UNITS: [(&str, u64); 6] = [
    ("h", 3_600_000_000_000),
    ("min", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

const CLOSINGS: [(&str, Closing); 2] = [("half-close", Closing::Writes), ("hang-up", Closing::Both)];

/// The words that end a message.
const STEPS: [&str; 9] = [
    "send",
    "connect",
    "advance",
    "schedule",
    "resize-memory",
    "overwrite-memory",
    "half-close",
    "hang-up",
    "conversation",
];
