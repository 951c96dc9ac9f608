//! Starting, confining and watching processes.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::ptr;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::ForkResult;

use crate::{Pid, adopt, check, procfs};

/// A process, even after its pid has gone to another.
pub struct PidFd(OwnedFd);

impl PidFd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        // SAFETY: takes no pointer, and returns a new descriptor.
        unsafe { adopt(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0)) }.map(Self)
    }

    pub fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(1)
    }

    pub fn signal(&self, signal: i32) -> io::Result<()> {
        // SAFETY: the only pointer is null.
        check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, self.0.as_raw_fd(), signal, 0usize, 0) }).map(drop)
    }

    /// Duplicates one of its descriptors. Default Docker denies this.
    pub fn descriptor(&self, fd: RawFd) -> io::Result<OwnedFd> {
        // SAFETY: takes no pointer, and returns a new descriptor.
        unsafe { adopt(libc::syscall(libc::SYS_pidfd_getfd, self.0.as_raw_fd(), fd, 0)) }
    }
}

/// The processor time that all threads of a process have used.
pub fn cpu_time(pid: Pid) -> io::Result<Duration> {
    Ok(nix::time::clock_getcpuclockid(pid)?.now()?.into())
}

/// The cores that this process's first thread may run on.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::this())?;
    Ok((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}

/// Pins one thread; 0 is the calling one.
pub fn pin(tid: Pid, core: usize) -> io::Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core)?;
    Ok(sched_setaffinity(tid, &cores)?)
}

/// Gives a thread the cores of this process's first thread, which is never pinned.
pub fn unpin(tid: Pid) -> io::Result<()> {
    Ok(sched_setaffinity(tid, &sched_getaffinity(Pid::this())?)?)
}

pub fn current_core() -> io::Result<usize> {
    Ok(nix::sched::sched_getcpu()?)
}

pub fn own_thread_time() -> io::Result<Duration> {
    Ok(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

/// The processor time of the whole process that `tid` is a thread of.
pub fn cpu_time_around(tid: Pid) -> io::Result<Duration> {
    let status = std::fs::read_to_string(procfs::path(tid, "status"))?;
    let leader = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
    cpu_time(Pid::from_raw(leader.ok_or(io::ErrorKind::InvalidData)?))
}

/// Raises the limit on open files to `count`, or as near as is allowed.
pub fn allow_descriptors(count: u64) -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, count.min(hard).max(soft), hard)?)
}

/// Forks a process of one thread, whose child may therefore run any code. The child gets `None`.
pub fn fork() -> io::Result<Option<Pid>> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("cannot fork a process that has several threads"));
    }
    // SAFETY: there is no other thread, so no lock is held and no invariant is half kept.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Has the kernel reap this process's children.
pub fn disown_children() {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// Gives every signal its default action, and blocks none.
pub fn reset_signals() -> io::Result<()> {
    let default_action = [0u64; 4];
    // The raw call reaches the two signals that libc keeps for itself too.
    for signal in 1..=64 {
        // SAFETY: a zeroed `kernel_sigaction` is SIG_DFL.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0usize, 8usize) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Keeps every descriptor but the standard three from the programs that this process runs.
pub fn close_others_on_exec() -> io::Result<()> {
    for fd in procfs::descriptors(Pid::this())?.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: sets a flag. The listing's own descriptor is closed by now, and fails harmlessly.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Takes a duplicate of `fd` that is out of the way of `numbers`.
pub fn duplicate_above(fd: impl AsFd, numbers: Range<RawFd>) -> io::Result<OwnedFd> {
    // SAFETY: takes no pointer, and returns a new descriptor.
    unsafe { adopt(libc::fcntl(fd.as_fd().as_raw_fd(), libc::F_DUPFD_CLOEXEC, numbers.end)) }
}

/// Has the next program find `fd` at `number`, which must be another. Call it last before `exec`:
/// whatever had that number is replaced.
pub fn hand_down(fd: impl AsFd, number: RawFd) -> io::Result<()> {
    // SAFETY: the number stays open, so an owner of it still holds a valid descriptor.
    check(unsafe { libc::dup2(fd.as_fd().as_raw_fd(), number) }).map(drop)
}

/// Gives up every capability whose bit is not in `kept`. With `no_new_privs`, `exec` brings none back.
pub fn limit_capabilities(kept: u64) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    // The low, then the high halves of the effective, permitted and inheritable sets.
    let mut sets = [[0u32; 3]; 2];
    for capability in (0..64u64).filter(|capability| kept >> capability & 1 == 0) {
        // SAFETY: takes no pointer. It fails for an unknown capability, and for an ordinary user.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0u64, 0u64, 0u64) };
    }
    // SAFETY: the header and the two sets have the layout of version 3.
    check(unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) })?;
    sets = [sets[0].map(|set| set & kept as u32), sets[1].map(|set| set & (kept >> 32) as u32)];
    // SAFETY: as above.
    check(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) }).map(drop)
}

/// Whether the kernel has syscall user dispatch, found by turning it off.
pub fn has_syscall_user_dispatch() -> bool {
    const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
    // SAFETY: mode 0 is "off", which is how every thread starts.
    unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0u64, 0u64, 0u64, ptr::null::<u8>()) == 0 }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_pidfd_tells_when_its_process_has_ended() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let pidfd = PidFd::open(Pid::from_raw(child.id() as i32)).unwrap();
        assert!(pidfd.is_alive());
        pidfd.signal(libc::SIGKILL).unwrap();
        child.wait().unwrap();
        assert!(!pidfd.is_alive());
    }

    #[test]
    fn a_process_with_threads_is_not_forked() {
        assert!(std::thread::spawn(fork).join().unwrap().is_err());
    }
}
