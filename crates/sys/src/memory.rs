//! Another process's memory.

use std::fs::OpenOptions;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use crate::{PAGE_SIZE, Pid, procfs};

/// The address space of a thread. Access follows the pages' protection, as the kernel's own does.
#[derive(Clone, Copy, Debug)]
pub struct Memory(pub Pid);

impl Memory {
    pub fn read(self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        whole(process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &remote)?, buffer.len())
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        whole(process_vm_writev(self.0, &[IoSlice::new(bytes)], &remote)?, bytes.len())
    }

    /// Writes even to a private page that is not writable, such as code.
    pub fn patch(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        OpenOptions::new().write(true).open(procfs::path(self.0, "mem"))?.write_all_at(bytes, address)
    }

    pub fn bytes(self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn words<const N: usize>(self, address: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub fn word(self, address: u64) -> io::Result<u64> {
        self.words(address).map(|[word]| word)
    }

    pub fn write_words<const N: usize>(self, address: u64, words: [u64; N]) -> io::Result<()> {
        self.write(address, words.map(u64::to_ne_bytes).as_flattened())
    }

    /// A string of at most `PATH_MAX` bytes, without its NUL.
    pub fn string(self, address: u64) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let next = address.wrapping_add(text.len() as u64);
            text.extend(self.bytes(next, (PAGE_SIZE - next % PAGE_SIZE) as usize)?);
            if let Some(length) = text.iter().position(|&byte| byte == 0) {
                text.truncate(length);
                return Ok(text);
            }
        }
        Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
    }
}

fn whole(moved: usize, wanted: usize) -> io::Result<()> {
    if moved == wanted { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
}
