//! The ways of learning which pages a run has written.

use super::super::sys::{self, Fd, call};
use super::super::{Doing, Failure};
use super::pagemap::{Pagemap, Pages};
use crate::abi::setup::Tracker as Kind;
use crate::linux::{self, *};
use alloc::vec::Vec;
use core::ops::Range;
use core::result::Result;

constants! { userfaultfd_flags_are_the_kernels, linux_raw_sys::general, u64:
    UFFD_USER_MODE_ONLY = 1, UFFD_FEATURE_WP_UNPOPULATED = 1 << 13, UFFD_FEATURE_WP_ASYNC = 1 << 15, MADV_DONTDUMP = 16,
}
constants! { userfaultfd_requests_are_the_kernels, linux_raw_sys::ioctl, u32:
    UFFDIO_API = 0xc018_aa3f, UFFDIO_REGISTER = 0xc020_aa00,
}
const UFFD_API: u64 = 0xaa;
const UFFDIO_REGISTER_MODE_WP: u64 = 2;

enum Method {
    Userfaultfd(Fd),
    /// With `clear_refs`.
    SoftDirty(Fd),
    Copy,
}

pub struct Tracker {
    method: Method,
    pub pagemap: Pagemap,
}

/// Every write to a protected page moves this count.
#[inline]
pub fn faults() -> u64 {
    let mut usage = [0_u64; 18];
    let _ = call!(GETRUSAGE, RUSAGE_THREAD, &mut usage);
    usage[8] + usage[9]
}

/// Whether a tracker works in this process, by a real write.
pub fn probe(kind: Kind) -> Result<(), Failure> {
    let folder = sys::open(AT_FDCWD, b"/proc/self", O_DIRECTORY).doing("opening /proc/self")?;
    Tracker::new(kind, folder.0, None).map(drop)
}

impl Tracker {
    pub fn new(kind: Kind, proc_folder: i32, clear_refs: Option<Fd>) -> Result<Self, Failure> {
        let pagemap = Pagemap::open(proc_folder).doing("opening /proc/self/pagemap")?;
        let method = match kind {
            Kind::Userfaultfd => {
                let flags = u64::from(O_CLOEXEC) | UFFD_USER_MODE_ONLY;
                let fd = Fd(call!(USERFAULTFD, flags).doing("the userfaultfd call")? as i32);
                call!(IOCTL, fd.0, UFFDIO_API, &mut [UFFD_API, UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED, 0])
                    .doing("asking for asynchronous write protection, which needs Linux 6.7,")?;
                Method::Userfaultfd(fd)
            }
            Kind::SoftDirty => {
                let opened = clear_refs.map_or_else(|| sys::open(proc_folder, b"clear_refs", O_WRONLY), Ok);
                Method::SoftDirty(opened.doing("opening clear_refs")?)
            }
            Kind::Copy | Kind::Fork => Method::Copy,
        };
        let mut tracker = Self { method, pagemap };
        let start = sys::reserve(&(0..3 * PAGE), PROT_READ | PROT_WRITE).doing("mapping memory")?;
        let verdict = tracker.try_out(start..start + 3 * PAGE);
        // SAFETY: nothing refers to the trial pages any more.
        unsafe { sys::on_range(sys::MUNMAP, &(start..start + 3 * PAGE), 0) }.doing("unmapping memory")?;
        if verdict.doing("a trial write")? {
            Ok(tracker)
        } else {
            Err("the kernel does not report a trial write".into())
        }
    }

    fn try_out(&mut self, range: Range<u64>) -> linux::Result<bool> {
        // SAFETY: the pages are ours, mapped and writable.
        let write = |page: u64| unsafe { ((range.start + page * PAGE) as *mut u8).write_volatile(1) };
        write(0);
        write(1);
        self.watch(&range)?;
        self.protect(core::iter::once(range.clone()))?;
        let before = faults();
        write(1);
        write(2);
        let (counted, mut found) = (faults() >= before + 2, Vec::new());
        let pages = self.dirty_pages();
        self.pagemap.find(range.clone(), pages.unwrap_or(Pages::Private), &mut |page| {
            found.push((page - range.start) / PAGE)
        })?;
        Ok(if pages.is_some() { counted && found == [1, 2] } else { found == [0, 1, 2] })
    }

    /// What to ask the pagemap for; `None` where nothing is tracked.
    pub fn dirty_pages(&self) -> Option<Pages> {
        match self.method {
            Method::Userfaultfd(_) => Some(Pages::Written),
            Method::SoftDirty(_) => Some(Pages::SoftDirty),
            Method::Copy => None,
        }
    }

    pub fn protects_everything_at_once(&self) -> bool {
        matches!(self.method, Method::SoftDirty(_))
    }

    pub fn watch(&mut self, range: &Range<u64>) -> linux::Result<()> {
        let length = range.end - range.start;
        match &self.method {
            Method::Userfaultfd(fd) => {
                call!(IOCTL, fd.0, UFFDIO_REGISTER, &mut [range.start, length, UFFDIO_REGISTER_MODE_WP, 0])
            }
            // A new mapping that merged with this one would make all of it soft-dirty. A flag keeps them apart.
            Method::SoftDirty(_) => call!(MADVISE, range.start, length, MADV_DONTDUMP),
            Method::Copy => Ok(0),
        }
        .map(drop)
    }

    /// Has the next write to each page in the ranges show. It may do the same for others.
    pub fn protect(&mut self, mut ranges: impl Iterator<Item = Range<u64>>) -> linux::Result<()> {
        match &self.method {
            Method::Userfaultfd(_) => ranges.try_for_each(|range| self.pagemap.protect(range)),
            Method::SoftDirty(clear_refs) => call!(WRITE, clear_refs.0, b"4", 1).map(drop),
            Method::Copy => Ok(()),
        }
    }
}
