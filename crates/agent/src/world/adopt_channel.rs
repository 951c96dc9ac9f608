//! Gives the player its ends of the channel.

use super::World;
use super::adopt::{Adopted, Member};
use super::inventory::ObjectState;
use super::live::{RECEIVER, SENDER};
use super::net::{Link, Settings};
use super::open_file::{FileId, Object};
use super::player::Connection;
use crate::abi::setup::Ends;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

impl World {
    pub(super) fn adopt_channel(&mut self, members: &[Member], adopted: &Adopted) -> Result<()> {
        let Member { setup, inventory } = members[RECEIVER];
        let channel = &setup.channel;
        let connection = self.face(setup.ends, RECEIVER, adopted, &channel.sender_address)?;
        self.player.connections.push(connection);
        // What is queued there was written before the boundary, and is part of the greeting already.
        self.collect_replies();
        if let Some(sender) = members.get(SENDER) {
            let ends = self.face(sender.setup.ends, SENDER, adopted, &[])?;
            self.live.iter_mut().for_each(|live| live.ends = ends);
        }

        let socket_of = |inode| {
            inventory.files.iter().find_map(|file| match &file.object {
                ObjectState::Socket(socket) if Some(file.inode_number) == inode => Some(socket),
                _ => None,
            })
        };
        let listener = socket_of(channel.listener).map(|socket| &socket.settings);
        self.player.sender.listener =
            listener.and_then(|listener| self.name_for(&listener.address, listener.kind).ok());
        self.player.sender.peer_options =
            socket_of(setup.ends.reads).map_or(Vec::new(), |one| one.peer_options.clone());
        self.player.sender.credentials = channel.sender;
        self.player.sender.greeting.clone_from(&channel.greeting);
        Ok(())
    }

    /// Makes the ends that face a process's own.
    fn face(&mut self, ends: Ends, process: usize, adopted: &Adopted, address: &[u8]) -> Result<Connection> {
        let mut facing = |inode: u64, mode: u32| match (adopted.pipe(inode, process), adopted.socket(inode)) {
            (Some(id), _) => {
                let pipe = &mut self.pipes[id];
                (pipe.readers.frozen, pipe.writers.frozen) = (false, false);
                pipe.queue.reserve();
                Ok(self.open_pipe_end(id, mode))
            }
            (None, Some(socket)) => self.face_socket(socket, process, address),
            (None, None) => Err(ENOTCONN),
        };
        let (messages, replies) =
            (ends.reads.map(|inode| facing(inode, O_WRONLY)), ends.writes.map(|inode| facing(inode, O_RDONLY)));
        // The direction that the fuzzed messages take must be there; the other may have been closed.
        Ok(match process {
            RECEIVER => Connection { messages: messages.transpose()?, replies: replies.and_then(Result::ok) },
            _ => Connection { messages: messages.and_then(Result::ok), replies: replies.transpose()? },
        })
    }

    fn face_socket(&mut self, theirs: FileId, process: usize, address: &[u8]) -> Result<FileId> {
        let own = self.credentials();
        // The receiver may hold the sender's end as well, having never closed it after the fork.
        if let Some(peer) = self.socket(theirs)?.peer().or(self.find_socket_pointing_at(theirs)) {
            return Ok(self.retain(peer));
        }
        let claimed = self.player.sender.credentials;
        let socket = self.socket(theirs)?;
        socket.queue.reserve();
        // A sender that connected under a pretended uid is known by it.
        if process == RECEIVER && socket.peer_credentials.pid == claimed.pid {
            socket.peer_credentials = claimed;
        }
        let mut settings = Settings::new(socket.settings.family, socket.settings.kind);
        let is_connected = !matches!(socket.link, Link::None);
        if is_connected {
            settings.address.clone_from(&socket.peer_address);
        } else if !address.is_empty() {
            settings.address = address.to_vec();
        }
        let name = self.name_for(&settings.address, settings.kind).ok().filter(|_| settings.kind == SOCK_DGRAM);
        let ours = self.create_socket(settings, 0);
        self.socket(ours)?.queue.reserve();
        self.network.names.splice(..0, name.map(|name| (name, Some(ours))));
        self.point_at(ours, theirs, own)?;
        if is_connected {
            self.socket(theirs)?.link = Link::Peer(ours);
        }
        Ok(ours)
    }

    fn find_socket_pointing_at(&self, peer: FileId) -> Option<FileId> {
        let points_at_it = |object: &Object| matches!(object, Object::Socket(socket) if socket.peer() == Some(peer));
        self.files.iter().find(|(_, file)| points_at_it(&file.object)).map(|(id, _)| id)
    }
}
