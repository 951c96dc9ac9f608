//! What an agent is told of the launch.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use ipcsnap_agent::abi::setup::{Channel, Credentials, Ends, Neighbour, Setup, Text, Tracker};
use ipcsnap_sys::Pid;
use ipcsnap_sys::procfs::{self, Fields};

use super::link::ticks;
use super::options::Options;
use crate::pause::{Member, Paused};
use crate::traffic::holdings;
use crate::{Error, Result, Transport};

/// Refuses a live sender where it cannot be had.
pub(super) fn check_live(paused: &Paused, tracker: Tracker) -> Result<()> {
    let problem = match paused.channel.transport {
        _ if tracker == Tracker::Fork => "two processes cannot be forked as one",
        _ if paused.launch.target.connect.is_some() => "with --connect there is no sender to run",
        Transport::Datagram
            if !paused.launch.traffic.sockets.pairs().concat().contains(&paused.channel.input.inode) =>
        {
            "its datagrams go to a name, and not over a connection that can be cut in two"
        }
        _ => return Ok(()),
    };
    Err(Error::Launch(format!("the sender cannot run too: {problem}; leave out --live")))
}

/// All of the setup but for the threads, the code and the descriptors in `/proc`.
pub(super) fn brief(paused: &Paused, options: &Options, tracker: Tracker, is_sender: bool) -> Setup {
    let (launch, ends, sender) = (&paused.launch, &paused.channel, paused.sender.credentials);
    let member = if is_sender { &paused.sender } else { &paused.receiver };
    let (input, replies, source) =
        (ends.input.inode, ends.replies.map(|object| object.inode), paused.gate.source.inode);
    let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
    let root = |member: &Member| procfs::path(member.threads[0].stopped.tid(), "root").read_link().unwrap_or_default();
    Setup {
        tracker,
        proc_folder: -1,
        partners_folder: None,
        clear_refs: None,
        is_sender,
        root: bytes(&Path::new("/").join(root(member).strip_prefix(root(&paused.receiver)).unwrap_or(Path::new("")))),
        diversions: launch.diversions.iter().map(|(path, replacement)| [bytes(path), bytes(&replacement)]).collect(),
        threads: Vec::new(),
        pretended_ids: launch.sandbox.containment.pretends_ids().then(|| {
            let identity = launch.tree.threads[&member.threads[0].stopped.tid()].identity;
            [identity.user, identity.group].map(|ids| [ids.real, ids.effective, ids.saved])
        }),
        ends: match (is_sender, ends.transport) {
            (false, _) => Ends { reads: Some(input), writes: replies },
            (true, Transport::Pipe) => Ends { reads: replies, writes: Some(source) },
            (true, _) => Ends { reads: Some(source), writes: Some(source) },
        },
        channel: Channel {
            listener: ends.listener.map(|object| object.inode),
            sender: Credentials { pid: sender.pid, uid: sender.uid, gid: sender.gid },
            sender_address: ends.sender_address.clone(),
            greeting: paused.greeting.clone(),
            delivered: paused.gate.length as u32,
        },
        socket_pairs: launch.traffic.sockets.pairs(),
        output: launch.output.pipe.inode,
        neighbours: launch
            .tree
            .alive()
            .filter(|(id, _)| *id != paused.receiver.id)
            .filter_map(|(_, one)| neighbour(one.pid))
            .collect(),
        text: Text::default(),
        memory_limit: options.limits.memory_mib.saturating_mul(1 << 20),
        timeout_ticks: ticks(launch.target.startup_timeout),
    }
}

fn neighbour(pid: Pid) -> Option<Neighbour> {
    let status = Fields::status(pid).ok()?;
    let parent = Fields::status(Pid::from_raw(status.number("PPid")? as i32)).ok();
    Some(Neighbour {
        pid: status.inner_tid()?,
        parent: parent.and_then(|parent| parent.inner_tid()).unwrap_or(0),
        group: status.numbers("NSpgid").last().unwrap_or(0) as u32,
        sockets: holdings(pid, |metadata| metadata.file_type().is_socket())
            .iter()
            .map(|end| end.object.inode)
            .collect(),
    })
}
