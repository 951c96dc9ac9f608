//! The agent's life: adopt the process, take the snapshot, then play what the engine sends.

use super::coverage::Breakpoints;
use super::cpu::{self, Exit};
use super::heap::{self, in_world};
use super::kernel::{Kernel, State};
use super::real_files::RealFiles;
use super::reset::Reset;
use super::sys::{self, call};
use super::trap::{self, TICK, Trap};
use super::{Doing, Failure, descriptors, mailbox, process};
use crate::abi::program::Reader;
use crate::abi::ring::{Answer, Command, End, GapCount, Run, Stop};
use crate::abi::setup::{Setup, Tracker};
use crate::linux::{self, *};
use crate::world::World;
use crate::world::context::RIP;
use crate::world::inventory::ObjectState;
use alloc::{boxed::Box, format, vec::Vec};
use core::cell::RefCell;
use core::result::Result;

/// A thread that makes no call for this many ticks is taken to be spinning.
const TICKS_BEFORE_PREEMPTION: u32 = 4;
/// Breakpoints take time that is not the target's: about a tick for this many.
const HITS_PER_TICK: u32 = 256;

struct Agent {
    kernel: &'static Kernel,
    /// In the world's heap, so borrowed anew after each reset.
    world: *mut World,
    breakpoints: Breakpoints,
    forks: bool,
    needs_reset: bool,
}

/// Where the engine starts one thread, on the agent's stack and with every signal blocked.
#[cfg_attr(agent_image, unsafe(export_name = "_start"))]
pub extern "C" fn start() -> ! {
    if heap::create().is_err() {
        sys::exit(124);
    }
    let mut agent = Agent::adopt(mailbox::receive()).unwrap_or_else(|reason| mailbox::fail(format_args!("{reason}")));
    loop {
        let answer = match mailbox::receive() {
            Command::Play { start, end, stop, timeout_ticks } => {
                agent.play_all(mailbox::programs(start as usize..end as usize), stop, timeout_ticks)
            }
            Command::Audit => {
                agent.reset();
                Answer::Audited { first_difference: agent.kernel.must("the audit", |state| state.reset.sweep()) }
            }
        };
        mailbox::send(&answer);
    }
}

fn hardware_capabilities(proc_folder: i32) -> linux::Result<u64> {
    const AT_HWCAP2: u64 = 26;
    let words: Vec<u64> =
        sys::read_file(proc_folder, b"auxv")?.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    Ok(words.as_chunks().0.iter().find(|[key, _]| *key == AT_HWCAP2).map_or(0, |[_, value]| *value))
}

impl Agent {
    fn adopt(setup: Setup) -> Result<Self, Failure> {
        let folder = setup.proc_folder;
        // A change of uid takes the process's own files in /proc away from it.
        call!(PRCTL, PR_SET_DUMPABLE, 1).doing("becoming dumpable")?;
        let mut inventory = process::inventory(&setup).doing("taking the process's inventory")?;
        let hard_limit = inventory.limits[RLIMIT_NOFILE as usize][1];
        call!(PRLIMIT64, 0, RLIMIT_NOFILE, &[hard_limit; 2], 0).doing("raising the limit on descriptors")?;
        let numbers = descriptors::numbers(folder).doing("listing the descriptors")?;
        cpu::configure(hardware_capabilities(folder).doing("reading the auxiliary vector")?);
        trap::install_handlers().doing("installing signal handlers")?;

        let mut files = RealFiles::new(folder).doing("looking at the root folder")?;
        inventory.files = descriptors::inventory(folder, &numbers, setup.output, &mut files)
            .doing("taking the inventory of descriptors")?;
        let reset = Reset::new(setup.tracker, folder)?;
        let stack_limit = inventory.limits[RLIMIT_STACK as usize][0];
        inventory.mappings = process::mappings(folder, stack_limit).doing("reading the mappings")?;
        let state = State { journal: Default::default(), reset, files, gaps: Default::default() };
        let kernel: &'static Kernel = Box::leak(Box::new(Kernel(RefCell::new(state))));
        let world = in_world(|| World::adopt(kernel, &setup, &inventory))
            .doing("finding the channel among the receiver's descriptors")?;
        trap::start_trapping()?;

        let (breakpoints, forks) = (Breakpoints::new(setup.text), setup.tracker == Tracker::Fork);
        let mut agent = Self { kernel, world: Box::into_raw(world), breakpoints, forks, needs_reset: false };
        let end = agent.play(&[], setup.timeout_ticks);
        let run = agent.describe(end);
        if end == End::Idle {
            agent.take_snapshot()?;
        }
        let opaque = inventory.files.iter().filter(|file| matches!(file.object, ObjectState::Opaque));
        let name = |fd: u32, name: &[u8]| [format!("{fd} (").as_bytes(), name, b")"].concat();
        let opaque = opaque.flat_map(|file| file.descriptors.iter().map(|&(fd, _)| name(fd, &file.name))).collect();
        mailbox::send(&Answer::Ready { run, opaque });
        Ok(agent)
    }

    fn world(&mut self) -> &mut World {
        // SAFETY: only the agent refers to the world, and no borrow of it outlasts a call that resets.
        unsafe { &mut *self.world }
    }

    fn take_snapshot(&mut self) -> Result<(), Failure> {
        let plan = in_world(|| self.world().begin_runs());
        trap::restart_ticks(u32::MAX);
        if !self.forks {
            self.kernel.with(|state| state.reset.take_snapshot(&plan, &mut state.journal))?;
        }
        // The snapshot holds it; freeing it now would be the first change to undo.
        core::mem::forget(plan);
        self.kernel.with(|state| state.gaps.clear());
        Ok(())
    }

    #[inline]
    fn reset(&mut self) {
        self.breakpoints.hits.clear();
        if core::mem::take(&mut self.needs_reset) {
            trap::restart_ticks(u32::MAX);
            self.kernel.must("the reset", |state| state.reset.restore(&mut state.journal));
        }
    }

    fn play_all(&mut self, mut programs: &[u8], stop: Stop, timeout_ticks: u32) -> Answer {
        let (mut runs, mut messages, mut stopped_at, mut nanoseconds) = (0, 0, None, Vec::new());
        self.reset();
        let (started, first_cycle) = (sys::clock(CLOCK_MONOTONIC), cpu::cycles());
        while let Some((length, rest)) = programs.split_first_chunk()
            && let Some((program, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            programs = rest;
            runs += 1;
            let cycle = if stop == Stop::Timed { cpu::cycles() } else { 0 };
            if self.forks {
                self.play_in_fork(program, timeout_ticks);
            } else {
                self.needs_reset = true;
                let end = self.play(program, timeout_ticks);
                messages += u64::from(self.world().record.messages_read);
                if stop == Stop::Always
                    || stop == Stop::WhenNotable && (end.is_bad() || !self.breakpoints.hits.is_empty())
                {
                    stopped_at = Some(self.describe(end));
                    break;
                }
                self.reset();
            }
            if stop == Stop::Timed {
                nanoseconds.push(cpu::cycles().wrapping_sub(cycle));
            }
        }
        if let (Stop::Timed, Ok(started), Ok(now)) = (stop, started, sys::clock(CLOCK_MONOTONIC)) {
            let all_cycles = u128::from(cpu::cycles().wrapping_sub(first_cycle).max(1));
            nanoseconds
                .iter_mut()
                .for_each(|time| *time = (u128::from(*time) * u128::from(now - started) / all_cycles) as u64);
        }
        let (hot_pages, gaps) =
            self.kernel.with(|state| (state.reset.hot_pages() as u32, core::mem::take(&mut state.gaps)));
        let gaps = gaps.into_iter().map(|(gap, count)| GapCount { gap, count }).collect();
        Answer::Played { runs, messages, hot_pages, gaps, stopped_at, nanoseconds }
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
        // SAFETY: as in `world`; borrowed this way so that the breakpoints can be used beside it.
        let (world, breakpoints) = (unsafe { &mut *self.world }, &mut self.breakpoints);
        let (mut program, mut spinning) = (Reader(program), Spinning::default());
        trap::restart_ticks(timeout_ticks);
        in_world(|| {
            loop {
                while let Some(context) = world.next_context() {
                    if cpu::run(context) == Exit::Call {
                        world.system_call();
                    } else {
                        let trap = trap::last();
                        let rewound = context.registers[RIP].wrapping_sub(1);
                        let is_int3 = (trap.signal, trap.code) == (SIGTRAP, SI_KERNEL);
                        let panics = is_int3 && breakpoints.is_panic_site(rewound);
                        let is_ours = panics || is_int3 && breakpoints.hit(rewound);
                        if is_ours {
                            context.registers[RIP] = rewound;
                        }
                        world.vectors_were_saved();
                        if panics {
                            world.panic();
                        } else if !is_ours {
                            on_trap(world, trap, &mut spinning);
                        }
                    }
                    if trap::ticks() > timeout_ticks.saturating_add(breakpoints.hits.len() as u32 / HITS_PER_TICK) {
                        world.hang();
                    }
                }
                if let Some(end) = world.advance_run(&mut program) {
                    return end;
                }
            }
        })
    }

    fn describe(&mut self, end: End) -> Run {
        let hits = self.breakpoints.hits.clone();
        let record = &self.world().record;
        Run {
            end,
            replies: record.replies.clone(),
            reply_starts: record.reply_starts.clone(),
            messages_read: record.messages_read,
            output: record.output.clone(),
            hits,
            calls: record.calls,
            bytes_moved: record.bytes_moved,
            preempted: record.preempted,
        }
    }
}

/// For how many ticks in a row the count of calls has stood still.
#[derive(Default)]
struct Spinning {
    calls: u64,
    ticks: u32,
}

fn on_trap(world: &mut World, trap: Trap, spinning: &mut Spinning) {
    match (trap.signal, trap.code) {
        (SIGSYS, SYS_USER_DISPATCH) => world.system_call(),
        (TICK, _) => {
            spinning.ticks = if spinning.calls == world.record.calls { spinning.ticks + 1 } else { 1 };
            spinning.calls = world.record.calls;
            if spinning.ticks >= TICKS_BEFORE_PREEMPTION {
                world.preempt();
            }
        }
        (signal, code) => world.fault(signal, code, trap.address, trap.cause),
    }
}
