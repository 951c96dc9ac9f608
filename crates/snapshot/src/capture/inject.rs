//! Puts the agent into a paused process, and starts it on one of the threads.
//!
//! The other threads stay stopped for good: the agent runs their contexts in their stead.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use ipcsnap_agent::abi::layout::{COMMON, IMAGE, RING, STACK, TEXT, WORLD};
use ipcsnap_agent::abi::ring::PROGRAMS;
use ipcsnap_agent::abi::setup::{Setup, Tracker};
use ipcsnap_agent::world::context::RIP;
use ipcsnap_image::Modules;
use ipcsnap_sys::procfs;
use ipcsnap_sys::ptrace::{Courier, Injection, Registers, Stopped};
use ipcsnap_sys::shared::SharedMemory;
use ipcsnap_sys::{PAGE_SIZE, Pid};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::agent_image::{AgentImage, GATEWAY};
use super::briefing::{brief, check_live};
use super::code::{Code, Plan};
use super::link::Link;
use super::options::{Coverage, Options};
use super::threads::capture;
use crate::error::Doing;
use crate::pause::{Member, Paused};
use crate::rewrite::Rewriting;
use crate::{Error, Result, sharing};

/// The regions that two agents share.
const SHARED: Range<u64> = COMMON.start..WORLD.end;

/// A process in which the agent has started. It has yet to answer its setup.
pub(super) struct Injected {
    pub link: Link,
    pub code: Code,
    pub modules: Modules,
    pub thread: Pid,
    pub senders_thread: Option<Pid>,
    pub greeting: Vec<u8>,
    pub rewriting: Option<Rewriting>,
    /// The launch's private folder.
    pub private: PathBuf,
    pub warnings: Vec<String>,
}

/// Returns the receiver.
pub(super) fn inject(paused: &mut Paused, options: &Options, tracker: Tracker) -> Result<Injected> {
    if !std::arch::is_x86_feature_detected!("xsave") {
        return Err(Error::Launch(
            "the processor has no XSAVE; in a virtual machine, pass the host's CPU through".into(),
        ));
    }
    let (image, common_memory) =
        (AgentImage::load(), sharing::memory_shared_by([paused.receiver.pid, paused.sender.pid]));
    let shared = options.live.then(|| {
        check_live(paused, tracker)?;
        SharedMemory::new("ipcsnap-world", (SHARED.end - SHARED.start) as usize).doing("make shared memory")
    });
    let shared = shared.transpose()?;
    let prepare = |is_sender| {
        prepare(paused, &image, options.coverage, shared.as_ref(), brief(paused, options, tracker, is_sender))
    };
    let mut receiver = prepare(false)?;
    receiver
        .warnings
        .extend(common_memory.map(|name| format!("the pair shares the memory {name}; {}", sharing::CONSEQUENCE)));
    if options.live {
        let sender = prepare(true)?;
        (receiver.link.partner, receiver.senders_thread) = (Some(Box::new(sender.link)), Some(sender.thread));
        start(paused.sender.threads.remove(0).stopped, image.start).doing("start the sender's agent")?;
    }
    start(paused.receiver.threads.remove(0).stopped, image.start).doing("start the agent")?;
    Ok(Injected { rewriting: paused.rewriting.take(), ..receiver })
}

/// Does all but start the agent. What `setup` lacks is filled in here.
fn prepare(
    paused: &Paused,
    image: &AgentImage,
    coverage: Coverage,
    shared: Option<&SharedMemory>,
    mut setup: Setup,
) -> Result<Injected> {
    let (member, partner) =
        if setup.is_sender { (&paused.sender, &paused.receiver) } else { (&paused.receiver, &paused.sender) };
    let (host, modules) = (&member.threads[0].stopped, paused.modules(member)?);
    let maps = procfs::maps(host.tid()).doing("read the target's mappings")?;
    load_image(host, image).doing("put the agent into the target")?;
    for thread in &member.threads {
        let random = paused.launch.tree.threads[&thread.stopped.tid()].random;
        setup.threads.push(capture(thread, random).doing("save the target's threads")?);
    }

    let stopped_at: Vec<u64> = setup.threads.iter().map(|thread| thread.registers[RIP]).collect();
    let (is_receiver, agent_entry) = (!setup.is_sender, image.system_call);
    let plan = Plan {
        maps: &maps,
        coverage: if is_receiver { coverage } else { Coverage::None },
        counting: image.counting,
        catches_panics: is_receiver,
        agent_entry,
        stopped_at: &stopped_at,
    };
    let code = Code::prepare(host.memory(), &modules, &plan)?;
    setup.threads.iter_mut().for_each(|thread| thread.registers[RIP] = code.resume_address(thread.registers[RIP]));
    setup.text = code.layout.clone();

    let mut link = Link::new(member.pid)?;
    let folders = [member, partner].into_iter().take(if shared.is_some() { 2 } else { 1 });
    let folders = folders.map(|member| File::open(procfs::path(member.threads[0].stopped.tid(), "")));
    let folders = folders.collect::<io::Result<Vec<_>>>().doing("open the target's folder in /proc")?;
    let folders =
        give(member, &Vec::from_iter(folders.iter().map(File::as_fd))).doing("pass descriptors to the target")?;
    (setup.proc_folder, setup.partners_folder) = (folders[0], folders.get(1).copied());
    // Where the process is not dumpable we may not open it, and the agent tries.
    if setup.tracker == Tracker::SoftDirty
        && let Ok(file) = File::options().write(true).open(procfs::path(host.tid(), "clear_refs"))
    {
        setup.clear_refs = give(member, &[file.as_fd()]).doing("pass descriptors to the target")?.pop();
    }
    share(member, &link.ring, &code, shared).doing("share memory with the target")?;
    link.post(&setup)?;
    Ok(Injected {
        link,
        code,
        modules,
        thread: host.tid(),
        senders_thread: None,
        greeting: setup.channel.greeting,
        rewriting: None,
        private: paused.launch.sandbox.private.clone(),
        warnings: Vec::new(),
    })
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

/// Returns their numbers in the process.
fn give(member: &Member, descriptors: &[BorrowedFd]) -> io::Result<Vec<i32>> {
    let mut injection = member.threads[0].stopped.inject(Some(GATEWAY))?;
    let courier = Courier::open(&mut injection, member.pid)?;
    let numbers = courier.give(&mut injection, descriptors)?;
    courier.close(&mut injection)?;
    injection.finish().and(Ok(numbers))
}

/// Maps the ring, the code, and what two agents share.
fn share(member: &Member, ring: &SharedMemory, code: &Code, world: Option<&SharedMemory>) -> io::Result<()> {
    // This has an injection of its own, as its scratch page may lie in a gap that stubs are about to take.
    let numbers =
        give(member, &Vec::from_iter([ring, &code.memory].into_iter().chain(world).map(SharedMemory::as_fd)))?;
    let (ring, text, mut injection) = (numbers[0], numbers[1], member.threads[0].stopped.inject(Some(GATEWAY))?);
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
    if let Some(&world) = numbers.get(2) {
        for region in [COMMON, WORLD] {
            let offset = region.start - SHARED.start;
            map(&mut injection, region, PROT_READ | PROT_WRITE, shared, (world, offset))?;
        }
    }
    numbers.into_iter().try_for_each(|fd| injection.close(fd))?;
    injection.finish()
}

fn start(host: Stopped, entry: u64) -> io::Result<()> {
    // As if called: the stack is aligned once a return address is on it. The direction flag is clear.
    host.set_registers(&Registers { rip: entry, rsp: STACK.end - 8, eflags: 0x202, ..host.resume_registers()? })?;
    host.set_signal_mask(u64::MAX)?;
    host.detach()
}
