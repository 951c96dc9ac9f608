//! All that the processes of a launch write to each other.

mod object;
mod outgoing;
mod passed;
mod sockets;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ipcsnap_sys::{Pid, socket};
pub(crate) use object::{Address, Name, Object, examine, holdings, locate};
pub(crate) use outgoing::Outgoing;
use passed::Passed;
pub(crate) use sockets::Sockets;

use crate::role::{Lineage, Route};
use crate::{PassedDescriptor, Transfer, Transport};

/// No more is kept of what a passed socket or pipe holds, as no more is played.
const MAX_QUEUED: usize = 4096;
/// A recording ends at this size.
const MAX_SIZE: usize = 256 << 20;

/// An index into the launch's processes.
pub(crate) type ProcessId = usize;
/// An index into [`Traffic::flows`].
pub(crate) type FlowId = usize;

struct Write {
    /// Its place among all writes of the launch, by when they began.
    order: u64,
    at: Duration,
    bytes: Vec<u8>,
    descriptors: Vec<Passed>,
}

/// The writes to one socket or pipe; for a datagram socket, those towards one other.
pub(crate) struct Flow {
    pub source: Object,
    /// Of datagrams.
    addressee: Option<Object>,
    pub transport: Transport,
    /// Each with the flow's number among those of this transport that it has written to.
    writers: Vec<(ProcessId, u32)>,
    writes: Vec<Write>,
}

impl Flow {
    pub fn first_writer(&self) -> ProcessId {
        self.writers[0].0
    }

    pub fn write_count(&self) -> usize {
        self.writes.len()
    }

    /// The times of the first write and the last.
    pub fn span(&self) -> Option<(Duration, Duration)> {
        Some((self.writes.first()?.at, self.writes.last()?.at))
    }

    pub fn times(&self) -> impl Iterator<Item = Duration> + Clone {
        self.writes.iter().map(|write| write.at)
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.writes.iter().flat_map(|write| &write.bytes).copied()
    }
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub sockets: Sockets,
    pub flows: Vec<Flow>,
    flow_ids: HashMap<(Object, Option<Object>), FlowId>,
    flow_counts: HashMap<(ProcessId, Transport), u32>,
    /// How often each process has tried to read each socket or pipe.
    reads: HashMap<Object, BTreeMap<ProcessId, u64>>,
    writes_begun: u64,
    /// Roughly what the recording takes in memory.
    size: usize,
}

impl Traffic {
    pub fn is_full(&self) -> bool {
        self.size > MAX_SIZE
    }

    /// The flow that a write belongs to, if it goes to something of the launch.
    pub fn flow_of(&mut self, writer: ProcessId, tid: Pid, source: Object, address: &Address) -> Option<FlowId> {
        let (transport, addressee) = match self.sockets.get(source) {
            None => (Transport::Pipe, None),
            Some(socket) if socket.transport != Transport::Datagram => (socket.transport, None),
            Some(socket) if address.0.is_empty() => (socket.transport, Some(socket.peer?)),
            Some(socket) => (socket.transport, Some(self.sockets.named(&address.name(tid)?)?)),
        };
        let id = *self.flow_ids.entry((source, addressee)).or_insert_with(|| {
            self.flows.push(Flow { source, addressee, transport, writers: Vec::new(), writes: Vec::new() });
            self.flows.len() - 1
        });
        if self.flows[id].writers.iter().all(|&(known, _)| known != writer) {
            let count = self.flow_counts.entry((writer, transport)).or_default();
            *count += 1;
            self.flows[id].writers.push((writer, *count));
        }
        Some(id)
    }

    /// Records a write as it begins, since its answer may be seen before it returns. The result
    /// is for [`Self::finish_write`].
    pub fn begin_write(&mut self, flow: FlowId, tid: Pid, message: &Outgoing, at: Duration) -> u64 {
        let describe = |fd| passed::describe(tid, fd, |object| self.written_towards(object)).ok();
        let descriptors: Vec<Passed> = socket::rights_in(&message.control).into_iter().filter_map(describe).collect();
        self.writes_begun += 1;
        let write = Write { order: self.writes_begun, at, bytes: message.bytes.clone(), descriptors };
        self.size += write.size();
        self.flows[flow].writes.push(write);
        self.writes_begun
    }

    /// Keeps as much of a write as was `sent`.
    pub fn finish_write(&mut self, flow: FlowId, order: u64, sent: Option<usize>) {
        let Flow { writes, transport, .. } = &mut self.flows[flow];
        let Some(index) = writes.iter().rposition(|write| write.order == order) else { return };
        self.size -= writes[index].size();
        match sent.filter(|&length| length > 0 || transport.keeps_boundaries()) {
            Some(length) => {
                writes[index].bytes.truncate(length);
                writes[index].bytes.shrink_to_fit();
                self.size += writes[index].size();
            }
            None => drop(writes.remove(index)),
        }
    }

    fn written_towards(&self, object: Object) -> Vec<u8> {
        let flows = (0..self.flows.len()).filter(|&flow| self.destination(flow) == Some(object));
        flows.flat_map(|flow| self.flows[flow].bytes()).take(MAX_QUEUED).collect()
    }

    /// Returns whether it is the process's first read of the object.
    pub fn note_read(&mut self, reader: ProcessId, object: Object) -> bool {
        let count = self.reads.entry(object).or_default().entry(reader).or_default();
        *count += 1;
        *count == 1
    }

    pub fn read_count(&self, reader: ProcessId, object: Object) -> u64 {
        self.reads.get(&object).and_then(|readers| readers.get(&reader)).copied().unwrap_or(0)
    }

    /// What a flow's receiver reads. A connection has none until it is accepted.
    pub fn destination(&self, flow: FlowId) -> Option<Object> {
        let &Flow { source, addressee, transport, .. } = &self.flows[flow];
        if transport == Transport::Pipe { Some(source) } else { addressee.or(self.sockets.get(source)?.peer) }
    }

    /// The process that reads a flow most, other than its first writer.
    pub fn reader(&self, flow: FlowId) -> Option<ProcessId> {
        let readers = self.reads.get(&self.destination(flow)?)?.iter();
        let others = readers.filter(|&(&reader, _)| reader != self.flows[flow].first_writer());
        others.max_by_key(|&(_, count)| count).map(|(&reader, _)| reader)
    }

    /// The index of the listener that a flow was opened to.
    pub fn listener(&self, flow: FlowId) -> Option<usize> {
        let &Flow { source, addressee, .. } = &self.flows[flow];
        match addressee {
            Some(addressee) => self.sockets.listener_index(addressee),
            None => self.sockets.get(source)?.dialled.as_ref().map(|&(index, _)| index),
        }
    }

    pub fn route(&self, flow: FlowId, writer: ProcessId, lineage: &Lineage) -> Route {
        let Flow { transport, writers, .. } = &self.flows[flow];
        match self.listener(flow) {
            Some(index) => Route::Listener { origin: lineage.origin, number: index as u32 + 1 },
            None => {
                let number = writers.iter().find(|&&(known, _)| known == writer).map_or(0, |&(_, number)| number);
                Route::Direct { sender: lineage.clone(), transport: *transport, number }
            }
        }
    }

    /// The flow from `source` to `destination`; for a pipe they are the same.
    pub fn flow_between(&self, source: Object, destination: Object) -> Option<FlowId> {
        self.flow_ids.get(&(source, Some(destination))).or(self.flow_ids.get(&(source, None))).copied()
    }

    /// The flow that answers this one. For a pipe it is the one, made nearest in time, that its
    /// reader writes and its writer reads.
    pub fn replies(&self, flow: FlowId) -> Option<FlowId> {
        let (forth, destination) = (&self.flows[flow], self.destination(flow)?);
        if forth.transport != Transport::Pipe {
            return self.flow_between(destination, forth.source);
        }
        let (sender, receiver) = (forth.first_writer(), self.reader(flow));
        let answers = |back: &Flow| {
            let from_receiver =
                receiver.map_or(back.first_writer() != sender, |receiver| back.first_writer() == receiver);
            back.transport == Transport::Pipe && from_receiver && self.read_count(sender, back.source) > 0
        };
        let candidates = (0..self.flows.len()).filter(|&back| answers(&self.flows[back]));
        candidates.min_by_key(|&back| self.flows[back].source.inode.abs_diff(destination.inode))
    }

    /// A flow and its replies, in order.
    pub fn conversation(&self, flow: FlowId) -> Vec<Transfer> {
        let side = |flow: FlowId, from_sender| self.flows[flow].writes.iter().map(move |write| (write, from_sender));
        let mut writes: Vec<_> =
            side(flow, true).chain(self.replies(flow).into_iter().flat_map(|back| side(back, false))).collect();
        writes.sort_by_key(|(write, _)| write.order);
        let mut handed_out = Vec::new();
        let transfer = |(write, from_sender): (&Write, bool)| {
            let describe = |passed: &Passed| match handed_out.iter().position(|&out| out == passed.object) {
                Some(index) if from_sender && passed.object.is_some() => {
                    PassedDescriptor::Received { index: index as u32 }
                }
                _ => passed.descriptor.clone(),
            };
            let descriptors = write.descriptors.iter().map(describe).collect();
            if !from_sender {
                handed_out.extend(write.descriptors.iter().map(|passed| passed.object));
            }
            Transfer { from_sender, bytes: write.bytes.clone(), descriptors, at: write.at }
        };
        writes.into_iter().map(transfer).collect()
    }
}

impl Write {
    fn size(&self) -> usize {
        let content = |passed: &Passed| match &passed.descriptor {
            PassedDescriptor::Memfd { content, .. } | PassedDescriptor::File { content, .. } => content.len(),
            _ => 0,
        };
        size_of::<Self>() + self.bytes.len() + self.descriptors.iter().map(content).sum::<usize>()
    }
}
