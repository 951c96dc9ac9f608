//! What the threads of one process share.

use super::descriptor::Descriptors;
use super::fs::InodeId;
use super::futex::FutexWaiter;
use super::identity::Identity;
use super::scheduler::ThreadId;
use super::signal::{Action, Pending};
use super::signal_frame::Fault;
use super::timer::SignalTimer;
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

pub struct Process {
    pub pid: u32,
    pub ready: VecDeque<ThreadId>,
    pub futex_waiters: Vec<FutexWaiter>,
    pub descriptors: Descriptors,
    pub pending: Pending,
    /// The fault that a handler of the target's is dealing with.
    pub fault: Option<Fault>,
    pub timers: Vec<SignalTimer>,
    /// The number of a deleted timer is not used again.
    pub next_timer: u32,
    pub inherited: Box<Inherited>,
}

/// What a forked child starts with a plain copy of.
#[derive(Clone)]
pub struct Inherited {
    pub actions: [Action; 64],
    pub identity: Identity,
    pub root: InodeId,
    pub directory: InodeId,
    pub umask: u32,
    /// Soft and hard, by resource.
    pub limits: [[u64; 2]; 16],
}

impl Process {
    pub fn new(pid: u32, descriptors: Descriptors, inherited: Box<Inherited>) -> Self {
        Self {
            pid,
            ready: VecDeque::with_capacity(8),
            futex_waiters: Vec::new(),
            descriptors,
            pending: Pending::default(),
            fault: None,
            timers: Vec::new(),
            next_timer: 0,
            inherited,
        }
    }
}
