//! Real system calls. They are made from the agent's own code, so nothing intercepts them.

use crate::linux::{errno::*, *};
use alloc::vec::Vec;
use core::ops::Range;

macro_rules! numbers {
    ($($name:ident = $number:literal),* $(,)?) => {
        $(pub const $name: u32 = $number;)*

        #[test]
        fn call_numbers_are_the_kernels() {
            $(assert_eq!(syscalls::Sysno::from($number).name().to_uppercase(), stringify!($name));)*
        }
    };
}

numbers! {
    READ = 0, WRITE = 1, CLOSE = 3, POLL = 7, LSEEK = 8, MMAP = 9, MPROTECT = 10, MUNMAP = 11, BRK = 12,
    RT_SIGACTION = 13, RT_SIGPROCMASK = 14, RT_SIGRETURN = 15, IOCTL = 16, PREAD64 = 17, PWRITE64 = 18, SCHED_YIELD = 24,
    MREMAP = 25, SENDTO = 44, KCMP = 312,
    MADVISE = 28, GETITIMER = 36, GETPID = 39, RECVMSG = 47, GETSOCKNAME = 51, GETPEERNAME = 52, GETSOCKOPT = 55,
    FORK = 57, WAIT4 = 61, FCNTL = 72, FTRUNCATE = 77, GETCWD = 79, UMASK = 95, GETRUSAGE = 98, GETPPID = 110,
    GETGROUPS = 115, GETRESUID = 118, GETRESGID = 120, GETPGID = 121, GETSID = 124, RT_SIGTIMEDWAIT = 128,
    SIGALTSTACK = 131, STATFS = 137, PRCTL = 157, ARCH_PRCTL = 158, GETTID = 186, FUTEX = 202, GETDENTS64 = 217,
    TIMER_CREATE = 222, TIMER_SETTIME = 223, TIMER_GETTIME = 224, CLOCK_GETTIME = 228, EXIT_GROUP = 231, OPENAT = 257,
    NEWFSTATAT = 262, READLINKAT = 267, TIMERFD_GETTIME = 287, ACCEPT4 = 288, PRLIMIT64 = 302, MEMFD_CREATE = 319,
    USERFAULTFD = 323,
    WRITEV = 20, SENDMSG = 46, SENDMMSG = 307,
}

/// # Safety
/// The call must not change memory that the agent relies on, but for what its arguments point to.
#[inline]
pub unsafe fn raw(number: u32, [a, b, c, d, e, f]: [u64; 6]) -> Result<u64> {
    let result: u64;
    // SAFETY: these are the kernel's registers; the caller vouches for the call's effects.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") u64::from(number) => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if result.wrapping_neg().wrapping_sub(1) < 4095 { Err(Errno(result.wrapping_neg() as u16)) } else { Ok(result) }
}

/// An argument: a number, or memory that is borrowed for the length of the call.
pub trait Argument {
    fn word(self) -> u64;
}

macro_rules! numbers_as_arguments {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn word(self) -> u64 {
                self as u64
            }
        }
    )*};
}
numbers_as_arguments!(u32, i32, u64, usize);

impl<T: ?Sized> Argument for &T {
    fn word(self) -> u64 {
        core::ptr::from_ref(self).cast::<u8>().expose_provenance() as u64
    }
}

impl<T: ?Sized> Argument for &mut T {
    fn word(self) -> u64 {
        core::ptr::from_mut(self).cast::<u8>().expose_provenance() as u64
    }
}

pub fn padded<const N: usize>(words: [u64; N]) -> [u64; 6] {
    core::array::from_fn(|index| words.get(index).copied().unwrap_or(0))
}

/// A call that writes only to the buffers that it is lent, each of the size that the call documents.
macro_rules! call {
    ($number:ident $(, $argument:expr)* $(,)?) => {
        // A `match` keeps the arguments' temporaries alive until the call is over.
        match $crate::runtime::sys::padded([$($crate::runtime::sys::Argument::word($argument)),*]) {
            // SAFETY: as the macro's contract says; calls that change mappings go through `raw` instead.
            arguments => unsafe { $crate::runtime::sys::raw($crate::runtime::sys::$number, arguments) },
        }
    };
}
pub(super) use call;

/// Maps zeroed memory for the agent at a place of its own.
pub fn reserve(range: &Range<u64>, protection: u32) -> Result<u64> {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | if range.start == 0 { 0 } else { MAP_FIXED_NOREPLACE };
    // SAFETY: it replaces no mapping.
    unsafe { raw(MMAP, [range.start, range.end - range.start, protection.into(), flags.into(), u64::MAX, 0]) }
}

/// `mprotect`, `madvise` or `munmap` of a range.
///
/// # Safety
/// The agent must hold no reference into the range that the change would break.
pub unsafe fn on_range(number: u32, range: &Range<u64>, how: u32) -> Result<u64> {
    // SAFETY: the caller's promise.
    unsafe { raw(number, padded([range.start, range.end - range.start, how.into()])) }
}

/// A descriptor of the agent's own.
pub struct Fd(pub i32);

impl Drop for Fd {
    fn drop(&mut self) {
        close(self.0);
    }
}

pub fn close(fd: i32) {
    // The descriptor is gone whatever `close` says.
    let _ = call!(CLOSE, fd);
}

fn terminated(path: &[u8]) -> Vec<u8> {
    [path, b"\0"].concat()
}

pub fn open(folder: i32, path: &[u8], flags: u32) -> Result<Fd> {
    call!(OPENAT, folder, &terminated(path)[..], flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK).map(|fd| Fd(fd as i32))
}

/// Of a link itself; of `folder` itself if the path is empty.
pub fn stat(folder: i32, path: &[u8]) -> Result<Stat> {
    let mut words = [0_u64; 18];
    call!(NEWFSTATAT, folder, &terminated(path)[..], &mut words, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
    Ok(Stat::from_words(words))
}

pub fn file_system(path: &[u8]) -> Result<[u64; 15]> {
    let mut words = [0_u64; 15];
    call!(STATFS, &terminated(path)[..], &mut words).and(Ok(words))
}

pub fn read_link(folder: i32, path: &[u8]) -> Result<Vec<u8>> {
    let mut target = [0_u8; 4096];
    let length = call!(READLINKAT, folder, &terminated(path)[..], &mut target, 4096)?;
    Ok(target[..length as usize].to_vec())
}

pub fn read_at(fd: i32, offset: u64, into: &mut [u8]) -> Result<usize> {
    let length = into.len();
    call!(PREAD64, fd, into, length, offset).map(|count| count as usize)
}

pub fn write_at(fd: i32, offset: u64, from: &[u8]) -> Result<usize> {
    call!(PWRITE64, fd, from, from.len(), offset).map(|count| count as usize)
}

/// All that can be read without waiting, up to about `limit` bytes.
pub fn drain(fd: i32, limit: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut chunk) = (Vec::new(), [0_u8; 1 << 14]);
    while bytes.len() < limit {
        match call!(READ, fd, &mut chunk, 1 << 14) {
            Ok(0) | Err(EAGAIN) => break,
            count => bytes.extend_from_slice(&chunk[..count? as usize]),
        }
    }
    Ok(bytes)
}

pub fn read_file(folder: i32, path: &[u8]) -> Result<Vec<u8>> {
    drain(open(folder, path, O_RDONLY)?.0, usize::MAX)
}

/// The entries of an open folder, without `.` and `..`.
pub fn list(folder: i32) -> Result<Vec<crate::world::host::RealEntry>> {
    let (mut entries, mut buffer) = (Vec::new(), [0_u8; 1 << 14]);
    loop {
        let length = call!(GETDENTS64, folder, &mut buffer, 1 << 14)? as usize;
        if length == 0 {
            return Ok(entries);
        }
        let mut rest = &buffer[..length];
        while let Some(&[a, b, c, d, e, f, g, h, .., low, high, kind]) = rest.first_chunk::<19>() {
            let (record, after) = rest.split_at(u16::from_le_bytes([low, high]).into());
            let name = record[19..].split(|&byte| byte == 0).next().unwrap_or_default().to_vec();
            if name != b"." && name != b".." {
                entries.push(crate::world::host::RealEntry {
                    name,
                    inode: u64::from_le_bytes([a, b, c, d, e, f, g, h]),
                    kind,
                });
            }
            rest = after;
        }
    }
}

pub fn clock(id: u32) -> Result<u64> {
    let mut time = [0_u64; 2];
    call!(CLOCK_GETTIME, id, &mut time).and(Ok(time[0] * SECOND + time[1]))
}

pub fn exit(status: u32) -> ! {
    loop {
        let _ = call!(EXIT_GROUP, status);
    }
}
