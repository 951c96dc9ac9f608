//! The engine's side of the ring. The target can write there, so nothing in it is trusted.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use ipcsnap_agent::abi::ring::{self, AGENT, Answer, ENGINE, MAILBOX, MAILBOX_LENGTH, PULSE, TICK_NANOSECONDS, TURN};
use ipcsnap_agent::abi::wire::Wire;
use ipcsnap_sys::Pid;
use ipcsnap_sys::process::PidFd;
use ipcsnap_sys::shared::SharedMemory;

use crate::error::Doing;
use crate::text::escape;
use crate::{Error, Result};

/// How often a waiting engine looks at whether the target is still there.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A target that uses no processor time during this many looks is stuck in the kernel.
const MOST_SILENT_LOOKS: u32 = 600;

pub(super) fn ticks(time: Duration) -> u32 {
    u32::try_from(time.as_nanos().div_ceil(TICK_NANOSECONDS.into())).unwrap_or(u32::MAX)
}

pub(super) struct Link {
    pub ring: SharedMemory,
    process: PidFd,
    buffer: Vec<u8>,
    /// A live sender's agent, which speaks only to say that it has failed.
    pub partner: Option<Box<Link>>,
}

impl Link {
    pub fn new(pid: Pid) -> Result<Self> {
        let ring = SharedMemory::new("ipcsnap-ring", ring::SIZE).doing("make shared memory")?;
        Ok(Self { ring, process: PidFd::open(pid).doing("watch the receiver")?, buffer: Vec::new(), partner: None })
    }

    /// Hands the turn to the agent.
    pub fn post(&mut self, message: &impl Wire) -> Result<()> {
        self.buffer.clear();
        message.put(&mut self.buffer);
        if self.buffer.len() > MAILBOX.len() {
            let mib = MAILBOX.len() >> 20;
            return Err(Error::Launch(format!(
                "the receiver wrote over {mib} MiB before the boundary; try a smaller --after"
            )));
        }
        self.ring.write(MAILBOX.start, &self.buffer);
        self.ring.u32(MAILBOX_LENGTH).store(self.buffer.len() as u32, Relaxed);
        self.ring.u32(TURN).store(AGENT, Release);
        self.ring.wake(TURN);
        Ok(())
    }

    pub fn answer(&mut self) -> Result<Answer> {
        let (mut pulse, mut silent_looks) = (0, 0);
        while let turn = self.ring.u32(TURN).load(Acquire)
            && turn != ENGINE
        {
            self.ring.wait(TURN, turn, LOOK_INTERVAL);
            if self.ring.u32(TURN).load(Acquire) == ENGINE {
                break;
            }
            let previous = std::mem::replace(&mut pulse, self.ring.u32(PULSE).load(Relaxed));
            silent_looks = if pulse == previous { silent_looks + 1 } else { 0 };
            if !self.process.is_alive() && self.ring.u32(TURN).load(Acquire) != ENGINE {
                return Err(Error::Lost("its process has ended".into()));
            }
            if let Some(partner) = self.partner.as_mut().filter(|partner| !partner.process.is_alive()) {
                return partner.answer().and(Err(damaged()));
            }
            if silent_looks > MOST_SILENT_LOOKS {
                return Err(Error::Lost("the agent has stopped answering".into()));
            }
        }
        self.buffer.resize((self.ring.u32(MAILBOX_LENGTH).load(Relaxed) as usize).min(MAILBOX.len()), 0);
        self.ring.read(MAILBOX.start, &mut self.buffer);
        match Answer::take(&mut &self.buffer[..]) {
            Some(Answer::Failed { reason }) => Err(Error::Lost(escape(&String::from_utf8_lossy(&reason)))),
            answer => answer.ok_or_else(damaged),
        }
    }
}

pub(super) fn damaged() -> Error {
    Error::Lost("the receiver has overwritten the agent's answer".into())
}
