//! Who a process is, and its limits and settings.

use super::{Answer, Arguments, World};
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

/// Real, effective and saved.
type Ids = [u32; 3];
const UNCHANGED: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Identity {
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    pub uids: Ids,
    pub gids: Ids,
    pub groups: Vec<u32>,
    /// The one uid and gid that the kernel knows, where those above are only pretended.
    pub actual: Option<(u32, u32)>,
    /// Values given to `prctl`, by the option that sets them.
    pub settings: Vec<(u32, u64)>,
}

impl Identity {
    pub fn is_privileged(&self) -> bool {
        self.uid_for_files() == 0
    }

    pub fn uid_for_files(&self) -> u32 {
        self.actual.map_or(self.uids[1], |(uid, _)| uid)
    }

    fn may_take_any_id(&self) -> bool {
        self.uids[1] == 0 || self.actual.is_some_and(|(uid, _)| uid == self.uids[1])
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        self.actual.map_or(self.gids[1], |(_, gid)| gid) == gid || self.groups.contains(&gid)
    }

    fn setting(&self, option: u32) -> Option<u64> {
        self.settings.iter().find(|setting| setting.0 == option).map(|setting| setting.1)
    }
}

/// Lets one handler serve a call for users and its twin for groups.
pub const USER: bool = true;
pub const GROUP: bool = false;

impl World {
    pub(super) fn identity(&mut self) -> &mut Identity {
        &mut self.process().inherited.identity
    }

    pub(super) fn credentials(&mut self) -> Credentials {
        let identity = self.identity();
        let (uid, gid) = identity.actual.unwrap_or((identity.uids[1], identity.gids[1]));
        Credentials { pid: self.process().pid, uid, gid }
    }

    fn ids<const WHOSE: bool>(&mut self) -> &mut Ids {
        if WHOSE == USER { &mut self.identity().uids } else { &mut self.identity().gids }
    }

    pub(super) fn get_id<const WHOSE: bool, const WHICH: usize>(&mut self, _: Arguments) -> Answer {
        Ok(self.ids::<WHOSE>()[WHICH].into())
    }

    pub(super) fn getresid<const WHOSE: bool>(&mut self, addresses: Arguments) -> Answer {
        for (address, id) in addresses.into_iter().zip(*self.ids::<WHOSE>()) {
            self.user.put_u32(address, id)?;
        }
        Ok(0)
    }

    pub(super) fn setresid<const WHOSE: bool>(&mut self, [real, effective, saved, ..]: Arguments) -> Answer {
        let privileged = self.identity().may_take_any_id();
        let ids = self.ids::<WHOSE>();
        let wanted = [real, effective, saved].map(|id| id as u32);
        if !privileged && wanted.iter().any(|id| *id != UNCHANGED && !ids.contains(id)) {
            return Err(EPERM);
        }
        *ids = core::array::from_fn(|index| if wanted[index] == UNCHANGED { ids[index] } else { wanted[index] });
        Ok(0)
    }

    pub(super) fn setid<const WHOSE: bool>(&mut self, [id, ..]: Arguments) -> Answer {
        if id as u32 == UNCHANGED {
            return Err(EINVAL);
        }
        let others = if self.identity().may_take_any_id() { id } else { UNCHANGED.into() };
        self.setresid::<WHOSE>([others, id, others, 0, 0, 0])
    }

    pub(super) fn setreid<const WHOSE: bool>(&mut self, [real, effective, ..]: Arguments) -> Answer {
        let [old_real, old_effective, _] = *self.ids::<WHOSE>();
        if !self.identity().may_take_any_id() && ![UNCHANGED, old_real, old_effective].contains(&(real as u32)) {
            return Err(EPERM);
        }
        self.setresid::<WHOSE>([real, effective, UNCHANGED.into(), 0, 0, 0])?;
        if real as u32 != UNCHANGED || ![UNCHANGED, old_real].contains(&(effective as u32)) {
            let ids = self.ids::<WHOSE>();
            ids[2] = ids[1];
        }
        Ok(0)
    }

    pub(super) fn getgroups(&mut self, [room, address, ..]: Arguments) -> Answer {
        let groups: Vec<u8> = self.identity().groups.iter().flat_map(|gid| gid.to_le_bytes()).collect();
        let count = groups.len() as i32 / 4;
        match room as i32 {
            0 => {}
            room if room < count => return Err(EINVAL),
            _ => self.user.put(address, &groups)?,
        }
        Ok(count as u64)
    }

    pub(super) fn setgroups(&mut self, [count, address, ..]: Arguments) -> Answer {
        const NGROUPS_MAX: u32 = 65536;
        if !self.identity().may_take_any_id() {
            return Err(EPERM);
        }
        if count as u32 > NGROUPS_MAX {
            return Err(EINVAL);
        }
        let bytes = self.user.bytes(address, count as u32 as usize * 4)?;
        let groups = &mut self.identity().groups;
        *groups = bytes.as_chunks().0.iter().map(|gid| u32::from_le_bytes(*gid)).collect();
        groups.sort_unstable();
        Ok(0)
    }

    pub(super) fn getpid(&mut self, _: Arguments) -> Answer {
        Ok(self.process().pid.into())
    }

    pub(super) fn gettid(&mut self, _: Arguments) -> Answer {
        Ok(self.thread().tid.into())
    }

    pub(super) fn getppid(&mut self, _: Arguments) -> Answer {
        Ok(self.identity().parent.into())
    }

    pub(super) fn getpgid(&mut self, [pid, ..]: Arguments) -> Answer {
        let of_relative = self.relative(pid as u32).map(|relative| relative.group);
        Ok(of_relative.unwrap_or(self.identity_of(pid)?.group).into())
    }

    pub(super) fn getpgrp(&mut self, _: Arguments) -> Answer {
        Ok(self.identity().group.into())
    }

    pub(super) fn getsid(&mut self, [pid, ..]: Arguments) -> Answer {
        Ok(self.identity_of(pid)?.session.into())
    }

    pub(super) fn setpgid(&mut self, [pid, group, ..]: Arguments) -> Answer {
        let own = self.process().pid;
        let pid = if pid as u32 == 0 { own } else { pid as u32 };
        match () {
            _ if (group as i32) < 0 => return Err(EINVAL),
            _ if pid != own && self.relative(pid).is_none_or(|relative| relative.parent != own) => return Err(ESRCH),
            _ if self.identity_of(pid.into())?.session == pid => return Err(EPERM),
            _ => self.set_group(pid, if group as u32 == 0 { pid } else { group as u32 }),
        }
        Ok(0)
    }

    fn set_group(&mut self, pid: u32, group: u32) {
        if let Some(relative) = self.relative(pid) {
            relative.group = group;
        }
        if let Some(process) = self.processes.iter_mut().find(|process| process.pid == pid) {
            process.inherited.identity.group = group;
        }
    }

    pub(super) fn setsid(&mut self, _: Arguments) -> Answer {
        let pid = self.process().pid;
        let identity = self.identity();
        if identity.group == pid {
            return Err(EPERM);
        }
        identity.session = pid;
        self.set_group(pid, pid);
        Ok(pid.into())
    }

    pub(super) fn limit(&mut self, resource: u32) -> u64 {
        self.process().inherited.limits[resource as usize][0]
    }

    pub(super) fn prlimit64(&mut self, [pid, resource, new, old, ..]: Arguments) -> Answer {
        let wanted = (new != 0).then(|| self.user.words::<2>(new)).transpose()?;
        self.identity_of(pid)?;
        let own = [0, self.process().pid].contains(&(pid as u32));
        let limit = self.process().inherited.limits.get_mut(resource as u32 as usize).ok_or(EINVAL)?;
        let previous = *limit;
        match wanted {
            Some([soft, hard]) if soft > hard => return Err(EINVAL),
            // Not even the root of a user namespace may raise a hard limit.
            Some([_, hard]) if hard > previous[1] => return Err(EPERM),
            Some(wanted) if own => *limit = wanted,
            _ => {}
        }
        self.user.offer_words(old, previous).and(Ok(0))
    }

    pub(super) fn getrlimit(&mut self, [resource, old, ..]: Arguments) -> Answer {
        if old == 0 { Err(EFAULT) } else { self.prlimit64([0, resource, 0, old, 0, 0]) }
    }

    pub(super) fn setrlimit(&mut self, [resource, new, ..]: Arguments) -> Answer {
        self.prlimit64([0, resource, new, 0, 0, 0])
    }

    pub(super) fn prctl(&mut self, arguments @ [option, value, ..]: Arguments) -> Answer {
        match option as u32 {
            PR_SET_NAME => {
                let name = self.user.string(value, 15)?;
                self.thread().name = core::array::from_fn(|index| name.get(index).copied().unwrap_or(0));
            }
            PR_GET_NAME => self.user.put(value, &self.thread().name)?,
            PR_GET_PDEATHSIG => {
                self.user.put_u32(value, self.identity().setting(PR_SET_PDEATHSIG).unwrap_or(0) as u32)?;
            }
            PR_GET_DUMPABLE => return Ok(self.identity().setting(PR_SET_DUMPABLE).unwrap_or(1)),
            PR_GET_KEEPCAPS if let Some(value) = self.identity().setting(PR_SET_KEEPCAPS) => return Ok(value),
            PR_GET_NO_NEW_PRIVS if let Some(value) = self.identity().setting(PR_SET_NO_NEW_PRIVS) => return Ok(value),
            PR_GET_KEEPCAPS | PR_GET_NO_NEW_PRIVS | PR_GET_SECCOMP | PR_CAPBSET_READ => return self.pass(arguments),
            PR_SET_PDEATHSIG if value > 64 => return Err(EINVAL),
            option @ (PR_SET_PDEATHSIG | PR_SET_DUMPABLE | PR_SET_KEEPCAPS | PR_SET_NO_NEW_PRIVS) => {
                self.identity().settings.insert(0, (option, value));
            }
            PR_SET_SECCOMP
            | PR_CAPBSET_DROP
            | PR_SET_TIMERSLACK
            | PR_SET_CHILD_SUBREAPER
            | PR_SET_THP_DISABLE
            | PR_SET_VMA
            | PR_SET_PTRACER => {}
            _ => return Err(self.refuse(EINVAL)),
        }
        Ok(0)
    }

    /// For a call about a thread that only asks: the answer is the agent's own thread's.
    pub(super) fn pass_for_self(&mut self, mut arguments: Arguments) -> Answer {
        arguments[0] = 0;
        self.pass(arguments)
    }

    pub(super) fn pass(&mut self, arguments: Arguments) -> Answer {
        self.host.pass(self.thread().context.registers[super::context::RAX] as u32, arguments)
    }

    pub(super) fn succeed(&mut self, _: Arguments) -> Answer {
        Ok(0)
    }

    pub(super) fn getcpu(&mut self, [cpu, node, ..]: Arguments) -> Answer {
        [cpu, node]
            .into_iter()
            .filter(|&address| address != 0)
            .try_for_each(|address| self.user.put_u32(address, 0))?;
        Ok(0)
    }
}
