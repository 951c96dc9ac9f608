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
    pub refused: BTreeMap<String, u64>,
    pub progress: Progress,
    pub findings: Vec<Finding>,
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
