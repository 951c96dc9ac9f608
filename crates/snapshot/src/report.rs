//! What came of playing a program, in the agent or natively.

use std::sync::Arc;
use std::time::Duration;

use ipcsnap_image::{Modules, Registers};

use crate::{Access, Frame, Observed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Of one run.
    pub timeout: Duration,
    /// How far a run may grow the receiver's private writable mappings.
    pub memory_mib: u64,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub end: End,
    /// Reply 0 first: see [`program`](crate::program).
    pub replies: Vec<Vec<u8>>,
    /// With a live sender, the bytes of each message as they went out.
    pub sent: Vec<Vec<u8>>,
    pub messages_read: u32,
    /// The tail of what the target wrote to standard output and error during the run.
    pub output: Vec<u8>,
    pub observed: Observed,
}

#[derive(Clone, Debug)]
pub enum End {
    Idle,
    /// Idle, having closed connection 0.
    HungUp,
    Exited(i32),
    /// Died of this signal. If the receiver exited or died while it handled a fault or an abort,
    /// this is that first fault. A fault that its handler recovers from is not reported.
    Killed {
        signal: i32,
        code: i32,
        address: u64,
        access: Access,
        stack_pointer: u64,
        stack: Arc<[Frame]>,
    },
    Panic {
        stack: Arc<[Frame]>,
    },
    Hang {
        stack: Arc<[Frame]>,
    },
    /// Idle, with threads that wait for each other. The stack is that of one of them.
    Deadlock {
        stack: Arc<[Frame]>,
    },
    OutOfMemory {
        stack: Arc<[Frame]>,
    },
    /// In a way that the user has named as deliberate.
    Stopped {
        reason: String,
    },
}

impl End {
    pub(crate) fn killed(
        (signal, code, address): (i32, i32, u64),
        at: Registers,
        stack: Arc<[Frame]>,
        modules: &Modules,
    ) -> Self {
        let stack = if signal == libc::SIGABRT { modules.past_abort(at.rip, stack) } else { stack };
        Self::Killed { signal, code, address, access: modules.access_at(at.rip), stack_pointer: at.rsp, stack }
    }
}
