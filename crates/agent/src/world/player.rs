//! Plays a program in the sender's place, and decides when the receiver is done with a step.

use super::World;
use super::eventfd::EventFd;
use super::net::{Settings, StoredOption};
use super::open_file::{FileId, Object, READABLE, WRITABLE};
use super::queue::{Extras, Queue};
use super::scheduler::Wait;
use crate::abi::program::{Closing, Descriptor, Op, Reader, Send};
use crate::abi::ring::{End, Gap};
use crate::abi::setup::Credentials;
use crate::linux::*;
use alloc::{boxed::Box, vec::Vec};

/// Replies past this many bytes in one run are dropped.
const MOST_REPLY_BYTES: usize = 1 << 24;

/// How often, and how far, time may jump for one purpose.
#[derive(Clone, Copy, Default)]
struct Patience {
    jumps: u32,
    until: u64,
}

impl Patience {
    fn allows(&mut self, deadline: u64) -> bool {
        let allowed = self.jumps > 0 && deadline <= self.until;
        self.jumps -= u32::from(allowed);
        allowed
    }
}

/// What a run has shown so far.
#[derive(Default)]
pub struct Record {
    /// Every reply but reply 0, one after another.
    pub replies: Vec<u8>,
    /// Where each begins.
    pub reply_starts: Vec<u32>,
    pub output: Vec<u8>,
    pub messages_read: u32,
    pub calls: u64,
    pub bytes_moved: u64,
    pub preempted: bool,
}

/// The sender's ends. For a socket they are the same file, with a reference for each.
#[derive(Clone, Copy)]
pub struct Connection {
    pub messages: Option<FileId>,
    pub replies: Option<FileId>,
}

/// The sender, as the receiver can tell it.
#[derive(Default)]
pub struct Sender {
    pub credentials: Credentials,
    /// Where the listener that accepted the channel is bound.
    pub listener: Option<super::net::Name>,
    /// What `getsockopt` says of it, on a socket that it connects to.
    pub peer_options: Vec<StoredOption>,
    pub greeting: Vec<u8>,
    pub null_device: Option<super::fs::InodeId>,
}

#[derive(Default)]
pub struct Player {
    pub connections: Vec<Connection>,
    /// The descriptors that the receiver has handed out.
    received: Vec<FileId>,
    step: u32,
    is_killed: bool,
    /// For sleeps that a handler begins, for a receiver that has yet to read, and for an `Advance`.
    sleeps: Patience,
    unread: Patience,
    advance: Option<Patience>,
    pub sender: Box<Sender>,
}

impl Player {
    pub fn has_started(&self) -> bool {
        self.step > 0
    }

    pub fn sleep(&self) -> Wait {
        Wait::Sleep { step: self.step }
    }

    /// The sender's credentials, if the socket is one of its own.
    pub fn credentials_of(&self, socket: FileId) -> Option<Credentials> {
        self.connections.iter().any(|connection| connection.messages == Some(socket)).then_some(self.sender.credentials)
    }
}

impl World {
    /// No thread can run: lets time pass or plays the next steps. Returns the run's end once there is one.
    #[inline]
    pub fn advance_run(&mut self, program: &mut Reader) -> Option<End> {
        let has_drained = self.collect_replies();
        if self.end.is_some() {
            return self.end;
        }
        if has_drained && !self.process().ready.is_empty() || self.let_time_pass() {
            return None;
        }
        if self.active != 0 {
            self.host.note(Gap::WaitingChild);
            self.leave_child();
            return None;
        }
        // A receiver that is back to waiting has survived whatever it caught.
        self.process().fault = None;
        loop {
            let Some(op) = program.next() else {
                return Some(if self.has_hung_up() { End::HungUp } else { End::Idle });
            };
            if self.play(op) || program.0.is_empty() {
                return None;
            }
        }
    }

    /// Returns whether the receiver runs before the next step.
    fn play(&mut self, op: Op) -> bool {
        let now = self.clock.now;
        self.player.step += 1;
        self.player.sleeps = Patience { jumps: 8, until: now.saturating_add(60 * SECOND) };
        self.player.unread = Patience { jumps: 16, until: now.saturating_add(SECOND) };
        match op {
            Op::Connect => {
                let socket = self.connect_again();
                let replies = socket.map(|socket| self.retain(socket));
                self.player.connections.push(Connection { messages: socket, replies });
            }
            Op::Send(send) => {
                self.send_message(&send);
                self.record.reply_starts.push(self.record.replies.len() as u32);
                return send.wait;
            }
            Op::Shutdown { connection, closing } => self.hang_up(connection.into(), closing),
            Op::Advance { nanoseconds } => {
                let until = now.saturating_add(nanoseconds).min(i64::MAX as u64 / 2);
                self.player.advance = Some(Patience { jumps: 512, until });
            }
        }
        true
    }

    /// Returns whether it did.
    fn let_time_pass(&mut self) -> bool {
        let next = if !self.clock.has_reminder() {
            None
        } else if let Some(end) = self.end_of_new_sleep().filter(|&end| self.player.sleeps.allows(end)) {
            Some(end)
        } else if self.active != 0 {
            None
        } else if self.player.advance.is_some() {
            self.find_next_deadline().filter(|&next| self.player.advance.as_mut().is_some_and(|left| left.allows(next)))
        } else if self.has_unread_input() {
            self.find_next_deadline().filter(|&next| self.player.unread.allows(next))
        } else {
            None
        };
        let next = next.or_else(|| self.player.advance.take_if(|_| self.active == 0).map(|advance| advance.until));
        next.map(|time| self.skip_to(time)).is_some()
    }

    /// The queue that a write to one of the sender's ends would go to.
    fn outlet(&mut self, file: FileId) -> Option<&mut Queue> {
        match &self.files[file].object {
            Object::Socket(socket) if !socket.writes_closed => Some(&mut self.socket(socket.peer()?).ok()?.queue),
            &Object::Pipe(pipe) if self.pipes[pipe].has_reader() => Some(&mut self.pipes[pipe].queue),
            _ => None,
        }
    }

    fn has_unread_input(&mut self) -> bool {
        (0..self.player.connections.len()).any(|index| {
            let messages = self.player.connections[index].messages;
            messages.and_then(|file| self.outlet(file)).is_some_and(|queue| !queue.is_empty())
        })
    }

    fn has_hung_up(&self) -> bool {
        let Connection { messages, replies } = self.player.connections[0];
        self.player.is_killed
            || messages.is_some_and(|file| self.readiness(file) & (POLLERR | POLLHUP) != 0)
            || replies.is_some_and(|file| self.readiness(file) & (POLLRDHUP | POLLHUP) != 0)
    }

    /// Reads all that the receiver has written, and says whether there was any.
    pub(super) fn collect_replies(&mut self) -> bool {
        let mut found = false;
        for index in 0..self.player.connections.len() {
            let Some(file) = self.player.connections[index].replies else { continue };
            let (peer, queue, pipe) = match &mut self.files[file].object {
                Object::Socket(socket) => (socket.peer(), &mut socket.queue, None),
                &mut Object::Pipe(pipe) => (None, &mut self.pipes[pipe].queue, Some(pipe)),
                _ => continue,
            };
            if queue.is_empty() {
                continue;
            }
            found = true;
            let log = if self.record.reply_starts.is_empty() {
                &mut self.player.sender.greeting
            } else {
                &mut self.record.replies
            };
            log.extend_from_slice(&queue.bytes()[..queue.len().min(MOST_REPLY_BYTES.saturating_sub(log.len()))]);
            self.player.received.append(&mut queue.clear());
            peer.into_iter().for_each(|peer| self.notify(peer, WRITABLE));
            pipe.into_iter().for_each(|pipe| self.notify_writers(pipe, WRITABLE));
        }
        found
    }

    fn send_message(&mut self, send: &Send) {
        let Some(file) = self.player.connections.get(usize::from(send.connection)).and_then(|one| one.messages) else {
            return;
        };
        let socket = self.socket(file).ok();
        let (keeps_edges, passes_files) =
            socket.as_ref().map_or((false, false), |one| (!one.is_stream(), one.is_unix()));
        let source = socket.filter(|socket| socket.is_datagram()).map(|socket| socket.settings.address.clone());
        if send.bytes.is_empty() && !keeps_edges || self.outlet(file).is_none() {
            return;
        }
        let files: Vec<FileId> = send
            .descriptors()
            .filter(|_| passes_files)
            .filter_map(|wanted| self.make_descriptor(wanted).ok())
            .collect();
        let credentials = Some(self.player.sender.credentials);
        let extras = (!files.is_empty() || source.is_some())
            .then(|| Box::new(Extras { files, source: source.unwrap_or_default(), credentials }));

        // Both are taken out for the moment, as the queue is borrowed from the same world.
        let (greeting, record) = (core::mem::take(&mut self.player.sender.greeting), core::mem::take(&mut self.record));
        let fill = |bytes: &mut [u8]| {
            bytes.copy_from_slice(send.bytes);
            for reference in send.references() {
                reference.apply(
                    if reference.reply == 0 { &greeting } else { record.reply(reference.reply as usize) },
                    bytes,
                );
            }
            Ok(())
        };
        if let Some(Ok(packet)) = self.outlet(file).map(|queue| queue.push(send.bytes.len(), fill)) {
            (packet.is_message, packet.extras) = (true, extras);
        }
        (self.player.sender.greeting, self.record) = (greeting, record);
        match &self.files[file].object {
            Object::Socket(socket) => socket.peer().into_iter().for_each(|peer| self.notify(peer, READABLE)),
            &Object::Pipe(pipe) => self.notify_readers(pipe, READABLE),
            _ => {}
        }
    }

    fn make_descriptor(&mut self, descriptor: Descriptor) -> Result<FileId> {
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
        Ok(self.open_inode(inode, flags))
    }

    fn connect_again(&mut self) -> Option<FileId> {
        let name = self.player.sender.listener.as_ref()?;
        let listener = self.network.names.iter().find(|(bound, _)| bound == name)?.1?;
        let settings = &self.socket(listener).ok()?.settings;
        let settings = Settings::new(settings.family, settings.kind);
        let client = self.create_socket(settings, 0);
        let accepted = self.join(client, listener, self.player.sender.credentials).ok()?;
        let options = self.player.sender.peer_options.clone();
        self.socket(accepted).ok()?.settings.options.extend(options);
        Some(client)
    }

    fn hang_up(&mut self, index: usize, closing: Closing) {
        let Some(connection) = self.player.connections.get_mut(index) else { return };
        let (messages, replies) =
            (connection.messages.take(), connection.replies.take_if(|_| closing == Closing::Both));
        if let (Some(file), Closing::Writes) = (messages, closing) {
            // A pipe has no half to close; giving up its end does the same.
            let _ = self.shut_down(file, SHUT_WR);
        }
        messages.into_iter().chain(replies).for_each(|file| self.release(file));
    }

    /// The receiver has killed a process; if that was the sender, its ends close.
    pub(super) fn sender_may_have_died(&mut self, pid: u32) {
        if pid == self.player.sender.credentials.pid {
            self.collect_replies();
            self.player.sender.listener = None;
            self.player.is_killed = true;
            (0..self.player.connections.len()).for_each(|index| self.hang_up(index, Closing::Both));
        }
    }
}

impl Record {
    /// Reply `number`, counted from 1; empty if there is none yet.
    fn reply(&self, number: usize) -> &[u8] {
        let Some(&start) = self.reply_starts.get(number - 1) else { return &[] };
        &self.replies[start as usize..self.reply_starts.get(number).map_or(self.replies.len(), |&end| end as usize)]
    }
}
