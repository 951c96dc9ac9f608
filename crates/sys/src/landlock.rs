//! Landlock: containment that needs no namespace.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::{adopt, check};

const WRITE_FILE: u64 = 1 << 1;
/// From `REMOVE_DIR` to `MAKE_SYM`.
const CHANGE_FOLDER: u64 = 0x1ff << 4;
const MAKE_DEVICE: u64 = 1 << 6 | 1 << 11;
const REFER: u64 = 1 << 13;
const TRUNCATE: u64 = 1 << 14;
const IOCTL_DEV: u64 = 1 << 15;
const SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS: u64 = 0b11;

#[repr(C, packed)]
struct PathBeneath {
    allowed: u64,
    parent: i32,
}

/// The kernel's version of the interface.
pub fn version() -> io::Result<i64> {
    const GET_VERSION: u32 = 1;
    // SAFETY: this query takes a null pointer.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, GET_VERSION) })
}

/// From now on this thread and its descendants can write only beneath `writable`, where those
/// exist. From version 6 they cannot signal, or reach the abstract sockets of, anyone else.
pub fn restrict<'a>(writable: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    let version = version()?;
    let since = |first, rights| if version >= first { rights } else { 0 };
    let on_files = WRITE_FILE | since(3, TRUNCATE) | since(5, IOCTL_DEV);
    let handled = on_files | CHANGE_FOLDER | since(2, REFER);
    let attributes = [handled, 0, since(6, SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS)];
    // SAFETY: the array is a `landlock_ruleset_attr`, and the call returns a new descriptor.
    let ruleset = unsafe {
        adopt(libc::syscall(libc::SYS_landlock_create_ruleset, attributes.as_ptr(), size_of_val(&attributes), 0))
    }?;
    for path in writable {
        const RULE_PATH_BENEATH: u32 = 1;
        let Ok(parent) = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path) else { continue };
        let allowed = if path.is_dir() { handled & !MAKE_DEVICE } else { on_files };
        let rule = PathBeneath { allowed, parent: parent.as_raw_fd() };
        // SAFETY: `rule` is a `landlock_path_beneath_attr`.
        check(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), RULE_PATH_BENEATH, &raw const rule, 0)
        })?;
    }
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}
