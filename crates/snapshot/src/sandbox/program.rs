//! Turns a child of the init into one of the target's programs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use ipcsnap_agent::abi::WINDOW;
use ipcsnap_sys::{process, seccomp};
use nix::sys::personality::{self, Persona};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Gid, Uid, User, setgroups, setresgid, setresuid};

use super::helper::failed;
use super::plan::Plan;
use super::{Containment, endpoint};
use crate::launch::filter_rules;
use crate::role::Origin;

/// Its name in the private folder.
pub(super) const NOTIFY_SOCKET: &str = ".notify";

const FIRST_LISTEN_FD: RawFd = 3;

/// How long `--connect` waits for its socket, once the daemon listens on some other.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);

/// `CHOWN`, `DAC_OVERRIDE`, `FOWNER`, `FSETID`, `KILL`, `SETGID`, `SETUID`, `SETPCAP`,
/// `NET_BIND_SERVICE`, `SYS_CHROOT` and `AUDIT_WRITE`: what daemons that start as root use.
const DAEMON_CAPABILITIES: u64 = 0b101_1111_1011 | 1 << 18 | 1 << 29;
/// `SYS_PTRACE`, `SYS_ADMIN` and `MKNOD`. The rest have no force outside the namespaces.
const ESCAPING_CAPABILITIES: u64 = 1 << 19 | 1 << 21 | 1 << 27;

/// Returns only what went wrong.
pub(super) fn run(plan: &Plan, origin: Origin, private: &Path) -> io::Error {
    let Err(error) = try_run(plan, origin, private);
    error
}

fn try_run(plan: &Plan, origin: Origin, private: &Path) -> io::Result<Infallible> {
    confine(plan.containment).map_err(failed("confining the target"))?;
    enter_folder(plan, origin)?;
    let mut env = plan.environment(private);
    env.extend(std::env::current_dir().map(|folder| ("PWD".into(), folder.into())));
    if let Some(uid) = plan.sender_uid.filter(|_| origin == Origin::Client) {
        become_user(Uid::from_raw(uid)).map_err(failed(format!("--sender-uid {uid}")))?;
    }
    let shell = |line: &Option<OsString>| ["/bin/sh".into(), "-c".into(), line.clone().unwrap_or_default()];
    match (origin, &plan.connect) {
        (Origin::Setup, _) => execute(&shell(&plan.setup), env, &[]),
        (Origin::Client, None) => execute(&shell(&plan.client), env, &[]),
        (Origin::Client, Some(socket)) => speak_to(socket),
        (Origin::Command, _) => {
            let listen = |socket: &OsString| endpoint::listen(socket).map_err(failed(format!("--listen {socket:?}")));
            let listeners = plan.listen.iter().map(listen).collect::<io::Result<Vec<_>>>()?;
            if !listeners.is_empty() {
                env.insert("LISTEN_FDS".into(), listeners.len().to_string().into());
                env.insert("LISTEN_PID".into(), std::process::id().to_string().into());
                env.insert("NOTIFY_SOCKET".into(), private.join(NOTIFY_SOCKET).into());
            }
            execute(&plan.command, env, &listeners)
        }
    }
}

fn confine(containment: Containment) -> io::Result<()> {
    process::reset_signals()?;
    // A limit of 1, unlike 0, also stops a core from being piped to a crash reporter.
    setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
    nix::sys::prctl::set_thp_disable(true)?;
    // Default Docker denies this, and `doctor` says so.
    let _ = personality::set(Persona::ADDR_NO_RANDOMIZE);
    process::limit_capabilities(match containment {
        Containment::Namespaces { .. } => !ESCAPING_CAPABILITIES,
        Containment::Landlock | Containment::None => DAEMON_CAPABILITIES,
    })?;
    seccomp::install(&filter_rules(containment), WINDOW)
}

fn enter_folder(plan: &Plan, origin: Origin) -> io::Result<()> {
    let here = Path::new(&plan.here);
    let wanted = here.join(plan.cwd.clone().unwrap_or_default());
    // The setup may be what makes it.
    let folder = if origin == Origin::Setup && !wanted.is_dir() { here } else { &wanted };
    std::env::set_current_dir(folder).map_err(|cause| {
        io::Error::other(format!("the target cannot start in {folder:?}: {cause}; name another folder with --cwd"))
    })
}

fn become_user(uid: Uid) -> nix::Result<()> {
    let gid = User::from_uid(uid).ok().flatten().map_or(Gid::from_raw(uid.as_raw()), |user| user.gid);
    setgroups(&[gid])?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)
}

/// Stands in for a client. The supervisor holds it at its one write.
fn speak_to(socket: &OsStr) -> io::Result<Infallible> {
    let deadline = Instant::now() + CONNECT_PATIENCE;
    let connection = loop {
        match endpoint::connect(socket) {
            Ok(connection) => break connection,
            Err(cause) if cause.raw_os_error().is_some() && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(cause) => {
                let advice = "name a socket that the command itself listens on";
                return Err(io::Error::other(format!("--connect {socket:?} failed: {cause}; {advice}")));
            }
        }
    };
    nix::unistd::write(connection, &[0])?;
    Err(io::Error::other(format!("--connect {socket:?} is not a socket of the command")))
}

fn execute(words: &[OsString], env: BTreeMap<OsString, OsString>, listeners: &[OwnedFd]) -> io::Result<Infallible> {
    let (name, args) =
        words.split_first().ok_or_else(|| io::Error::other("no command was given; put one after `--`"))?;
    let cannot_run = |cause: &dyn std::fmt::Display| io::Error::other(format!("cannot run {name:?}: {cause}"));
    let program = find(name, env.get(OsStr::new("PATH"))).map_err(|cause| cannot_run(&cause))?;
    if let Some(problem) = foreign_format(&program) {
        return Err(cannot_run(&problem));
    }
    let mut command = Command::new(&program);
    command.arg0(name).args(args).env_clear().envs(env);
    // The line to the supervisor may have one of these numbers, so nothing can be reported after this.
    let numbers = FIRST_LISTEN_FD..FIRST_LISTEN_FD + listeners.len() as RawFd;
    let moved = listeners.iter().map(|listener| process::duplicate_above(listener, numbers.clone()));
    for (listener, number) in moved.collect::<io::Result<Vec<_>>>()?.iter().zip(numbers.clone()) {
        process::hand_down(listener, number)?;
    }
    let cause = command.exec();
    Err(match cause.kind() {
        io::ErrorKind::NotFound => cannot_run(&"its interpreter or loader is missing; check its `#!` line, or `ldd`"),
        io::ErrorKind::PermissionDenied => cannot_run(&"it is not executable; try `chmod +x`"),
        _ => cannot_run(&cause),
    })
}

fn find(name: &OsStr, search: Option<&OsString>) -> Result<PathBuf, String> {
    let path = Path::new(name);
    if name.as_bytes().contains(&b'/') {
        return match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Err("it is a folder; name the program in it".into()),
            Ok(_) => Ok(path.into()),
            Err(cause) => Err(format!("{cause}; check the path")),
        };
    }
    let is_program =
        |file: &PathBuf| file.is_file() && nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_ok();
    let folders = std::env::split_paths(search.map_or(OsStr::new("/usr/bin:/bin"), OsString::as_os_str));
    folders.map(|folder| Path::new(".").join(folder).join(name)).find(is_program).ok_or_else(|| {
        if path.is_file() {
            format!("it was not found on PATH; write {:?} for the one in this folder", Path::new(".").join(name))
        } else {
            "it was not found on PATH; install it, or give its path".into()
        }
    })
}

fn foreign_format(program: &Path) -> Option<&'static str> {
    let mut header = [0; 20];
    File::open(Some(program).filter(|program| program.is_file())?).ok()?.read_exact(&mut header).ok()?;
    let machine = u16::from_le_bytes([header[18], header[19]]);
    match header.strip_prefix(b"\x7fELF")? {
        [libc::ELFCLASS32, ..] => Some("it is a 32-bit program; build it for x86-64"),
        _ => (machine != libc::EM_X86_64).then_some("it is for another processor; build it for x86-64"),
    }
}
