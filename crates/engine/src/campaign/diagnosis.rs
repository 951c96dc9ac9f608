//! Says what it sees when coverage stalls at the door.

use super::Campaign;
use crate::{Coverage, MessageType, Summary};

/// Coverage has stalled after this many runs with no gain, or this many seconds on a slow target.
const QUIET_RUNS: u64 = 10_000;
const QUIET_SECONDS: f64 = 10.0;
const LEAST_SAMPLE: u64 = 20;
const SHOWN_REPLY_BYTES: usize = 60;

/// When coverage last grew.
#[derive(Default)]
pub struct Growth {
    seeds_edges: Option<usize>,
    edges: usize,
    runs: u64,
    seconds: f64,
}

impl Growth {
    pub fn note(&mut self, edges: usize, runs: u64, seconds: f64) {
        if self.seeds_edges.is_none() || edges > self.edges {
            *self = Self { seeds_edges: self.seeds_edges.or(Some(edges)), edges, runs, seconds };
        }
    }

    fn has_stalled(&self, runs: u64, seconds: f64) -> bool {
        self.seeds_edges.is_some() && (runs - self.runs >= QUIET_RUNS || seconds - self.seconds >= QUIET_SECONDS)
    }

    fn is_near_seeds(&self) -> bool {
        self.seeds_edges.is_some_and(|seeds| self.edges <= seeds + (seeds / 4).max(8))
    }
}

impl Campaign<'_> {
    /// A campaign that has simply reached all that it can gets no remark. No line holds a count, so each is said once.
    pub(super) fn diagnose(&self, summary: &Summary) -> Vec<String> {
        let runs = self.executor.runs();
        if !self.chores.growth.has_stalled(runs, summary.seconds) {
            return Vec::new();
        }
        let mut seen = Vec::from_iter(self.remark_on_messages());
        for (call, _) in self.executor.totals().refused.iter().filter(|&(_, &count)| count >= runs / 4) {
            seen.push(format!(
                "runs keep meeting what is refused: {call}. A handler that needs it goes no further; if it is needed \
                 only once, snapshot later with `--after`"
            ));
        }
        if self.settings.setup.coverage != Coverage::None && summary.edges == 0 {
            seen.push(format!(
                "runs reach no block of {} or of its libraries, so nothing guides them. Check the process and the \
                 channel with `ipcsnap record`",
                summary.target
            ));
        }
        seen.extend(self.chores.traffic.late_libraries.iter().map(|library| {
            format!(
                "there is no block coverage in {library}, which is loaded after the snapshot. Snapshot later with \
                 `--after`, or load it first with `--env LD_PRELOAD=PATH`"
            )
        }));
        seen
    }

    fn remark_on_messages(&self) -> Option<String> {
        let MessageType { sent, accepted, .. } = self.chores.traffic.changed;
        if sent < LEAST_SAMPLE {
            return None;
        }
        let advice = "If the first messages hold something that differs between launches, snapshot after them with \
            `--after`; if they carry a checksum or a signature, describe them with `--protocol`";
        if accepted * 10 < sent {
            return Some(format!(
                "nearly every changed message is rejected: the receiver hangs up, exits or stops reading. {advice}"
            ));
        }
        let (reply, count, answered) = self.chores.traffic.commonest_reply()?;
        (self.chores.growth.is_near_seeds() && answered >= LEAST_SAMPLE && count * 10 >= answered * 9).then(|| {
            let shown = reply[..reply.len().min(SHOWN_REPLY_BYTES)].escape_ascii();
            format!("nearly every reply is the same, which may be an error: \"{shown}\". {advice}")
        })
    }
}
