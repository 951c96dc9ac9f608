//! What the receiver's agent shares with the sender's, when that runs too: the common heap, and a
//! baton that says which of them may touch it and the world. A lone agent has it all to itself.

use super::cpu;
use super::heap::in_common;
use super::journal::Undo;
use super::real_files::RealFiles;
use super::sys::{self, Fd, call};
use crate::abi::layout::COMMON;
use crate::abi::ring::Gap;
use crate::abi::setup::Setup;
use crate::linux::*;
use crate::world::World;
use crate::world::host::LayerPlan;
use crate::world::inventory::Inventory;
use alloc::{boxed::Box, collections::BTreeMap, format, vec::Vec};
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::*};

/// Marks a descriptor as the sender's.
const SENDERS: i32 = 1 << 30;
/// How long an agent offers the processor to the other before it sleeps, in cycles.
const EAGERNESS: u64 = 100_000;
/// An offer that takes this long was taken up by some other program. Sleeping is fairer then, for so many turns.
const SLOW_OFFER: u64 = 1_000_000;
const TURNS_OF_PATIENCE: u32 = 20_000;

/// What the receiver's agent asks of the sender's.
pub enum Request {
    Survey,
    Run { world: *mut World, timeout_ticks: u32 },
    Snapshot(*const LayerPlan),
    Reset,
    Audit,
}

/// Whoever holds the baton may use it.
pub struct Common {
    pub files: RealFiles,
    pub gaps: BTreeMap<Gap, u64>,
    /// The sender's changes to files, for the receiver's journal: they must be undone in one order.
    pub undos: Vec<Undo>,
    pub request: Option<Request>,
    pub survey: Option<(Setup, Inventory)>,
    pub first_difference: Option<u64>,
}

/// Lies in the first page of the common region, and starts out as zeros.
#[repr(C)]
pub struct Board {
    /// 1 while the sender holds it.
    baton: AtomicU32,
    is_asleep: [AtomicBool; 2],
    /// How much of the world's heap has ever been used.
    pub world_peak: AtomicU64,
    common: UnsafeCell<Option<Box<Common>>>,
}

static IS_SENDER: AtomicBool = AtomicBool::new(false);
/// The folders in `/proc` of this process and of the other.
static FOLDERS: [AtomicI32; 2] = [const { AtomicI32::new(-1) }; 2];
static PATIENT_TURNS: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn board() -> &'static Board {
    // SAFETY: the region is mapped before anything is allocated, and zeros are a valid board.
    unsafe { &*(COMMON.start as *const Board) }
}

pub fn is_sender() -> bool {
    IS_SENDER.load(Relaxed)
}

pub fn join(setup: &Setup) {
    IS_SENDER.store(setup.is_sender, Relaxed);
    FOLDERS[0].store(setup.proc_folder, Relaxed);
    FOLDERS[1].store(setup.partners_folder.unwrap_or(-1), Relaxed);
}

pub fn create_common(setup: &Setup) -> Result<()> {
    in_common(|| {
        let (files, gaps, undos) = (RealFiles::new(&setup.diversions)?, BTreeMap::new(), Vec::new());
        let common = Common { files, gaps, undos, request: None, survey: None, first_difference: None };
        // SAFETY: the receiver's agent holds the baton from the start.
        unsafe { *board().common.get() = Some(Box::new(common)) };
        Ok(())
    })
}

/// `work` must not come here again.
#[inline]
pub fn with_common<T>(work: impl FnOnce(&mut Common) -> T) -> T {
    // SAFETY: an agent runs only while it holds the baton, and no caller nests.
    let common = unsafe { (*board().common.get()).as_mut().expect("the common state") };
    in_common(|| work(common))
}

/// Returns once this agent holds the baton.
pub fn await_baton() {
    let (board, own) = (board(), u32::from(is_sender()));
    let (began, patient_turns) = (cpu::cycles(), PATIENT_TURNS.load(Relaxed));
    PATIENT_TURNS.store(patient_turns.saturating_sub(1), Relaxed);
    // On one core a yield is the cheapest switch, and on two it is a short spin.
    while patient_turns == 0 && board.baton.load(Acquire) != own {
        let _ = call!(SCHED_YIELD);
        match cpu::cycles().wrapping_sub(began) {
            ..EAGERNESS => continue,
            SLOW_OFFER.. => PATIENT_TURNS.store(TURNS_OF_PATIENCE, Relaxed),
            _ => {}
        }
        break;
    }
    while board.baton.load(Acquire) != own {
        board.is_asleep[own as usize].store(true, SeqCst);
        let _ = call!(FUTEX, &board.baton, FUTEX_WAIT, 1 - own, 0);
        board.is_asleep[own as usize].store(false, Relaxed);
    }
}

/// Hands the baton over, and waits for it to come back.
pub fn pass_baton() {
    let (board, other) = (board(), u32::from(!is_sender()));
    board.baton.store(other, SeqCst);
    if board.is_asleep[other as usize].load(SeqCst) {
        let _ = call!(FUTEX, &board.baton, FUTEX_WAKE, 1);
    }
    await_baton();
}

/// For the receiver's agent: returns when the sender's has done it.
pub fn ask(request: Request) {
    with_common(|common| common.request = Some(request));
    pass_baton();
}

/// Makes a descriptor of this process one that either agent can use.
pub fn tag(fd: i32) -> i32 {
    if is_sender() { fd | SENDERS } else { fd }
}

/// The folder in `/proc` of the process that a tagged descriptor is from, and its number there.
pub fn untag(fd: i32) -> (i32, i32) {
    (FOLDERS[usize::from((fd & SENDERS != 0) != is_sender())].load(Relaxed), fd & !SENDERS)
}

/// The receiver's folder in `/proc`.
pub fn receivers_folder() -> i32 {
    untag(0).0
}

/// Lends `work` this process's own descriptor for a tagged one.
pub fn with_descriptor<T>(fd: i32, work: impl FnOnce(i32) -> Result<T>) -> Result<T> {
    let (folder, number) = untag(fd);
    if tag(number) == fd {
        return work(number);
    }
    let path = format!("fd/{number}");
    let copy: Fd =
        sys::open(folder, path.as_bytes(), O_RDWR).or_else(|_| sys::open(folder, path.as_bytes(), O_RDONLY))?;
    work(copy.0)
}
