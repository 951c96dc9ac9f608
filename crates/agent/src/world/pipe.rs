//! Pipes.

use super::open_file::{ANY_EVENT, FileId, Object, OpenFile, READABLE, WRITABLE};
use super::queue::Queue;
use super::user::{Source, Span, total};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

/// Writes up to this size are never split.
const PIPE_BUF: usize = 4096;
const LARGEST: usize = 1 << 20;

/// The files at one end.
#[derive(Default)]
pub struct Side {
    files: Vec<FileId>,
    /// A frozen process holds this end too.
    pub frozen: bool,
}

impl Side {
    fn is_open(&self) -> bool {
        self.frozen || !self.files.is_empty()
    }
}

pub struct Pipe {
    pub queue: Queue,
    pub capacity: usize,
    pub readers: Side,
    pub writers: Side,
    pub inode_number: u64,
}

impl Pipe {
    pub fn readiness(&self, file: &OpenFile) -> u32 {
        let when = |condition: bool, events: u32| if condition { events } else { 0 };
        let reading = when(!self.queue.is_empty(), READABLE) | when(!self.writers.is_open(), POLLHUP);
        let writing = when(self.room() >= PIPE_BUF, WRITABLE) | when(!self.readers.is_open(), POLLERR);
        when(file.is_readable(), reading) | when(file.is_writable(), writing)
    }

    pub fn has_reader(&self) -> bool {
        self.readers.is_open()
    }

    fn room(&self) -> usize {
        self.capacity.saturating_sub(self.queue.len())
    }
}

impl World {
    pub(super) fn create_pipe(&mut self) -> u32 {
        let (readers, writers, inode_number) = (Side::default(), Side::default(), self.new_inode_number());
        self.pipes.insert(Pipe { queue: Queue::default(), capacity: 1 << 16, readers, writers, inode_number })
    }

    pub(super) fn open_pipe_end(&mut self, pipe: u32, flags: u32) -> FileId {
        let id = self.create_file(Object::Pipe(pipe), flags);
        let (file, pipe) = (&mut self.files[id], &mut self.pipes[pipe]);
        file.inode_number = pipe.inode_number;
        pipe.readers.files.extend(file.is_readable().then_some(id));
        pipe.writers.files.extend(file.is_writable().then_some(id));
        id
    }

    pub(super) fn close_pipe_end(&mut self, id: u32, file: FileId) {
        let pipe = &mut self.pipes[id];
        pipe.readers.files.retain(|&other| other != file);
        pipe.writers.files.retain(|&other| other != file);
        match (pipe.readers.is_open(), pipe.writers.is_open()) {
            (true, false) => self.notify_readers(id, ANY_EVENT),
            (false, true) => self.notify_writers(id, ANY_EVENT),
            (false, false) => drop(self.pipes.remove(id)),
            (true, true) => {}
        }
    }

    pub(super) fn notify_readers(&mut self, pipe: u32, events: u32) {
        for index in 0..self.pipes[pipe].readers.files.len() {
            self.notify(self.pipes[pipe].readers.files[index], events);
        }
    }

    pub(super) fn notify_writers(&mut self, pipe: u32, events: u32) {
        for index in 0..self.pipes[pipe].writers.files.len() {
            self.notify(self.pipes[pipe].writers.files[index], events);
        }
    }

    pub(super) fn pipe2(&mut self, [address, flags, ..]: Arguments) -> Answer {
        let flags = flags as u32;
        if flags & !(O_NONBLOCK | O_CLOEXEC) != 0 {
            return Err(if flags & O_DIRECT != 0 { self.refuse(EINVAL) } else { EINVAL });
        }
        let pipe = self.create_pipe();
        let ends = [O_RDONLY, O_WRONLY].map(|mode| self.open_pipe_end(pipe, mode | flags & O_NONBLOCK));
        self.install_pair(ends, flags, address)
    }

    pub(super) fn pipe(&mut self, [address, ..]: Arguments) -> Answer {
        self.pipe2([address, 0, 0, 0, 0, 0])
    }

    pub(super) fn pipe_size(&mut self, file: FileId, wanted: Option<u32>) -> Answer {
        let Object::Pipe(pipe) = self.files[file].object else { return Err(EBADF) };
        let pipe = &mut self.pipes[pipe];
        match wanted.map(|size| (size as usize).max(PIPE_BUF).next_power_of_two()) {
            Some(size) if size > LARGEST => return Err(EPERM),
            Some(size) if size < pipe.queue.len() => return Err(EBUSY),
            Some(size) => pipe.capacity = size,
            None => {}
        }
        Ok(pipe.capacity as u64)
    }

    pub(super) fn read_pipe(&mut self, file: FileId, id: u32, spans: &[Span]) -> Answer {
        let (pipe, room) = (&mut self.pipes[id], total(spans));
        let count = room.min(pipe.queue.len());
        if count == 0 {
            let frozen = pipe.writers.files.is_empty();
            return if room == 0 || !pipe.writers.is_open() { Ok(0) } else { Err(self.wait_for_peer(file, frozen)) };
        }
        self.user.scatter(spans, 0, &pipe.queue.bytes()[..count])?;
        let was_full = pipe.room() < PIPE_BUF;
        self.record.messages_read += pipe.queue.consume(count);
        if was_full {
            self.notify_writers(id, WRITABLE);
        }
        Ok(count as u64)
    }

    pub(super) fn write_pipe(&mut self, file: FileId, id: u32, source: Source) -> Answer {
        let (length, done, user) = (source.len(), self.thread().progress.bytes, self.user);
        let pipe = &mut self.pipes[id];
        if length == 0 || pipe.readers.frozen && pipe.readers.files.is_empty() {
            return Ok(length as u64);
        }
        if !pipe.readers.is_open() {
            let error = self.broken_pipe();
            return if done > 0 { Ok(done as u64) } else { Err(error) };
        }
        let count = if length <= PIPE_BUF && length > pipe.room() { 0 } else { pipe.room().min(length - done) };
        if count > 0 {
            pipe.queue.push(count, |bytes| user.gather(source, done, bytes))?;
            self.notify_readers(id, READABLE);
        }
        self.finish_transfer(file, done + count, length)
    }
}
