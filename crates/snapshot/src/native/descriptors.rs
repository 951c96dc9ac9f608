//! Makes the descriptors that a program passes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use ipcsnap_sys::{Pid, procfs};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::alteration::alterable;
use crate::program::Descriptor;

#[derive(Default)]
pub(super) struct Descriptors {
    /// Those that the receiver has handed out.
    pub received: Vec<OwnedFd>,
    /// The writable files that were made to be passed.
    pub passed: Vec<File>,
    /// The other ends of the pipes and sockets that were passed.
    kept: Vec<OwnedFd>,
}

impl Descriptors {
    pub fn make(&mut self, descriptor: Descriptor) -> io::Result<OwnedFd> {
        let made = self.open(descriptor)?;
        let is_file = matches!(descriptor, Descriptor::Memfd { .. } | Descriptor::File { .. });
        self.passed.extend(is_file.then(|| alterable(&made)).flatten());
        Ok(made)
    }

    fn open(&mut self, descriptor: Descriptor) -> io::Result<OwnedFd> {
        Ok(match descriptor {
            Descriptor::Memfd { size, seals, content } => {
                let file = File::from(memfd_create("ipcsnap", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
                fill(&file, size, content)?;
                // A kernel refuses the whole set if one seal is too new for it, and none can follow `F_SEAL_SEAL`.
                for seal in (0..u32::BITS).rev().map(|bit| seals & 1 << bit).filter(|&seal| seal != 0) {
                    let _ = fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::from_bits_retain(seal as i32)));
                }
                file.into()
            }
            Descriptor::File { size, writable, content } => {
                // In memory if it can be, so that a handler cannot fill the disk.
                let file = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile())?;
                fill(&file, size, content)?;
                if writable { file } else { File::open(procfs::descriptor_path(Pid::this(), file.as_raw_fd()))? }.into()
            }
            Descriptor::PipeReader { content } => {
                let (reader, mut writer) = io::pipe()?;
                writer.write_all(content)?;
                reader.into()
            }
            Descriptor::PipeWriter => {
                let (reader, writer) = io::pipe()?;
                self.kept.push(reader.into());
                writer.into()
            }
            Descriptor::Socket { content } => {
                let (passed, mut kept) = UnixStream::pair()?;
                kept.write_all(content)?;
                self.kept.push(kept.into());
                passed.into()
            }
            Descriptor::EventFd => EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?.into(),
            Descriptor::Received { index } if !self.received.is_empty() => {
                self.received[index as usize % self.received.len()].try_clone()?
            }
            Descriptor::Null | Descriptor::Received { .. } => {
                File::options().read(true).write(true).open("/dev/null")?.into()
            }
        })
    }
}

fn fill(file: &File, size: u64, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(size.min(i64::MAX as u64))
}
