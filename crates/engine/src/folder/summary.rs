//! `summary.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Finding;

/// Times and counts include those of the campaigns that this one resumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub seconds: f64,
    pub executions: u64,
    pub messages: u64,
    pub execs_per_sec: f64,
    /// Blocks that the queue hits, out of `blocks`.
    pub edges: usize,
    pub blocks: usize,
    pub queue: usize,
    pub stability: f64,
    pub restarts: u64,
    pub tracker: String,
    pub coverage: String,
    pub protocol: String,
    /// The file name of the receiver's program.
    pub target: String,
    pub channel: String,
    pub after: u32,
    pub seed: u64,
    pub timeout_ms: u64,
    pub hot_pages: u64,
    /// Those of the executions that began at a prefix snapshot.
    pub prefix_executions: u64,
    /// Those of the seconds that went to turns whose mutants share a prefix, and to probing comparisons.
    pub prefix_seconds: f64,
    pub comparison_seconds: f64,
    pub refused: BTreeMap<String, u64>,
    /// Those that are on.
    pub oracles: Vec<String>,
    /// Runs that ended in a deliberate stop, by reason.
    pub stops: BTreeMap<String, u64>,
    /// What is seen while coverage stalls at the door.
    pub diagnosis: Vec<String>,
    /// The commonest first.
    pub message_types: Vec<MessageType>,
    pub jobs: Vec<Job>,
    /// What follows the file in a line that replays it, quoted for a shell.
    pub replay_options: String,
    pub progress: Progress,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub name: String,
    pub running: bool,
    /// The one that it is pinned to.
    pub core: Option<usize>,
    pub executions: u64,
    pub recent_execs_per_sec: f64,
    pub edges: usize,
}

/// Counts over a sample of the runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageType {
    pub name: String,
    pub sent: u64,
    /// The receiver read it all, and went on with the conversation.
    pub accepted: u64,
    pub answered: u64,
}

impl Summary {
    pub(crate) fn rate(executions: u64, seconds: f64) -> f64 {
        (executions as f64 / seconds.max(0.001) * 10.0).round() / 10.0
    }

    /// Adds the refusals and the stops of `other`.
    pub(crate) fn count_reasons(&mut self, other: &Self) {
        for (totals, counts) in [(&mut self.refused, &other.refused), (&mut self.stops, &other.stops)] {
            for (reason, &count) in counts {
                let total = totals.entry(reason.clone()).or_default();
                *total = total.saturating_add(count);
            }
        }
    }

    pub(crate) fn count_messages(&mut self, types: &[MessageType]) {
        let mut by_name = BTreeMap::<&str, MessageType>::new();
        for tally in self.message_types.iter().chain(types) {
            let total = by_name.entry(&tally.name).or_default();
            *total = MessageType {
                name: tally.name.clone(),
                sent: total.sent.saturating_add(tally.sent),
                accepted: total.accepted.saturating_add(tally.accepted),
                answered: total.answered.saturating_add(tally.answered),
            };
        }
        self.message_types = by_name.into_values().collect();
        self.message_types.sort_by_key(|tally| std::cmp::Reverse(tally.sent));
    }
}

/// The state of the queue, as AFL++'s tools want it. Moments are Unix seconds, or 0 for never.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// A cycle is as many turns as the queue has entries.
    pub cycles: u64,
    pub cycles_without_finds: u64,
    pub current_entry: usize,
    pub pending: usize,
    pub max_depth: u32,
    pub recent_execs_per_sec: f64,
    pub started: u64,
    pub updated: u64,
    pub last_find: u64,
    pub last_crash: u64,
    pub last_hang: u64,
}
