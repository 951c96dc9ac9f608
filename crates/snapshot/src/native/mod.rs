//! Plays a program on a fresh launch: the real kernel, real threads, and no agent.

mod alteration;
mod clock;
mod debugger;
mod descriptors;
mod fate;
mod observe;
mod sender;
mod supervise;
mod time;
mod timers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use clock::Clock;
use fate::Fate;
use ipcsnap_agent::abi::alteration::Pending;
use sender::Sender;
use time::Patience;

use crate::error::Doing;
use crate::launch::{Launch, on_own_thread};
use crate::pause::{Ends, Paused, pause};
use crate::program::{Op, Reader, Send};
use crate::rewrite::Rewriting;
use crate::stops::Variables;
use crate::traffic::ProcessId;
use crate::{Boundary, End, Error, Frame, Limits, Observed, Report, Result, Target, Vigil};

/// Replies past this many bytes in one run are dropped, as the agent drops them.
const MAX_REPLY_BYTES: usize = 1 << 24;

pub fn replay_native(
    target: &Target,
    boundary: &Boundary,
    program: &[u8],
    limits: &Limits,
    vigil: &Vigil,
) -> Result<Report> {
    on_own_thread(|| {
        let mut replay = Replay::new(pause(target, boundary)?, limits, vigil)?;
        replay.play(program)?;
        Ok(replay.report())
    })
}

/// Plays until a thread has `stack`, or else to a fatal signal or the end, and runs gdb on the process there.
pub fn debug_native(
    target: &Target,
    boundary: &Boundary,
    program: &[u8],
    limits: &Limits,
    vigil: &Vigil,
    stack: Arc<[Frame]>,
) -> Result<()> {
    on_own_thread(|| {
        let mut replay = Replay::new(pause(target, boundary)?, limits, vigil)?;
        replay.fate.halt_at = Some(stack);
        replay.play(program)?;
        replay.debug()
    })
}

struct Replay {
    sender: Sender,
    sender_id: ProcessId,
    receiver: ProcessId,
    /// Processes from this one on were started after the boundary.
    first_newborn: ProcessId,
    channel: Ends,
    rewriting: Option<Rewriting>,
    clock: Clock,
    fate: Fate,
    timeout: Duration,
    /// Counts from 1.
    step: u32,
    patience: Patience,
    /// The ptrace stops of this step.
    stops: u32,
    /// When it began, and the processor time that the receiver had used by then.
    step_began: (Instant, Duration),
    replies: Vec<Vec<u8>>,
    /// Replies were read in the middle of the step, which may have let a writer go on.
    has_drained: bool,
    alterations: Pending,
    vigil: Vigil,
    observed: Observed,
    /// The receiver's descriptors, and the lengths of its replies and its output, after its last call.
    descriptors: Vec<u32>,
    written: (u64, u64),
    /// Where the receiver started a child on a stack of its own, which says nothing of the handler.
    spawned_at: Option<Arc<[Frame]>>,
    launch: Launch,
}

impl Replay {
    fn new(paused: Paused, limits: &Limits, vigil: &Vigil) -> Result<Self> {
        let modules = paused.modules(&paused.receiver)?;
        let variables = Variables::find(&vigil.stops, &modules).map_err(Error::Launch)?;
        let mut fate = Fate::new(&paused, modules, limits).doing("watch the receiver")?;
        fate.variables = variables;
        let Paused { receiver, sender, channel, greeting, gate, rewriting, mut launch } = paused;
        let writer = sender.threads.into_iter().map(|thread| thread.stopped).find(|thread| thread.tid() == gate.tid);
        let writer = writer.ok_or_else(|| Error::Lost("the sender's thread ended at the boundary".into()))?;
        let puppet = Sender::new(writer, sender.pid, &gate, &channel, &launch.traffic.sockets)
            .doing("take the sender's place")?;
        let descriptors = observe::descriptors(receiver.threads[0].stopped.tid());
        launch.stopped.extend(receiver.threads.into_iter().map(|thread| (thread.stopped.tid(), thread.stopped)));
        launch.replaying = true;
        launch.output.take();
        let mut replay = Self {
            sender: puppet,
            sender_id: sender.id,
            receiver: receiver.id,
            first_newborn: launch.tree.processes.len(),
            channel,
            rewriting,
            clock: Clock::default(),
            fate,
            timeout: limits.timeout,
            step: 0,
            patience: Patience::default(),
            stops: 0,
            step_began: (Instant::now(), Duration::ZERO),
            replies: vec![greeting],
            has_drained: false,
            alterations: Pending::default(),
            vigil: vigil.clone(),
            observed: Observed::default(),
            descriptors,
            written: (0, 0),
            spawned_at: None,
            launch,
        };
        replay.release(|_| true);
        Ok(replay)
    }

    fn play(&mut self, program: &[u8]) -> Result<()> {
        self.settle()?;
        let mut rewriting = self.rewriting.take();
        let program = rewriting.as_mut().map_or(program, |rewriting| rewriting.program(program, false));
        let mut ops = Reader(program).peekable();
        while let Some(op) = ops.next().filter(|_| self.fate.end.is_none()) {
            self.step += 1;
            self.patience = Patience::for_step(self.clock.now());
            let waits = !matches!(&op, Op::Send(send) if !send.wait) || ops.peek().is_none();
            if !waits {
                // It is to find this message and the next together.
                self.hold(self.receiver)?;
            }
            match op {
                // The sender does not run, so the next message goes out as it is written.
                Op::Take(_) => {}
                // The kernel orders the threads.
                Op::Schedule { .. } => {}
                Op::Connect => self.sender.connect(&mut self.launch.traffic.sockets),
                Op::Send(send) => self.send(&send),
                Op::Shutdown { connection, closing } => self.sender.shut_down(connection, closing),
                Op::Alter(alteration) => self.alter(alteration),
                Op::Advance { nanoseconds } => self.patience.advance_by(self.clock.now(), nanoseconds),
            }
            if waits {
                let receiver = self.receiver;
                self.release(|process| process == receiver);
                self.settle()?;
            }
        }
        self.collect();
        if self.fate.end.is_none() {
            self.take_stock();
            if !self.sender.is_hung_up_on() {
                self.find_deadlock()?;
            }
        }
        Ok(())
    }

    fn report(mut self) -> Report {
        let end = self.fate.end.take().unwrap_or(if self.sender.is_hung_up_on() { End::HungUp } else { End::Idle });
        let output = self.launch.output.take();
        let end = self.vigil.stops.explain(&end, &output).map_or(end, |stop| End::Stopped { reason: stop.reason });
        Report {
            end,
            replies: self.replies,
            sent: Vec::new(),
            messages_read: self.sender.messages_read,
            output,
            observed: self.observed,
        }
    }

    fn send(&mut self, send: &Send) {
        let mut bytes = send.bytes.to_vec();
        for reference in send.references() {
            reference.apply(self.replies.get(reference.reply as usize).map_or(&[], Vec::as_slice), &mut bytes);
        }
        self.sender.send(send.connection, bytes, send.descriptors());
        self.replies.push(Vec::new());
    }

    /// Returns whether the receiver had written anything.
    fn collect(&mut self) -> bool {
        let room = MAX_REPLY_BYTES.saturating_sub(self.replies[1..].iter().map(Vec::len).sum());
        let mut written = Vec::new();
        let found = self.sender.collect(&mut written);
        written.truncate(room);
        self.replies.last_mut().into_iter().for_each(|reply| reply.append(&mut written));
        found
    }
}
