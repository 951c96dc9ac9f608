//! Runs the threads of this process, and resets it.

use super::counts::{self, Counts};
use super::coverage::Breakpoints;
use super::cpu::{self, Exit};
use super::kernel::{KERNEL, State};
use super::probes::Probes;
use super::reset::Reset;
use super::sys::{self, call};
use super::trap::{self, TICK, Trap};
use super::{Doing, Failure, descriptors, heap, pair, process};
use crate::abi::setup::Setup;
use crate::linux::{self, *};
use crate::world::World;
use crate::world::context::{RAX, RIP};
use crate::world::host::LayerPlan;
use crate::world::inventory::Inventory;
use alloc::vec::Vec;
use core::result::Result;

/// A thread that makes no call for this many ticks is taken to be spinning.
const TICKS_BEFORE_PREEMPTION: u32 = 4;
/// Breakpoints take time that is not the target's: about a tick for this many.
const HITS_PER_TICK: u32 = 256;

pub struct Runner {
    pub breakpoints: Breakpoints,
    pub probes: Probes,
    timeout_ticks: u32,
    /// The count of calls and breakpoints at the last tick, and for how many ticks it has stood still.
    progress_at_tick: u64,
    still_ticks: u32,
}

fn hardware_capabilities(proc_folder: i32) -> linux::Result<u64> {
    const AT_HWCAP2: u64 = 26;
    let bytes = sys::read_file(proc_folder, b"auxv")?;
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    Ok(words.as_chunks().0.iter().find(|[key, _]| *key == AT_HWCAP2).map_or(0, |[_, value]| *value))
}

impl Runner {
    /// Takes this process over. The inventory is in the common heap.
    pub fn take_over(setup: &Setup) -> Result<(Self, Inventory), Failure> {
        let folder = setup.proc_folder;
        // A change of uid takes the process's own files in /proc away from it.
        call!(PRCTL, PR_SET_DUMPABLE, 1).doing("becoming dumpable")?;
        let mut inventory = heap::in_common(|| process::inventory(setup)).doing("taking the process's inventory")?;
        let hard_limit = inventory.limits[RLIMIT_NOFILE as usize][1];
        call!(PRLIMIT64, 0, RLIMIT_NOFILE, &[hard_limit; 2], 0).doing("raising the limit on descriptors")?;
        let numbers = descriptors::numbers(setup).doing("listing the descriptors")?;
        cpu::configure(hardware_capabilities(folder).doing("reading the auxiliary vector")?);
        trap::install_handlers().doing("installing signal handlers")?;

        inventory.files =
            pair::with_common(|common| descriptors::inventory(folder, &numbers, setup.output, &mut common.files))
                .doing("taking the inventory of descriptors")?;
        let counts = setup.text.instrumented.as_deref().map(Counts::new).transpose().doing("making room for counts")?;
        KERNEL.start(State { journal: Default::default(), reset: Reset::new(setup)?, counts });
        let stack_limit = inventory.limits[RLIMIT_STACK as usize][0];
        inventory.mappings =
            heap::in_common(|| process::mappings(folder, stack_limit)).doing("reading the mappings")?;
        trap::start_trapping()?;
        let breakpoints = Breakpoints::new(setup.text.clone());
        Ok((
            Self { breakpoints, probes: Probes::default(), timeout_ticks: 0, progress_at_tick: 0, still_ticks: 0 },
            inventory,
        ))
    }

    pub fn take_snapshot(&mut self, plan: &LayerPlan) -> Result<(), Failure> {
        trap::restart_ticks(u32::MAX);
        KERNEL.with_counts(Counts::begin);
        KERNEL.with(|state| state.reset.take_snapshot(plan, &mut state.journal))
    }

    #[inline]
    pub fn reset(&mut self) {
        trap::restart_ticks(u32::MAX);
        KERNEL.with_counts(Counts::reset);
        KERNEL.must("the reset", |state| state.reset.restore(&mut state.journal));
    }

    /// Adds the run's new counts to its hits, or all of them.
    #[inline]
    pub fn judge_counts(&mut self, all: bool) {
        KERNEL.with_counts(|counts| counts.judge(all, &mut self.breakpoints.hits));
    }

    /// Makes the present what resets go back to, if that can be done.
    pub fn hold_prefix(&mut self, plan: &LayerPlan) -> bool {
        let is_held = KERNEL.must("holding a prefix", |state| state.reset.hold_prefix(plan, &state.journal));
        if is_held {
            KERNEL.with_counts(Counts::hold_prefix);
        }
        is_held
    }

    pub fn drop_prefix(&mut self) {
        KERNEL.with_counts(Counts::drop_prefix);
        KERNEL.must("dropping a prefix", |state| state.reset.drop_prefix(&mut state.journal));
    }

    /// The first page that the last reset has left changed.
    pub fn audit(&mut self) -> Option<u64> {
        KERNEL.must("the audit", |state| state.reset.sweep())
    }

    #[inline]
    pub fn start_clock(&mut self, timeout_ticks: u32) {
        (self.timeout_ticks, self.still_ticks) = (timeout_ticks, 0);
        trap::restart_ticks(timeout_ticks);
    }

    /// Returns when no thread of the active process can run, or the run is over. Allocation must be in the world.
    #[inline]
    pub fn run_threads(&mut self, world: &mut World) {
        while let message = world.record.reply_starts.len() as u32
            && let Some(context) = world.next_context()
        {
            if cpu::run(context) == Exit::Call {
                if !(self.probes.are_armed() && self.probes.on_jump(context, message)) {
                    if counts::ends_step(context.registers[RAX]) {
                        KERNEL.read_counters(Counts::end_step);
                    }
                    world.system_call();
                }
            } else {
                let (trap, rewound) = (trap::last(), context.registers[RIP].wrapping_sub(1));
                let is_int3 = (trap.signal, trap.code) == (SIGTRAP, SI_KERNEL);
                let is_probe = is_int3 && self.probes.on_trap(rewound, context, message);
                let panics = is_int3 && self.breakpoints.is_panic_site(rewound);
                let is_ours = panics || is_int3 && !is_probe && self.breakpoints.hit(rewound);
                if is_ours {
                    context.registers[RIP] = rewound;
                }
                world.vectors_were_saved();
                if panics {
                    world.panic();
                } else if !is_ours && !is_probe {
                    self.on_trap(world, trap);
                }
            }
            if trap::ticks() > self.timeout_ticks.saturating_add(self.breakpoints.hits.len() as u32 / HITS_PER_TICK) {
                world.hang();
            }
        }
        KERNEL.read_counters(Counts::end_step);
    }

    fn on_trap(&mut self, world: &mut World, trap: Trap) {
        match (trap.signal, trap.code) {
            (SIGSYS, SYS_USER_DISPATCH) => world.system_call(),
            (TICK, _) => {
                // A thread that meets one breakpoint after another is slow, and not spinning.
                let progress = world.record.calls + self.breakpoints.hits.len() as u64;
                self.still_ticks = if self.progress_at_tick == progress { self.still_ticks + 1 } else { 1 };
                self.progress_at_tick = progress;
                if self.still_ticks >= TICKS_BEFORE_PREEMPTION {
                    world.preempt();
                }
            }
            (SIGSEGV, _) if KERNEL.opens_fences(trap.address, 1) => {}
            (signal, code) => world.fault(signal, code, trap.address, trap.cause),
        }
    }
}
