//! Holds the sender at the boundary.

use std::os::fd::RawFd;
use std::time::Instant;

use ipcsnap_sys::Pid;
use ipcsnap_sys::ptrace::Stopped;

use super::Launch;
use crate::Boundary;
use crate::role::Origin;
use crate::traffic::{Address, FlowId, Object, Outgoing, ProcessId};

/// The write at which the boundary was found.
#[derive(Clone)]
pub(crate) struct Gate {
    pub flow: FlowId,
    pub source: Object,
    pub sender: ProcessId,
    pub tid: Pid,
    pub fd: RawFd,
    /// Where its datagrams go, if the socket is not connected.
    pub address: Address,
    /// The part of the call that lies before the boundary.
    pub undelivered: Vec<Outgoing>,
    /// How many bytes that part has.
    pub length: usize,
    pub closed: Instant,
}

impl Gate {
    /// Other threads and processes may share the sender's end.
    pub(super) fn bars(&self, object: Object) -> bool {
        self.source == object
    }
}

impl Launch {
    /// How far into a write that has just begun the boundary lies, if it does.
    pub(super) fn cut(&self, flow: FlowId, writer: ProcessId, message: &Outgoing) -> Option<usize> {
        let lineage = &self.tree.processes[writer].lineage;
        if self.gate.is_some() {
            return None;
        }
        if self.target.connect.is_some() && lineage.origin == Origin::Client {
            return Some(0);
        }
        let Boundary { role, cut } = self.boundary.as_ref()?;
        let is_empty = message.bytes.is_empty() && !self.traffic.flows[flow].transport.keeps_boundaries();
        if is_empty || self.traffic.route(flow, writer, lineage) != role.route {
            return None;
        }
        Some(cut(&self.traffic.conversation(flow))?.min(message.bytes.len()))
    }

    /// The boundary is `length` bytes into the last of `messages`.
    pub(super) fn close_gate(
        &mut self,
        thread: &Stopped,
        fd: RawFd,
        flow: FlowId,
        messages: &[Outgoing],
        length: usize,
    ) {
        let Some((last, earlier)) = messages.split_last() else { return };
        let part = (length > 0).then(|| Outgoing { bytes: last.bytes[..length].into(), ..last.clone() });
        self.gate = Some(Gate {
            flow,
            source: self.traffic.flows[flow].source,
            sender: self.tree.threads[&thread.tid()].process,
            tid: thread.tid(),
            fd,
            address: last.address.clone(),
            undelivered: earlier.iter().cloned().chain(part).collect(),
            length: earlier.iter().map(|message| message.bytes.len()).sum::<usize>() + length,
            closed: Instant::now(),
        });
    }
}
