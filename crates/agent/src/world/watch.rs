//! Notes what the receiver does, for the oracles. A run that nothing watches pays one test for each call.

use super::fs::InodeId;
use super::live::{RECEIVER, SENDER};
use super::{Answer, Arguments, BLOCKED, NO_RETURN, World};
use crate::abi::alteration::Pending;
use crate::abi::ring::Place;
use crate::abi::watch::{Act, Event, Interest, MOST_EVENTS, PathArgument, contains, path_arguments, program_of};
use crate::linux::PAGE;
use alloc::vec::Vec;

/// How much of its stack is kept with an event, and with all those of a run.
const STACK_BYTES: usize = 64 << 10;
const ALL_STACK_BYTES: usize = 8 << 20;
const LONGEST_WORD: usize = 4096;

#[derive(Default)]
pub struct Watcher {
    /// Whether calls go through [`World::watched_call`].
    pub(super) is_on: bool,
    interest: Interest,
    /// Events are exact, and have their stacks. Otherwise they are only good for the sieve.
    is_detailed: bool,
    pub events: Vec<Event>,
    stack_bytes: usize,
    /// Where the receiver started a child on a stack of its own, which says nothing of the handler.
    pub(super) spawned_at: Option<Place>,
    pub(super) links_followed: u32,
    /// The writable files that messages have carried.
    pub(super) passed: Vec<InodeId>,
    pub(super) alterations: Pending,
}

impl World {
    /// At the start of a run.
    pub fn watch(&mut self, interest: Interest, is_detailed: bool) {
        let interest = if is_detailed { interest } else { Interest { writes: false, descriptors: false, ..interest } };
        (self.watcher.interest, self.watcher.is_detailed) = (interest, is_detailed);
        self.watcher.is_on |= interest != Interest::default();
    }

    #[inline(never)]
    pub(super) fn watched_call(
        &mut self,
        number: u32,
        arguments: Arguments,
        call: fn(&mut Self, Arguments) -> Answer,
    ) -> Answer {
        let (user, interest, process) = (self.user, self.watcher.interest, self.active);
        if self.live.is_some() && process == SENDER {
            return call(self, arguments);
        }
        let word = |address| user.u64(address).ok();
        let string = |address| (address != 0).then(|| user.string(address, LONGEST_WORD).ok())?;
        if interest.programs
            && let Some(act) = program_of(number, arguments, word, string)
        {
            let place = self.watcher.spawned_at.filter(|_| self.is_forked());
            self.note_act(act, place);
        }
        let links_followed = self.watcher.links_followed;
        let held = (interest.descriptors && process == RECEIVER).then(|| self.descriptors_held());
        let written = interest.writes.then(|| self.written());
        let answer = call(self, arguments);
        if answer == Err(NO_RETURN) || self.active != process {
            return answer;
        }
        if interest.paths && answer != Err(BLOCKED) {
            let was_linked = self.watcher.links_followed != links_followed;
            for argument in path_arguments(number, arguments, word).into_iter().flatten() {
                self.note_path(argument, was_linked);
            }
        }
        if let Some(before) = held {
            for fd in self.descriptors_held().into_iter().filter(|fd| before.binary_search(fd).is_err()) {
                self.note_act(Act::Opened { fd }, None);
            }
        }
        if let Some(now) = written.and_then(|before| Some(self.written()).filter(|now| *now != before)) {
            self.note_act(now, None);
        }
        if answer.is_ok() && process == RECEIVER {
            self.watcher.alterations.count_call().into_iter().for_each(|due| self.apply_alteration(due));
        }
        answer
    }

    /// The receiver's, in order.
    pub fn descriptors_held(&self) -> Vec<u32> {
        self.processes[RECEIVER].descriptors.iter().map(|(fd, _)| fd).collect()
    }

    fn written(&mut self) -> Act {
        let connections = 0..self.player.connections.len();
        let waiting = |index: usize| Some(self.inlet(self.player.connections[index].replies?)?.len());
        let waiting: usize = connections.filter_map(waiting).sum();
        Act::Wrote { replies: (self.record.replies.len() + waiting) as u64, output: self.record.output.len() as u64 }
    }

    fn note_path(&mut self, PathArgument { folder, address, follows, changes }: PathArgument, was_linked: bool) {
        let Ok(given) = self.user.path(address) else { return };
        let resolved = if self.watcher.is_detailed || was_linked || contains(&given, b"..") {
            self.resolved_path(folder as u64, &given, follows)
        } else {
            given.starts_with(b"/").then(|| given.clone())
        };
        if let Some(resolved) = resolved {
            self.note_act(Act::Path { given, resolved, changes }, None);
        }
    }

    fn note_act(&mut self, act: Act, place: Option<Place>) {
        if self.watcher.events.len() == MOST_EVENTS {
            return;
        }
        let (place, mut stack) = (place.unwrap_or(self.thread().context.place()), Vec::new());
        while self.watcher.is_detailed && stack.len() < STACK_BYTES && self.watcher.stack_bytes < ALL_STACK_BYTES {
            let address = place.rsp.wrapping_add(stack.len() as u64);
            let Ok(rest_of_page) = self.user.bytes(address, (PAGE - address % PAGE) as usize) else { break };
            stack.extend(rest_of_page);
        }
        self.watcher.stack_bytes += stack.len();
        self.watcher.events.push(Event { act, place, stack });
    }
}
