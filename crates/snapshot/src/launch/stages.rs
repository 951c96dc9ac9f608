//! Starts the setup, the command and the client, each in its turn, and explains a launch that fails.

use std::time::{Duration, Instant};

use ipcsnap_sys::ptrace::Status;

use super::{Launch, READS, waits};
use crate::role::Origin;
use crate::sandbox::Containment;
use crate::text::ending;
use crate::{Error, Result, Target};

/// How long a daemon that listens may stay busy before its client starts all the same.
const READY_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Setup,
    /// The client waits for the command to listen.
    Opening {
        listening_since: Option<Instant>,
    },
    Running,
}

pub(super) fn check(target: &Target) -> Result<()> {
    let bad_name = target.env.iter().find(|(name, _)| name.is_empty() || name.as_encoded_bytes().contains(&b'='));
    Err(Error::Launch(if target.client.is_some() && target.connect.is_some() {
        "--client and --connect both name the sender; give one of them".into()
    } else if target.sender_uid.is_some() && !target.has_client() {
        "--sender-uid needs a sender that ipcsnap starts; add --client or --connect".into()
    } else if let Some((name, _)) = bad_name {
        format!("{name:?} cannot be the name of a variable; write --env NAME=VALUE")
    } else if let Err(cause) = std::env::current_dir() {
        format!("the current folder cannot be used: {cause}; change to one that exists")
    } else {
        return Ok(());
    }))
}

impl Launch {
    pub(super) fn begin(&mut self, origin: Origin) -> Result<()> {
        self.stage = match origin {
            Origin::Setup => Stage::Setup,
            Origin::Command if self.target.has_client() => Stage::Opening { listening_since: None },
            _ => Stage::Running,
        };
        (self.starting, self.stage_began) = (Some(origin), Instant::now());
        self.sandbox.start(origin)
    }

    /// Whether every program has been started.
    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running) && self.starting.is_none()
    }

    pub(super) fn advance_stage(&mut self) -> Result<()> {
        let (timeout, overdue) =
            (self.target.startup_timeout, self.stage_began.elapsed() > self.target.startup_timeout);
        match self.stage {
            _ if self.starting.is_some() && !overdue => Ok(()),
            Stage::Setup => match self.tree.root(Origin::Setup).and_then(|setup| setup.status) {
                Some(Status::Exited(0)) => self.begin(Origin::Command),
                Some(status) => Err(self.failure(&format!("--setup {}; mend that line", ending(status)))),
                None if overdue => {
                    Err(self.failure(&format!("--setup still runs after {timeout:?}; raise --startup-timeout")))
                }
                None => Ok(()),
            },
            Stage::Opening { .. } if !self.tree.any_alive(Origin::Command) => Err(self.failure(&format!(
                "{} before its client could start; check that it runs by itself",
                self.command_ending()
            ))),
            Stage::Opening { .. } if self.traffic.sockets.listeners.is_empty() => match overdue || self.is_stuck() {
                true => Err(self.failure(
                    "the command listens on no socket, so its client was not started; check its options, give it one \
                     with --listen, or raise --startup-timeout if it is slow",
                )),
                false => Ok(()),
            },
            Stage::Opening { listening_since } => {
                let since = listening_since.unwrap_or_else(Instant::now);
                self.stage = Stage::Opening { listening_since: Some(since) };
                if self.awaits_clients() || since.elapsed() > READY_PATIENCE {
                    self.begin(Origin::Client)
                } else {
                    Ok(())
                }
            }
            Stage::Running => Ok(()),
        }
    }

    fn awaits_clients(&mut self) -> bool {
        let serves = |call: &ipcsnap_sys::ptrace::Call| {
            waits::watches_descriptors(call)
                || [READS, &[libc::SYS_accept, libc::SYS_accept4]].concat().contains(&call.number)
        };
        self.is_idle(|_| true) && self.blocking_calls(|_| true).iter().any(|(_, call)| serves(call))
    }

    /// Whether all have long been blocked, and no timeout will wake them in time.
    pub fn is_stuck(&mut self) -> bool {
        const LONG: Duration = Duration::from_secs(1);

        self.quiet_for() > LONG
            && !self.tree.alive().any(|(_, process)| process.timers.any())
            && self.is_idle(|_| true)
            && self.timed_calls(|_| true, self.target.startup_timeout).is_empty()
    }

    /// As in "the command exited with status 1".
    pub fn command_ending(&self) -> String {
        let status = self.tree.root(Origin::Command).and_then(|command| command.status);
        format!("the command {}", status.map_or("still runs".into(), ending))
    }

    pub fn failure(&mut self, problem: &str) -> Error {
        Error::Launch(self.explain(problem))
    }

    pub fn explain(&mut self, problem: &str) -> String {
        let hint = match self.sandbox.containment {
            Containment::Landlock => {
                "\nThis machine allows no namespaces, so the target is held more tightly; if it was denied a path, give it one under {tmp}."
            }
            _ => "",
        };
        format!("{problem}{hint}{}", self.output.quote())
    }
}
