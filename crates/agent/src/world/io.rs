//! `read`, `write` and their kin, sent on to the kind of file that they are about.

use super::open_file::{FileId, Object};
use super::user::{Source, Span, total};
use super::{Answer, Arguments, World};
use crate::abi::ring::Gap;
use crate::linux::{errno::*, *};

/// How much of the end of a run's output is kept.
const OUTPUT_KEPT: usize = 1 << 16;

pub fn position(offset: u64) -> Result<Option<u64>> {
    if (offset as i64) < 0 { Err(EINVAL) } else { Ok(Some(offset)) }
}

impl World {
    #[inline]
    fn read_into(&mut self, id: FileId, spans: &[Span], at: Option<u64>) -> Answer {
        let file = &self.files[id];
        let count = match file.object {
            Object::Inode { inode, .. } if file.is_readable() => self.read_inode(id, inode, spans, at),
            Object::Inode { .. } => Err(EBADF),
            _ if at.is_some() => Err(ESPIPE),
            _ if !file.is_readable() => Err(EBADF),
            Object::Socket(_) if total(spans) == 0 => Ok(0),
            Object::Socket(_) => self.receive_plainly(id, spans),
            Object::Pipe(pipe) => self.read_pipe(id, pipe, spans),
            Object::EventFd(_) => self.read_eventfd(id, spans),
            Object::TimerFd(_) => self.read_timerfd(id, spans),
            Object::SignalFd { mask } => self.read_signalfd(id, mask, spans),
            Object::Inotify { .. } | Object::Output => Err(self.wait_for(id)),
            Object::Epoll(_) | Object::Process { .. } => Err(EINVAL),
            Object::Opaque => {
                self.host.note(Gap::OpaqueDescriptor);
                Err(self.wait_for(id))
            }
        }?;
        self.record.bytes_moved += count;
        Ok(count)
    }

    #[inline]
    pub(super) fn write_from(&mut self, id: FileId, source: Source, at: Option<u64>) -> Answer {
        let file = &self.files[id];
        let count = match file.object {
            Object::Inode { inode, .. } if file.is_writable() => self.write_inode(id, inode, source, at),
            Object::Inode { .. } => Err(EBADF),
            _ if at.is_some() => Err(ESPIPE),
            _ if !file.is_writable() => Err(EBADF),
            Object::Socket(_) => self.send_plainly(id, source),
            Object::Pipe(pipe) => self.write_pipe(id, pipe, source),
            Object::EventFd(_) => self.write_eventfd(id, source),
            Object::Output => self.write_output(source),
            Object::Opaque => {
                self.host.note(Gap::OpaqueDescriptor);
                Ok(source.len() as u64)
            }
            _ => Err(EINVAL),
        }?;
        self.record.bytes_moved += count;
        Ok(count)
    }

    fn write_output(&mut self, source: Source) -> Answer {
        let (output, length) = (&mut self.record.output, source.len());
        if output.len() > 2 * OUTPUT_KEPT {
            output.drain(..output.len() - OUTPUT_KEPT);
        }
        let (start, kept) = (output.len(), length.min(OUTPUT_KEPT));
        output.resize(start + kept, 0);
        self.user.gather(source, length - kept, &mut output[start..]).inspect_err(|_| output.truncate(start))?;
        Ok(length as u64)
    }

    /// Ends a call that has moved `done` of `length` bytes, or waits to move more.
    pub(super) fn finish_transfer(&mut self, file: FileId, done: usize, length: usize) -> Answer {
        if done == length || done > 0 && (!self.files[file].is_blocking() || self.interruption().is_some()) {
            return Ok(done as u64);
        }
        self.thread().progress.bytes = done;
        Err(self.wait_for(file))
    }

    /// Waits for input, and notes it if only a frozen process could send any.
    pub(super) fn wait_for_peer(&mut self, file: FileId, frozen: bool) -> Errno {
        if frozen && self.files[file].is_blocking() && self.player.has_started() {
            self.host.note(Gap::FrozenPeer);
        }
        self.wait_for(file)
    }

    pub(super) fn read(&mut self, [fd, address, length, ..]: Arguments) -> Answer {
        self.read_into(self.file(fd)?, &[Span::new(address, length)?], None)
    }

    pub(super) fn write(&mut self, [fd, address, length, ..]: Arguments) -> Answer {
        self.write_from(self.file(fd)?, Source::Target(&[Span::new(address, length)?]), None)
    }

    pub(super) fn pread64(&mut self, [fd, address, length, offset, ..]: Arguments) -> Answer {
        self.read_into(self.file(fd)?, &[Span::new(address, length)?], position(offset)?)
    }

    pub(super) fn pwrite64(&mut self, [fd, address, length, offset, ..]: Arguments) -> Answer {
        self.write_from(self.file(fd)?, Source::Target(&[Span::new(address, length)?]), position(offset)?)
    }

    /// Unlike `read` and `write`, these two do not reach the file when they have no bytes to move.
    fn read_vectors(&mut self, [fd, address, count, ..]: Arguments, at: Option<u64>) -> Answer {
        let (file, spans) = (self.file(fd)?, self.user.spans(address, count)?);
        if total(&spans) == 0 && self.files[file].is_readable() { Ok(0) } else { self.read_into(file, &spans, at) }
    }

    fn write_vectors(&mut self, [fd, address, count, ..]: Arguments, at: Option<u64>) -> Answer {
        let (file, spans) = (self.file(fd)?, self.user.spans(address, count)?);
        let is_empty = total(&spans) == 0 && self.files[file].is_writable();
        if is_empty { Ok(0) } else { self.write_from(file, Source::Target(&spans), at) }
    }

    pub(super) fn readv(&mut self, arguments: Arguments) -> Answer {
        self.read_vectors(arguments, None)
    }

    pub(super) fn writev(&mut self, arguments: Arguments) -> Answer {
        self.write_vectors(arguments, None)
    }

    pub(super) fn preadv(&mut self, arguments: Arguments) -> Answer {
        self.read_vectors(arguments, position(arguments[3])?)
    }

    pub(super) fn pwritev(&mut self, arguments: Arguments) -> Answer {
        self.write_vectors(arguments, position(arguments[3])?)
    }

    pub(super) fn preadv2(&mut self, arguments: Arguments) -> Answer {
        if arguments[3] == u64::MAX { self.readv(arguments) } else { self.preadv(arguments) }
    }

    pub(super) fn pwritev2(&mut self, arguments: Arguments) -> Answer {
        if arguments[3] == u64::MAX { self.writev(arguments) } else { self.pwritev(arguments) }
    }
}
