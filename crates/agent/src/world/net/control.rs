//! Control messages: descriptors and credentials.

use super::super::World;
use super::super::open_file::FileId;
use super::super::queue::Extras;
use super::super::user::{u32_at, u64_at};
use super::options::ucred;
use crate::abi::program::MAX_DESCRIPTORS;
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

const HEADER: usize = 16;
/// The default of `net.core.optmem_max`.
const LONGEST: u64 = 131_072;

/// The control messages for one `recvmsg`.
pub struct Control {
    pub bytes: Vec<u8>,
    pub room: usize,
    pub truncated: bool,
}

impl Control {
    fn payload_room(&self) -> usize {
        (self.room - self.bytes.len()).saturating_sub(HEADER)
    }

    fn add(&mut self, kind: u32, payload: &[u8]) {
        let kept = payload.len().min(self.payload_room());
        self.truncated |= kept < payload.len();
        if self.room - self.bytes.len() >= HEADER {
            self.bytes.extend_from_slice(&((HEADER + kept) as u64).to_le_bytes());
            self.bytes.extend_from_slice([SOL_SOCKET, kind].map(u32::to_le_bytes).as_flattened());
            self.bytes.extend_from_slice(&payload[..kept]);
            self.bytes.resize(self.bytes.len().next_multiple_of(8).min(self.room), 0);
        }
    }

    pub fn add_credentials(&mut self, credentials: Credentials) {
        self.add(SCM_CREDENTIALS, &ucred(credentials));
    }
}

impl World {
    /// The files that it names are not retained yet.
    pub(super) fn read_control(&mut self, at: u64, length: u64) -> Result<Extras> {
        let mut extras = Extras::default();
        if length > LONGEST {
            return Err(EINVAL);
        }
        let bytes = self.user.bytes(at, length as usize)?;
        let mut rest = &bytes[..];
        while rest.len() >= HEADER {
            let size = u64_at(rest, 0) as usize;
            let payload = rest.get(HEADER..size).ok_or(EINVAL)?;
            match (u32_at(rest, 8), u32_at(rest, 12)) {
                (SOL_SOCKET, SCM_RIGHTS) if extras.files.len() + payload.len() / 4 <= MAX_DESCRIPTORS => {
                    for fd in payload.as_chunks().0 {
                        extras.files.push(self.entry(u32::from_le_bytes(*fd).into())?.file);
                    }
                }
                (SOL_SOCKET, SCM_CREDENTIALS) if payload.len() == 12 => {
                    let [pid, uid, gid] = [0, 4, 8].map(|offset| u32_at(payload, offset));
                    extras.credentials = Some(Credentials { pid, uid, gid });
                }
                (SOL_SOCKET, _) => return Err(EINVAL),
                _ => {}
            }
            rest = rest.get(size.next_multiple_of(8)..).unwrap_or_default();
        }
        Ok(extras)
    }

    /// Installs as many of the files as there is room for, and closes the rest.
    pub(super) fn add_files(&mut self, control: &mut Control, files: Vec<FileId>, flags: u32) {
        let mut numbers = Vec::new();
        for file in files {
            if numbers.len() + 4 > control.payload_room() {
                control.truncated = true;
                self.release(file);
            } else if let Ok(fd) = self.install(file, if flags & MSG_CMSG_CLOEXEC != 0 { O_CLOEXEC } else { 0 }) {
                numbers.extend_from_slice(&(fd as u32).to_le_bytes());
            } else {
                control.truncated = true;
            }
        }
        if !numbers.is_empty() {
            control.add(SCM_RIGHTS, &numbers);
        }
    }
}
