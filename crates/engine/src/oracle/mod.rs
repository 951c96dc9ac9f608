//! Oracles: what makes a run wrong though nothing crashes. Each judges what the agent and native replay both report.

mod address;
mod baseline;
mod choice;
mod command;
mod leak;
mod path;
mod pattern;
mod said;

use ipcsnap_message::{Protocol, Sequence};
use ipcsnap_snapshot::watch::{Interest, Watch};
use ipcsnap_snapshot::{Area, Report, Vigil};

use baseline::Baseline;
pub use choice::{Choice, Oracle};
pub use pattern::Rule;
use said::Said;

use crate::stage::Stage;
use crate::{Fault, Kind, Result, Scene};

#[derive(Clone, Debug)]
pub struct Oracles {
    choice: Choice,
    protocol: Protocol,
    /// Whether a sequence means the same on a new connection as on the channel.
    reconnects: bool,
    /// `None` while it is being learnt: no folder is taken to be the receiver's, and every default is on.
    baseline: Option<Baseline>,
}

/// What is asked of a sequence.
#[derive(Clone, Copy)]
pub struct Inquiry<'a> {
    /// No other kind is looked for.
    pub only: Option<&'a Kind>,
    /// Whether it is also played many times over.
    pub leaks: bool,
    /// Such a fault is taken without the further runs that would prove it.
    pub is_known: &'a dyn Fn(&Fault) -> bool,
}

impl<'a> Inquiry<'a> {
    pub const ALL: Self = Self { only: None, leaks: true, is_known: &|_| false };

    pub fn about(kind: &'a Kind) -> Self {
        Self { only: Some(kind), ..Self::ALL }
    }
}

/// A run that is being judged, and the means to make others.
struct Case<'a, 'b> {
    oracles: &'a Oracles,
    stage: &'a mut Stage<'b>,
    inquiry: Inquiry<'a>,
    sequence: &'a Sequence,
    report: &'a Report,
    said: Said,
}

impl Oracles {
    pub(crate) fn new(choice: &Choice, scene: &Scene) -> Self {
        let reconnects = scene.protocol.transport().listening && scene.after == 0;
        Self {
            choice: choice.clone(),
            protocol: scene.protocol.clone(),
            reconnects,
            baseline: Some(Baseline::default()),
        }
    }

    /// With every default on, until they are [`taught`](Self::taught).
    pub(crate) fn presuming(&self) -> Self {
        Self { baseline: None, ..self.clone() }
    }

    /// Plays the recorded sequences, to see what the receiver does when it is spoken to honestly.
    pub(crate) fn taught(&self, stage: &mut Stage, recorded: &[Sequence]) -> Result<Self> {
        let plays = self.is_on(Oracle::PathEscape) || self.is_on(Oracle::CommandInjection);
        Ok(Self { baseline: Some(Baseline::learn(stage, recorded, plays)?), ..self.clone() })
    }

    pub(crate) fn is_on(&self, oracle: Oracle) -> bool {
        let by_default = match oracle {
            Oracle::PathEscape => self.baseline.as_ref().is_none_or(|baseline| baseline.confines_names),
            Oracle::CommandInjection => self.baseline.as_ref().is_none_or(|baseline| baseline.fills_in_scripts),
            Oracle::SharedMemory => self.baseline.as_ref().is_none_or(|baseline| baseline.seals_memory),
            Oracle::Rule => return !self.choice.rules.is_empty(),
            Oracle::AddressLeak | Oracle::DescriptorLeak | Oracle::MemoryLeak => false,
        };
        self.choice.named.contains(&oracle) || self.choice.has_defaults && by_default
    }

    pub(crate) fn names(&self) -> Vec<String> {
        Oracle::ALL.into_iter().filter(|&oracle| self.is_on(oracle)).map(|oracle| oracle.to_string()).collect()
    }

    pub(crate) fn seeks_leaks(&self) -> bool {
        self.is_on(Oracle::DescriptorLeak) || self.is_on(Oracle::MemoryLeak)
    }

    /// Whether any has a verdict of its own to give.
    pub(crate) fn judge_runs(&self) -> bool {
        Oracle::ALL.into_iter().any(|oracle| oracle != Oracle::SharedMemory && self.is_on(oracle))
    }

    /// `areas` are the receiver's mappings, by which the agent sifts its replies.
    pub(crate) fn vigil(&self, areas: impl FnOnce() -> Vec<Area>) -> Result<Vigil> {
        let seeks_addresses = self.is_on(Oracle::AddressLeak);
        let interest = Interest {
            paths: self.is_on(Oracle::PathEscape),
            programs: self.is_on(Oracle::CommandInjection),
            writes: seeks_addresses || self.is_on(Oracle::Rule),
            descriptors: self.is_on(Oracle::DescriptorLeak),
        };
        let rules = Vec::from_iter(self.choice.rules.iter().map(|rule| rule.to_string()));
        let addresses = if seeks_addresses { address::patterns(&areas()) } else { Vec::new() };
        let watch = Watch {
            interest,
            folders: self.baseline.iter().flat_map(|baseline| baseline.folders.clone()).collect(),
            in_replies: pattern::automaton(&[&rules[..], &addresses].concat())?,
            in_output: pattern::automaton(&rules)?,
        };
        Ok(Vigil { watch, areas: seeks_addresses, held: false, stops: self.choice.stops.clone() })
    }

    /// What is wrong with a run of `sequence`: its fault, or else what each oracle finds.
    pub(crate) fn judge(
        &self,
        stage: &mut Stage,
        sequence: &Sequence,
        report: &Report,
        inquiry: Inquiry,
    ) -> Result<Vec<Fault>> {
        if let Some(fault) = Fault::of(report) {
            return Ok(vec![fault]);
        }
        let mut case = Case { oracles: self, stage, inquiry, sequence, report, said: Said::of(sequence, report) };
        let mut faults = Vec::new();
        if case.asks(Oracle::PathEscape) {
            faults.extend(case.escapes()?);
        }
        if case.asks(Oracle::CommandInjection) {
            faults.extend(case.injections()?);
        }
        if case.asks(Oracle::AddressLeak) {
            faults.extend(case.addresses());
        }
        if case.asks(Oracle::Rule) {
            faults.extend(case.broken_rules());
        }
        if inquiry.leaks {
            faults.extend(case.leaks()?);
        }
        Ok(faults)
    }
}

impl Case<'_, '_> {
    fn asks(&self, oracle: Oracle) -> bool {
        self.oracles.is_on(oracle) && self.inquiry.only.is_none_or(|kind| *kind == Kind::Oracle(oracle))
    }

    /// What the receiver does when its messages say `new` in place of `old`.
    fn respelled(&mut self, old: &[u8], new: &[u8]) -> Result<Vec<ipcsnap_snapshot::Event>> {
        let report = self.stage.play(&self.oracles.protocol.respelled(self.sequence, old, new))?;
        Ok(report.map_or(Vec::new(), |report| report.observed.events))
    }
}
