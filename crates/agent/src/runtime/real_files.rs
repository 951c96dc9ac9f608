//! The real files, as far as runs have looked at them.
//!
//! Nothing changes them after the snapshot, so each answer is kept: a second run makes no system
//! call for it, and sees the same even in `/proc`.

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
    /// Relative to the process's folder in `/proc`, for a file that no other path leads to.
    path: Vec<u8>,
    stat: Stat,
    children: BTreeMap<Vec<u8>, Result<RealFile>>,
    link: Option<Result<&'static [u8]>>,
    entries: Option<Result<&'static [RealEntry]>>,
    file_system: Option<Result<[u64; 15]>>,
    /// `Ok(None)` for a file that is read in place.
    bytes: Option<Result<Option<Vec<u8>>>>,
    reader: Option<i32>,
    writer: Option<i32>,
}

pub struct RealFiles {
    proc_folder: i32,
    nodes: Vec<Node>,
    /// Readers that may be closed, the oldest first.
    open: VecDeque<(RealFile, Fd)>,
    misses: usize,
    kept_bytes: u64,
}

impl RealFiles {
    pub fn new(proc_folder: i32) -> Result<Self> {
        let root = Node { path: b"/".to_vec(), stat: sys::stat(AT_FDCWD, b"/")?, ..Node::default() };
        Ok(Self { proc_folder, nodes: alloc::vec![root], open: VecDeque::new(), misses: 0, kept_bytes: 0 })
    }

    fn node(&mut self, file: RealFile) -> &mut Node {
        &mut self.nodes[file.0 as usize]
    }

    fn add(&mut self, parent: RealFile, name: &[u8], path: Vec<u8>, stat: Stat) -> RealFile {
        self.nodes.push(Node { parent: parent.0, name: name.to_vec().leak(), path, stat, ..Node::default() });
        RealFile(self.nodes.len() as u32 - 1)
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
            self.add(RealFile::ROOT, name.strip_prefix(b"/").unwrap_or(name), format!("fd/{fd}").into_bytes(), stat)
        });
        // It may have been opened with rights that the process has given up since.
        let (node, mode) = (self.node(file), flags & (O_ACCMODE | O_PATH | O_DIRECT));
        node.reader = node.reader.or(matches!(mode, O_RDONLY | O_RDWR).then_some(fd));
        node.writer = node.writer.or((mode == O_RDWR && flags & O_APPEND == 0).then_some(fd));
        file
    }

    pub fn lookup(&mut self, folder: RealFile, name: &[u8]) -> Result<RealFile> {
        if let Some(known) = self.node(folder).children.get(name) {
            return *known;
        }
        let above = &self.node(folder).path;
        let path = [above.strip_suffix(b"/").unwrap_or(above), b"/", name].concat();
        let found = sys::stat(self.proc_folder, &path).map(|stat| self.add(folder, name, path, stat));
        self.misses += usize::from(found.is_err());
        if found.is_ok() || self.misses <= MOST_MISSES {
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
        let (folder, node) = (self.proc_folder, self.node(file));
        if node.stat.kind() != S_IFLNK {
            return Err(EINVAL);
        }
        *node.link.get_or_insert_with(|| Ok(sys::read_link(folder, &node.path)?.leak()))
    }

    pub fn entries(&mut self, file: RealFile) -> Result<&'static [RealEntry]> {
        let (folder, node) = (self.proc_folder, self.node(file));
        *node.entries.get_or_insert_with(|| Ok(sys::list(sys::open(folder, &node.path, O_DIRECTORY)?.0)?.leak()))
    }

    pub fn file_system(&mut self, file: RealFile) -> Result<[u64; 15]> {
        let node = self.node(file);
        *node
            .file_system
            .get_or_insert_with(|| sys::file_system(if node.path.starts_with(b"/") { &node.path } else { b"/" }))
    }

    pub fn descriptor(&mut self, file: RealFile, writable: bool) -> Result<i32> {
        let (folder, node) = (self.proc_folder, self.node(file));
        if let Some(fd) = if writable { node.writer } else { node.reader } {
            return Ok(fd);
        }
        let fd = sys::open(folder, &node.path, if writable { O_RDWR } else { O_RDONLY })?;
        let number = fd.0;
        if writable {
            node.writer = Some(core::mem::ManuallyDrop::new(fd).0);
        } else {
            node.reader = Some(number);
            self.open.push_back((file, fd));
            if self.open.len() > MOST_OPEN
                && let Some((oldest, _)) = self.open.pop_front()
            {
                self.node(oldest).reader = None;
            }
        }
        Ok(number)
    }

    fn load(&mut self, file: RealFile) -> Result<Option<Vec<u8>>> {
        let (fd, stat) = (self.descriptor(file, false)?, self.stat(file));
        let is_made_up = stat.blocks == 0 && [0, PAGE].contains(&stat.size);
        if !is_made_up && (stat.size > LARGEST_KEPT || self.kept_bytes > MOST_KEPT_BYTES) {
            return Ok(None);
        }
        // Only the model's offset matters now.
        let _ = sys::call!(LSEEK, fd, 0, SEEK_SET);
        let bytes = sys::drain(fd, LARGEST_UNSIZED)?;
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
        let Some(bytes) = self.bytes(file)? else { return sys::read_at(self.descriptor(file, false)?, offset, into) };
        let bytes = bytes.get(offset as usize..).unwrap_or_default();
        let count = bytes.len().min(into.len());
        into[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }
}
