//! Plays a program in the sender's place, and decides when the receiver is done with a step.

use super::World;
use super::net::{Settings, StoredOption};
use super::open_file::{FileId, Object, READABLE, WRITABLE};
use super::queue::{Extras, Queue};
use super::scheduler::Wait;
use crate::abi::program::{Closing, Op, Reader, Reference, Send};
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

/// Whose threads run next.
pub enum Next {
    Receiver,
    Sender,
    End(End),
}

/// What a run has shown so far.
#[derive(Default)]
pub struct Record {
    /// Every reply but reply 0, one after another.
    pub replies: Vec<u8>,
    /// Where each begins.
    pub reply_starts: Vec<u32>,
    /// With a live sender, the bytes of each `Send` as they went out.
    pub sent: Vec<Vec<u8>>,
    pub output: Vec<u8>,
    pub messages_read: u32,
    /// Those of them that belong to a prefix.
    pub messages_before: u32,
    pub calls: u64,
    pub bytes_moved: u64,
    pub preempted: bool,
    pub switches: u64,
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
    pub received: Vec<FileId>,
    /// Where a message is put together.
    pub message: Vec<u8>,
    /// What is left of the schedule, the next choice last.
    pub choices: Vec<u8>,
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
    /// No thread of the receiver can run: lets time pass or plays the next steps.
    #[inline]
    pub fn advance_run(&mut self, program: &mut Reader) -> Next {
        let has_drained = self.collect_replies();
        if let Some(end) = self.end {
            return Next::End(end);
        }
        if has_drained && !self.process().ready.is_empty() {
            return Next::Receiver;
        }
        if self.is_forked() {
            self.deal_with_waiting_child();
            return Next::Receiver;
        }
        // Once the last message is answered, nothing that the sender writes would be passed on.
        let is_answered =
            self.record.reply_starts.last().is_some_and(|&start| (start as usize) < self.record.replies.len());
        if self.sender_can_run() && !(program.0.is_empty() && is_answered) {
            self.change_sides();
            return Next::Sender;
        }
        if self.let_time_pass() {
            return Next::Receiver;
        }
        // A receiver that is back to waiting has survived whatever it caught.
        self.process().fault = None;
        while let Some(op) = program.next() {
            if self.play(op) || program.0.is_empty() {
                return Next::Receiver;
            }
        }
        Next::End(if self.has_hung_up() { End::HungUp } else { self.deadlock().unwrap_or(End::Idle) })
    }

    /// A forked child may sleep a little. If it waits for anything else, only its parent could end that.
    pub(super) fn deal_with_waiting_child(&mut self) {
        if !self.skip_new_sleep() {
            self.host.note(Gap::WaitingChild);
            self.leave_child();
        }
    }

    /// Returns whether the receiver runs before the next step.
    fn play(&mut self, op: Op) -> bool {
        let now = self.clock.now;
        self.player.step += 1;
        self.player.sleeps = Patience { jumps: 8, until: now.saturating_add(60 * SECOND) };
        self.player.unread = Patience { jumps: 16, until: now.saturating_add(SECOND) };
        match op {
            Op::Take(take) => {
                self.take_message(take);
                return false;
            }
            Op::Schedule { choices } => {
                self.player.choices = choices.iter().rev().copied().collect();
                return false;
            }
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
            Op::Alter(alteration) => self.alter(alteration),
            Op::Advance { nanoseconds } => {
                let until = now.saturating_add(nanoseconds).min(i64::MAX as u64 / 2);
                self.player.advance = Some(Patience { jumps: 512, until });
            }
        }
        true
    }

    fn skip_new_sleep(&mut self) -> bool {
        let end = self.clock.has_reminder().then(|| self.end_of_new_sleep()).flatten();
        end.filter(|&end| self.player.sleeps.allows(end)).map(|end| self.skip_to(end)).is_some()
    }

    /// Returns whether it did.
    fn let_time_pass(&mut self) -> bool {
        if self.skip_new_sleep() {
            return true;
        }
        let next = if !self.clock.has_reminder() {
            None
        } else if self.player.advance.is_some() {
            self.find_next_deadline().filter(|&next| self.player.advance.as_mut().is_some_and(|left| left.allows(next)))
        } else if self.has_unread_input() {
            self.find_next_deadline().filter(|&next| self.player.unread.allows(next))
        } else {
            None
        };
        let next = next.or_else(|| self.player.advance.take().map(|advance| advance.until));
        next.map(|time| self.skip_to(time)).is_some()
    }

    /// The queue that one of the player's ends reads.
    pub(super) fn inlet(&mut self, file: FileId) -> Option<&mut Queue> {
        match &mut self.files[file].object {
            Object::Socket(socket) => Some(&mut socket.queue),
            &mut Object::Pipe(pipe) => Some(&mut self.pipes[pipe].queue),
            _ => None,
        }
    }

    /// The player has written to one of its ends.
    pub(super) fn announce_input(&mut self, file: FileId) {
        match &self.files[file].object {
            Object::Socket(socket) => socket.peer().into_iter().for_each(|peer| self.notify(peer, READABLE)),
            &Object::Pipe(pipe) => self.notify_readers(pipe, READABLE),
            _ => {}
        }
    }

    /// The player has read from one of its ends.
    pub(super) fn announce_room(&mut self, file: FileId) {
        match &self.files[file].object {
            Object::Socket(socket) => socket.peer().into_iter().for_each(|peer| self.notify(peer, WRITABLE)),
            &Object::Pipe(pipe) => self.notify_writers(pipe, WRITABLE),
            _ => {}
        }
    }

    /// The queue that a write to one of the player's ends would go to.
    pub(super) fn outlet(&mut self, file: FileId) -> Option<&mut Queue> {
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
            if self.inlet(file).is_none_or(|queue| queue.is_empty()) {
                continue;
            }
            found = true;
            if index == 0 {
                self.forward_replies(file);
            }
            let is_greeting = self.record.reply_starts.is_empty();
            let mut log =
                core::mem::take(if is_greeting { &mut self.player.sender.greeting } else { &mut self.record.replies });
            if let Some(queue) = self.inlet(file) {
                log.extend_from_slice(&queue.bytes()[..queue.len().min(MOST_REPLY_BYTES.saturating_sub(log.len()))]);
                let mut files = queue.clear();
                self.player.received.append(&mut files);
            }
            *if is_greeting { &mut self.player.sender.greeting } else { &mut self.record.replies } = log;
            self.announce_room(file);
        }
        found
    }

    /// Puts the bytes of a message together in `message`.
    fn compose(&self, send: &Send, keeps_taken_bytes: bool, message: &mut Vec<u8>) {
        let taken = self.live.as_ref().filter(|live| live.take.is_some()).map_or(&[][..], |live| &live.taken);
        message.clear();
        message.extend_from_slice(if keeps_taken_bytes { taken } else { send.bytes });
        for reference in send.references().filter(|_| !keeps_taken_bytes) {
            let source = match reference.reply {
                0 => &self.player.sender.greeting,
                Reference::TAKEN => taken,
                number => self.record.reply(number as usize),
            };
            reference.apply(source, message);
        }
    }

    fn send_message(&mut self, send: &Send) {
        let take = self.live.as_ref().and_then(|live| live.take);
        let mut message = core::mem::take(&mut self.player.message);
        self.compose(send, take.is_some_and(|take| take.keeps_bytes), &mut message);
        if let Some(file) = self.player.connections.get(usize::from(send.connection)).and_then(|one| one.messages) {
            self.deliver(file, &message, send, take.is_some_and(|take| take.keeps_descriptors));
        }
        if let Some(live) = &mut self.live {
            live.take = None;
            self.record.sent.push(message.clone());
        }
        self.player.message = message;
    }

    fn deliver(&mut self, file: FileId, message: &[u8], send: &Send, keeps_taken_files: bool) {
        let socket = self.socket(file).ok();
        let (keeps_edges, passes_files) =
            socket.as_ref().map_or((false, false), |one| (!one.is_stream(), one.is_unix()));
        let source = socket.filter(|socket| socket.is_datagram()).map(|socket| socket.settings.address.clone());
        if message.is_empty() && !keeps_edges || self.outlet(file).is_none() {
            return;
        }
        let files: Vec<FileId> = match &mut self.live {
            Some(live) if keeps_taken_files => core::mem::take(&mut live.taken_files),
            _ => send.descriptors().filter(|_| passes_files).filter_map(|one| self.make_descriptor(one).ok()).collect(),
        };
        let credentials = Some(self.player.sender.credentials);
        let has_extras = !files.is_empty() || source.is_some();
        let extras = has_extras.then(|| Box::new(Extras { files, source: source.unwrap_or_default(), credentials }));
        if let Some(packet) = self.outlet(file).map(|queue| queue.push_bytes(message)) {
            (packet.is_message, packet.extras) = (true, extras);
        }
        self.announce_input(file);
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
    pub fn reply(&self, number: usize) -> &[u8] {
        let Some(&start) = self.reply_starts.get(number - 1) else { return &[] };
        &self.replies[start as usize..self.reply_starts.get(number).map_or(self.replies.len(), |&end| end as usize)]
    }
}
