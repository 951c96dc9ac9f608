//! Open file descriptions: what descriptors refer to, and who waits on them.

use super::World;
use super::epoll::{Epoll, Watch};
use super::eventfd::EventFd;
use super::fs::InodeId;
use super::net::Socket;
use super::scheduler::{Restart, ThreadId, Wait};
use super::timer::TimerFd;
use crate::linux::{errno::*, *};
use alloc::{boxed::Box, vec::Vec};

pub type FileId = u32;

pub enum Object {
    Socket(Box<Socket>),
    Pipe(u32),
    EventFd(EventFd),
    TimerFd(TimerFd),
    SignalFd {
        mask: u64,
    },
    Epoll(Epoll),
    /// A file, folder or device.
    Inode {
        inode: InodeId,
        offset: u64,
    },
    /// A pidfd.
    Process {
        pid: u32,
    },
    /// It accepts watches and never has an event.
    Inotify {
        first_number: u32,
        watched: Vec<InodeId>,
    },
    /// The target's standard output and error.
    Output,
    /// Not modelled: it swallows writes and never has anything to read.
    Opaque,
}

pub struct OpenFile {
    pub object: Object,
    /// The access mode and the status flags.
    pub flags: u32,
    /// What `fstat` says of anything but an [`Object::Inode`].
    pub inode_number: u64,
    references: u32,
    waiters: Vec<ThreadId>,
    pub watches: Vec<Watch>,
}

impl OpenFile {
    pub fn is_readable(&self) -> bool {
        matches!(self.flags & (O_ACCMODE | O_PATH), O_RDONLY | O_RDWR)
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.flags & (O_ACCMODE | O_PATH), O_WRONLY | O_RDWR)
    }

    pub fn is_awaited(&self) -> bool {
        !self.waiters.is_empty() || !self.watches.is_empty()
    }

    pub fn is_blocking(&self) -> bool {
        self.flags & O_NONBLOCK == 0
    }
}

pub const READABLE: u32 = POLLIN | POLLRDNORM;
pub const WRITABLE: u32 = POLLOUT | POLLWRNORM;
/// For a change of state, which concerns every waiter.
pub const ANY_EVENT: u32 = u32::MAX;

impl World {
    /// The caller holds its one reference.
    pub(super) fn create_file(&mut self, object: Object, flags: u32) -> FileId {
        let inode_number = self.new_inode_number();
        let (waiters, watches) = (Vec::new(), Vec::new());
        self.files.insert(OpenFile { object, flags, inode_number, references: 1, waiters, watches })
    }

    pub(super) fn retain(&mut self, file: FileId) -> FileId {
        self.files[file].references += 1;
        file
    }

    pub(super) fn release(&mut self, id: FileId) {
        self.files[id].references -= 1;
        if self.files[id].references > 0 {
            return;
        }
        self.unwatch(id);
        let Some(file) = self.files.remove(id) else { return };
        match file.object {
            Object::Socket(socket) => self.close_socket(id, *socket),
            Object::Pipe(pipe) => self.close_pipe_end(pipe, id),
            Object::Inode { .. } => self.release_locks_of_file(id),
            _ => {}
        }
    }

    /// The `poll` events that hold now.
    pub(super) fn readiness(&self, id: FileId) -> u32 {
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        let file = &self.files[id];
        match &file.object {
            Object::Socket(socket) => self.socket_readiness(socket),
            Object::Pipe(pipe) => self.pipes[*pipe].readiness(file),
            Object::EventFd(eventfd) => eventfd.readiness(),
            Object::TimerFd(timerfd) => when(timerfd.expirations > 0, POLLIN),
            Object::SignalFd { mask } => when(self.pending_signals() & mask != 0, POLLIN),
            Object::Epoll(epoll) => when(self.has_events(id, epoll), READABLE),
            Object::Inode { .. } => READABLE | WRITABLE,
            Object::Process { pid } => when(self.family.has_ended(*pid) && self.find_thread(*pid).is_none(), READABLE),
            Object::Inotify { .. } => 0,
            Object::Output | Object::Opaque => WRITABLE,
        }
    }

    /// Tells those who wait on a file that `events` may have come true.
    #[inline]
    pub(super) fn notify(&mut self, id: FileId, events: u32) {
        while let Some(thread) = self.files[id].waiters.pop() {
            if self.threads.get(thread).is_some_and(|thread| thread.waiting == Some(Wait::Files)) {
                self.wake(thread);
            }
        }
        if !self.files[id].watches.is_empty() {
            self.notify_watches(id, events);
        }
    }

    /// Has the next [`Self::notify`] of the file wake the current thread.
    pub(super) fn subscribe(&mut self, id: FileId) {
        let (waiters, thread) = (&mut self.files[id].waiters, self.scheduler.current);
        if !waiters.contains(&thread) {
            // They are woken from the back, and the longest waiter should be first.
            waiters.insert(0, thread);
        }
    }

    /// Waits for a change in the file, or gives `EAGAIN` if it does not block.
    pub(super) fn wait_for(&mut self, id: FileId) -> Errno {
        if !self.files[id].is_blocking() {
            return EAGAIN;
        }
        self.subscribe(id);
        let progress = self.thread().progress;
        let restart = if progress.deadline.is_some() || progress.bytes > 0 { Restart::Never } else { Restart::IfAsked };
        self.block(Wait::Files, restart)
    }
}
