//! Reading a large file without copying it.

use std::fs::File;
use std::io;
use std::path::Path;

pub use memmap2::Mmap as MappedFile;

/// Maps a program or library, read-only.
pub fn map_file(path: &Path) -> io::Result<MappedFile> {
    // Opening a device or a FIFO may block or act.
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    let file = File::open(path)?;
    // SAFETY: the bytes must not change while mapped. These are files that a process is executing:
    // the kernel denies writes to a running program, and linkers and installers replace a library
    // by a new inode, since rewriting it in place would break that process too.
    unsafe { MappedFile::map(&file) }
}
