//! Runs the target natively, and notes what its processes say to each other.

use std::time::Duration;

use crate::choose::{self, Candidate};
use crate::launch::{Launch, on_own_thread, waits};
use crate::role::Origin;
use crate::text::ending;
use crate::traffic::ProcessId;
use crate::{Channel, Error, Recording, Result, Selection, Target, pause, sharing};

/// How long a silence ends the recording, by what the target is doing meanwhile.
mod quiet {
    use std::time::Duration;

    /// All are blocked, and only a timer that we cannot see could wake one.
    pub const BLOCKED: Duration = Duration::from_millis(30);
    /// The sender is done, or blocked for good, while others tick over.
    pub const TICKING: Duration = Duration::from_millis(100);
    /// The sender is blocked while another sleeps, perhaps before it answers.
    pub const NAPPING: Duration = Duration::from_millis(400);
    /// The sender, or whoever it waits for, is at work or in a short wait.
    pub const WORKING: Duration = Duration::from_millis(1500);
    /// The same for a client, which the user expects to run to its end.
    pub const CLIENT_WORKING: Duration = Duration::from_secs(5);
}

/// A conversation that has lasted this long, with this many writes, is taken to go on for ever.
const ENDLESS: [(Duration, usize); 3] =
    [(Duration::ZERO, 2000), (Duration::from_secs(2), 32), (Duration::from_secs(8), 0)];
/// From the choice of a channel, however many conversations it has.
const MAX_TIME: Duration = Duration::from_secs(30);

pub fn record(target: &Target, selection: &Selection) -> Result<Recording> {
    on_own_thread(|| {
        let mut launch = Launch::start(target, None)?;
        if target.connect.is_some() {
            return record_connection(&mut launch);
        }
        while !is_finished(&mut launch, selection) {
            launch.run_a_little()?;
        }
        let candidates = Candidate::all(&launch);
        let chosen = match selection.channel {
            Some(number) => Some(number).filter(|&number| number < candidates.len()),
            None => choose::best(&launch, &candidates, selection),
        };
        let chosen = chosen.ok_or_else(|| explain_no_channel(&mut launch, &candidates, selection))?;
        let channels: Vec<_> = candidates.iter().map(|candidate| candidate.describe(&launch)).collect();
        if channels[chosen].conversations.iter().any(|conversation| sharing::only_rings(conversation)) {
            tracing::warn!(
                "after some memory is passed, the sender only repeats one short write; {}",
                sharing::CONSEQUENCE
            );
        }
        Ok(Recording { channels, chosen })
    })
}

fn record_connection(launch: &mut Launch) -> Result<Recording> {
    let (gate, receiver) = pause::approach(launch, None)?;
    let channel = Candidate::new(launch, gate.flow, receiver).describe(launch);
    Ok(Recording { channels: vec![Channel { sender: "--connect".into(), ..channel }], chosen: 0 })
}

fn is_finished(launch: &mut Launch, selection: &Selection) -> bool {
    if !launch.is_running() {
        return false;
    }
    if launch.tree.alive().next().is_none() || launch.traffic.is_full() {
        return true;
    }
    let (candidates, running) = (Candidate::all(launch), launch.stage_began.elapsed());
    let has_client = launch.target.has_client();
    let Some(chosen) = choose::best(launch, &candidates, selection).map(|index| &candidates[index]) else {
        return (has_client && !launch.tree.any_alive(Origin::Client) && is_at_rest(launch))
            || launch.is_stuck()
            || running > launch.target.startup_timeout;
    };
    let now = launch.started.elapsed();
    let is_endless = |&flow: &usize| {
        let flow = &launch.traffic.flows[flow];
        let (first, last) = flow.span().unwrap_or_default();
        ENDLESS.iter().any(|&(length, writes)| last - first >= length && flow.write_count() >= writes)
    };
    if chosen.flows.iter().any(is_endless) || running > launch.target.startup_timeout.saturating_add(MAX_TIME) {
        return true;
    }
    let silence = now - chosen.last_write(launch);
    if chosen.is_plumbing(launch) && !launch.tree.processes[chosen.sender].is_alive() {
        // A launcher's, perhaps, and the real channel is still to come.
        return (silence > quiet::WORKING && is_at_rest(launch)) || running > launch.target.startup_timeout;
    }
    let senders: Vec<ProcessId> = match has_client {
        true => launch.tree.alive().map(|(id, _)| id).filter(|&id| launch.tree.origin(id) == Origin::Client).collect(),
        false => launch.tree.alive().map(|(id, _)| id).filter(|&id| id == chosen.sender).collect(),
    };
    silence >= final_silence(launch, &senders, if has_client { quiet::CLIENT_WORKING } else { quiet::WORKING })
}

/// Whether all are blocked, and none is merely sleeping before it goes on.
fn is_at_rest(launch: &mut Launch) -> bool {
    launch.is_idle(|_| true) && !launch.timed_calls(|_| true, quiet::CLIENT_WORKING).iter().any(waits::is_sleep)
}

/// `working` is for a sender that may well speak again.
fn final_silence(launch: &mut Launch, senders: &[ProcessId], working: Duration) -> Duration {
    let is_idle = launch.is_idle(|_| true);
    let timed = launch.timed_calls(|_| true, working);
    if senders.is_empty() {
        return match is_idle {
            true if !timed.iter().any(waits::is_sleep) => Duration::ZERO,
            true => quiet::TICKING,
            false => quiet::NAPPING,
        };
    }
    if !is_idle || !launch.timed_calls(|process| senders.contains(&process), working).is_empty() {
        working
    } else if timed.iter().any(waits::is_sleep) {
        quiet::NAPPING
    } else if timed.is_empty() {
        quiet::BLOCKED
    } else {
        quiet::TICKING
    }
}

fn explain_no_channel(launch: &mut Launch, candidates: &[Candidate], selection: &Selection) -> Error {
    let client = launch.tree.root(Origin::Client).map(|client| client.status);
    let listing: String = (candidates.iter().enumerate())
        .map(|(number, candidate)| {
            let line = |process: ProcessId| &launch.tree.processes[process].command_line;
            format!("\n  {number}: {}: `{}` to `{}`", candidate.role, line(candidate.sender), line(candidate.receiver))
        })
        .collect();
    let patterns = [("--sender", &selection.sender), ("--receiver", &selection.receiver)];
    let patterns: Vec<String> =
        patterns.iter().filter_map(|(flag, pattern)| Some(format!("{flag} {:?}", pattern.as_ref()?))).collect();
    let problem = match (selection.channel, client) {
        (Some(number), _) if !candidates.is_empty() => format!("there is no channel {number}; choose one of:{listing}"),
        _ if !candidates.is_empty() && !patterns.is_empty() => {
            format!("no channel fits {}; choose one of these with --channel:{listing}", patterns.join(" "))
        }
        (_, Some(status)) => format!(
            "the client {} and sent nothing that the command read; check that it names the command's socket",
            status.map_or("still runs".into(), ending)
        ),
        _ if !launch.tree.any_alive(Origin::Command) => format!(
            "{} before any of its processes sent another a message; check that it runs by itself, and that it has \
             a child that talks to it over a Unix socket or pipe",
            launch.command_ending()
        ),
        _ if !launch.traffic.sockets.listeners.is_empty() => {
            "the command listens on a socket, but nothing talks to it; name a sender with --client 'SHELL LINE', \
             or the socket with --connect"
                .into()
        }
        _ if let Some(name) = sharing::memory_shared_by(launch.tree.alive().map(|(_, process)| process.pid)) => {
            format!(
                "the command's processes share the memory {name} and send nothing over a socket or pipe; {}",
                sharing::CONSEQUENCE
            )
        }
        _ => "no process of the command sent another a message over a Unix socket or pipe; give a daemon a --client, \
              or raise --startup-timeout if it is slow to start"
            .into(),
    };
    launch.failure(&problem)
}
