//! Waiting for signals: `sigsuspend`, `sigtimedwait` and signalfd.

use super::open_file::{FileId, Object};
use super::scheduler::{Restart, Wait};
use super::signal::SignalInfo;
use super::user::{Span, total};
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};

const SIGNALFD_RECORD: usize = 128;

/// A `struct signalfd_siginfo`.
fn signalfd_record(SignalInfo { signal, code, fields: [ids, value] }: SignalInfo) -> [u8; SIGNALFD_RECORD] {
    let mut words = [0; SIGNALFD_RECORD / 4];
    (words[0], words[2]) = (signal, code as u32);
    let (first, second) = if code == SI_TIMER { (6, 8) } else { (3, 4) };
    (words[first], words[second]) = (ids as u32, (ids >> 32) as u32);
    if signal == SIGCHLD && code > 0 {
        words[10] = value as u32;
    } else {
        words[11..14].copy_from_slice(&[value as u32, value as u32, (value >> 32) as u32]);
    }
    core::array::from_fn(|index| words[index / 4].to_le_bytes()[index % 4])
}

impl World {
    /// Puts the mask at `address`, if any, in place for as long as the current call lasts.
    pub(super) fn wait_under_mask(&mut self, address: u64, size: u64) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        if size != 8 {
            return Err(EINVAL);
        }
        let mask = self.user.u64(address)?;
        let signals = &mut self.thread().signals;
        signals.saved_mask.get_or_insert(signals.mask);
        signals.set_mask(mask);
        Ok(())
    }

    pub(super) fn pause(&mut self, _: Arguments) -> Answer {
        Err(self.block(Wait::Signal, Restart::Never))
    }

    pub(super) fn rt_sigsuspend(&mut self, arguments @ [mask, size, ..]: Arguments) -> Answer {
        self.wait_under_mask(mask, size)?;
        self.pause(arguments)
    }

    pub(super) fn rt_sigtimedwait(&mut self, arguments @ [set, address, timeout, size, ..]: Arguments) -> Answer {
        if size != 8 {
            return Err(EINVAL);
        }
        let (wanted, timeout) = (self.user.u64(set)?, self.user.timeout(timeout)?);
        match self.take_signal(wanted) {
            Some(info) => self.user.offer_words(address, info.words()).and(Ok(info.signal.into())),
            None if self.timed_out(timeout) => Err(EAGAIN),
            None => self.pause(arguments),
        }
    }

    pub(super) fn signalfd4(&mut self, [fd, set, size, flags, ..]: Arguments) -> Answer {
        if size != 8 || flags as u32 & !(O_NONBLOCK | O_CLOEXEC) != 0 {
            return Err(EINVAL);
        }
        let wanted = self.user.u64(set)?;
        if fd as i32 == -1 {
            return self.install_anonymous(Object::SignalFd { mask: wanted }, flags as u32);
        }
        let file = self.file(fd)?;
        let Object::SignalFd { mask } = &mut self.files[file].object else { return Err(EINVAL) };
        *mask = wanted;
        self.notify(file, POLLIN);
        Ok((fd as u32).into())
    }

    pub(super) fn signalfd(&mut self, [fd, set, size, ..]: Arguments) -> Answer {
        self.signalfd4([fd, set, size, 0, 0, 0])
    }

    pub(super) fn read_signalfd(&mut self, file: FileId, mask: u64, spans: &[Span]) -> Answer {
        let room = total(spans);
        if room < SIGNALFD_RECORD {
            return Err(EINVAL);
        }
        let mut done = 0;
        while done + SIGNALFD_RECORD <= room
            && let Some(info) = self.take_signal(mask)
        {
            self.user.scatter(spans, done, &signalfd_record(info))?;
            done += SIGNALFD_RECORD;
        }
        if done == 0 { Err(self.wait_for(file)) } else { Ok(done as u64) }
    }
}
