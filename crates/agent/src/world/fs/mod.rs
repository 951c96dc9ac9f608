//! Files and folders: the real ones, read through the host, under the changes that a run has made.

mod attributes;
mod content;
mod copy;
mod listing;
mod locks;
mod names;
mod open;
mod pages;
mod path;
mod regular;

pub use content::{Base, Content};
pub use locks::{Lock, Owner};
pub use names::NewInode;

use super::host::{Host, RealFile};
use super::open_file::FileId;
use crate::linux::{errno::*, *};
use alloc::{collections::BTreeMap, vec::Vec};

/// The device of files that have no folder, such as memfds.
const MEMORY_DEVICE: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InodeId {
    Real(RealFile),
    /// Made since the snapshot, under this inode number.
    New(u64),
    /// `/proc/self/fd/N` itself.
    DescriptorLink(u32),
    /// Where that link leads for a pipe, a socket or the like.
    Anonymous(FileId),
}

/// A name that a run has added to a folder, or removed from it.
#[derive(Clone, Copy)]
struct Change {
    inode: Option<InodeId>,
    /// Its place in the listing.
    order: u64,
}

enum Body {
    File(Content),
    Folder(BTreeMap<Vec<u8>, Change>),
    Link(Vec<u8>),
    Special,
}

pub struct Inode {
    pub stat: Stat,
    parent: InodeId,
    name: Vec<u8>,
    body: Body,
    /// `None` for a file that cannot have any.
    pub seals: Option<u32>,
}

pub struct FileSystem {
    host: &'static dyn Host,
    /// Every inode that is new or has changed.
    changed: BTreeMap<InodeId, Inode>,
    /// `/proc/self/fd`, whose entries come from the model's table.
    pub descriptor_folder: Option<InodeId>,
    pub locks: locks::Locks,
    /// Bytes written in this run, to know when the disk should seem full.
    written: u64,
    next_order: u64,
}

impl FileSystem {
    pub fn new(host: &'static dyn Host) -> Self {
        let (changed, locks) = (BTreeMap::new(), locks::Locks::default());
        Self { host, changed, descriptor_folder: None, locks, written: 0, next_order: 0 }
    }

    pub fn stat(&self, id: InodeId) -> Stat {
        match (self.changed.get(&id), id) {
            (Some(inode), _) => inode.stat,
            (None, InodeId::Real(real)) => self.host.stat(real),
            (None, InodeId::DescriptorLink(_)) => Stat { mode: S_IFLNK | 0o700, links: 1, size: 64, ..Stat::default() },
            (None, _) => Stat { mode: 0o666, links: 1, ..Stat::default() },
        }
    }

    /// The inode, to change it.
    pub fn inode(&mut self, id: InodeId) -> Result<&mut Inode> {
        if let (InodeId::Real(real), false) = (id, self.changed.contains_key(&id)) {
            let (stat, (parent, name)) = (self.host.stat(real), self.host.location(real));
            let body = match stat.kind() {
                S_IFREG => Body::File(Content::over(Base::Real { file: real, length: stat.size })),
                S_IFDIR => Body::Folder(BTreeMap::new()),
                S_IFLNK => Body::Link(self.host.link_target(real)?.to_vec()),
                _ => Body::Special,
            };
            self.changed
                .insert(id, Inode { stat, parent: InodeId::Real(parent), name: name.to_vec(), body, seals: None });
        }
        self.changed.get_mut(&id).ok_or(EPERM)
    }

    /// Its folder, and its name there.
    fn location(&self, id: InodeId) -> (InodeId, &[u8]) {
        match (self.changed.get(&id), id) {
            (Some(inode), _) => (inode.parent, &inode.name),
            (None, InodeId::Real(real)) => {
                let (parent, name) = self.host.location(real);
                (InodeId::Real(parent), name)
            }
            _ => (id, &[]),
        }
    }

    /// Tells file systems apart. Under an overlay only folders have a device that does.
    fn volume(&self, id: InodeId) -> u64 {
        let stat = self.stat(id);
        let speaks_for_itself = stat.is_directory() || stat.device == MEMORY_DEVICE;
        if speaks_for_itself { stat.device } else { self.stat(self.location(id).0).device }
    }

    fn changes(&self, folder: InodeId) -> Option<&BTreeMap<Vec<u8>, Change>> {
        if let Body::Folder(changes) = &self.changed.get(&folder)?.body { Some(changes) } else { None }
    }

    fn child(&self, folder: InodeId, name: &[u8]) -> Result<InodeId> {
        match (self.changes(folder).and_then(|changes| changes.get(name)), folder) {
            (Some(change), _) => change.inode.ok_or(ENOENT),
            (None, InodeId::Real(real)) => self.host.lookup(real, name).map(InodeId::Real),
            _ => Err(ENOENT),
        }
    }

    fn set_child(&mut self, folder: InodeId, name: &[u8], inode: Option<InodeId>, now: u64) -> Result<()> {
        self.next_order += 1;
        let (order, folder) = (self.next_order, self.inode(folder)?);
        let Body::Folder(changes) = &mut folder.body else { return Err(ENOTDIR) };
        changes.insert(name.to_vec(), Change { inode, order });
        folder.stat.times[1..].fill(now);
        Ok(())
    }
}
