//! A sender that runs too. It has an agent of its own, and the two take turns with the one world.
//!
//! The player stays in the middle of the channel. It passes each reply on as it is, and holds back
//! what the sender writes until the program takes it.

use super::World;
use super::open_file::FileId;
use super::player::Connection;

use super::scheduler::Scheduler;
use super::space::AddressSpace;
use crate::abi::program::Take;
use crate::abi::ring::End;
use crate::linux::SIGKILL;
use alloc::{boxed::Box, vec::Vec};

/// Indices in the list of processes.
pub const RECEIVER: usize = 0;
pub const SENDER: usize = 1;

pub struct Live {
    /// Of whichever of the two is not running.
    pub other_space: AddressSpace,
    other_scheduler: Scheduler,
    /// The player's ends towards the sender: it writes replies to `messages`, and reads messages from `replies`.
    pub ends: Connection,
    /// The message that was taken last, and what of it the next `Send` keeps.
    pub taken: Vec<u8>,
    pub taken_files: Vec<FileId>,
    pub take: Option<Take>,
}

impl Live {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            other_space: AddressSpace::default(),
            other_scheduler: Scheduler::default(),
            ends: Connection { messages: None, replies: None },
            taken: Vec::with_capacity(256),
            taken_files: Vec::new(),
            take: None,
        })
    }
}

impl World {
    /// Makes the other of the two the active process.
    pub(super) fn change_sides(&mut self) {
        if let Some(live) = &mut self.live {
            core::mem::swap(&mut self.space, &mut live.other_space);
            core::mem::swap(&mut self.scheduler, &mut live.other_scheduler);
            self.active = if self.active == RECEIVER { SENDER } else { RECEIVER };
        }
    }

    pub(super) fn sender_can_run(&self) -> bool {
        self.live.is_some() && self.active == RECEIVER && !self.processes[SENDER].ready.is_empty()
    }

    /// For the sender's agent, when none of its threads can run. Returns whether its turn is over.
    pub fn end_senders_turn(&mut self) -> bool {
        if self.end.is_none() && self.is_forked() {
            self.deal_with_waiting_child();
            return false;
        }
        // What befalls the sender is no finding; it is only gone.
        if let Some(end) = self.end.take() {
            while self.is_forked() {
                self.leave_child();
            }
            self.end_sender(match end {
                End::Exited { status } => (status as u32) << 8,
                End::Killed { signal, .. } => signal as u32,
                _ => SIGKILL,
            });
        }
        if !self.player.has_started() {
            self.spill_vectors();
            self.space.add_headroom(self.host);
        }
        self.change_sides();
        true
    }

    /// Takes the sender's next message out of what it has written.
    pub(super) fn take_message(&mut self, take: Take) {
        let Some(mut live) = self.live.take() else { return };
        live.taken_files.drain(..).for_each(|file| self.release(file));
        live.taken.clear();
        live.take = None;
        if let Some(file) = live.ends.replies {
            let keeps_edges = self.socket(file).is_ok_and(|socket| !socket.is_stream());
            if let Some(queue) = self.inlet(file).filter(|queue| !queue.is_empty()) {
                let count = match queue.len() {
                    _ if keeps_edges => queue.packets[0].length,
                    all if all < take.length as usize + take.slack as usize => all,
                    _ => take.length as usize,
                };
                live.taken.extend_from_slice(&queue.bytes()[..count]);
                let mut start = 0;
                for packet in &mut queue.packets {
                    live.taken_files.extend(packet.extras.take().into_iter().flat_map(|extras| extras.files));
                    start += packet.length;
                    if start >= count {
                        break;
                    }
                }
                queue.consume(count);
                live.take = Some(take);
                self.announce_room(file);
            }
        }
        self.live = Some(live);
    }

    /// Hands the sender a copy of what waits at the player's end of the channel.
    pub(super) fn forward_replies(&mut self, from: FileId) {
        let Some(to) = self.live.as_ref().and_then(|live| live.ends.messages) else { return };
        let Some(queue) = self.inlet(from).map(core::mem::take) else { return };
        let mut rest = queue.bytes();
        for packet in &queue.packets {
            let (Some(bytes), Some(outlet)) = (rest.split_off(..packet.length), self.outlet(to)) else { break };
            outlet.push_bytes(bytes).extras.clone_from(&packet.extras);
            for &file in packet.extras.iter().flat_map(|extras| &extras.files) {
                self.retain(file);
            }
        }
        self.inlet(from).into_iter().zip([queue]).for_each(|(place, queue)| *place = queue);
        self.announce_input(to);
    }
}
