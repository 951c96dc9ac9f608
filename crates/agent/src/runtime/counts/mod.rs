//! The [hit counts](crate::abi::counts) of a run. They cost what it touches, whatever the size of the map.

mod callbacks;
mod inline;
mod loading;
mod tallies;

use super::reset::Reset;
use super::{mailbox, sys};
use crate::abi::counts::{Area, Instrumented};
use crate::linux::{MAP_SHARED, PAGE, PROT_EXEC, Result};
use crate::world::host::Change;
use alloc::vec::Vec;
use callbacks::Callbacks;
use core::ops::Range;
use inline::Inline;
use loading::KnownFiles;
use tallies::Tallies;

/// Up to this many bytes of counters are quicker to read than it is to ask which have been written.
const FEW_COUNTERS: u64 = 4 * PAGE;

pub struct Counts {
    callbacks: Callbacks,
    inline: Inline,
    tallies: Tallies,
    known_files: KnownFiles,
    at_snapshot: Vec<Instrumented>,
    /// Those that the run has loaded, and those of them that the prefix had.
    loaded: Vec<Instrumented>,
    loaded_by_prefix: Vec<Instrumented>,
    /// For each forked child that is running, what its parent had loaded.
    loaded_by_parents: Vec<Vec<Instrumented>>,
    /// The counters of `at_snapshot` are either always read, or read where they have been written.
    always_read: Vec<Area>,
    tracked: Vec<Area>,
}

fn counters_of(files: &[Instrumented]) -> impl Iterator<Item = Area> {
    files.iter().flat_map(|file| file.counters).filter(|area| area.length > 0)
}

/// A step ends when the receiver is idle. It also ends at a write, which tells messages apart that were read together.
#[inline]
pub fn ends_step(system_call: u64) -> bool {
    matches!(system_call as u32, sys::WRITE | sys::WRITEV | sys::SENDTO | sys::SENDMSG | sys::SENDMMSG)
}

impl Counts {
    pub fn new(files: &[Instrumented]) -> Result<Self> {
        let mut counts = Self {
            callbacks: Callbacks::new()?,
            inline: Inline::new(),
            tallies: Tallies::new()?,
            known_files: KnownFiles::default(),
            at_snapshot: files.to_vec(),
            loaded: Vec::new(),
            loaded_by_prefix: Vec::new(),
            loaded_by_parents: Vec::new(),
            always_read: Vec::new(),
            tracked: Vec::new(),
        };
        counts.set_loaded(Vec::new());
        Ok(counts)
    }

    fn set_loaded(&mut self, files: Vec<Instrumented>) {
        self.loaded = files;
        let areas = |file: &Instrumented| [file.guards].into_iter().chain(file.traces_pc.then_some(file.code));
        self.callbacks.count_in(self.at_snapshot.iter().chain(&self.loaded).flat_map(areas));
    }

    /// Just before the snapshot: what the target did until then does not count.
    pub fn begin(&mut self) {
        self.at_snapshot.append(&mut self.loaded);
        self.tallies.release();
        let (mut areas, mut total) = (Vec::from_iter(counters_of(&self.at_snapshot)), 0);
        areas.sort_by_key(|area| area.length);
        for area in areas {
            self.inline.take(area, inline::pages(area), |_, _| {});
            total += area.length;
            if total <= FEW_COUNTERS { &mut self.always_read } else { &mut self.tracked }.push(area);
        }
    }

    /// Takes the counts that the target has made since the last call, as those of one step.
    #[inline]
    pub fn end_step(&mut self, reset: &mut Reset) -> Result<()> {
        let mut add = |edge, count| self.tallies.add(edge, count);
        self.callbacks.take(&mut add);
        for area in self.always_read.iter().copied().chain(counters_of(&self.loaded)) {
            self.inline.take(area, inline::pages(area), &mut add);
        }
        if self.tracked.is_empty() {
            return Ok(());
        }
        let ranges = self.tracked.iter().map(|&area| inline::pages(area));
        reset.maybe_written(ranges, |index, page| self.inline.take(self.tracked[index], page..page + PAGE, &mut add))
    }

    /// Adds to `hits` the run's counts that are new, or all of them.
    #[inline]
    pub fn judge(&self, all: bool, hits: &mut Vec<u32>) {
        self.tallies.judge((!all).then(|| mailbox::ceilings().as_chunks().0), hits);
    }

    #[inline]
    pub fn reset(&mut self) {
        self.tallies.reset();
        self.loaded_by_parents.clear();
        if self.loaded != self.loaded_by_prefix {
            self.set_loaded(self.loaded_by_prefix.clone());
        }
    }

    /// Makes the counts so far the base of the runs to come.
    pub fn hold_prefix(&mut self) {
        self.loaded_by_prefix = self.loaded.clone();
        self.tallies.hold();
    }

    pub fn drop_prefix(&mut self) {
        self.loaded_by_prefix.clear();
        self.tallies.release();
        self.reset();
    }

    /// A forked child makes a step of its own, as its counters go with its memory.
    pub fn enter_child(&mut self, reset: &mut Reset) -> Result<()> {
        self.loaded_by_parents.push(self.loaded.clone());
        self.end_step(reset)
    }

    pub fn leave_child(&mut self, reset: &mut Reset) -> Result<()> {
        self.end_step(reset)?;
        self.loaded_by_parents.pop().into_iter().for_each(|files| self.set_loaded(files));
        Ok(())
    }

    /// Makes a change to the target's mappings, which may be the loading or unloading of a library.
    pub fn apply(&mut self, change: Change, reset: &mut Reset) -> Result<u64> {
        match change {
            Change::Map { length, protection, flags, fd: fd @ 0.., offset, .. }
                if protection & PROT_EXEC != 0 && flags & MAP_SHARED == 0 =>
            {
                let start = reset.apply(change)?;
                // A file that cannot be read or patched only goes uncounted.
                if let Ok(Some(file)) = self.known_files.adopt(start..start + length, protection, fd, offset) {
                    self.set_loaded([&self.loaded[..], &[file]].concat());
                }
                return Ok(start);
            }
            Change::Unmap(ref range) | Change::Evict(ref range) => self.unload(range),
            _ => {}
        }
        reset.apply(change)
    }

    /// Takes the counts of the files whose code lies here. Their counters lie above it, and so are unmapped later.
    fn unload(&mut self, range: &Range<u64>) {
        let is_going = |file: &Instrumented| range.contains(&file.code.start);
        if self.loaded.iter().any(is_going) {
            let (going, kept): (Vec<_>, _) = self.loaded.iter().copied().partition(is_going);
            for area in counters_of(&going) {
                self.inline.take(area, inline::pages(area), |edge, count| self.tallies.add(edge, count));
            }
            self.set_loaded(kept);
        }
    }
}
