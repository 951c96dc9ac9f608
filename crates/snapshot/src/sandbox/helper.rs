//! The helper's two processes. The outer one is never traced, so it outlives a killed supervisor
//! and sweeps up. Its child, the init, is traced and is the parent of the target's programs.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::{Pid, landlock, process, socket};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SIGKILL, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};

use super::plan::{Line, Plan, Reply, Request};
use super::{Containment, program, root};

pub(super) const NAME: &str = "ipcsnap-init";

/// What is left writable under Landlock, besides the private folder.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx"];

/// Call it first in `main`: it does not return if this process was started as a sandbox's helper.
pub fn run_helper_if_asked() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    let outcome =
        take_line().and_then(|line| keep(&line).or_else(|error| line.send(&Reply::Failed(error.to_string()))));
    std::process::exit(if outcome.is_ok() { 0 } else { 2 });
}

/// Prefixes an error with what failed.
pub(super) fn failed<E: Into<io::Error>>(what: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |cause| io::Error::other(format!("{what} failed: {}", cause.into()))
}

fn take_line() -> io::Result<Line> {
    let line = Line(io::stdin().as_fd().try_clone_to_owned()?.into());
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(line)
}

fn keep(line: &Line) -> io::Result<()> {
    let mut plan: Plan = line.receive()?;
    process::close_others_on_exec()?;
    let folder = if plan.containment.has_namespaces() {
        let others = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC;
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWUTS | others)
            .map_err(failed("making namespaces"))?;
        line.send(&Reply::Unshared)?;
        line.receive::<Request>()?;
        None
    } else {
        nix::sys::prctl::set_child_subreaper(true)?;
        Some(make_private_folder().map_err(failed("making a temporary folder"))?)
    };
    let private = folder.clone().unwrap_or_else(|| root::PRIVATE.into());
    let Some(init) = process::fork()? else {
        plan.fill_in(&private);
        return serve(line, plan, &private);
    };
    // If the supervisor is gone the init finds out too, and ends.
    let _ = line.send(&Reply::Forked { init: init.as_raw(), private });
    waitpid(init, None)?;
    folder.map_or(Ok(()), |folder| end_descendants().and_then(|()| remove_folder(&folder)))
}

fn make_private_folder() -> io::Result<PathBuf> {
    tempfile::Builder::new().prefix("ipcsnap-").tempdir()?.keep().canonicalize()
}

/// Each one's orphans become our children, until none is left.
fn end_descendants() -> io::Result<()> {
    let is_child =
        |&pid: &Pid| Fields::status(pid).is_ok_and(|status| status.number("PPid") == Some(std::process::id().into()));
    while waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) != Err(nix::Error::ECHILD) {
        let children = procfs::processes()?.into_iter().filter(is_child);
        let killed: Vec<Pid> = children.filter(|&child| kill(child, SIGKILL).is_ok()).collect();
        for child in killed {
            waitpid(child, Some(WaitPidFlag::__WALL))?;
        }
    }
    Ok(())
}

/// Unlike `remove_dir_all` alone, this gets past folders that the target has made read-only.
fn remove_folder(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(top)
}

fn serve(line: &Line, mut plan: Plan, private: &Path) -> io::Result<()> {
    line.receive::<Request>()?;
    nix::unistd::setsid()?;
    match plan.containment {
        Containment::Namespaces { all_users } => {
            root::enter(&mut plan, all_users)?;
            socket::bring_up_loopback().map_err(failed("bringing up the loopback interface"))?;
        }
        Containment::Landlock => landlock::restrict(DEVICES.map(Path::new).into_iter().chain([private]))
            .map_err(failed("turning on Landlock"))?,
        Containment::None => {}
    }
    let shared = plan.sender_uid.is_some() && !plan.containment.pretends_ids();
    fs::set_permissions(private, Permissions::from_mode(if shared { 0o1777 } else { 0o700 }))?;
    let notifications = (!plan.listen.is_empty()).then(|| notification_sink(private)).transpose()?;
    process::disown_children();
    line.send(&Reply::Contained)?;
    loop {
        if let Some(sink) = &notifications {
            discard_until_request(sink, line)?;
        }
        if let Request::Start(origin) = line.receive()?
            && process::fork()?.is_none()
        {
            return Err(program::run(&plan, origin, private));
        }
    }
}

fn notification_sink(private: &Path) -> io::Result<UnixDatagram> {
    let path = private.join(program::NOTIFY_SOCKET);
    let sink = UnixDatagram::bind(&path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(sink)
}

fn discard_until_request(sink: &UnixDatagram, line: &Line) -> io::Result<()> {
    loop {
        let mut watched = [line.0.as_fd(), sink.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        if watched[0].any() != Some(false) {
            return Ok(());
        }
        sink.recv(&mut [0])?;
    }
}
