//! The sender changes memory that it shares with the receiver.

use super::World;
use super::fs::InodeId;
use super::open_file::{FileId, Object};
use crate::abi::alteration::{Alteration, Change};
use crate::linux::S_IFREG;
use alloc::vec::Vec;

impl World {
    /// The file's inode, if whoever holds the file can change it and no folder names it.
    pub(super) fn alterable(&self, file: FileId) -> Option<InodeId> {
        let Object::Inode { inode, .. } = self.files[file].object else { return None };
        let stat = self.fs.stat(inode);
        (self.files[file].is_writable() && stat.kind() == S_IFREG && stat.links == 0).then_some(inode)
    }

    pub(super) fn alter(&mut self, alteration: Alteration) {
        match self.watcher.alterations.add(alteration) {
            Some(due) => self.apply_alteration(due),
            None => self.watcher.is_on = true,
        }
    }

    pub(super) fn apply_alteration(&mut self, alteration: Alteration) {
        let memories: Vec<InodeId> = if alteration.received {
            self.collect_replies();
            self.player.received.iter().filter_map(|&file| self.alterable(file)).collect()
        } else {
            self.watcher.passed.clone()
        };
        let Some(&inode) = alteration.choose(&memories) else { return };
        // A seal makes it fail.
        let _ = self.share_with_mappings(inode, true).and_then(|()| match alteration.change {
            Change::Resize { size } => self.resize(inode, size.min(i64::MAX as u64)),
            Change::Write { offset, width, .. } if offset.saturating_add(width.into()) > self.fs.stat(inode).size => {
                Ok(())
            }
            Change::Write { offset, value, width } => {
                self.write_bytes(inode, offset, &value.to_le_bytes()[..usize::from(width).min(8)])
            }
        });
    }
}
