//! Named blobs of bytes, under a quota.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::handles::Handles;
use crate::protocol::{Refusal, Reply, StorageRequest};

const MAX_NAME: usize = 64;
const MAX_BLOB: usize = 8 << 10;
const QUOTA: usize = 32 << 10;

struct Blob {
    name: String,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Storage {
    blobs: Handles<Blob>,
    charged: usize,
}

impl Storage {
    pub fn handle(&mut self, request: StorageRequest, file: Option<File>) -> Result<Reply, Refusal> {
        match request {
            StorageRequest::Create { name } => {
                if !is_plain_name(&name) {
                    return Err(Refusal::BadName);
                }
                if self.blobs.any(|blob| blob.name == name) {
                    return Err(Refusal::InUse);
                }
                self.blobs.insert(Blob { name, bytes: Vec::new() }).map(Reply::Created)
            }
            StorageRequest::Write { blob, offset, data } => {
                self.blobs.get_mut(blob)?.write(offset as usize, &data, &mut self.charged)
            }
            StorageRequest::Read { blob, offset, length } => {
                let rest = self.blobs.get(blob)?.bytes.get(offset as usize..).ok_or(Refusal::OutOfBounds)?;
                Ok(Reply::Data(rest[..rest.len().min(length as usize)].to_vec()))
            }
            StorageRequest::Import { blob, length } => {
                let blob = self.blobs.get_mut(blob)?;
                blob.write(blob.bytes.len(), &read_start(file, length as usize)?, &mut self.charged)
            }
            StorageRequest::Delete { blob } => {
                let blob = self.blobs.remove(blob)?;
                self.refund(blob.bytes.len());
                Ok(Reply::Done)
            }
        }
    }

    #[inline(never)]
    fn refund(&mut self, bytes: usize) {
        // With its books wrong the broker can no longer hold the child to its quota.
        if bytes > self.charged {
            std::process::abort();
        }
        self.charged -= bytes;
    }
}

impl Blob {
    fn write(&mut self, offset: usize, data: &[u8], charged: &mut usize) -> Result<Reply, Refusal> {
        let end = offset + data.len();
        if end > MAX_BLOB {
            return Err(Refusal::OutOfBounds);
        }
        if end > self.bytes.len() {
            // Planted bug 2: a hole between the old end and `offset` is not charged, but is refunded.
            let growth = end - self.bytes.len().max(offset);
            if *charged + growth > QUOTA {
                return Err(Refusal::OverQuota);
            }
            *charged += growth;
            self.bytes.resize(end, 0);
        }
        self.bytes[offset..end].copy_from_slice(data);
        Ok(Reply::Done)
    }
}

pub fn is_plain_name(name: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Reading at an offset fails on a pipe or socket, so the child cannot make this wait.
fn read_start(file: Option<File>, length: usize) -> Result<Vec<u8>, Refusal> {
    if length > MAX_BLOB {
        return Err(Refusal::OutOfBounds);
    }
    let mut data = vec![0; length];
    file.and_then(|file| file.read_exact_at(&mut data, 0).ok()).ok_or(Refusal::BadDescriptor)?;
    Ok(data)
}
