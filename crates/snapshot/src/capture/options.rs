//! How a snapshot is to be reset and watched.

use std::fmt;
use std::sync::Mutex;

use ipcsnap_agent::abi::setup::Tracker;

use crate::{Error, Limits, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// The first of [`trackers`] that works.
    Auto,
    Userfaultfd,
    SoftDirty,
    Copy,
    /// No reset: the snapshot is forked for each run. Only timed runs can be played.
    Fork,
}

impl fmt::Display for Reset {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Userfaultfd => "userfaultfd",
            Self::SoftDirty => "soft-dirty",
            Self::Copy => "copy",
            Self::Fork => "fork",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Breakpoints, and hit counts wherever there is SanitizerCoverage.
    Auto,
    /// The same, and there must be some at the snapshot.
    Sancov,
    Breakpoints,
    None,
}

impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Sancov => "sancov",
            Self::Breakpoints => "breakpoints",
            Self::None => "none",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub reset: Reset,
    pub coverage: Coverage,
    /// The sender runs too, and is reset too.
    pub live: bool,
    pub limits: Limits,
}

/// The fastest first.
const TRACKERS: [(Reset, Tracker); 3] =
    [(Reset::Userfaultfd, Tracker::Userfaultfd), (Reset::SoftDirty, Tracker::SoftDirty), (Reset::Copy, Tracker::Copy)];

/// Each tracker, with why it does not work here if a real write shows that it does not.
pub fn trackers() -> Vec<(Reset, Result<(), String>)> {
    TRACKERS.into_iter().map(|(reset, tracker)| (reset, probe(tracker))).collect()
}

/// One at a time: soft-dirty bits belong to the whole process, so one job's trial would spoil another's.
fn probe(tracker: Tracker) -> Result<(), String> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    ipcsnap_agent::runtime::probe(tracker)
}

impl Reset {
    pub(super) fn resolve(self) -> Result<(Self, Tracker)> {
        if self == Self::Fork {
            return Ok((self, Tracker::Fork));
        }
        let mut refusal = String::new();
        for (reset, tracker) in TRACKERS.into_iter().filter(|(reset, _)| [Self::Auto, *reset].contains(&self)) {
            match probe(tracker) {
                Ok(()) => return Ok((reset, tracker)),
                Err(cause) => refusal = format!("the {reset} tracker does not work on this machine: {cause}"),
            }
        }
        Err(Error::Launch(format!("{refusal}; `ipcsnap doctor` lists the trackers that do")))
    }
}
