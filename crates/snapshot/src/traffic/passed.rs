//! Describes a descriptor that is being passed, so that its like can be made again.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use ipcsnap_sys::{Pid, procfs};
use nix::fcntl::{FcntlArg, fcntl};

use super::{Object, examine};
use crate::PassedDescriptor;

/// No more of a file's content is recorded; its size is.
const MAX_CONTENT: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Passed {
    pub descriptor: PassedDescriptor,
    /// `None` for kinds whose members all share an inode.
    pub object: Option<Object>,
}

/// `queued` gives what has been written towards a socket or pipe.
pub(super) fn describe(tid: Pid, fd: RawFd, queued: impl Fn(Object) -> Vec<u8>) -> io::Result<Passed> {
    let (metadata, link) = (examine(tid, fd)?, procfs::descriptor_path(tid, fd));
    let (object, kind, name) = (Object::from(&metadata), metadata.file_type(), link.read_link()?);
    let mode = procfs::Fields::descriptor(tid, fd)?.flags().unwrap_or_default() & libc::O_ACCMODE;
    let descriptor = if kind.is_socket() {
        PassedDescriptor::Socket { content: queued(object) }
    } else if kind.is_fifo() && mode == libc::O_WRONLY {
        PassedDescriptor::PipeWriter
    } else if kind.is_fifo() {
        PassedDescriptor::PipeReader { content: queued(object) }
    } else if name == Path::new("anon_inode:[eventfd]") {
        return Ok(Passed { descriptor: PassedDescriptor::EventFd, object: None });
    } else if kind.is_file() && name.is_absolute() {
        let (size, file) = (metadata.len(), File::open(&link).ok());
        let content = file.as_ref().filter(|_| size > 0).map(content).unwrap_or_default();
        if name.to_string_lossy().starts_with("/memfd:") {
            let seals = file.and_then(|file| fcntl(file, FcntlArg::F_GET_SEALS).ok()).unwrap_or_default();
            PassedDescriptor::Memfd { size, seals: seals as u32, content }
        } else {
            PassedDescriptor::File { size, writable: mode != libc::O_RDONLY, content }
        }
    } else {
        return Ok(Passed { descriptor: PassedDescriptor::Null, object: None });
    };
    Ok(Passed { descriptor, object: Some(object) })
}

/// Without the zeros at its end, which the size brings back.
fn content(file: &File) -> Vec<u8> {
    let mut content = Vec::new();
    let _ = file.take(MAX_CONTENT).read_to_end(&mut content);
    content.truncate(content.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    content
}
