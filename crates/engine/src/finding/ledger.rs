//! The findings of a campaign, and whether a fault is one of them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::fault::short_hash;
use super::{Fault, Impact, Kind, stack};

/// A wild return can land anywhere. Once this many have been looked into, the rest count towards the first.
const MAX_WILD: usize = 16;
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
    /// The types of the messages of its sequence.
    pub messages: Vec<String>,
    /// The id of the first finding of its kind and functions, and where in the innermost this one is.
    pub family: String,
    pub site: String,
    /// The one that a `segv` or a `bus` was about, or 0.
    pub address: u64,
}

impl Finding {
    pub fn of(fault: &Fault) -> Self {
        Self {
            id: fault.id(),
            kind: fault.kind.to_string(),
            function: fault.function().map(str::to_owned),
            stack: fault.functions.clone(),
            count: 1,
            damaged_stack: fault.is_wild,
            frames: fault.listing(),
            output: fault.last_words(),
            severity: fault.impact.severity.into(),
            impact: fault.impact.name.into(),
            detail: fault.detail.clone(),
            family: fault.id(),
            site: fault.site(),
            address: fault.address,
            ..Self::default()
        }
    }

    /// A hang's id rests on samples, so two jobs may give it two.
    pub(crate) fn is_same_bug(&self, other: &Self) -> bool {
        let hangs = [self, other].iter().all(|finding| finding.kind == Kind::Hang.to_string());
        self.id == other.id
            || (&self.family, &self.site) == (&other.family, &other.site) && !self.site.is_empty()
            || hangs && stack::is_same_loop(&self.stack, &other.stack)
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
    /// Sightings of faults that are not findings, or not yet, by id and site.
    doubtful: HashMap<(String, String), u64>,
    /// Faults that have proved to be a finding in another guise, likewise.
    aliases: HashMap<(String, String), usize>,
    wild_ones: usize,
}

impl Ledger {
    pub fn new(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::default() }
    }

    pub fn position(&self, fault: &Fault) -> Option<usize> {
        let key = (fault.id(), fault.site());
        let is_same = |finding: &Finding| match fault.kind {
            Kind::Hang => {
                finding.kind == fault.kind.to_string() && stack::is_same_loop(&finding.stack, &fault.functions)
            }
            _ => finding.family == key.0 && finding.site == key.1,
        };
        self.findings.iter().position(is_same).or_else(|| self.aliases.get(&key).copied()).or_else(|| {
            let is_spent = fault.is_wild && self.wild_ones >= MAX_WILD;
            self.findings.iter().position(|finding| is_spent && finding.impact == Impact::STACK_SMASH.name)
        })
    }

    /// The finding that `fault` is another guise of, going by the types of the `messages` that it needs.
    pub fn kin(&self, fault: &Fault, messages: &[String]) -> Option<usize> {
        let id = fault.id();
        let is_of_heap = |impact: &str| [Impact::CORRUPT_HEAP.name, Impact::DOUBLE_FREE.name].contains(&impact);
        let is_kin = |finding: &Finding| match fault.impact {
            _ if finding.fixed => false,
            // What the allocator says of one bad pointer depends on where that happens to point.
            _ if is_of_heap(fault.impact.name) && is_of_heap(&finding.impact) && finding.stack == fault.functions => {
                true
            }
            // The damage is done by one message, and may be met by any other.
            Impact::CORRUPT_HEAP => {
                finding.impact == fault.impact.name && messages.iter().any(|one| finding.messages.contains(one))
            }
            _ if finding.messages.last() != messages.last() => false,
            Impact::STACK_SMASH => finding.impact == fault.impact.name && (fault.is_wild || finding.damaged_stack),
            _ if fault.is_pinpointed() || fault.kind.is_oracle() && finding.family != id => false,
            // An overrun may reach the function's own variables first.
            _ if finding.impact == Impact::STACK_SMASH.name => finding.function.as_deref() == fault.function(),
            _ => finding.family == id,
        };
        self.position(fault).or_else(|| self.findings.iter().position(is_kin))
    }

    /// From now on `fault` counts towards the finding at `index`.
    pub fn alias(&mut self, fault: &Fault, index: usize) {
        self.wild_ones += usize::from(fault.is_wild);
        self.aliases.insert((fault.id(), fault.site()), index);
    }

    /// Returns its index. A second bug in the same functions gets an id of its own.
    pub fn add(&mut self, mut finding: Finding) -> usize {
        let marks = [finding.messages.last().cloned().unwrap_or_default(), finding.site.clone()];
        for mark in marks {
            if self.findings.iter().any(|other| other.id == finding.id) {
                finding.id = short_hash([finding.id.as_str(), &mark]);
            }
        }
        self.findings.push(finding);
        self.findings.len() - 1
    }

    pub fn note(&mut self, fault: &Fault) -> Sighting {
        let Some(index) = self.position(fault) else {
            let count = self.doubt((fault.id(), fault.site()));
            return if count == 1 || RETRIES.contains(&count) { Sighting::New } else { Sighting::Repeat(count) };
        };
        self.findings[index].count += 1;
        let Finding { ref family, ref site, confirmed, fixed, count, .. } = self.findings[index];
        let is_settled = confirmed && !fixed;
        if !is_settled && RETRIES.contains(&(self.doubt((family.clone(), site.clone())))) {
            return Sighting::Retry(index);
        }
        Sighting::Repeat(count)
    }

    fn doubt(&mut self, key: (String, String)) -> u64 {
        let count = self.doubtful.entry(key).or_default();
        *count += 1;
        *count
    }
}

#[cfg(test)]
mod tests {
    use ipcsnap_snapshot::{End, Frame, Report};

    use super::*;

    fn abort(function: &str, last_words: &str) -> Fault {
        let frame = |name: &str| Frame { function: Some(name.into()), runtime: name == "start", ..Frame::default() };
        let stack = [function, "main", "start"].map(frame).into();
        let end = End::Killed {
            signal: libc::SIGABRT,
            code: 0,
            address: 0,
            access: Default::default(),
            stack_pointer: 0,
            stack,
        };
        let (replies, sent, observed) = Default::default();
        Fault::of(&Report { end, replies, sent, messages_read: 1, output: last_words.into(), observed }).unwrap()
    }

    #[test]
    fn a_damaged_heap_is_one_finding_if_it_shares_a_stack_or_a_message() {
        let mut ledger = Ledger::default();
        ledger.add(Finding {
            messages: vec!["write".into()],
            ..Finding::of(&abort("on_close", "free(): invalid pointer"))
        });
        let kin = |function, words, message: &str| ledger.kin(&abort(function, words), &[message.into()]);
        assert_eq!(kin("on_close", "free(): double free detected in tcache 2", "close"), Some(0));
        assert_eq!(kin("on_open", "malloc(): corrupted top size", "write"), Some(0));
        assert_eq!(kin("on_open", "malloc(): corrupted top size", "rename"), None);
        assert_eq!(kin("on_open", "free(): double free detected in tcache 2", "write"), None);
    }
}
