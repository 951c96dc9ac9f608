//! The calls that stop for the supervisor, and what it does at each.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::FileTypeExt;

use ipcsnap_sys::procfs::Fields;
use ipcsnap_sys::ptrace::{Call, Stopped};
use ipcsnap_sys::seccomp::Action;

use super::{Launch, divert, guard, identity, repeatable};
use crate::sandbox::Containment;
use crate::traffic::{Address, FlowId, Object, Outgoing, examine};

pub(crate) const READS: &[i64] =
    &[libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_recvmmsg];
const WRITES: &[i64] =
    &[libc::SYS_write, libc::SYS_writev, libc::SYS_pwritev2, libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg];
/// Those whose result is noted.
const MAKERS: &[i64] = &[
    libc::SYS_socket,
    libc::SYS_socketpair,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_alarm,
    libc::SYS_setitimer,
    libc::SYS_timer_create,
    libc::SYS_timerfd_create,
];
const OTHERS: &[i64] = &[
    libc::SYS_connect,
    libc::SYS_getrandom,
    libc::SYS_prctl,
    libc::SYS_seccomp,
    libc::SYS_setrlimit,
    libc::SYS_prlimit64,
];
/// A program does without these as on an older kernel. Traffic through io_uring could not be seen,
/// and no namespace keeps the target from the user's keyrings.
const UNAVAILABLE: &[i64] = &[libc::SYS_io_uring_setup, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl];

pub(crate) fn filter_rules(containment: Containment) -> Vec<(i64, Action)> {
    let (mut traced, mut refused) = ([READS, WRITES, MAKERS, OTHERS].concat(), UNAVAILABLE.to_vec());
    if containment.pretends_ids() {
        traced.extend(identity::CALLS.iter().chain(&[libc::SYS_getsockopt]));
    }
    if containment == Containment::Landlock {
        traced.extend(guard::CHECKED.iter().copied().chain(divert::calls()));
        refused.extend(guard::REFUSED);
    }
    let refused = refused.into_iter().map(|number| (number, Action::Fail(libc::ENOSYS)));
    traced.into_iter().map(|number| (number, Action::Trace)).chain(refused).collect()
}

/// What is left to do when a call returns.
pub(crate) enum Pending {
    Result,
    /// For each message of the call, its flow and the write's place there.
    Writes(Vec<Option<(FlowId, u64)>>),
    Connect(Object),
}

pub(super) enum Verdict {
    Proceed,
    Await(Pending),
    Answer(i64),
    /// It is at the boundary.
    Hold,
    /// It waits until another thread's `connect` has returned.
    Queue,
}

impl Launch {
    /// On an error the call proceeds, and the kernel finds the same fault.
    pub(super) fn on_entry(&mut self, thread: &Stopped) -> io::Result<Verdict> {
        let (registers, memory) = (thread.registers()?, thread.memory());
        let mut call = Call::in_registers(&registers);
        if self.sandbox.containment == Containment::Landlock {
            if let Some(args) =
                self.diversions.apply(thread, &call, registers.rsp).ok().filter(|&args| args != call.args)
            {
                self.thread_mut(thread.tid())?.own_call = Some(call);
                call.args = args;
                thread.set_call(&call)?;
            }
            if let Err(refusal) = self.guard(&call, memory) {
                return Ok(Verdict::Answer((-refusal.raw_os_error().unwrap_or(libc::EPERM)).into()));
            }
        }
        let [first, second, third, ..] = call.args;
        let state = self.thread_mut(thread.tid())?;
        Ok(match call.number {
            number if READS.contains(&number) => self.on_read(thread, &call)?,
            number if WRITES.contains(&number) => self.on_write(thread, &call)?,
            number if MAKERS.contains(&number) => Verdict::Await(Pending::Result),
            number if identity::CALLS.contains(&number) => Verdict::Answer(state.identity.answer(&call, memory)?),
            libc::SYS_connect => self.on_connect(thread, &call)?,
            libc::SYS_getrandom => Verdict::Answer(repeatable::fill(memory, first, second, &mut state.random)?),
            libc::SYS_getsockopt if [second as i32, third as i32] == [libc::SOL_SOCKET, libc::SO_PEERCRED] => {
                Verdict::Await(Pending::Result)
            }
            libc::SYS_setrlimit if is_crippling(first, memory.word(second)?) => Verdict::Answer(0),
            libc::SYS_prlimit64 if third != 0 && call.args[3] == 0 && is_crippling(second, memory.word(third)?) => {
                Verdict::Answer(0)
            }
            _ if shuts_us_out(&call) => Verdict::Answer(0),
            _ => Verdict::Proceed,
        })
    }

    fn on_read(&mut self, thread: &Stopped, call: &Call) -> io::Result<Verdict> {
        let (metadata, state) = (examine(thread.tid(), call.fd())?, self.thread_mut(thread.tid())?);
        if repeatable::is_random_device(&metadata) && [libc::SYS_read, libc::SYS_readv].contains(&call.number) {
            return Ok(Verdict::Answer(repeatable::read(call, thread.memory(), &mut state.random)?));
        }
        let (process, kind) = (state.process, metadata.file_type());
        if (kind.is_socket() || kind.is_fifo()) && self.traffic.note_read(process, Object::from(&metadata)) {
            self.tree.processes[process].refresh_command_line();
        }
        Ok(Verdict::Proceed)
    }

    fn on_write(&mut self, thread: &Stopped, call: &Call) -> io::Result<Verdict> {
        let (tid, metadata) = (thread.tid(), examine(thread.tid(), call.fd())?);
        let (object, process) = (Object::from(&metadata), self.thread_mut(tid)?.process);
        if object == self.output.pipe {
            self.output.drain();
            return Ok(Verdict::Proceed);
        }
        if self.gate.as_ref().is_some_and(|gate| gate.bars(object)) {
            return Ok(Verdict::Hold);
        }
        if self.replaying || !(metadata.file_type().is_fifo() || self.traffic.sockets.get(object).is_some()) {
            return Ok(Verdict::Proceed);
        }
        let (messages, mut writes) = (Outgoing::read_all(call, thread.memory())?, Vec::new());
        for (index, message) in messages.iter().enumerate() {
            let flow = self.traffic.flow_of(process, tid, object, &message.address);
            writes.push(flow.map(|flow| (flow, self.traffic.begin_write(flow, tid, message, self.started.elapsed()))));
            let Some((flow, order)) = writes[index] else { continue };
            if self.traffic.flows[flow].write_count() == 1 {
                self.tree.processes[process].refresh_command_line();
            }
            if let Some(length) = self.cut(flow, process, message) {
                self.traffic.finish_write(flow, order, Some(length).filter(|&length| length > 0));
                self.close_gate(thread, call.fd(), flow, &messages[..=index], length);
                return Ok(Verdict::Hold);
            }
        }
        Ok(Verdict::Await(Pending::Writes(writes)))
    }

    fn on_connect(&mut self, thread: &Stopped, call: &Call) -> io::Result<Verdict> {
        // One at a time, so that the order in which they are accepted is known.
        if self.is_connecting() {
            return Ok(Verdict::Queue);
        }
        let object = Object::of(thread.tid(), call.fd())?;
        let address = Address::read(thread.memory(), call.args[1], call.args[2])?;
        let dialling =
            address.name(thread.tid()).is_some_and(|name| self.traffic.sockets.dialling(object, address, &name));
        Ok(if dialling { Verdict::Await(Pending::Connect(object)) } else { Verdict::Proceed })
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.tree.threads.values().any(|thread| matches!(thread.pending, Some(Pending::Connect(_))))
    }

    pub(super) fn on_return(&mut self, thread: &Stopped, pending: Pending) -> io::Result<()> {
        let registers = thread.registers()?;
        let (call, result) = (Call::in_registers(&registers), registers.rax as i64);
        match pending {
            Pending::Writes(writes) => {
                for (index, write) in writes.into_iter().enumerate() {
                    let Some((flow, order)) = write else { continue };
                    self.traffic.finish_write(flow, order, Outgoing::sent(&call, thread.memory(), result, index));
                }
            }
            Pending::Connect(object) if result < 0 && result != -i64::from(libc::EINPROGRESS) => {
                self.traffic.sockets.dialling_failed(object);
            }
            Pending::Result if result >= 0 => self.on_success(thread, &call, result as RawFd)?,
            _ => {}
        }
        Ok(())
    }

    fn on_success(&mut self, thread: &Stopped, call: &Call, result: RawFd) -> io::Result<()> {
        let (tid, memory, [first, second, third, fourth, ..]) = (thread.tid(), thread.memory(), call.args);
        let process = self.thread_mut(tid)?.process;
        let (sockets, timers) = (&mut self.traffic.sockets, &mut self.tree.processes[process].timers);
        let int_at = |address| {
            memory.bytes(address, 4).map(|bytes| i32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
        };
        match call.number {
            libc::SYS_socket => sockets.made(Object::of(tid, result)?, first as i32, second as i32, None),
            libc::SYS_socketpair => {
                let (one, other) = (Object::of(tid, int_at(fourth)?)?, Object::of(tid, int_at(fourth + 4)?)?);
                sockets.made(one, first as i32, second as i32, Some(other));
                sockets.made(other, first as i32, second as i32, Some(one));
            }
            libc::SYS_bind => {
                let (object, mut address) = (Object::of(tid, call.fd())?, Address::read(memory, second, third)?);
                if sockets.get(object).is_some() && address.name(tid).is_none() {
                    // The kernel chose the name or the port.
                    address = Address(thread.inject(None)?.socket_name(call.fd())?);
                }
                address.name(tid).into_iter().for_each(|name| sockets.bound(object, address.clone(), name));
            }
            libc::SYS_listen => sockets.listening(Object::of(tid, call.fd())?),
            libc::SYS_accept | libc::SYS_accept4 => {
                sockets.accepted(Object::of(tid, call.fd())?, Object::of(tid, result)?)
            }
            libc::SYS_alarm | libc::SYS_setitimer => timers.alarm = true,
            libc::SYS_timerfd_create => timers.descriptors = true,
            libc::SYS_timer_create => timers.posix.push(int_at(third)? as u64),
            libc::SYS_getsockopt if int_at(call.args[4])? as usize == size_of::<libc::ucred>() => {
                if let Some(peer) = self.pretended_identity(int_at(fourth)? as u32) {
                    memory.write(
                        fourth + 4,
                        [peer.user.effective, peer.group.effective].map(u32::to_ne_bytes).as_flattened(),
                    )?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Of the process that knows itself as `inner_pid`, unless that is simply ours.
    fn pretended_identity(&self, inner_pid: u32) -> Option<identity::Identity> {
        let ours = identity::Identity::ours();
        let mut changed = self.tree.threads.iter().filter(|(_, thread)| thread.identity != ours);
        let is_peer = |tid| Fields::status(tid).is_ok_and(|status| status.inner_tid() == Some(inner_pid));
        changed.find(|&(&tid, _)| is_peer(tid)).map(|(_, thread)| thread.identity)
    }
}

/// Whether the call would install a seccomp filter, which the agent's own calls would break, or
/// make the process undumpable, which hides it from us. Probes for features go to the kernel.
fn shuts_us_out(call: &Call) -> bool {
    let [first, second, third, ..] = call.args;
    match (call.number, first as u32) {
        (libc::SYS_prctl, option) if option == libc::PR_SET_DUMPABLE as u32 => second == 0,
        (libc::SYS_prctl, option) if option == libc::PR_SET_SECCOMP as u32 => {
            second == libc::SECCOMP_MODE_STRICT.into() || third != 0
        }
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) => second == 0,
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) => third != 0,
        _ => false,
    }
}

/// Sandboxes forbid descriptors and files altogether, and injected calls need a few.
fn is_crippling(resource: u64, limit: u64) -> bool {
    [libc::RLIMIT_NOFILE, libc::RLIMIT_FSIZE].contains(&(resource as _)) && limit < 16
}
