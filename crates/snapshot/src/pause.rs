//! A launch that is stopped at the boundary.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use ipcsnap_image::Modules;
use ipcsnap_sys::Pid;
use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::ptrace::Stopped;

use crate::error::Doing;
use crate::launch::{Gate, Launch, READS, waits};
use crate::rewrite::Rewriting;
use crate::role::{Origin, Route};
use crate::traffic::{Object, ProcessId, holdings};
use crate::{Boundary, Error, Landmark, Result, Role, Target, Transport, modules, speak};

/// How long other processes may keep the launch from pausing, once the receiver is ready.
const NEIGHBOUR_PATIENCE: Duration = Duration::from_millis(250);
/// How long a receiver that is blocked elsewhere is given to come to the channel.
const ABSENT_PATIENCE: Duration = Duration::from_secs(2);
/// A receiver that has tried this often to read an empty channel polls it between sleeps, or spins on it.
const POLLING_READS: u64 = 2;
const SPINNING_READS: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Credentials {
    /// In the target's namespace.
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

pub(crate) struct Thread {
    /// Interrupted. If it was in a call, that shows as `interrupted_call`, under its own number.
    pub stopped: Stopped,
    pub inner_tid: u32,
}

/// The receiver or the sender.
pub(crate) struct Member {
    pub id: ProcessId,
    pub pid: Pid,
    pub credentials: Credentials,
    /// The leader first, if it still runs.
    pub threads: Vec<Thread>,
}

/// The receiver's side of the channel.
pub(crate) struct Ends {
    pub transport: Transport,
    pub input: Object,
    /// The same as `input`, but for pipes.
    pub replies: Option<Object>,
    /// The socket that accepted the channel.
    pub listener: Option<Object>,
    /// The sender's `sockaddr`, empty if it has no name.
    pub sender_address: Vec<u8>,
}

/// Every thread of every process is stopped. Dropping it ends the launch.
pub(crate) struct Paused {
    pub receiver: Member,
    pub sender: Member,
    pub channel: Ends,
    /// Reply 0.
    pub greeting: Vec<u8>,
    pub gate: Gate,
    pub rewriting: Option<Rewriting>,
    /// It keeps the other processes' threads.
    pub launch: Launch,
}

/// The calling thread must have no children, and must outlive the result.
pub(crate) fn pause(target: &Target, boundary: &Boundary) -> Result<Paused> {
    let mut launch = Launch::start(target, Some(boundary))?;
    let (gate, receiver) = approach(&mut launch, Some(&boundary.role))?;
    freeze(&mut launch)?;
    let gone = |_| Error::Lost("the receiver or sender ended as the launch paused".into());
    let receiver = Member::take(&mut launch, receiver).map_err(gone)?;
    let sender = Member::take(&mut launch, gate.sender).map_err(gone)?;
    let traffic = &launch.traffic;
    let (transport, input) =
        (traffic.flows[gate.flow].transport, traffic.destination(gate.flow).unwrap_or(gate.source));
    let replies = if transport == Transport::Pipe { reply_pipe(&launch, &gate, &receiver) } else { Some(input) };
    let greeting = replies.and_then(|source| traffic.flow_between(source, gate.source));
    let listener = traffic.listener(gate.flow).filter(|_| transport != Transport::Datagram);
    let channel = Ends {
        transport,
        input,
        replies,
        listener: listener.map(|index| traffic.sockets.listeners[index].object),
        sender_address: traffic.sockets.get(gate.source).map(|socket| socket.address.0.clone()).unwrap_or_default(),
    };
    let rewriting = boundary.tailor.as_ref().map(|tailor| Rewriting::new(tailor(&traffic.conversation(gate.flow))));
    // Messages that are completed for each launch copy nothing from it.
    let greeting = greeting.filter(|_| rewriting.is_none());
    let greeting = greeting.map(|flow| traffic.flows[flow].bytes().collect()).unwrap_or_default();
    Ok(Paused { receiver, sender, channel, greeting, gate, rewriting, launch })
}

impl Paused {
    /// A process's files, which can be opened for as long as the launch lives.
    pub fn modules(&self, member: &Member) -> Result<Modules> {
        modules::of(member.threads[0].stopped.tid(), self.launch.sandbox.init).doing("read the target's mappings")
    }
}

impl Member {
    fn take(launch: &mut Launch, id: ProcessId) -> io::Result<Self> {
        let (pid, mut threads) = (launch.tree.processes[id].pid, Vec::new());
        let inner_tid = |tid| Fields::status(tid)?.inner_tid().ok_or(io::Error::from(io::ErrorKind::InvalidData));
        for tid in launch.tree.threads_of(id) {
            if let Some(stopped) = launch.stopped.remove(&tid) {
                threads.push(Thread { stopped, inner_tid: inner_tid(tid)? });
            }
        }
        threads.sort_by_key(|thread| (thread.stopped.tid() != pid, thread.inner_tid));
        let first = threads.first().ok_or(io::ErrorKind::NotFound)?.stopped.tid();
        let (uid, gid) = if launch.sandbox.containment.pretends_ids() {
            let identity = launch.tree.threads[&first].identity;
            (identity.user.effective, identity.group.effective)
        } else {
            let status = procfs::Fields::status(first)?;
            let effective = |name| status.numbers(name).nth(1).unwrap_or_default() as u32;
            (effective("Uid"), effective("Gid"))
        };
        Ok(Self { id, pid, credentials: Credentials { pid: inner_tid(pid)?, uid, gid }, threads })
    }
}

/// The pipe that has carried replies, or else the likeliest that leads from receiver to sender.
fn reply_pipe(launch: &Launch, gate: &Gate, receiver: &Member) -> Option<Object> {
    let pipes = |tid| holdings(tid, |metadata| metadata.file_type().is_fifo());
    let (senders, receivers) = (pipes(gate.tid), pipes(receiver.threads[0].stopped.tid()));
    let used = launch.traffic.replies(gate.flow).map(|flow| launch.traffic.flows[flow].source);
    let leads_back =
        |pipe: &Object| *pipe != gate.source && senders.iter().any(|end| end.object == *pipe && end.readable);
    let is_read_by_receiver = |pipe: Object| receivers.iter().any(|end| end.object == pipe && end.readable);
    let candidates = receivers.iter().filter(|end| end.writable).map(|end| end.object).filter(leads_back);
    candidates
        .min_by_key(|&pipe| (Some(pipe) != used, is_read_by_receiver(pipe), pipe.inode.abs_diff(gate.source.inode)))
}

/// Runs until the sender is held at the boundary and the receiver, which is returned, waits for it.
pub(crate) fn approach(launch: &mut Launch, role: Option<&Role>) -> Result<(Gate, ProcessId)> {
    let mut gate = loop {
        launch.run_a_little()?;
        match launch.gate.clone() {
            Some(gate) => break gate,
            None if launch.is_running() && has_gone_astray(launch, role) => return Err(explain_miss(launch, role)),
            None => {}
        }
    };
    let mut first_reads = None;
    loop {
        deliver_some(launch, &mut gate)?;
        launch.run_a_little()?;
        let (waited, receiver) = (gate.closed.elapsed(), find_receiver(launch, &gate, role));
        if let Some((receiver, input)) = receiver.filter(|_| gate.undelivered.is_empty()) {
            let reads = launch.traffic.read_count(receiver, input);
            let tries = reads.saturating_sub(*first_reads.get_or_insert(reads));
            let stays_away = waited > ABSENT_PATIENCE && !is_napping(launch, receiver);
            let is_ready = launch.is_idle(|process| process == receiver || waited < NEIGHBOUR_PATIENCE)
                && (awaits(launch, receiver, input) || tries > POLLING_READS || stays_away);
            let has_restless_thread = waited > ABSENT_PATIENCE && awaits(launch, receiver, input);
            // The channel may have changed hands between the two looks.
            if (is_ready || has_restless_thread || tries > SPINNING_READS)
                && find_receiver(launch, &gate, role) == Some((receiver, input))
            {
                return Ok((gate, receiver));
            }
        }
        let is_abandoned = receiver.is_none() && (!launch.tree.any_alive(Origin::Command) || launch.is_stuck());
        if is_abandoned || waited > launch.target.startup_timeout {
            let problem = match receiver {
                Some(_) => {
                    "the receiver never came to wait for the message at the boundary; raise --startup-timeout if it is slow"
                }
                None => "no process holds the channel open at the boundary; try a smaller --after",
            };
            return Err(Error::NoBoundary(launch.explain(problem)));
        }
    }
}

fn has_gone_astray(launch: &mut Launch, role: Option<&Role>) -> bool {
    let origin = match role.map(|role| &role.route) {
        Some(Route::Direct { sender, .. }) if launch.target.connect.is_none() => sender.origin,
        Some(&Route::Listener { origin, .. }) => origin,
        Some(Route::Matching { .. }) => Origin::Command,
        _ => Origin::Client,
    };
    let awaits_silence = matches!(role.and_then(Role::landmark), Some(Landmark::Silence(_)));
    !launch.tree.any_alive(origin)
        || !awaits_silence && launch.is_stuck()
        || launch.stage_began.elapsed() > launch.target.startup_timeout
}

fn explain_miss(launch: &mut Launch, role: Option<&Role>) -> Error {
    let on_route = |&flow: &usize| {
        let writer = launch.traffic.flows[flow].first_writer();
        role.is_some_and(|role| launch.is_in_role(flow, writer, role))
    };
    let writes =
        (0..launch.traffic.flows.len()).filter(on_route).map(|flow| launch.traffic.flows[flow].write_count()).max();
    let channel = role.map_or("the channel".into(), |role| format!("the channel `{role}`"));
    let problem = match writes {
        Some(writes) => format!(
            "the sender never reached the boundary: {channel} carried only {writes} of its writes; try a smaller --after"
        ),
        None => format!(
            "nothing was sent on {channel} ({}); give the target the options that it was recorded with, such as \
             --client, and see its channels with `ipcsnap record`",
            launch.command_ending()
        ),
    };
    Error::NoBoundary(launch.explain(&problem))
}

/// Sends what there is room for of the part of the held write that lies before the boundary.
fn deliver_some(launch: &mut Launch, gate: &mut Gate) -> Result<()> {
    if gate.undelivered.is_empty() {
        return Ok(());
    }
    let sender =
        launch.stopped.get(&gate.tid).ok_or_else(|| Error::Lost("the sender was killed at the boundary".into()))?;
    let is_pipe = launch.traffic.flows[gate.flow].transport == Transport::Pipe;
    while let Some(message) = gate.undelivered.first_mut() {
        let sent =
            sender.inject(None).and_then(|mut injection| speak::write_some(&mut injection, gate.fd, is_pipe, message));
        match sent {
            Ok(false) => break,
            // If the receiver has hung up, that is found out next.
            Ok(true) | Err(_) => drop(gate.undelivered.remove(0)),
        }
    }
    Ok(())
}

/// Of the processes that hold the channel's other end: the recorded one, or the one that reads it,
/// or the youngest. Returns it and that end.
fn find_receiver(launch: &Launch, gate: &Gate, role: Option<&Role>) -> Option<(ProcessId, Object)> {
    let input = launch.traffic.destination(gate.flow)?;
    let holds = |id: ProcessId| {
        let ends =
            launch.tree.threads_of(id).last().map(|tid| holdings(tid, |metadata| Object::from(metadata) == input));
        id != gate.sender && ends.is_some_and(|ends| ends.iter().any(|end| end.readable))
    };
    let mut processes: Vec<_> = launch.tree.alive().collect();
    processes.sort_by_key(|&(id, process)| {
        (role.is_some_and(|role| role.receiver == process.lineage), launch.traffic.read_count(id, input) > 0, id)
    });
    processes.iter().rev().map(|&(id, _)| id).find(|&id| holds(id)).map(|id| (id, input))
}

fn awaits(launch: &Launch, receiver: ProcessId, input: Object) -> bool {
    launch.blocking_calls(|process| process == receiver).iter().any(|(tid, call)| {
        waits::watches_descriptors(call)
            || (READS.contains(&call.number) && Object::of(*tid, call.fd()).is_ok_and(|object| object == input))
    })
}

/// Whether it will come to the channel after a sleep, for all that we know.
fn is_napping(launch: &Launch, receiver: ProcessId) -> bool {
    let calls = launch.timed_calls(|process| process == receiver, launch.target.startup_timeout);
    launch.tree.threads_of(receiver).count() == 1 && calls.iter().any(waits::is_sleep)
}

fn freeze(launch: &mut Launch) -> Result<()> {
    let began = std::time::Instant::now();
    loop {
        let threads =
            launch.tree.threads.iter().map(|(&tid, thread)| (tid, launch.tree.processes[thread.process].holds_parent));
        let mut waiting = false;
        for (tid, holds_parent) in threads.collect::<Vec<_>>() {
            waiting |= holds_parent || launch.want_held(tid);
        }
        if !waiting {
            return Ok(());
        }
        if began.elapsed() > launch.target.startup_timeout {
            return Err(launch.failure(
                "a thread of the target cannot be stopped; it may be waiting for a device or a network file",
            ));
        }
        launch.run_a_little()?;
    }
}
