//! The sender changes memory that it shares with the receiver.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use ipcsnap_agent::abi::alteration::{Alteration, Change};
use nix::fcntl::{FcntlArg, fcntl};

use super::Replay;

/// A duplicate, if whoever holds the descriptor can change its file and no folder names that.
pub(super) fn alterable(descriptor: &OwnedFd) -> Option<File> {
    let file = File::from(descriptor.try_clone().ok()?);
    let (metadata, flags) = (file.metadata().ok()?, fcntl(&file, FcntlArg::F_GETFL).ok()?);
    (flags & libc::O_ACCMODE != libc::O_RDONLY && metadata.is_file() && metadata.nlink() == 0).then_some(file)
}

impl Replay {
    pub(super) fn alter(&mut self, alteration: Alteration) {
        self.alterations.add(alteration).into_iter().for_each(|due| self.apply_alteration(due));
    }

    pub(super) fn apply_alteration(&mut self, alteration: Alteration) {
        self.has_drained |= alteration.received && self.collect();
        let made = &self.sender.descriptors;
        let received: Vec<File> = made.received.iter().filter(|_| alteration.received).filter_map(alterable).collect();
        let Some(file) = alteration.choose(if alteration.received { &received } else { &made.passed }) else { return };
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        // A seal makes it fail.
        let _ = match alteration.change {
            Change::Resize { size } => file.set_len(size.min(i64::MAX as u64)),
            Change::Write { offset, width, .. } if offset.saturating_add(width.into()) > size => Ok(()),
            Change::Write { offset, value, width } => {
                file.write_all_at(&value.to_le_bytes()[..usize::from(width).min(8)], offset)
            }
        };
    }
}
