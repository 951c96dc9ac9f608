//! Containment. A helper, which is this program run again, builds it and starts the target's
//! programs inside; this is the supervisor's end.

mod endpoint;
mod helper;
mod plan;
mod program;
mod root;

use std::fs;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

pub use helper::run_helper_if_asked;
use ipcsnap_sys::process::PidFd;
use ipcsnap_sys::ptrace::{self, Event, Waiter};
use ipcsnap_sys::{Pid, procfs, socket};
use nix::unistd::{getegid, geteuid};
use plan::{Line, Plan, Reply, Request};
use serde::{Deserialize, Serialize};

use crate::error::Doing;
use crate::role::Origin;
use crate::{Error, Result, Target};

/// Far more than the helper needs, unless a network file system holds it up.
const HELPER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Containment {
    /// `all_users`: every user id exists inside, not only ours.
    Namespaces {
        all_users: bool,
    },
    /// Landlock, and the supervisor's guard for what Landlock does not cover.
    Landlock,
    None,
}

impl Containment {
    pub fn namespaces() -> Self {
        Self::Namespaces { all_users: geteuid().is_root() && own_ids("uid_map").iter().any(|&(_, count)| count > 1) }
    }

    pub fn has_namespaces(self) -> bool {
        matches!(self, Self::Namespaces { .. })
    }

    /// Whether `setuid` and its kin are answered by the supervisor. Outside a user namespace a real
    /// change would put the target beyond its reach.
    pub fn pretends_ids(self) -> bool {
        self != Self::Namespaces { all_users: true }
    }
}

/// The first id and the count of each range that exists in our own user namespace.
fn own_ids(map: &str) -> Vec<(u64, u64)> {
    let text = fs::read_to_string(procfs::path(Pid::this(), map)).unwrap_or_default();
    let numbers: Vec<u64> = text.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    numbers.as_chunks().0.iter().map(|&[first, _, count]| (first, count)).collect()
}

fn map_ids(helper: Pid, all_users: bool) -> io::Result<()> {
    if !all_users {
        fs::write(procfs::path(helper, "setgroups"), "deny")?;
    }
    for (map, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let ranges = if all_users { own_ids(map) } else { vec![(own.into(), 1)] };
        let lines: String = ranges.iter().map(|(first, count)| format!("{first} {first} {count}\n")).collect();
        fs::write(procfs::path(helper, map), lines)?;
    }
    Ok(())
}

/// It belongs to one thread, which must have no other children. Dropping it ends all that runs inside.
pub(crate) struct Sandbox {
    pub containment: Containment,
    /// Traced, and so the parent of traced processes.
    pub init: Pid,
    /// What `{tmp}` stands for.
    pub private: PathBuf,
    pub waiter: Waiter,
    line: Line,
    init_handle: Option<PidFd>,
}

impl Sandbox {
    /// The best containment that the machine allows. The target's programs will write to `output`.
    pub fn best(target: &Target, output: &PipeWriter) -> Result<Self> {
        // Once one kind has worked, a later failure is an error and no reason to contain less.
        static PROVEN: OnceLock<Containment> = OnceLock::new();
        let build = |containment| Self::new(target, containment, output);
        let sandbox = match PROVEN.get() {
            Some(&containment) => build(containment)?,
            None => match build(Containment::namespaces()).or_else(|first| {
                tracing::debug!("no namespaces: {first}");
                build(Containment::Landlock).map_err(|second| (first, second))
            }) {
                Ok(sandbox) => sandbox,
                Err((Error::Launch(first), Error::Launch(second))) if target.contain => {
                    return Err(Error::Launch(format!(
                        "this machine allows no containment ({first}; {second}). A fuzzed program does what its \
                         messages say: see `ipcsnap doctor`, or accept the risk to your files with --no-contain"
                    )));
                }
                Err((_, second)) if target.contain => return Err(second),
                Err(_) => return build(Containment::None),
            },
        };
        PROVEN.get_or_init(|| sandbox.containment);
        Ok(sandbox)
    }

    pub fn new(target: &Target, containment: Containment, output: &PipeWriter) -> Result<Self> {
        let plan = Plan::new(target, containment)?;
        let waiter = Waiter::new().doing("make a timer")?;
        let (line, helper) = start_helper(target, output).doing("start the sandbox's helper")?;
        let private = PathBuf::new();
        let mut sandbox = Self { containment, init: helper, private, waiter, line, init_handle: None };
        let talking = "talk to the sandbox's helper";
        sandbox.line.send(&plan).doing(talking)?;
        loop {
            match sandbox.line.receive().doing(talking)? {
                Reply::Unshared => map_ids(helper, !containment.pretends_ids())
                    .map_err(|cause| Error::Launch(format!("mapping user ids failed: {cause}")))?,
                Reply::Forked { init, private } => {
                    (sandbox.init, sandbox.private) = (Pid::from_raw(init), private);
                    sandbox.init_handle = Some(PidFd::open(sandbox.init).doing("watch the sandbox")?);
                }
                Reply::Contained => break,
                Reply::Failed(reason) => return Err(Error::Launch(reason)),
            }
            sandbox.line.send(&Request::Proceed).doing(talking)?;
        }
        ptrace::seize(sandbox.init).doing("trace the target")?;
        Ok(sandbox)
    }

    /// Has the init make a child that runs one of the target's programs.
    pub fn start(&self, origin: Origin) -> Result<()> {
        self.line.send(&Request::Start(origin)).doing("start a program in the sandbox")
    }

    /// Why a child of the init ended without running its program, if one did.
    pub fn failure(&self) -> Option<String> {
        socket::unread_input(&self.line.0).ok().filter(|&waiting| waiting > 0)?;
        match self.line.receive() {
            Ok(Reply::Failed(reason)) => Some(reason),
            _ => None,
        }
    }
}

fn start_helper(target: &Target, output: &PipeWriter) -> io::Result<(Line, Pid)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(HELPER_PATIENCE))?;
    let mut command = Command::new(&target.helper);
    command.arg0(helper::NAME).process_group(0).stdin(OwnedFd::from(theirs));
    // Dropping the sandbox reaps it.
    let helper = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?.id();
    let helper = Pid::from_raw(helper as i32);
    // A target is to have all cores, though a pinned job launches it. Where this is denied, so was pinning.
    let _ = ipcsnap_sys::process::unpin(helper);
    Ok((Line(ours), helper))
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // The helper sweeps up after the init, and is the last to end.
        let _ = self.line.0.shutdown(std::net::Shutdown::Both);
        if let Some(init) = &self.init_handle {
            let _ = init.signal(libc::SIGKILL);
        }
        while let Ok(event) = self.waiter.next(Duration::from_secs(1)) {
            if let Some(Event::Stopped(thread, _)) = event {
                let _ = nix::sys::signal::kill(thread.tid(), nix::sys::signal::SIGKILL);
            }
        }
    }
}
