//! The real files, as far as runs have looked at them.
//!
//! Nothing changes them after the snapshot, so each answer is kept: a second run makes no system
//! call for it, and sees the same even in `/proc`.

use super::pair::{self, with_descriptor};
use super::sys::{self, Fd};
use crate::linux::{errno::*, *};
use crate::world::host::{RealEntry, RealFile};
use alloc::{collections::BTreeMap, collections::VecDeque, format, vec::Vec};

/// Mutated paths name files that do not exist without end, so only this many misses are kept.
const MOST_MISSES: usize = 1 << 14;
const LARGEST_KEPT: u64 = 1 << 18;
const MOST_KEPT_BYTES: u64 = 1 << 25;
/// For the files of `/proc` and `/sys`, which do not say how long they are.
const LARGEST_UNSIZED: usize = 1 << 22;
const MOST_OPEN: usize = 256;

#[derive(Default)]
struct Node {
    parent: u32,
    name: &'static [u8],
    /// From the receiver's root, or else from the folder in `/proc` of the process that has `holder` open.
    path: Vec<u8>,
    /// For a file that no other path leads to.
    holder: Option<i32>,
    stat: Stat,
    children: BTreeMap<Vec<u8>, Result<RealFile>>,
    link: Option<Result<&'static [u8]>>,
    entries: Option<Result<&'static [RealEntry]>>,
    file_system: Option<Result<[u64; 15]>>,
    /// `Ok(None)` for a file that is read in place.
    bytes: Option<Result<Option<Vec<u8>>>>,
    /// These are tagged descriptors.
    reader: Option<i32>,
    writer: Option<i32>,
}

impl Node {
    /// A folder and a path from it, for this process.
    fn place(&self, path: &[u8]) -> (i32, Vec<u8>) {
        match self.holder {
            Some(fd) => (pair::untag(fd).0, path.to_vec()),
            // The sender may have another root.
            None if pair::is_sender() => (pair::receivers_folder(), [b"root", path].concat()),
            None => (AT_FDCWD, path.to_vec()),
        }
    }

    fn open(&self, flags: u32) -> Result<Fd> {
        let (folder, path) = self.place(&self.path);
        sys::open(folder, &path, flags)
    }
}

pub struct RealFiles {
    nodes: Vec<Node>,
    diversions: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Readers that may be closed, the oldest first: the receiver's and the sender's.
    open: [VecDeque<(RealFile, Fd)>; 2],
    /// The files that have several names, by device and inode.
    linked: BTreeMap<(u64, u64), RealFile>,
    misses: usize,
    kept_bytes: u64,
}

impl RealFiles {
    pub fn new(diversions: &[[Vec<u8>; 2]]) -> Result<Self> {
        let root = Node { path: b"/".to_vec(), stat: sys::stat(AT_FDCWD, b"/")?, ..Node::default() };
        let diversions = diversions.iter().cloned().map(|[path, replacement]| (path, replacement)).collect();
        Ok(Self {
            nodes: alloc::vec![root],
            diversions,
            open: Default::default(),
            linked: BTreeMap::new(),
            misses: 0,
            kept_bytes: 0,
        })
    }

    fn node(&mut self, file: RealFile) -> &mut Node {
        &mut self.nodes[file.0 as usize]
    }

    fn add(&mut self, parent: RealFile, name: &[u8], path: Vec<u8>, holder: Option<i32>, stat: Stat) -> RealFile {
        let next = RealFile(self.nodes.len() as u32);
        let has_twins = stat.links > 1 && !stat.is_directory();
        let file = if has_twins { *self.linked.entry((stat.device, stat.inode)).or_insert(next) } else { next };
        if file != next {
            return file;
        }
        self.nodes.push(Node { parent: parent.0, name: name.to_vec().leak(), path, holder, stat, ..Node::default() });
        file
    }

    /// The file that the target holds as `fd`, which `/proc` calls `path`.
    pub fn adopt(&mut self, fd: i32, path: &[u8], stat: Stat, flags: u32) -> RealFile {
        let same = |node: &Node| (node.stat.device, node.stat.inode) == (stat.device, stat.inode);
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let by_path = names.try_fold(RealFile::ROOT, |folder, name| self.lookup(folder, name)).ok();
        let known = by_path
            .filter(|&file| same(self.node(file)))
            .or_else(|| Some(RealFile(self.nodes.iter().position(same)? as u32)));
        let file = known.unwrap_or_else(|| {
            let name = path.strip_suffix(b" (deleted)").unwrap_or(path);
            self.add(
                RealFile::ROOT,
                name.strip_prefix(b"/").unwrap_or(name),
                format!("fd/{fd}").into_bytes(),
                Some(pair::tag(fd)),
                stat,
            )
        });
        // It may have been opened with rights that the process has given up since.
        let (node, mode) = (self.node(file), flags & (O_ACCMODE | O_PATH | O_DIRECT));
        node.reader = node.reader.or(matches!(mode, O_RDONLY | O_RDWR).then_some(pair::tag(fd)));
        node.writer = node.writer.or((mode == O_RDWR && flags & O_APPEND == 0).then_some(pair::tag(fd)));
        file
    }

    pub fn lookup(&mut self, folder: RealFile, name: &[u8]) -> Result<RealFile> {
        if let Some(known) = self.node(folder).children.get(name) {
            return *known;
        }
        let above = &self.nodes[folder.0 as usize];
        let path = [above.path.strip_suffix(b"/").unwrap_or(&above.path), b"/", name].concat();
        let (holder, path) = (above.holder, self.diversions.get(&path).cloned().unwrap_or(path));
        let (start, from_there) = above.place(&path);
        let found = sys::stat(start, &from_there).map(|stat| self.add(folder, name, path, holder, stat));
        self.misses += usize::from(found.is_err());
        // What one process may not see, the other may.
        if found.is_ok() || found == Err(ENOENT) && self.misses <= MOST_MISSES {
            self.node(folder).children.insert(name.to_vec(), found);
        }
        found
    }

    pub fn stat(&mut self, file: RealFile) -> Stat {
        self.node(file).stat
    }

    pub fn location(&mut self, file: RealFile) -> (RealFile, &'static [u8]) {
        (RealFile(self.node(file).parent), self.node(file).name)
    }

    pub fn link_target(&mut self, file: RealFile) -> Result<&'static [u8]> {
        let node = self.node(file);
        if node.stat.kind() != S_IFLNK {
            return Err(EINVAL);
        }
        let read = || {
            let (folder, path) = node.place(&node.path);
            Ok(&*sys::read_link(folder, &path)?.leak())
        };
        let target = node.link.unwrap_or_else(read);
        *node.link.insert(target)
    }

    pub fn entries(&mut self, file: RealFile) -> Result<&'static [RealEntry]> {
        let node = self.node(file);
        let entries = node.entries.unwrap_or_else(|| Ok(sys::list(node.open(O_DIRECTORY)?.0)?.leak()));
        *node.entries.insert(entries)
    }

    pub fn file_system(&mut self, file: RealFile) -> Result<[u64; 15]> {
        let node = self.node(file);
        *node
            .file_system
            .get_or_insert_with(|| sys::file_system(if node.path.starts_with(b"/") { &node.path } else { b"/" }))
    }

    pub fn descriptor(&mut self, file: RealFile, writable: bool) -> Result<i32> {
        let node = self.node(file);
        if let Some(fd) = if writable { node.writer } else { node.reader } {
            return Ok(fd);
        }
        let fd = node.open(if writable { O_RDWR } else { O_RDONLY })?;
        let tagged = pair::tag(fd.0);
        if writable {
            node.writer = Some(tagged);
            core::mem::forget(fd);
        } else {
            node.reader = Some(tagged);
            let open = &mut self.open[usize::from(pair::is_sender())];
            open.push_back((file, fd));
            if open.len() > MOST_OPEN
                && let Some((oldest, _)) = open.pop_front()
            {
                self.node(oldest).reader = None;
            }
        }
        Ok(tagged)
    }

    fn load(&mut self, file: RealFile) -> Result<Option<Vec<u8>>> {
        let (fd, stat) = (self.descriptor(file, false)?, self.stat(file));
        let is_made_up = stat.blocks == 0 && [0, PAGE].contains(&stat.size);
        if !is_made_up && (stat.size > LARGEST_KEPT || self.kept_bytes > MOST_KEPT_BYTES) {
            return Ok(None);
        }
        let bytes = with_descriptor(fd, |fd| {
            // Only the model's offset matters now.
            let _ = sys::call!(LSEEK, fd, 0, SEEK_SET);
            sys::drain(fd, LARGEST_UNSIZED)
        })?;
        self.kept_bytes += bytes.len() as u64;
        Ok(Some(bytes))
    }

    fn bytes(&mut self, file: RealFile) -> Result<Option<&[u8]>> {
        if self.node(file).bytes.is_none() {
            self.node(file).bytes = Some(self.load(file));
        }
        self.node(file)
            .bytes
            .as_ref()
            .map_or(Ok(None), |bytes| bytes.as_ref().map(Option::as_deref).map_err(|error| *error))
    }

    pub fn length(&mut self, file: RealFile) -> Result<u64> {
        let size = self.stat(file).size;
        Ok(self.bytes(file)?.map_or(size, |bytes| bytes.len() as u64))
    }

    pub fn read(&mut self, file: RealFile, offset: u64, into: &mut [u8]) -> Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        let Some(bytes) = self.bytes(file)? else {
            return with_descriptor(self.descriptor(file, false)?, |fd| sys::read_at(fd, offset, into));
        };
        let bytes = bytes.get(offset as usize..).unwrap_or_default();
        let count = bytes.len().min(into.len());
        into[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }
}
