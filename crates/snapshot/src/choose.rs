//! Groups the traffic into channels, and picks the one to fuzz.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::launch::Launch;
use crate::role::Origin;
use crate::traffic::{FlowId, ProcessId};
use crate::{Channel, Role, Selection, Transport, modules};

/// A channel without its content.
pub(crate) struct Candidate {
    pub role: Role,
    pub sender: ProcessId,
    pub receiver: ProcessId,
    /// One for each conversation.
    pub flows: Vec<FlowId>,
}

impl Candidate {
    pub fn new(launch: &Launch, flow: FlowId, receiver: ProcessId) -> Self {
        let (processes, sender) = (&launch.tree.processes, launch.traffic.flows[flow].first_writer());
        let route = launch.traffic.route(flow, sender, &processes[sender].lineage);
        Self {
            role: Role { route, receiver: processes[receiver].lineage.clone(), landmark: None },
            sender,
            receiver,
            flows: vec![flow],
        }
    }

    /// Every channel that has been written and read, in an order that is the same on each launch.
    pub fn all(launch: &Launch) -> Vec<Self> {
        let mut by_route = BTreeMap::new();
        for flow in (0..launch.traffic.flows.len()).filter(|&flow| launch.traffic.flows[flow].write_count() > 0) {
            let Some(receiver) = launch.traffic.reader(flow) else { continue };
            let candidate = Self::new(launch, flow, receiver);
            if [candidate.sender, receiver].iter().all(|&process| launch.tree.origin(process) != Origin::Setup) {
                let route = candidate.role.route.clone();
                by_route.entry(route).and_modify(|known: &mut Self| known.flows.push(flow)).or_insert(candidate);
            }
        }
        by_route.into_values().collect()
    }

    fn transport(&self, launch: &Launch) -> Transport {
        launch.traffic.flows[self.flows[0]].transport
    }

    pub fn write_count(&self, launch: &Launch) -> usize {
        self.flows.iter().map(|&flow| launch.traffic.flows[flow].write_count()).sum()
    }

    pub fn last_write(&self, launch: &Launch) -> Duration {
        self.flows
            .iter()
            .filter_map(|&flow| launch.traffic.flows[flow].span())
            .map(|(_, last)| last)
            .max()
            .unwrap_or_default()
    }

    /// Whether a conversation has had a pause of this length between the sender's writes, or since the last.
    pub fn has_been_silent(&self, launch: &Launch, length: Duration) -> bool {
        self.flows.iter().any(|&flow| {
            let times = launch.traffic.flows[flow].times();
            times.clone().zip(times.skip(1).chain([launch.started.elapsed()])).any(|(at, next)| next - at >= length)
        })
    }

    /// A pipe that nothing answers is more often a log, or a shell's plumbing, than a protocol.
    pub fn is_plumbing(&self, launch: &Launch) -> bool {
        self.transport(launch) == Transport::Pipe && launch.traffic.replies(self.flows[0]).is_none()
    }

    pub fn is_from_client_to_daemon(&self, launch: &Launch) -> bool {
        [self.sender, self.receiver].map(|process| launch.tree.origin(process)) == [Origin::Client, Origin::Command]
    }

    /// Whether it is what the patterns ask for. With none, a client's own plumbing never is.
    pub fn fits(&self, launch: &Launch, selection: &Selection) -> bool {
        let matches = |pattern: &Option<String>, process: ProcessId| {
            pattern.as_ref().is_none_or(|pattern| launch.tree.processes[process].command_line.contains(pattern))
        };
        match (&selection.sender, &selection.receiver) {
            (None, None) => !launch.target.has_client() || self.is_from_client_to_daemon(launch),
            (sender, receiver) => matches(sender, self.sender) && matches(receiver, self.receiver),
        }
    }

    pub fn describe(&self, launch: &Launch) -> Channel {
        let (transport, line) =
            (self.transport(launch), |process: ProcessId| launch.tree.processes[process].command_line.clone());
        Channel {
            role: self.role.clone(),
            transport,
            sender: line(self.sender),
            receiver: line(self.receiver),
            files: modules::files(launch.tree.processes[self.receiver].pid, launch.sandbox.init),
            listening: transport != Transport::Datagram && launch.traffic.listener(self.flows[0]).is_some(),
            conversations: self.flows.iter().map(|&flow| launch.traffic.conversation(flow)).collect(),
        }
    }
}

/// The index of the best channel that fits the patterns: a client's into its daemon, else the
/// busiest into a parent or a listener.
pub(crate) fn best(launch: &Launch, candidates: &[Candidate], selection: &Selection) -> Option<usize> {
    ranked(launch, candidates, selection).first().copied()
}

/// All that fit, the best first.
pub(crate) fn ranked(launch: &Launch, candidates: &[Candidate], selection: &Selection) -> Vec<usize> {
    let merit = |candidate: &Candidate| {
        let dials =
            launch.traffic.listener(candidate.flows[0]).is_some() && candidate.transport(launch) != Transport::Datagram;
        let first_write = launch.traffic.flows[candidate.flows[0]].span();
        (
            candidate.is_from_client_to_daemon(launch),
            !candidate.is_plumbing(launch),
            dials || launch.tree.descends_from(candidate.sender, candidate.receiver),
            candidate.write_count(launch),
            // Of two siblings, the one that speaks first is the one that asks.
            std::cmp::Reverse(first_write),
        )
    };
    let mut fitting = Vec::from_iter((0..candidates.len()).filter(|&index| candidates[index].fits(launch, selection)));
    fitting.sort_by_cached_key(|&index| merit(&candidates[index]));
    fitting.reverse();
    fitting
}
