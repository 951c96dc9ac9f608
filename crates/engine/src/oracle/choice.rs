//! Which oracles the user wants.

use std::fmt;
use std::str::FromStr;

use ipcsnap_snapshot::Stops;

use super::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oracle {
    PathEscape,
    CommandInjection,
    AddressLeak,
    DescriptorLeak,
    MemoryLeak,
    /// It has the mutator add steps, and what comes of them is an ordinary fault.
    SharedMemory,
    Rule,
}

impl Oracle {
    pub const ALL: [Self; 7] = [
        Self::PathEscape,
        Self::CommandInjection,
        Self::AddressLeak,
        Self::DescriptorLeak,
        Self::MemoryLeak,
        Self::SharedMemory,
        Self::Rule,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PathEscape => "path-escape",
            Self::CommandInjection => "command-injection",
            Self::AddressLeak => "address-leak",
            Self::DescriptorLeak => "descriptor-leak",
            Self::MemoryLeak => "memory-leak",
            Self::SharedMemory => "shared-memory",
            Self::Rule => "rule",
        }
    }
}

impl fmt::Display for Oracle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Oracle {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown = || format!("{name:?} is not one of the oracles: {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|oracle| oracle.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub named: Vec<Oracle>,
    /// Whether those that are silent on correct brokers are on too.
    pub has_defaults: bool,
    pub rules: Vec<Rule>,
    pub stops: Stops,
}

impl Choice {
    /// Adds the oracle that a sequence file names, if it names one: `NAME`, or `rule:PATTERN`.
    pub(crate) fn include(&mut self, named: &str) -> Result<(), String> {
        match named.split_once(':') {
            _ if named.is_empty() => {}
            Some(("rule", pattern)) => {
                self.rules.insert(0, pattern.parse().map_err(|cause| format!("as to its rule, {cause}"))?)
            }
            _ => self.named.push(named.parse()?),
        }
        Ok(())
    }
}

impl Default for Choice {
    fn default() -> Self {
        Self { named: Vec::new(), has_defaults: true, rules: Vec::new(), stops: Stops::default() }
    }
}
