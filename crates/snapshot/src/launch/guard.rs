//! With no namespaces, the supervisor refuses what Landlock lets through: talking to, signalling or
//! tuning anything outside the launch, and changing the owner, mode or times of the user's files.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, RawFd};

use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::ptrace::Call;
use ipcsnap_sys::{Pid, procfs};
use libc::{AT_FDCWD, EPERM};
use nix::unistd::getpgid;

use super::Launch;
use crate::traffic::{Address, Object, Outgoing, locate};

const SYS_SETXATTRAT: i64 = 463;
const SYS_REMOVEXATTRAT: i64 = 466;
const SYS_FILE_SETATTR: i64 = 469;

/// These reach objects that belong to the whole machine, and outlive the launch.
pub(super) const REFUSED: &[i64] = &[
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_pidfd_send_signal,
    SYS_SETXATTRAT,
    SYS_REMOVEXATTRAT,
    SYS_FILE_SETATTR,
];

/// Besides the socket calls, which are traced in any case.
pub(super) const CHECKED: &[i64] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
    libc::SYS_setpriority,
    libc::SYS_truncate,
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchmodat2,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

fn unless(allowed: bool, errno: i32) -> io::Result<()> {
    if allowed { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

impl Launch {
    /// Fails with the error that the call is to get.
    pub(super) fn guard(&self, call: &Call, memory: Memory) -> io::Result<()> {
        let [first, second, third, fourth, fifth, _] = call.args;
        let follows = |flags: u64| flags & libc::AT_SYMLINK_NOFOLLOW as u64 == 0;
        match call.number {
            libc::SYS_socket => {
                let is_tcp =
                    second & 0xf == libc::SOCK_STREAM as u64 && [0, libc::IPPROTO_TCP].contains(&(third as i32));
                let is_internet = [libc::AF_INET, libc::AF_INET6].contains(&(first as i32));
                unless(first as i32 == libc::AF_UNIX || (is_internet && is_tcp), libc::EAFNOSUPPORT)
            }
            libc::SYS_bind => keep_to_loopback(memory, second, &Address::read(memory, second, third)?),
            libc::SYS_listen => {
                // An unbound socket would listen on every interface.
                let socket = self.traffic.sockets.get(Object::of(memory.0, call.fd())?);
                unless(socket.is_none_or(|socket| !socket.address.0.is_empty()), libc::EINVAL)
            }
            libc::SYS_connect => self.check_peer(memory.0, &Address::read(memory, second, third)?),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => Outgoing::read_all(call, memory)?
                .iter()
                .try_for_each(|message| self.check_peer(memory.0, &message.address)),
            libc::SYS_kill
            | libc::SYS_tkill
            | libc::SYS_tgkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo
            | libc::SYS_prlimit64
            | libc::SYS_sched_setaffinity
            | libc::SYS_sched_setscheduler
            | libc::SYS_sched_setparam
            | libc::SYS_sched_setattr => self.check_process(first as i32),
            libc::SYS_setpriority => unless(first == 0, EPERM).and_then(|()| self.check_process(second as i32)),
            libc::SYS_truncate
            | libc::SYS_chmod
            | libc::SYS_chown
            | libc::SYS_utime
            | libc::SYS_utimes
            | libc::SYS_setxattr
            | libc::SYS_removexattr => self.check_file(memory, AT_FDCWD, first, true),
            libc::SYS_lchown | libc::SYS_lsetxattr | libc::SYS_lremovexattr => {
                self.check_file(memory, AT_FDCWD, first, false)
            }
            libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_fsetxattr | libc::SYS_fremovexattr => {
                self.check_file(memory, call.fd(), 0, true)
            }
            libc::SYS_fchmodat | libc::SYS_futimesat => self.check_file(memory, call.fd(), second, true),
            libc::SYS_fchmodat2 | libc::SYS_utimensat => self.check_file(memory, call.fd(), second, follows(fourth)),
            libc::SYS_fchownat => self.check_file(memory, call.fd(), second, follows(fifth)),
            _ => Ok(()),
        }
    }

    fn check_peer(&self, tid: Pid, address: &Address) -> io::Result<()> {
        let is_ours = |name| self.traffic.sockets.named(&name).is_some();
        match address.path() {
            _ if address.0.is_empty() || address.name(tid).is_some_and(is_ours) => Ok(()),
            Some(path) => unless(self.is_private(tid, AT_FDCWD, path, true)?, libc::ECONNREFUSED),
            None => unless(false, libc::ECONNREFUSED),
        }
    }

    /// `pid` is as `kill` takes it.
    fn check_process(&self, pid: i32) -> io::Result<()> {
        let is_ours = match pid {
            0 => true,
            -1 => false,
            1.. => self.tree.threads.contains_key(&Pid::from_raw(pid)),
            // The launch has sessions of its own, so no group mixes its processes with others.
            _ => self
                .tree
                .alive()
                .any(|(_, process)| getpgid(Some(process.pid)).is_ok_and(|group| -group.as_raw() == pid)),
        };
        unless(is_ours, libc::ESRCH)
    }

    /// A null `path` means `dirfd` itself.
    fn check_file(&self, memory: Memory, dirfd: RawFd, path: u64, follow: bool) -> io::Result<()> {
        let path = if path == 0 { Vec::new() } else { memory.string(path)? };
        unless(self.is_private(memory.0, dirfd, &path, follow)?, EPERM)
    }

    fn is_private(&self, tid: Pid, dirfd: RawFd, path: &[u8], follow: bool) -> io::Result<bool> {
        let file = locate(tid, dirfd, path, follow)?;
        let name = procfs::descriptor_path(Pid::this(), file.as_raw_fd()).read_link()?;
        let is_anonymous = name.is_relative() || name.to_string_lossy().starts_with("/memfd:");
        Ok(is_anonymous || name.starts_with(&self.sandbox.private))
    }
}

/// A daemon that asks for every interface gets the loopback one.
fn keep_to_loopback(memory: Memory, at: u64, address: &Address) -> io::Result<()> {
    match address.host() {
        Some(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => memory.patch(at + 4, &Ipv4Addr::LOCALHOST.octets()),
        Some(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => memory.patch(at + 8, &Ipv6Addr::LOCALHOST.octets()),
        Some(host) => unless(host.to_canonical().is_loopback(), libc::EADDRNOTAVAIL),
        None => unless(address.0.starts_with(&(libc::AF_UNIX as u16).to_ne_bytes()), libc::EAFNOSUPPORT),
    }
}
