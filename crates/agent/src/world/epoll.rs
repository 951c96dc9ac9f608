//! epoll. As in the kernel, a watch lives as long as the open file does, and events are reported
//! in the order in which they came.

use super::open_file::{ANY_EVENT, FileId, Object, READABLE};
use super::poll::milliseconds;
use super::scheduler::{Restart, Wait};
use super::user::{u32_at, u64_at};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};
use alloc::collections::VecDeque;

/// The kernel's `EP_MAX_NESTS`.
const DEEPEST_NESTING: u32 = 4;
const EVENT_SIZE: u64 = 12;
const MODE_BITS: u32 = EPOLLET | EPOLLONESHOT;

/// An epoll's interest in a file, kept with the file.
#[derive(Clone, Copy)]
pub struct Watch {
    epoll: FileId,
    fd: u32,
    events: u32,
    data: u64,
    /// It is in the epoll's list.
    listed: bool,
}

#[derive(Default)]
pub struct Epoll {
    /// The watches that may have something to report, by file and descriptor.
    list: VecDeque<(FileId, u32)>,
}

impl World {
    fn epoll(&mut self, file: FileId) -> Result<&mut Epoll> {
        match &mut self.files[file].object {
            Object::Epoll(epoll) => Ok(epoll),
            _ => Err(EINVAL),
        }
    }

    fn find_watch(&self, epoll: FileId, file: FileId, fd: u32) -> Option<usize> {
        self.files[file].watches.iter().position(|watch| watch.epoll == epoll && watch.fd == fd)
    }

    pub(super) fn has_events(&self, id: FileId, epoll: &Epoll) -> bool {
        epoll.list.iter().any(|&(file, fd)| {
            let watch = self.find_watch(id, file, fd).map(|index| self.files[file].watches[index]);
            watch.is_some_and(|watch| self.readiness(file) & watch.events != 0)
        })
    }

    pub(super) fn notify_watches(&mut self, file: FileId, events: u32) {
        for index in 0..self.files[file].watches.len() {
            if self.files[file].watches[index].events & events & !MODE_BITS != 0 {
                self.list_watch(file, index);
            }
        }
    }

    fn list_watch(&mut self, file: FileId, index: usize) {
        let watch = &mut self.files[file].watches[index];
        let (epoll, fd, was_listed) = (watch.epoll, watch.fd, core::mem::replace(&mut watch.listed, true));
        if !was_listed && let Ok(epoll) = self.epoll(epoll) {
            epoll.list.push_back((file, fd));
        }
        self.notify(epoll, READABLE);
    }

    fn remove_watch(&mut self, file: FileId, index: usize) {
        let watch = self.files[file].watches.remove(index);
        if watch.listed
            && let Ok(epoll) = self.epoll(watch.epoll)
        {
            epoll.list.retain(|&entry| entry != (file, watch.fd));
        }
    }

    /// Removes the watches on a file that is closing, and those that it holds.
    pub(super) fn unwatch(&mut self, file: FileId) {
        (0..self.files[file].watches.len()).rev().for_each(|index| self.remove_watch(file, index));
        if self.epoll(file).is_ok() {
            self.files.values_mut().for_each(|other| other.watches.retain(|watch| watch.epoll != file));
        }
    }

    /// Adds a watch, or changes the one that is there.
    pub(super) fn set_watch(&mut self, epoll: FileId, file: FileId, fd: u32, events: u32, data: u64) {
        let index = self.find_watch(epoll, file, fd).unwrap_or_else(|| {
            self.files[file].watches.push(Watch { epoll, fd, events, data, listed: false });
            self.files[file].watches.len() - 1
        });
        let watch = &mut self.files[file].watches[index];
        (watch.events, watch.data) = (events, data);
        if self.readiness(file) & events != 0 {
            self.list_watch(file, index);
        }
    }

    /// Takes back the edges that adopting a watch has made up: the target saw them before the snapshot.
    pub(super) fn forget_edges(&mut self, epoll: FileId, file: FileId, fd: u32) {
        if let Some(index) = self.find_watch(epoll, file, fd)
            && self.files[file].watches[index].events & EPOLLET != 0
        {
            let watch = self.files[file].watches[index];
            self.remove_watch(file, index);
            self.files[file].watches.push(Watch { listed: false, ..watch });
        }
    }

    /// Whether events of `inner` reach `outer`, or pass through more epolls than may be nested.
    fn would_loop(&self, inner: FileId, outer: FileId, depth: u32) -> bool {
        inner == outer
            || depth > DEEPEST_NESTING
            || self.files[inner].watches.iter().any(|watch| self.would_loop(watch.epoll, outer, depth + 1))
    }

    pub(super) fn epoll_create1(&mut self, [flags, ..]: Arguments) -> Answer {
        if flags as u32 & O_NONBLOCK != 0 {
            return Err(EINVAL);
        }
        self.install_anonymous(Object::Epoll(Epoll::default()), flags as u32)
    }

    pub(super) fn epoll_create(&mut self, [size, ..]: Arguments) -> Answer {
        if size as i32 <= 0 { Err(EINVAL) } else { self.epoll_create1([0; 6]) }
    }

    pub(super) fn epoll_ctl(&mut self, [epoll_fd, operation, fd, address, ..]: Arguments) -> Answer {
        let (operation, number) = (operation as u32, fd as u32);
        let event = if operation == EPOLL_CTL_DEL { [0; 12] } else { self.user.array(address)? };
        let (epoll, file) = (self.file(epoll_fd)?, self.file(fd)?);
        if matches!(self.files[file].object, Object::Inode { .. }) {
            return Err(EPERM);
        }
        if epoll == file || self.epoll(epoll).is_err() {
            return Err(EINVAL);
        }
        let is_exclusive = |events: u32| events & EPOLLEXCLUSIVE != 0;
        let events = u32_at(&event, 0) | POLLERR | POLLHUP;
        if is_exclusive(events) && (operation != EPOLL_CTL_ADD || events & EPOLLONESHOT != 0) {
            return Err(EINVAL);
        }
        match (operation, self.find_watch(epoll, file, number)) {
            (EPOLL_CTL_MOD, Some(index)) if is_exclusive(self.files[file].watches[index].events) => return Err(EINVAL),
            (EPOLL_CTL_ADD, Some(_)) => return Err(EEXIST),
            (EPOLL_CTL_ADD, None) if self.would_loop(epoll, file, 1) => return Err(ELOOP),
            (EPOLL_CTL_ADD, None) | (EPOLL_CTL_MOD, Some(_)) => {
                self.set_watch(epoll, file, number, events, u64_at(&event, 4));
            }
            (EPOLL_CTL_DEL, Some(index)) => self.remove_watch(file, index),
            (EPOLL_CTL_MOD | EPOLL_CTL_DEL, None) => return Err(ENOENT),
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    fn collect_events(&mut self, epoll: FileId, address: u64, most: u64) -> Answer {
        let mut count = 0;
        for _ in 0..self.epoll(epoll)?.list.len() {
            let Some(&(file, fd)) = self.epoll(epoll)?.list.front().filter(|_| count < most) else { break };
            let index = self.find_watch(epoll, file, fd).expect("a listed watch exists");
            let Watch { events: wanted, data, .. } = self.files[file].watches[index];
            let events = self.readiness(file) & wanted;
            if events != 0 {
                let record = (u128::from(events) | u128::from(data) << 32).to_le_bytes();
                self.user.put(address.wrapping_add(count * EVENT_SIZE), &record[..EVENT_SIZE as usize])?;
                count += 1;
            }
            let stays = events != 0 && wanted & MODE_BITS == 0;
            let watch = &mut self.files[file].watches[index];
            watch.listed = stays;
            watch.events &= if events != 0 && wanted & EPOLLONESHOT != 0 { MODE_BITS } else { ANY_EVENT };
            let list = &mut self.epoll(epoll)?.list;
            list.pop_front();
            if stays {
                list.push_back((file, fd));
            }
        }
        Ok(count)
    }

    fn epoll_until(&mut self, [fd, address, most, ..]: Arguments, timeout: Option<u64>) -> Answer {
        let epoll = self.file(fd)?;
        if most as i32 <= 0 {
            return Err(EINVAL);
        }
        let count = self.collect_events(epoll, address, (most as u32).into())?;
        if count > 0 || self.timed_out(timeout) {
            return Ok(count);
        }
        self.subscribe(epoll);
        Err(self.block(Wait::Files, Restart::Never))
    }

    pub(super) fn epoll_wait(&mut self, arguments: Arguments) -> Answer {
        self.epoll_until(arguments, milliseconds(arguments[3]))
    }

    pub(super) fn epoll_pwait(&mut self, arguments @ [.., mask, size]: Arguments) -> Answer {
        self.wait_under_mask(mask, size)?;
        self.epoll_wait(arguments)
    }

    pub(super) fn epoll_pwait2(&mut self, arguments @ [.., timeout, mask, size]: Arguments) -> Answer {
        let timeout = self.user.timeout(timeout)?;
        self.wait_under_mask(mask, size)?;
        self.epoll_until(arguments, timeout)
    }
}
