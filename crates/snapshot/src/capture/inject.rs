//! Puts the agent into a paused receiver, and starts it on one of the threads.
//!
//! The other threads stay stopped for good: the agent runs their contexts in their stead.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;

use ipcsnap_agent::abi::layout::{IMAGE, RING, STACK, TEXT};
use ipcsnap_agent::abi::ring::PROGRAMS;
use ipcsnap_agent::abi::setup::{self, Setup, Tracker};
use ipcsnap_agent::world::context::RIP;
use ipcsnap_image::Modules;
use ipcsnap_sys::procfs::{self, Fields};
use ipcsnap_sys::ptrace::{Courier, Injection, Registers, Stopped};
use ipcsnap_sys::shared::SharedMemory;
use ipcsnap_sys::{PAGE_SIZE, Pid};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::agent_image::AgentImage;
use super::code::{Code, Plan};
use super::link::{Link, ticks};
use super::options::Options;
use crate::error::Doing;
use crate::pause::{Paused, Thread};
use crate::{Error, Result};

/// A `syscall` instruction that the launch's filter lets through, in the image's last page.
const GATEWAY: u64 = IMAGE.end - PAGE_SIZE;

/// A receiver in which the agent has started. It has yet to answer its setup.
pub(super) struct Injected {
    pub link: Link,
    pub code: Code,
    pub modules: Modules,
    pub thread: Pid,
    pub greeting: Vec<u8>,
}

pub(super) fn inject(paused: &mut Paused, options: &Options, tracker: Tracker) -> Result<Injected> {
    if !std::arch::is_x86_feature_detected!("xsave") {
        return Err(Error::Launch(
            "the processor has no XSAVE; in a virtual machine, pass the host's CPU through".into(),
        ));
    }
    let (modules, image) = (paused.modules()?, AgentImage::load());
    let host = &paused.receiver.threads[0].stopped;
    let (tid, pid) = (host.tid(), paused.receiver.pid);
    let maps = procfs::maps(tid).doing("read the receiver's mappings")?;
    load_image(host, &image).doing("put the agent into the receiver")?;
    let threads = paused.receiver.threads.iter().map(capture).collect::<io::Result<Vec<_>>>();
    let mut threads = threads.doing("save the receiver's threads")?;

    let stopped_at: Vec<u64> = threads.iter().map(|thread| thread.registers[RIP]).collect();
    let plan =
        Plan { maps: &maps, breakpoints: options.breakpoints, agent_entry: image.system_call, stopped_at: &stopped_at };
    let code = Code::prepare(host.memory(), &modules, &plan)?;
    threads.iter_mut().for_each(|thread| thread.registers[RIP] = code.resume_address(thread.registers[RIP]));

    let mut link = Link::new(pid)?;
    let proc_folder = share(host, pid, &link.ring, &code).doing("share memory with the receiver")?;
    link.post(&Setup {
        tracker,
        proc_folder,
        threads,
        pretended_ids: pretended_ids(paused, tid),
        channel: channel(paused),
        socket_pairs: paused.launch.traffic.sockets.pairs(),
        output: paused.launch.output.pipe.inode,
        neighbours: neighbours(paused),
        text: code.layout.clone(),
        seed: paused.launch.target.seed,
        memory_limit: options.limits.memory_mib.saturating_mul(1 << 20),
        timeout_ticks: ticks(paused.launch.target.startup_timeout),
    })?;
    start(paused.receiver.threads.remove(0).stopped, image.start).doing("start the agent")?;
    Ok(Injected { link, code, modules, thread: tid, greeting: paused.greeting.clone() })
}

fn map(
    injection: &mut Injection,
    range: Range<u64>,
    protection: i32,
    flags: i32,
    (fd, offset): (i32, u64),
) -> io::Result<()> {
    let arguments = [range.start, range.end - range.start, protection as u64, flags as u64, fd as u64, offset];
    injection.call(libc::SYS_mmap, &arguments).map(drop)
}

fn load_image(host: &Stopped, image: &AgentImage) -> io::Result<()> {
    let mut injection = host.inject(None)?;
    for range in [IMAGE, STACK] {
        map(&mut injection, range, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, (-1, 0))?;
    }
    injection.memory().write(IMAGE.start, &image.bytes)?;
    injection.memory().write(GATEWAY, &[0x0f, 0x05])?;
    for (start, length) in [(IMAGE.start, image.data_start), (GATEWAY, PAGE_SIZE)] {
        injection.call(libc::SYS_mprotect, &[start, length, (PROT_READ | PROT_EXEC) as u64])?;
    }
    injection.finish()
}

/// Saves what the kernel keeps for a thread, and stops it writing to the thread's memory.
fn capture(Thread { stopped, inner_tid }: &Thread) -> io::Result<setup::Thread> {
    let (registers, call) = (stopped.registers()?, stopped.interrupted_call()?);
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags, .. } =
        registers;
    let rax = call.map_or(rax, |call| call.number as u64);
    let (vectors, signal_mask) = (stopped.xsave()?, stopped.signal_mask()?);

    let mut injection = stopped.inject(Some(GATEWAY))?;
    // The agent's stack is not in use yet.
    let scratch = STACK.start;
    injection.memory().write_words(scratch, [0; 6])?;
    injection.call(libc::SYS_sigaltstack, &[0, scratch])?;
    injection.call(libc::SYS_get_robust_list, &[0, scratch + 24, scratch + 32])?;
    injection.call(libc::SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, scratch + 40]).or_else(|_| {
        // Not every kernel tells. The C libraries keep the word in the thread's control block.
        let block = injection.memory().bytes(registers.fs_base, 1024).unwrap_or_default();
        let index = block.as_chunks().0.iter().position(|word| u32::from_le_bytes(*word) == *inner_tid);
        injection
            .memory()
            .write_words(scratch + 40, [index.map_or(0, |index| registers.fs_base + 4 * index as u64)])
            .map(|()| 0)
    })?;
    let [base, flags, size, robust_list, _, clear_tid] = injection.memory().words(scratch)?;
    if let Some(rseq) = stopped.rseq()? {
        const RSEQ_FLAG_UNREGISTER: u64 = 1;
        injection
            .call(libc::SYS_rseq, &[rseq.address, rseq.size.into(), RSEQ_FLAG_UNREGISTER, rseq.signature.into()])?;
    }
    injection.finish()?;
    Ok(setup::Thread {
        tid: *inner_tid,
        registers: [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags],
        fs_base: registers.fs_base,
        vectors,
        in_call: call.is_some(),
        signal_mask,
        signal_stack: [base, flags, size],
        clear_tid,
        robust_list,
    })
}

/// Maps the ring and the code in the receiver, and returns its descriptor of its own folder in `/proc`.
fn share(host: &Stopped, pid: Pid, ring: &SharedMemory, code: &Code) -> io::Result<i32> {
    let folder = File::open(procfs::path(host.tid(), ""))?;
    let mut injection = host.inject(Some(GATEWAY))?;
    let courier = Courier::open(&mut injection, pid)?;
    let [ring, text, folder] = courier.give(&mut injection, &[ring.as_fd(), code.memory.as_fd(), folder.as_fd()])?[..]
    else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    courier.close(&mut injection)?;
    // Its scratch page may lie in a gap that stubs are about to take.
    injection.finish()?;
    let mut injection = host.inject(Some(GATEWAY))?;
    let (shared, programs) = (MAP_SHARED | MAP_FIXED_NOREPLACE, RING.start + PROGRAMS.start as u64);
    map(&mut injection, RING.start..programs, PROT_READ | PROT_WRITE, shared, (ring, 0))?;
    map(&mut injection, programs..RING.end, PROT_READ, shared, (ring, PROGRAMS.start as u64))?;
    map(&mut injection, TEXT.start..TEXT.start + code.memory.size() as u64, PROT_READ | PROT_WRITE, shared, (text, 0))?;
    for piece in &code.layout.segments {
        // A private mapping shows what others write to the file, until the process writes to it itself.
        map(
            &mut injection,
            piece.start..piece.end,
            PROT_READ | PROT_EXEC,
            MAP_PRIVATE | MAP_FIXED,
            (text, piece.offset),
        )?;
    }
    injection.close(ring)?;
    injection.close(text)?;
    injection.finish().and(Ok(folder))
}

fn start(host: Stopped, entry: u64) -> io::Result<()> {
    // As if called: the stack is aligned once a return address is on it. The direction flag is clear.
    host.set_registers(&Registers { rip: entry, rsp: STACK.end - 8, eflags: 0x202, ..host.resume_registers()? })?;
    host.set_signal_mask(u64::MAX)?;
    host.detach()
}

fn pretended_ids(paused: &Paused, tid: Pid) -> Option<[[u32; 3]; 2]> {
    let identity = paused.launch.tree.threads.get(&tid)?.identity;
    let ids = [identity.user, identity.group].map(|ids| [ids.real, ids.effective, ids.saved]);
    paused.launch.sandbox.containment.pretends_ids().then_some(ids)
}

fn channel(paused: &Paused) -> setup::Channel {
    let (ends, sender) = (&paused.channel, paused.sender.credentials);
    setup::Channel {
        input: ends.input.inode,
        replies: ends.replies.map(|object| object.inode),
        listener: ends.listener.map(|object| object.inode),
        sender: setup::Credentials { pid: sender.pid, uid: sender.uid, gid: sender.gid },
        sender_address: ends.sender_address.clone(),
        greeting: paused.greeting.clone(),
    }
}

fn neighbours(paused: &Paused) -> Vec<setup::Neighbour> {
    let inner = |pid| Fields::status(pid).ok()?.inner_tid();
    let others = paused.launch.tree.alive().filter(|(id, _)| *id != paused.receiver.id);
    others
        .filter_map(|(_, process)| {
            let parent = Pid::from_raw(Fields::status(process.pid).ok()?.number("PPid")? as i32);
            Some(setup::Neighbour { pid: inner(process.pid)?, parent: inner(parent).unwrap_or(0) })
        })
        .collect()
}
