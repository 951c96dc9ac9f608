//! eventfd.

use super::open_file::{FileId, Object};
use super::user::{Source, Span, total};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};

pub struct EventFd {
    pub count: u64,
    pub semaphore: bool,
}

impl EventFd {
    pub fn readiness(&self) -> u32 {
        (u32::from(self.count > 0) * POLLIN) | (u32::from(self.count < u64::MAX - 1) * POLLOUT)
    }
}

impl World {
    pub(super) fn eventfd2(&mut self, [count, flags, ..]: Arguments) -> Answer {
        let eventfd = EventFd { count: (count as u32).into(), semaphore: flags as u32 & EFD_SEMAPHORE != 0 };
        self.install_anonymous(Object::EventFd(eventfd), flags as u32 & !EFD_SEMAPHORE)
    }

    pub(super) fn eventfd(&mut self, [count, ..]: Arguments) -> Answer {
        self.eventfd2([count, 0, 0, 0, 0, 0])
    }

    pub(super) fn read_eventfd(&mut self, file: FileId, spans: &[Span]) -> Answer {
        let (Object::EventFd(eventfd), 8..) = (&mut self.files[file].object, total(spans)) else { return Err(EINVAL) };
        if eventfd.count == 0 {
            return Err(self.wait_for(file));
        }
        let taken = if eventfd.semaphore { 1 } else { eventfd.count };
        eventfd.count -= taken;
        self.notify(file, POLLOUT);
        self.user.scatter(spans, 0, &taken.to_le_bytes()).and(Ok(8))
    }

    pub(super) fn write_eventfd(&mut self, file: FileId, source: Source) -> Answer {
        let (Object::EventFd(eventfd), 8) = (&mut self.files[file].object, source.len()) else { return Err(EINVAL) };
        let mut added = [0; 8];
        self.user.gather(source, 0, &mut added)?;
        match u64::from_le_bytes(added) {
            u64::MAX => return Err(EINVAL),
            added if added >= u64::MAX - eventfd.count => return Err(self.wait_for(file)),
            added => eventfd.count += added,
        }
        self.notify(file, POLLIN);
        Ok(8)
    }
}
