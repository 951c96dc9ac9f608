//! What this machine allows, found by trying.

use ipcsnap_sys::{landlock, process};
use nix::sys::personality::{self, Persona};
use serde::Serialize;

use crate::error::Doing;
use crate::launch::on_own_thread;
use crate::sandbox::{Containment, Sandbox};
use crate::{Error, Result, Target};

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub available: bool,
    pub detail: String,
    /// What is used in its place, if it is missing. With nothing, ipcsnap cannot work.
    pub instead: Option<String>,
    pub fix: Option<String>,
}

impl Check {
    fn new(name: &str, outcome: Result<String>, instead: Option<&str>, fix: &str) -> Self {
        let available = outcome.is_ok();
        let detail = match outcome {
            Ok(detail) => detail,
            Err(Error::System { action, cause }) => format!("could not {action}: {cause}"),
            Err(error) => error.to_string(),
        };
        let if_missing = |text: &str| (!available).then(|| text.to_owned());
        Self { name: name.into(), available, detail, instead: instead.and_then(if_missing), fix: if_missing(fix) }
    }
}

pub fn doctor() -> Vec<Check> {
    let (namespaces, landlock) = (try_sandbox(Containment::namespaces()), try_sandbox(Containment::Landlock));
    let (has_namespaces, has_landlock) = (namespaces.is_ok(), landlock.is_ok());
    let uncontained = "nothing: a launch needs --no-contain";
    vec![
        Check::new(
            "ptrace",
            try_sandbox(Containment::None).map(|()| "a child can be traced".into()),
            None,
            "set kernel.yama.ptrace_scope to 0 or 1; in a container, allow the ptrace system call",
        ),
        Check::new("syscall user dispatch", try_dispatch(), None, "use Linux 5.11 or later"),
        Check::new(
            "namespaces",
            namespaces.map(|()| "the target gets its own processes and network, and its writes are thrown away".into()),
            Some(if has_landlock {
                "Landlock, with the target's writes diverted to a private folder"
            } else {
                uncontained
            }),
            "allow user namespaces (sysctl user.max_user_namespaces; on Ubuntu, \
             kernel.apparmor_restrict_unprivileged_userns=0); in Docker, add --security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
        ),
        Check::new(
            "Landlock",
            landlock
                .and_then(|()| landlock::version().doing("ask for Landlock"))
                .map(|version| format!("version {version}")),
            Some(if has_namespaces { "namespaces, which contain more" } else { uncontained }),
            "use Linux 5.13 or later, with `landlock` in its lsm= list",
        ),
        Check::new(
            "fixed addresses",
            on_own_thread(|| personality::set(Persona::ADDR_NO_RANDOMIZE).doing("turn off address randomization"))
                .map(|_| "address randomization can be turned off".into()),
            Some("random addresses: a finding that depends on them may not repeat"),
            "in Docker, add --security-opt seccomp=unconfined",
        ),
    ]
}

fn try_sandbox(containment: Containment) -> Result<()> {
    on_own_thread(|| {
        let (_reader, writer) = std::io::pipe().doing("make a pipe")?;
        Sandbox::new(&Target::default(), containment, &writer).map(drop)
    })
}

fn try_dispatch() -> Result<String> {
    match process::has_syscall_user_dispatch() {
        true => Ok("the agent can catch the target's system calls".into()),
        false => Err(Error::Launch("the kernel does not have it".into())),
    }
}
