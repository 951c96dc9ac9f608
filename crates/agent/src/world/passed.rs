//! The descriptors that a program's messages carry.

use super::World;
use super::eventfd::EventFd;
use super::net::Settings;
use super::open_file::{FileId, Object};
use crate::abi::program::Descriptor;
use crate::linux::*;

impl World {
    pub(super) fn make_descriptor(&mut self, descriptor: Descriptor) -> Result<FileId> {
        match descriptor {
            Descriptor::Memfd { size, seals, content } => {
                self.make_file(b"memfd:ipcsnap", size, content, Some(seals & ((F_SEAL_EXEC << 1) - 1)), O_RDWR)
            }
            Descriptor::File { size, writable, content } => {
                self.make_file(b"ipcsnap", size, content, None, if writable { O_RDWR } else { O_RDONLY })
            }
            Descriptor::PipeReader { content } => {
                let pipe = self.create_pipe();
                if !content.is_empty() {
                    self.pipes[pipe].queue.push_bytes(content);
                }
                Ok(self.open_pipe_end(pipe, O_RDONLY))
            }
            Descriptor::PipeWriter => {
                let pipe = self.create_pipe();
                self.open_pipe_end(pipe, O_RDONLY);
                Ok(self.open_pipe_end(pipe, O_WRONLY))
            }
            Descriptor::Socket { content } => {
                let [passed, _kept] =
                    self.create_pair(Settings::new(AF_UNIX, SOCK_STREAM), 0, self.player.sender.credentials)?;
                if !content.is_empty() {
                    self.socket(passed)?.queue.push_bytes(content);
                }
                Ok(passed)
            }
            Descriptor::EventFd => {
                Ok(self.create_file(Object::EventFd(EventFd { count: 0, semaphore: false }), O_RDWR))
            }
            Descriptor::Received { index } if !self.player.received.is_empty() => {
                Ok(self.retain(self.player.received[index as usize % self.player.received.len()]))
            }
            Descriptor::Null | Descriptor::Received { .. } => {
                let device = self.player.sender.null_device.ok_or(errno::ENOENT)?;
                Ok(self.open_inode(device, O_RDWR))
            }
        }
    }

    fn make_file(&mut self, name: &[u8], size: u64, content: &[u8], seals: Option<u32>, flags: u32) -> Result<FileId> {
        let inode = self.create_unnamed(name, seals.and(Some(0)))?;
        self.write_bytes(inode, 0, content)?;
        self.resize(inode, size.min(i64::MAX as u64))?;
        let (made, sender) = (self.fs.inode(inode)?, self.player.sender.credentials);
        (made.seals, made.stat.uid, made.stat.gid) = (seals, sender.uid, sender.gid);
        let file = self.open_inode(inode, flags);
        self.watcher.passed.extend(self.alterable(file));
        Ok(file)
    }
}
