//! The life of the receiver's agent: adopt the process, take the snapshot, then play what the engine sends.

use super::heap::{self, in_world};
use super::kernel::KERNEL;
use super::mailbox::Programs;
use super::pair::{self, Request};
use super::probes::Probes;
use super::runner::Runner;
use super::sieve::Sieve;
use super::sys::{self, call};
use super::{Doing, Failure, cpu, follow, mailbox, trap};
use crate::abi::probe::{Probe, Samples};
use crate::abi::program::Reader;
use crate::abi::ring::{Answer, Command, End, GapCount, Run, Stop};
use crate::abi::setup::{Setup, Tracker};
use crate::abi::states;
use crate::linux::CLOCK_MONOTONIC;
use crate::world::inventory::{Inventory, ObjectState};
use crate::world::{Member, Next, World};
use alloc::{boxed::Box, format, vec::Vec};
use core::convert::Infallible;

struct Agent {
    runner: Runner,
    sieve: Sieve,
    /// Whether the run is one that the engine looks at by itself.
    is_detailed: bool,
    /// In the world's heap, so borrowed anew after each reset.
    world: *mut World,
    forks: bool,
    has_partner: bool,
    holds_prefix: bool,
    needs_reset: bool,
    sender_needs_reset: bool,
}

/// Where the engine starts one thread, on the agent's stack and with every signal blocked.
#[cfg_attr(agent_image, unsafe(export_name = "_start"))]
pub extern "C" fn start() -> ! {
    if heap::create().is_err() {
        sys::exit(124);
    }
    let setup: Setup = mailbox::receive();
    pair::join(&setup);
    let Err(reason) = if setup.is_sender { follow::follow(setup) } else { serve(setup) };
    mailbox::fail(format_args!("{reason}"))
}

fn serve(setup: Setup) -> Result<Infallible, Failure> {
    let mut agent = Agent::adopt(setup)?;
    loop {
        let command = mailbox::receive();
        agent.reset();
        agent.is_detailed = matches!(command, Command::Play { stop: Stop::Always, .. });
        if !command.keeps_prefix() && core::mem::take(&mut agent.holds_prefix) {
            agent.runner.drop_prefix();
        }
        let answer = match command {
            Command::Play { start, end, stop, timeout_ticks, .. } => {
                agent.play_all(Programs::at(start, end), stop, timeout_ticks)
            }
            Command::HoldPrefix { start, end, timeout_ticks } => {
                let is_held = Programs::at(start, end).any(|(_, program)| agent.hold_prefix(program, timeout_ticks));
                Answer::Held { is_held, hits: agent.runner.breakpoints.hits.clone() }
            }
            Command::Compare { start, end, probes, timeout_ticks } => {
                agent.compare(Programs::at(start, end), probes, timeout_ticks)
            }
            Command::Watch { watch } => {
                agent.sieve.set(watch);
                Answer::Done
            }
            Command::Excuse { stop } => {
                agent.sieve.stops.push(stop);
                Answer::Done
            }
            Command::Audit => Answer::Audited { first_difference: agent.audit() },
        };
        mailbox::send(&answer);
    }
}

fn opaque_descriptors(inventory: &Inventory) -> Vec<Vec<u8>> {
    let opaque = inventory.files.iter().filter(|file| matches!(file.object, ObjectState::Opaque));
    let name = |fd: u32, name: &[u8]| [format!("{fd} (").as_bytes(), name, b")"].concat();
    opaque.flat_map(|file| file.descriptors.iter().map(|&(fd, _)| name(fd, &file.name))).collect()
}

impl Agent {
    fn adopt(setup: Setup) -> Result<Self, Failure> {
        pair::create_common(&setup).doing("looking at the root folder")?;
        let (runner, inventory) = Runner::take_over(&setup)?;
        let (forks, has_partner) = (setup.tracker == Tracker::Fork, setup.partners_folder.is_some());
        if has_partner {
            pair::ask(Request::Survey);
        }
        let sender = pair::with_common(|common| common.survey.take());
        let members =
            [(&setup, &inventory)].into_iter().chain(sender.iter().map(|(setup, inventory)| (setup, inventory)));
        let members: Vec<Member> = members.map(|(setup, inventory)| Member { setup, inventory }).collect();
        let world = in_world(|| World::adopt(&KERNEL, &members)).doing("finding the channel among the descriptors")?;

        let world = Box::into_raw(world);
        let mut agent = Self {
            runner,
            sieve: Sieve::default(),
            is_detailed: false,
            world,
            forks,
            has_partner,
            holds_prefix: false,
            needs_reset: false,
            sender_needs_reset: false,
        };
        let end = agent.play(&[], setup.timeout_ticks);
        let run = agent.describe(end);
        if end == End::Idle {
            agent.take_snapshot(setup.channel.delivered)?;
        }
        mailbox::send(&Answer::Ready { run, opaque: opaque_descriptors(&inventory) });
        Ok(agent)
    }

    fn world(&mut self) -> &mut World {
        // SAFETY: only the holder of the baton refers to the world, and no borrow of it outlasts a call that resets.
        unsafe { &mut *self.world }
    }

    fn take_snapshot(&mut self, delivered: u32) -> Result<(), Failure> {
        // The snapshot holds them; freeing them would be the first change to undo.
        let plans = in_world(|| self.world().begin_runs(delivered).leak());
        if let Some(plan) = plans.get(1) {
            pair::ask(Request::Snapshot(plan));
        }
        self.sender_needs_reset = false;
        pair::with_common(|common| common.gaps.clear());
        if self.forks { Ok(()) } else { self.runner.take_snapshot(&plans[0]) }
    }

    #[inline]
    fn reset(&mut self) {
        self.runner.breakpoints.hits.clear();
        if core::mem::take(&mut self.needs_reset) {
            self.runner.reset();
        }
        // It comes second: undoing a change to a file may write to memory that only it knows is dirty.
        if core::mem::take(&mut self.sender_needs_reset) {
            pair::ask(Request::Reset);
        }
    }

    fn audit(&mut self) -> Option<u64> {
        if self.has_partner {
            pair::ask(Request::Audit);
        }
        self.runner.audit().or(pair::with_common(|common| common.first_difference))
    }

    fn hold_prefix(&mut self, program: &[u8], timeout_ticks: u32) -> bool {
        self.needs_reset = true;
        let is_plain = !self.has_partner && self.play(program, timeout_ticks) == End::Idle;
        let record = &self.world().record;
        if !is_plain
            || record.messages_read as usize != record.reply_starts.len()
            || !self.runner.breakpoints.hits.is_empty()
        {
            return false;
        }
        let plan = self.world().begin_prefix();
        self.holds_prefix = self.runner.hold_prefix(&plan);
        self.holds_prefix
    }

    fn compare(&mut self, programs: Programs, probes: Vec<Probe>, timeout_ticks: u32) -> Answer {
        let (mut runs, mut hits) = (Vec::new(), Vec::new());
        self.runner.probes = Probes::arm(probes);
        for (_, program) in programs {
            self.needs_reset = true;
            self.play(program, timeout_ticks);
            runs.push(Samples { calls: self.world().record.calls, ..self.runner.probes.end_run() });
            hits.append(&mut self.runner.breakpoints.hits);
            self.reset();
        }
        self.runner.probes.disarm();
        Answer::Compared { runs, hits }
    }

    /// `kinds` begins with those of any prefix.
    #[inline]
    fn shows_new_state(&mut self, kinds: &[u8]) -> bool {
        let (record, table, mut is_new) = (&self.world().record, mailbox::state_table(), false);
        let numbers = 1..=record.messages_read as usize;
        states::features(table, kinds.iter().copied().zip(numbers.map(|number| record.reply(number))), |_, feature| {
            let (byte, bit) = feature.place();
            is_new |= table[byte] & bit == 0;
        });
        is_new
    }

    #[inline]
    fn is_suspect(&mut self) -> bool {
        // SAFETY: as in `world`; borrowed this way so that the sieve can be used beside it.
        self.sieve.suspects(unsafe { &*self.world })
    }

    #[inline]
    fn is_notable(&mut self, end: End, kinds: &[u8]) -> bool {
        !self.runner.breakpoints.hits.is_empty()
            || self.shows_new_state(kinds)
            // SAFETY: as in `is_suspect`.
            || !self.sieve.excuses(&end, &unsafe { &*self.world }.record.output) && end.is_bad()
    }

    fn play_all(&mut self, programs: Programs, stop: Stop, timeout_ticks: u32) -> Answer {
        let (mut runs, mut messages, mut stopped_at, mut nanoseconds) = (0, 0, None, Vec::new());
        let started = (stop == Stop::Timed).then(|| (sys::clock(CLOCK_MONOTONIC), cpu::cycles()));
        for (kinds, program) in programs {
            runs += 1;
            let now = || if stop == Stop::Timed { cpu::cycles() } else { 0 };
            let cycle = now();
            let reset;
            if self.forks {
                self.play_in_fork(program, timeout_ticks);
                reset = now();
            } else {
                self.needs_reset = true;
                let end = self.play(program, timeout_ticks);
                self.runner.judge_counts(stop == Stop::Always);
                let record = &self.world().record;
                messages += u64::from(record.messages_read - record.messages_before);
                let is_suspect = stop == Stop::WhenNotable && !end.is_bad() && self.is_suspect();
                if stop == Stop::Always || stop == Stop::WhenNotable && (is_suspect || self.is_notable(end, kinds)) {
                    stopped_at = Some(Run { is_suspect, ..self.describe(end) });
                    break;
                }
                reset = now();
                self.reset();
            }
            if stop == Stop::Timed {
                nanoseconds.extend([cycle, reset].map(|start| cpu::cycles().wrapping_sub(start)));
            }
        }
        if let Some((Ok(started), first_cycle)) = started
            && let Ok(now) = sys::clock(CLOCK_MONOTONIC)
        {
            let (time, cycles) =
                (u128::from(now - started), u128::from(cpu::cycles().wrapping_sub(first_cycle).max(1)));
            nanoseconds.iter_mut().for_each(|each| *each = (u128::from(*each) * time / cycles) as u64);
        }
        let hot_pages = KERNEL.with(|state| state.reset.hot_pages() as u32);
        let gaps = pair::with_common(|common| core::mem::take(&mut common.gaps));
        let gaps = gaps.into_iter().map(|(gap, count)| GapCount { gap, count }).collect();
        let stops = core::mem::take(&mut self.sieve.stopped);
        Answer::Played { runs, messages, hot_pages, gaps, stops, stopped_at, nanoseconds }
    }

    fn play_in_fork(&mut self, program: &[u8], timeout_ticks: u32) {
        match call!(FORK) {
            Ok(0) if trap::start_trapping().is_ok() => {
                self.play(program, timeout_ticks);
                sys::exit(0)
            }
            Ok(0) => sys::exit(1),
            // Where the target ignores `SIGCHLD` this fails, but only once the child is gone.
            Ok(child) => drop(call!(WAIT4, child, 0, 0, 0)),
            Err(error) => mailbox::fail(format_args!("fork failed with error {}", error.0)),
        }
    }

    fn play(&mut self, program: &[u8], timeout_ticks: u32) -> End {
        let mut program = Reader(program);
        self.runner.start_clock(timeout_ticks);
        let (interest, is_detailed) = (self.sieve.watch.interest, self.is_detailed);
        self.world().watch(interest, is_detailed);
        in_world(|| {
            loop {
                // SAFETY: as in `world`; borrowed this way so that the runner can be used beside it.
                let world = unsafe { &mut *self.world };
                self.runner.run_threads(world);
                match world.advance_run(&mut program) {
                    Next::Receiver => {}
                    Next::Sender => self.run_sender(timeout_ticks),
                    Next::End(end) => return end,
                }
            }
        })
    }

    fn run_sender(&mut self, timeout_ticks: u32) {
        self.sender_needs_reset = true;
        pair::ask(Request::Run { world: self.world, timeout_ticks });
        pair::with_common(|common| KERNEL.with(|state| state.journal.entries.append(&mut common.undos)));
    }

    fn describe(&mut self, end: End) -> Run {
        let hits = self.runner.breakpoints.hits.clone();
        let (events, descriptors) = match self.is_detailed {
            true => (self.world().watcher.events.clone(), self.world().descriptors_held()),
            false => Default::default(),
        };
        let record = &self.world().record;
        Run {
            end,
            replies: record.replies.clone(),
            reply_starts: record.reply_starts.clone(),
            sent: record.sent.clone(),
            messages_read: record.messages_read,
            output: record.output.clone(),
            hits,
            calls: record.calls,
            bytes_moved: record.bytes_moved,
            preempted: record.preempted,
            has_threads: record.switches > 1,
            is_suspect: false,
            events,
            descriptors,
        }
    }
}
