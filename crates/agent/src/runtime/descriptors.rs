//! The inventory of the process's open files.
//!
//! Taking it empties the real sockets and pipes, which the process never uses again.

use super::process::countdown;
use super::real_files::RealFiles;
use super::sys::{self, call};
use super::text_files::{field, lines, number, words};
use crate::abi::setup::Setup;
use crate::linux::*;
use crate::world::inventory::*;
use alloc::{collections::BTreeMap, format, vec::Vec};

pub struct Survey<'a> {
    proc_folder: i32,
    /// Not emptied: the engine reads it.
    output: u64,
    real_files: &'a mut RealFiles,
    files: Vec<FileState>,
    /// By device and inode: a real descriptor of each file, and its index.
    seen: BTreeMap<(u64, u64), Vec<(i32, usize)>>,
}

/// The descriptors that are open before the agent has opened any.
pub fn numbers(setup: &Setup) -> Result<Vec<i32>> {
    let folder = sys::open(setup.proc_folder, b"fd", O_DIRECTORY)?;
    let numbers = sys::list(folder.0)?.into_iter().map(|entry| number(&entry.name, 10) as i32);
    let ours = [Some(folder.0), Some(setup.proc_folder), setup.partners_folder, setup.clear_refs];
    Ok(numbers.filter(|&fd| !ours.contains(&Some(fd))).collect())
}

pub fn inventory(proc_folder: i32, numbers: &[i32], output: u64, real_files: &mut RealFiles) -> Result<Vec<FileState>> {
    let mut survey = Survey { proc_folder, output, real_files, files: Vec::new(), seen: BTreeMap::new() };
    // All are asked for their events before any is emptied, as that changes the events of others.
    let mut indices = Vec::new();
    for &fd in numbers {
        let (index, is_new) = survey.enter(fd)?;
        survey.files[index].descriptors.push((fd as u32, call!(FCNTL, fd, F_GETFD)? != 0));
        indices.extend(is_new.then_some((fd, index)));
    }
    indices.into_iter().try_for_each(|(fd, index)| survey.describe(fd, index))?;
    Ok(survey.files)
}

/// Two descriptors share an open file if a flag that is changed through one shows through the other.
fn are_duplicates(one: i32, other: i32) -> bool {
    let flags = |fd: i32| call!(FCNTL, fd, F_GETFL).unwrap_or(0);
    let before = flags(one);
    if before != flags(other) || call!(FCNTL, one, F_SETFL, before ^ u64::from(O_NONBLOCK)).is_err() {
        return false;
    }
    let shared = flags(other) != before;
    let _ = call!(FCNTL, one, F_SETFL, before);
    shared
}

impl Survey<'_> {
    /// The index of the file, and whether it is new and has yet to be described.
    fn enter(&mut self, fd: i32) -> Result<(usize, bool)> {
        let stat = sys::stat(fd, b"")?;
        let twins = self.seen.entry((stat.device, stat.inode)).or_default();
        if let Some(&(_, index)) = twins.iter().find(|(other, _)| are_duplicates(fd, *other)) {
            return Ok((index, false));
        }
        twins.push((fd, self.files.len()));
        let mut request = [fd as u32, POLLIN | POLLRDHUP];
        call!(POLL, &mut request, 1, 0)?;
        self.files.push(FileState {
            descriptors: Vec::new(),
            flags: call!(FCNTL, fd, F_GETFL)? as u32,
            inode_number: stat.inode,
            identity: (stat.kind() == S_IFSOCK).then_some(stat.inode),
            name: sys::read_link(self.proc_folder, format!("fd/{fd}").as_bytes())?,
            events: request[1] >> 16,
            object: ObjectState::Opaque,
        });
        Ok((self.files.len() - 1, true))
    }

    /// For a descriptor that has come out of a socket.
    pub fn add(&mut self, fd: i32) -> Result<usize> {
        let (index, is_new) = self.enter(fd)?;
        if is_new { self.describe(fd, index).and(Ok(index)) } else { Ok(index) }
    }

    fn watches(&self, epoll: i32, info: &[u8]) -> Vec<WatchState> {
        let mut watches: Vec<WatchState> = Vec::new();
        let mut times_used: BTreeMap<u32, u32> = BTreeMap::new();
        for line in lines(info).filter(|line| line.starts_with(b"tfd:")) {
            let (fd, inode_number) = (field(line, b"tfd:", 10) as u32, field(line, b"ino:", 16));
            let rank = *times_used.entry(fd).and_modify(|count| *count += 1).or_default();
            let file = self.watched_file([epoll as u32, fd, rank], inode_number);
            let (events, data) = (field(line, b"events:", 16) as u32, field(line, b"data:", 16));
            watches.push(WatchState { fd, inode_number, file, events, data });
        }
        // The kernel lists them by its own addresses, which differ between launches.
        watches.sort_by_key(|watch| (watch.fd, watch.file));
        watches
    }

    /// Eventfds and their like all have one inode, so only `kcmp` can say which of them a watch is on.
    fn watched_file(&self, slot: [u32; 3], inode_number: u64) -> Option<usize> {
        const KCMP_EPOLL_TFD: u32 = 7;
        let pid = call!(GETPID).ok()?;
        let mut candidates = self.seen.iter().filter(|(key, _)| key.1 == inode_number).flat_map(|(_, twins)| twins);
        candidates.find(|(fd, _)| call!(KCMP, pid, pid, KCMP_EPOLL_TFD, *fd, &slot) == Ok(0)).map(|&(_, index)| index)
    }

    fn describe(&mut self, fd: i32, index: usize) -> Result<()> {
        let (stat, info) = (sys::stat(fd, b"")?, sys::read_file(self.proc_folder, format!("fdinfo/{fd}").as_bytes())?);
        if self.files[index].name == b"anon_inode:[eventfd]" {
            // Far from any inode's number.
            self.files[index].identity = Some(!field(&info, b"eventfd-id:", 10));
        }
        let FileState { flags, events, ref name, .. } = self.files[index];
        let is_simple_device = stat.kind() == S_IFCHR && matches!(stat.represents, 0x103 | 0x105 | 0x107..=0x109);
        self.files[index].object = match (name.strip_prefix(b"anon_inode:"), stat.kind()) {
            (Some(b"[eventpoll]"), _) => ObjectState::Epoll(self.watches(fd, &info)),
            (Some(kind), _) => anonymous(fd, kind, &info)?,
            _ if flags & O_PATH != 0 || is_simple_device || matches!(stat.kind(), S_IFREG | S_IFDIR) => {
                ObjectState::Inode {
                    file: self.real_files.adopt(fd, name, stat, flags),
                    offset: if stat.is_directory() { 0 } else { field(&info, b"pos:", 10) },
                    seals: call!(FCNTL, fd, F_GET_SEALS).ok().map(|seals| seals as u32),
                    locks: lines(&info).filter_map(lock).collect(),
                }
            }
            (_, S_IFSOCK) => ObjectState::Socket(super::sockets::describe(self, fd, events)?),
            (_, S_IFIFO) => {
                let holds_bytes = events & POLLIN != 0 && stat.inode != self.output;
                let mut length = 0_u32;
                call!(IOCTL, fd, FIONREAD, &mut length)?;
                let queued = if holds_bytes { sys::drain(fd, length as usize)? } else { Vec::new() };
                ObjectState::Pipe { capacity: call!(FCNTL, fd, F_GETPIPE_SZ)? as usize, queued }
            }
            _ => ObjectState::Opaque,
        };
        Ok(())
    }
}

fn anonymous(fd: i32, kind: &[u8], info: &[u8]) -> Result<ObjectState> {
    Ok(match kind {
        b"[eventfd]" => {
            let count = field(info, b"eventfd-count:", 16);
            ObjectState::EventFd { count, semaphore: is_semaphore(fd)? }
        }
        b"[timerfd]" => {
            let mut setting = [0_u64; 4];
            call!(TIMERFD_GETTIME, fd, &mut setting)?;
            let countdown = countdown(field(info, b"clockid:", 10) as u32, setting, 1);
            // Asked after the time that is left, so that an expiry in between is not lost.
            let mut expirations = 0_u64;
            call!(FCNTL, fd, F_SETFL, O_NONBLOCK)?;
            let _ = call!(READ, fd, &mut expirations, 8);
            ObjectState::TimerFd { countdown, expirations }
        }
        b"[signalfd]" => ObjectState::SignalFd { mask: field(info, b"sigmask:", 16) },
        b"[pidfd]" => {
            let pids = lines(info).find(|line| line.starts_with(b"NSpid:"));
            ObjectState::Process {
                pid: pids.and_then(|line| words(line).last()).map_or(0, |pid| number(pid, 10)) as u32,
            }
        }
        b"inotify" => ObjectState::Inotify,
        _ => ObjectState::Opaque,
    })
}

/// Older kernels do not say, so it is tried: a semaphore gives out one at a time.
fn is_semaphore(fd: i32) -> Result<bool> {
    let mut taken = 0_u64;
    call!(FCNTL, fd, F_SETFL, O_NONBLOCK)?;
    // It fails only when the count is near its top already.
    let _ = call!(WRITE, fd, &2_u64, 8);
    call!(READ, fd, &mut taken, 8).and(Ok(taken == 1))
}

/// From a line such as `lock: 1: POSIX ADVISORY WRITE 412 08:01:7311 0 EOF`.
fn lock(line: &[u8]) -> Option<LockState> {
    let [b"lock:", _, kind, _, access, _, _, first, last] = words(line).collect::<Vec<_>>()[..] else { return None };
    let owner = match kind {
        b"POSIX" => Owner::Process(0),
        b"OFDLCK" => Owner::OpenFile(0),
        b"FLOCK" => Owner::WholeFile(0),
        _ => return None,
    };
    let range = number(first, 10)..if last == b"EOF" { u64::MAX } else { number(last, 10) + 1 };
    Some(LockState { owner, range, exclusive: access == b"WRITE" })
}
