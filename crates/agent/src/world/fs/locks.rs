//! Advisory locks: `flock`, and `fcntl`'s locks on ranges.

use super::super::open_file::{FileId, Object};
use super::super::scheduler::{Restart, Wait};
use super::super::{Answer, Arguments, World};
use super::InodeId;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;
use core::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Process(u32),
    OpenFile(FileId),
    /// `flock`, whose locks only meet each other.
    WholeFile(FileId),
}

#[derive(Clone)]
pub struct Lock {
    pub inode: InodeId,
    pub owner: Owner,
    pub range: Range<u64>,
    pub exclusive: bool,
}

impl Lock {
    fn overlaps(&self, other: &Self) -> bool {
        self.inode == other.inode && self.range.start < other.range.end && other.range.start < self.range.end
    }
}

#[derive(Default)]
pub struct Locks(pub Vec<Lock>);

impl Locks {
    fn conflict(&self, wanted: &Lock) -> Option<&Lock> {
        let is_whole = |lock: &Lock| matches!(lock.owner, Owner::WholeFile(_));
        let rivals = self.0.iter().filter(|held| held.owner != wanted.owner && is_whole(held) == is_whole(wanted));
        let conflicts = rivals.filter(|held| held.overlaps(wanted) && (held.exclusive || wanted.exclusive));
        conflicts.min_by_key(|held| held.range.start)
    }

    /// Takes the range out of what its owner holds.
    fn clear(&mut self, cleared: &Lock) {
        let hit: Vec<Lock> =
            self.0.extract_if(.., |held| held.owner == cleared.owner && held.overlaps(cleared)).collect();
        for held in hit {
            let rests = [held.range.start..cleared.range.start, cleared.range.end..held.range.end];
            self.0.extend(rests.into_iter().filter(|range| !range.is_empty()).map(|range| Lock { range, ..held }));
        }
    }

    /// Adds a lock in the place of what its owner held there, and joins it with like ones that it touches.
    fn add(&mut self, mut added: Lock) {
        self.clear(&added);
        let (likeness, Range { start, end }) = ((added.inode, added.owner, added.exclusive), added.range.clone());
        let touches = |held: &mut Lock| {
            (held.inode, held.owner, held.exclusive) == likeness && (held.range.end == start || held.range.start == end)
        };
        for held in self.0.extract_if(.., touches) {
            added.range = added.range.start.min(held.range.start)..added.range.end.max(held.range.end);
        }
        self.0.push(added);
    }

    pub fn release_process(&mut self, pid: u32, inode: Option<InodeId>) {
        self.0.retain(|lock| lock.owner != Owner::Process(pid) || inode.is_some_and(|inode| inode != lock.inode));
    }
}

impl World {
    fn wake_lock_waiters(&mut self) {
        self.wake_all(|thread| thread.waiting == Some(Wait::Lock));
    }

    /// Closing any descriptor of a file costs a process its locks on it.
    pub(in super::super) fn release_process_locks(&mut self, file: FileId) {
        if let (false, &Object::Inode { inode, .. }) = (self.fs.locks.0.is_empty(), &self.files[file].object) {
            self.fs.locks.release_process(self.processes[self.active].pid, Some(inode));
            self.wake_lock_waiters();
        }
    }

    pub(in super::super) fn release_locks_of_file(&mut self, file: FileId) {
        if !self.fs.locks.0.is_empty() {
            self.fs.locks.0.retain(|lock| ![Owner::OpenFile(file), Owner::WholeFile(file)].contains(&lock.owner));
            self.wake_lock_waiters();
        }
    }

    fn set_lock(&mut self, lock: Lock, unlocks: bool, waits: bool) -> Answer {
        if !unlocks && self.fs.locks.conflict(&lock).is_some() {
            return Err(if waits { self.block(Wait::Lock, Restart::IfAsked) } else { EAGAIN });
        }
        if unlocks {
            self.fs.locks.clear(&lock)
        } else {
            self.fs.locks.add(lock)
        }
        self.wake_lock_waiters();
        Ok(0)
    }

    pub(in super::super) fn flock(&mut self, [fd, operation, ..]: Arguments) -> Answer {
        let kind = operation as u32 & !LOCK_NB;
        if ![LOCK_SH, LOCK_EX, LOCK_UN].contains(&kind) {
            return Err(EINVAL);
        }
        let owner = Owner::WholeFile(self.file(fd)?);
        let lock = Lock { inode: self.inode_of(fd)?, owner, range: 0..u64::MAX, exclusive: kind == LOCK_EX };
        // A lock that changes its kind is given up first.
        self.fs.locks.clear(&lock);
        self.set_lock(lock, kind == LOCK_UN, operation as u32 & LOCK_NB == 0)
    }

    pub(in super::super) fn lock_range(&mut self, file: FileId, command: u32, address: u64) -> Answer {
        let [head, start, length, pid] = self.user.words(address)?;
        let Object::Inode { inode, offset } = self.files[file].object else { return Err(EINVAL) };
        let (kind, whence) = (head as u32 & 0xffff, head as u32 >> 16);
        let origin = *[0, offset, self.fs.stat(inode).size].get(whence as usize).ok_or(EINVAL)?;
        let start = (origin as i64).checked_add(start as i64).ok_or(EOVERFLOW)?;
        let other_end = start.checked_add(length as i64).ok_or(EOVERFLOW)?;
        if start.min(other_end) < 0 || kind > F_UNLCK {
            return Err(EINVAL);
        }
        let range = start.min(other_end) as u64..if length == 0 { u64::MAX } else { start.max(other_end) as u64 };
        let owner = if command >= F_OFD_GETLK { Owner::OpenFile(file) } else { Owner::Process(self.process().pid) };
        let lock = Lock { inode, owner, range, exclusive: kind == F_WRLCK };
        match command {
            F_GETLK if kind == F_UNLCK => Err(EINVAL),
            F_OFD_GETLK.. if pid as u32 != 0 => Err(EINVAL),
            F_GETLK | F_OFD_GETLK => match self.fs.locks.conflict(&lock) {
                None => self.user.put(address, &(F_UNLCK as u16).to_le_bytes()).and(Ok(0)),
                Some(Lock { owner, range, exclusive, .. }) => {
                    let holder = if let Owner::Process(pid) = owner { *pid } else { u32::MAX };
                    let length = if range.end == u64::MAX { 0 } else { range.end - range.start };
                    let words = [u64::from(*exclusive), range.start, length, pid >> 32 << 32 | u64::from(holder)];
                    self.user.put_words(address, words).and(Ok(0))
                }
            },
            _ if kind == F_RDLCK && !self.files[file].is_readable() => Err(EBADF),
            _ if kind == F_WRLCK && !self.files[file].is_writable() => Err(EBADF),
            _ => self.set_lock(lock, kind == F_UNLCK, matches!(command, F_SETLKW | F_OFD_SETLKW)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::random::Random;

    const SIZE: usize = 24;

    fn lock(owner: u64, range: Range<u64>, exclusive: bool) -> Lock {
        Lock { inode: InodeId::New(1), owner: Owner::Process(owner as u32), range, exclusive }
    }

    #[test]
    fn ranges_agree_with_a_lock_on_each_byte() {
        for seed in 0..200 {
            let (mut random, mut locks) = (Random(seed), Locks::default());
            // For each owner and byte, whether it is held, and exclusively.
            let mut held = [[None; SIZE]; 3];
            for _ in 0..100 {
                let (owner, start, exclusive) = (random.below(3), random.below(SIZE as u64), random.below(3) == 0);
                let end = start + 1 + random.below(SIZE as u64 - start);
                let (wanted, bytes) = (lock(owner, start..end, exclusive), start as usize..end as usize);
                let others = (0..).zip(&held).filter(|(other, _)| *other != owner);
                let is_barred =
                    others.flat_map(|(_, row)| row[bytes.clone()].iter().flatten()).any(|&one| one || exclusive);
                assert_eq!(locks.conflict(&wanted).is_some(), is_barred, "seed {seed}");
                let outcome = (!is_barred && random.below(3) > 0).then_some(exclusive);
                if outcome.is_some() {
                    locks.add(wanted)
                } else {
                    locks.clear(&wanted)
                }
                held[owner as usize][bytes].fill(outcome);

                // Each run of like bytes is exactly one lock.
                let runs = held.iter().flat_map(|row| row.chunk_by(|one, next| one == next));
                assert_eq!(locks.0.len(), runs.filter(|run| run[0].is_some()).count(), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_lock_on_the_whole_file_does_not_meet_one_on_a_range() {
        let locks = Locks([lock(1, 0..u64::MAX, true)].into());
        assert!(locks.conflict(&Lock { owner: Owner::WholeFile(7), ..lock(2, 0..u64::MAX, true) }).is_none());
        assert!(locks.conflict(&Lock { owner: Owner::OpenFile(7), ..lock(2, 5..6, false) }).is_some());
    }
}
