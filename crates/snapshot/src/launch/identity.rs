//! User and group ids, kept by the supervisor where the kernel could not change them.

use std::io;

use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::ptrace::Call;
use nix::unistd::{getegid, geteuid};

pub(super) const CALLS: &[i64] = &[
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setfsuid,
    libc::SYS_setfsgid,
    libc::SYS_setgroups,
    libc::SYS_getuid,
    libc::SYS_getgid,
    libc::SYS_geteuid,
    libc::SYS_getegid,
    libc::SYS_getresuid,
    libc::SYS_getresgid,
];

const UNCHANGED: u32 = u32::MAX;
const DENIED: i64 = -libc::EPERM as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

impl Ids {
    fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id }
    }

    fn set(&mut self, wanted: [u32; 3], privileged: bool) -> i64 {
        let held = [self.real, self.effective, self.saved];
        if !privileged && wanted.iter().any(|id| *id != UNCHANGED && !held.contains(id)) {
            return DENIED;
        }
        let [real, effective, saved] =
            std::array::from_fn(|at| if wanted[at] == UNCHANGED { held[at] } else { wanted[at] });
        *self = Self { real, effective, saved };
        0
    }

    fn answer(&mut self, call: &Call, privileged: bool, memory: Memory) -> io::Result<i64> {
        let [first, second, third, ..] = call.args.map(|id| id as u32);
        Ok(match call.number {
            libc::SYS_setuid | libc::SYS_setgid if privileged => self.set([first; 3], true),
            libc::SYS_setuid | libc::SYS_setgid => self.set([UNCHANGED, first, UNCHANGED], false),
            libc::SYS_setreuid | libc::SYS_setregid => {
                let effective = if second == UNCHANGED { self.effective } else { second };
                let saves = first != UNCHANGED || (second != UNCHANGED && second != self.real);
                self.set([first, second, if saves { effective } else { UNCHANGED }], privileged)
            }
            libc::SYS_setresuid | libc::SYS_setresgid => self.set([first, second, third], privileged),
            libc::SYS_getuid | libc::SYS_getgid => self.real.into(),
            libc::SYS_getresuid | libc::SYS_getresgid => {
                let mut places = [self.real, self.effective, self.saved].into_iter().zip(call.args);
                places.try_for_each(|(id, address)| memory.write(address, &id.to_ne_bytes()))?;
                0
            }
            _ => self.effective.into(),
        })
    }
}

/// A thread may take any id while it runs as root or as the user who launched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub user: Ids,
    pub group: Ids,
}

impl Identity {
    pub fn ours() -> Self {
        Self { user: Ids::all(geteuid().as_raw()), group: Ids::all(getegid().as_raw()) }
    }

    /// The result of one of [`CALLS`].
    pub(super) fn answer(&mut self, call: &Call, memory: Memory) -> io::Result<i64> {
        let privileged = [0, geteuid().as_raw()].contains(&self.user.effective);
        match call.number {
            libc::SYS_setgroups => Ok(if privileged { 0 } else { DENIED }),
            libc::SYS_setgid
            | libc::SYS_setregid
            | libc::SYS_setresgid
            | libc::SYS_setfsgid
            | libc::SYS_getgid
            | libc::SYS_getegid
            | libc::SYS_getresgid => self.group.answer(call, privileged, memory),
            _ => self.user.answer(call, privileged, memory),
        }
    }
}
