//! Waiting for children, and pidfds.

use super::lifecycle::Relative;
use super::open_file::Object;
use super::scheduler::{Restart, Wait};
use super::signal::SignalInfo;
use super::{Answer, Arguments, World};
use crate::linux::{errno::*, *};

/// `__WNOTHREAD`, `__WALL` and `__WCLONE`.
const ANY_THREAD_OR_CLONE: u32 = 0xe000_0000;

/// A child's end, as `SIGCHLD` and `waitid` describe it.
pub fn child_info(pid: u32, uid: u32, status: u32) -> SignalInfo {
    let (code, detail) = if status & 0x7f == 0 { (CLD_EXITED, status >> 8) } else { (CLD_KILLED, status & 0x7f) };
    SignalInfo { signal: SIGCHLD, code: code as i32, fields: [u64::from(pid) | u64::from(uid) << 32, detail.into()] }
}

impl World {
    /// The pid and status of a child that has ended; `None` if none has and `options` say not to wait.
    fn reap(&mut self, wanted: Option<u32>, options: u32) -> Result<Option<(u32, u32)>> {
        let own = self.process().pid;
        let relatives = &mut self.family.relatives;
        let matches = |relative: &Relative| relative.parent == own && wanted.is_none_or(|pid| pid == relative.pid);
        let ended = relatives.iter().filter(|one| matches(one)).find_map(|one| Some((one.pid, one.status?)));
        match ended {
            Some((pid, _)) if options & WNOWAIT == 0 => relatives.retain(|relative| relative.pid != pid),
            None if !relatives.iter().any(matches) => return Err(ECHILD),
            None if options & WNOHANG == 0 => return Err(self.block(Wait::Child, Restart::IfAsked)),
            _ => {}
        }
        Ok(ended)
    }

    pub(super) fn wait4(&mut self, [pid, address, options, usage, ..]: Arguments) -> Answer {
        if options as u32 & !(WNOHANG | WUNTRACED | WCONTINUED | ANY_THREAD_OR_CLONE) != 0 {
            return Err(EINVAL);
        }
        let Some((pid, status)) = self.reap((pid as i32 > 0).then_some(pid as u32), options as u32)? else {
            return Ok(0);
        };
        if address != 0 {
            self.user.put_u32(address, status)?;
        }
        self.user.offer_words(usage, [0; 18]).and(Ok(pid.into()))
    }

    pub(super) fn waitid(&mut self, [kind, id, address, options, usage, _]: Arguments) -> Answer {
        let wanted = match kind as u32 {
            _ if options as u32 & (WEXITED | WUNTRACED | WCONTINUED) == 0 => return Err(EINVAL),
            P_ALL | P_PGID => None,
            P_PID => Some(id as u32),
            P_PIDFD => Some(self.pid_of(id)?),
            _ => return Err(EINVAL),
        };
        let uid = self.identity().uids[0];
        let info = self.reap(wanted, options as u32)?.map(|(pid, status)| child_info(pid, uid, status).words());
        self.user.offer_words(address, info.unwrap_or_default())?;
        self.user.offer_words(usage, [0; 18]).and(Ok(0))
    }

    fn pid_of(&mut self, fd: u64) -> Result<u32> {
        match self.files[self.file(fd)?].object {
            Object::Process { pid } => Ok(pid),
            _ => Err(EBADF),
        }
    }

    pub(super) fn pidfd_open(&mut self, [pid, flags, ..]: Arguments) -> Answer {
        if pid as i32 <= 0 {
            return Err(EINVAL);
        }
        self.kill([(pid as u32).into(), 0, 0, 0, 0, 0])?;
        self.install_anonymous(Object::Process { pid: pid as u32 }, flags as u32 | O_CLOEXEC)
    }

    pub(super) fn pidfd_send_signal(&mut self, [fd, signal, ..]: Arguments) -> Answer {
        let pid = self.pid_of(fd)?;
        self.kill([pid.into(), signal, 0, 0, 0, 0])
    }
}
