//! Memory that another process maps too.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::time::TimeSpec;

/// A mapped memfd, sealed at its size so that the other process cannot make an access fault.
/// An offset that is out of bounds or misaligned panics, as with a slice.
pub struct SharedMemory {
    file: File,
    map: MmapRaw,
}

impl SharedMemory {
    /// `name` shows in `/proc/PID/maps`. Pages cost nothing until they are touched.
    pub fn new(name: &str, size: usize) -> io::Result<Self> {
        let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.set_len(size as u64)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    pub fn size(&self) -> usize {
        self.map.len()
    }

    fn at<T>(&self, offset: usize, length: usize) -> *mut T {
        assert!(offset.checked_add(length).is_some_and(|end| end <= self.size()), "{length} bytes at {offset}");
        assert!(offset.is_multiple_of(align_of::<T>()), "misaligned offset {offset}");
        self.map.as_mut_ptr().wrapping_add(offset).cast()
    }

    pub fn u32(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: in bounds and aligned, and the mapping lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4)) }
    }

    pub fn u64(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: in bounds and aligned, and the mapping lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8)) }
    }

    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        // SAFETY: the source is in bounds, and cannot overlap a buffer that is borrowed mutably.
        unsafe { ptr::copy_nonoverlapping(self.at(offset, buffer.len()), buffer.as_mut_ptr(), buffer.len()) }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// For the times when the other process is not running. Copy out with `read` whatever must be
    /// checked before use.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the whole mapping, which nothing else in this process borrows.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr(), self.size()) }
    }

    /// Sleeps while the word holds `expected`, for `timeout` at most. It may wake early.
    pub fn wait(&self, offset: usize, expected: u32, timeout: Duration) {
        let (word, timeout) = (self.u32(offset).as_ptr(), TimeSpec::from(timeout));
        // SAFETY: both pointers are valid for the length of the call.
        unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, expected, ptr::from_ref(timeout.as_ref())) };
    }

    /// Wakes all who wait on the word.
    pub fn wake(&self, offset: usize) {
        // SAFETY: the kernel uses the pointer only as a key.
        unsafe { libc::syscall(libc::SYS_futex, self.u32(offset).as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
    }
}

impl AsFd for SharedMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    #[test]
    fn a_holder_of_the_descriptor_sees_writes_and_cannot_shrink_it() {
        let mut shared = SharedMemory::new("test", 8192).unwrap();
        shared.write(5000, b"ring");
        let (other, mut seen) = (File::from(shared.as_fd().try_clone_to_owned().unwrap()), [0; 4]);
        other.read_exact_at(&mut seen, 5000).unwrap();
        assert_eq!(&seen, b"ring");
        assert!(other.set_len(0).is_err());
    }

    #[test]
    fn a_waiter_is_woken() {
        let shared = SharedMemory::new("test", 4096).unwrap();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| {
                shared.wait(8, 0, Duration::from_secs(3600));
                shared.u32(8).load(SeqCst)
            });
            shared.u32(8).store(7, SeqCst);
            shared.wake(8);
            assert_eq!(waiter.join().unwrap(), 7);
        });
    }

    #[test]
    #[should_panic(expected = "8 bytes at 4096")]
    fn a_word_past_the_end_is_refused() {
        SharedMemory::new("test", 4096).unwrap().u64(4096);
    }
}
