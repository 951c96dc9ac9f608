//! The findings of a campaign, and whether a fault is one of them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Fault, Kind, stack};

/// A wild return can land anywhere. Past this many, faults with damaged stacks count towards the first.
const MAX_WILD: usize = 4;
/// What could not be reproduced or confirmed is tried again with other inputs, at ever longer intervals.
const RETRIES: [u64; 7] = [2, 3, 4, 16, 256, 4096, 65536];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub id: String,
    pub kind: String,
    pub function: Option<String>,
    /// The target's own functions, innermost first.
    pub stack: Vec<String>,
    /// Within the campaign folder.
    pub file: String,
    /// It happens natively too.
    pub confirmed: bool,
    /// Fuzzing time until it was first seen.
    pub seconds: f64,
    /// How many runs have hit it.
    pub count: u64,
    /// `--known` names it.
    pub known: bool,
    /// It no longer happened when the campaign was last resumed.
    pub fixed: bool,
    /// The stack is damaged, so `function` may only be where a wild return landed.
    pub damaged_stack: bool,
    /// The stack with source lines or offsets.
    pub frames: Vec<String>,
    pub output: Vec<String>,
    /// A guess: `high`, `medium` or `low`.
    pub severity: String,
    /// What the guess rests on, such as `wild write`.
    pub impact: String,
    /// What an oracle saw, on one line. It holds the target's text: escape it.
    pub detail: String,
    /// The report and the sequence as text, within the campaign folder.
    pub report: String,
    pub text: String,
    /// It happens only with the order of threads that its sequence carries.
    pub needs_order: bool,
}

impl Finding {
    pub(crate) fn of(fault: &Fault) -> Self {
        Self {
            id: fault.id(),
            kind: fault.kind.to_string(),
            function: fault.function().map(str::to_owned),
            stack: fault.functions.clone(),
            count: 1,
            damaged_stack: fault.is_wild,
            frames: fault.listing(),
            output: fault.last_words(),
            ..Self::default()
        }
    }

    /// A hang's id rests on samples, so two jobs may give it two.
    pub(crate) fn is_same_bug(&self, other: &Self) -> bool {
        let hangs = [self, other].iter().all(|finding| finding.kind == Kind::Hang.to_string());
        self.id == other.id || hangs && stack::is_same_loop(&self.stack, &other.stack)
    }

    /// Whether it makes the exit status 1.
    pub fn is_open(&self) -> bool {
        !self.known && !self.fixed
    }
}

pub enum Sighting {
    New,
    /// Of this finding, which another input may do better for.
    Retry(usize),
    /// Seen this many times, and needs no more work.
    Repeat(u64),
}

#[derive(Default)]
pub struct Ledger {
    pub findings: Vec<Finding>,
    /// Sightings of faults that are not findings, or not yet, by id.
    doubtful: HashMap<String, u64>,
}

impl Ledger {
    pub fn new(findings: Vec<Finding>) -> Self {
        Self { findings, doubtful: HashMap::new() }
    }

    pub fn position(&self, fault: &Fault) -> Option<usize> {
        if fault.kind == Kind::Hang {
            let kind = fault.kind.to_string();
            let same =
                |finding: &Finding| finding.kind == kind && stack::is_same_loop(&finding.stack, &fault.functions);
            return self.findings.iter().position(same);
        }
        let id = fault.id();
        self.findings.iter().position(|finding| finding.id == id).or_else(|| {
            let mut wild = (0..self.findings.len()).filter(|&index| self.findings[index].damaged_stack);
            (fault.is_wild && wild.clone().count() >= MAX_WILD).then(|| wild.next())?
        })
    }

    pub fn note(&mut self, fault: &Fault) -> Sighting {
        let Some(index) = self.position(fault) else {
            let count = self.doubt(fault.id());
            return if count == 1 || RETRIES.contains(&count) { Sighting::New } else { Sighting::Repeat(count) };
        };
        self.findings[index].count += 1;
        let Finding { ref id, confirmed, fixed, count, .. } = self.findings[index];
        let is_settled = confirmed && !fixed;
        if !is_settled && RETRIES.contains(&(self.doubt(id.clone()))) {
            return Sighting::Retry(index);
        }
        Sighting::Repeat(count)
    }

    fn doubt(&mut self, id: String) -> u64 {
        let count = self.doubtful.entry(id).or_default();
        *count += 1;
        *count
    }
}
