//! Holds the sender at the boundary.

use std::os::fd::RawFd;
use std::time::Instant;

use ipcsnap_sys::Pid;
use ipcsnap_sys::ptrace::Stopped;

use super::Launch;
use crate::role::{Origin, Route};
use crate::traffic::{Address, FlowId, Object, Outgoing, ProcessId, holdings};
use crate::{Boundary, Landmark, Role};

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
    pub fn is_in_role(&self, flow: FlowId, writer: ProcessId, role: &Role) -> bool {
        let processes = &self.tree.processes;
        let Route::Matching { sender, transport } = &role.route else {
            return self.traffic.route(flow, writer, &processes[writer].lineage) == role.route;
        };
        self.traffic.flows[flow].transport == *transport
            && processes[writer].command_line.contains(sender)
            && self.traffic.reader(flow).is_none_or(|reader| processes[reader].lineage == role.receiver)
    }

    /// If the boundary is a silence, and the busiest flow in the role has kept it.
    pub(super) fn close_gate_on_silence(&mut self) -> Option<()> {
        let role = &self.boundary.as_ref().filter(|_| self.gate.is_none())?.role;
        let Some(&Landmark::Silence(length)) = role.landmark() else { return None };
        let flows = self.traffic.flows.iter().enumerate();
        let flows = flows.filter(|&(id, flow)| self.is_in_role(id, flow.first_writer(), role));
        let (id, flow) = flows.max_by_key(|(_, flow)| flow.write_count())?;
        let (source, sender, last_write) = (flow.source, flow.first_writer(), flow.span()?.1);
        (self.started.elapsed() - last_write >= length).then_some(())?;
        let tid = self.tree.threads_of(sender).next()?;
        let ends = holdings(tid, |metadata| Object::from(metadata) == source);
        let (fd, closed) = (ends.iter().find(|end| end.writable)?.fd, Instant::now());
        let (address, undelivered) = Default::default();
        self.gate = Some(Gate { flow: id, source, sender, tid, fd, address, undelivered, length: 0, closed });
        self.want_held(tid);
        Some(())
    }

    /// How far into a write that has just begun the boundary lies, if it does.
    pub(super) fn cut(&self, flow: FlowId, writer: ProcessId, message: &Outgoing) -> Option<usize> {
        let lineage = &self.tree.processes[writer].lineage;
        if self.gate.is_some() {
            return None;
        }
        if self.target.connect.is_some() && lineage.origin == Origin::Client {
            return Some(0);
        }
        let Boundary { role, cut, .. } = self.boundary.as_ref()?;
        let is_empty = message.bytes.is_empty() && !self.traffic.flows[flow].transport.keeps_boundaries();
        if is_empty || !self.is_in_role(flow, writer, role) {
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
