//! The inventory of the process itself: identity, signals, timers and mappings.

use super::sys::{self, call};
use super::text_files::{field, halves, lines, number, words};
use crate::abi::layout::overlaps_window;
use crate::abi::setup::Setup;
use crate::linux::*;
use crate::world::inventory::*;
use alloc::{format, vec, vec::Vec};

/// The most of the main thread's stack that is mapped ahead of use.
const LARGEST_STACK: u64 = 1 << 28;
/// The kernel keeps a growing stack this far from other mappings.
const STACK_GUARD_GAP: u64 = 1 << 20;

/// All of the inventory but the files. Every signal must be blocked.
pub fn inventory(setup: &Setup) -> Result<Inventory> {
    let folder = setup.proc_folder;
    let (mut limits, mut actions, mut directory) = ([[0; 2]; 16], [[0; 4]; 64], vec![0; 4096]);
    for (resource, limit) in limits.iter_mut().enumerate() {
        call!(PRLIMIT64, 0, resource, 0, limit)?;
    }
    for (signal, action) in (1_u32..).zip(&mut actions) {
        call!(RT_SIGACTION, signal, 0, action, 8)?;
    }
    let length = call!(GETCWD, &mut directory[..], 4096).unwrap_or(1);
    directory.truncate(length as usize - 1);
    let stat = sys::read_file(folder, b"stat")?;
    // The name, in brackets, may hold spaces. `start_brk` is field 47, and the state field 3.
    let heap_start = words(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default()).nth(47 - 3);
    let heap_end = call!(BRK, 0)?;
    let mut inventory = Inventory {
        pid: call!(GETPID)? as u32,
        identity: identity(setup)?,
        limits,
        actions,
        pending: Vec::new(),
        thread_names: vec![[0; 16]; setup.threads.len()],
        umask: call!(UMASK, 0)? as u32,
        directory,
        clocks: core::array::from_fn(|id| sys::clock(id as u32).unwrap_or(0)),
        timers: timers(folder)?,
        mappings: Vec::new(),
        heap: heap_start.map_or(heap_end, |word| number(word, 10))..heap_end,
        files: Vec::new(),
        socket_addresses: [socket_addresses(setup), open_ports(setup)].concat(),
    };
    add_threads(setup, &mut inventory)?;
    Ok(inventory)
}

fn identity(setup: &Setup) -> Result<Identity> {
    let ([mut a, mut b, mut c], [mut d, mut e, mut f]) = ([0_u32; 3], [0_u32; 3]);
    call!(GETRESUID, &mut a, &mut b, &mut c)?;
    call!(GETRESGID, &mut d, &mut e, &mut f)?;
    let mut groups = vec![0_u32; call!(GETGROUPS, 0, 0)? as usize];
    call!(GETGROUPS, groups.len(), &mut groups[..])?;
    let (parent, group, session) = (call!(GETPPID)? as u32, call!(GETPGID, 0)? as u32, call!(GETSID, 0)? as u32);
    let ([uids, gids], actual) = setup.pretended_ids.map_or(([[a, b, c], [d, e, f]], None), |ids| (ids, Some((b, e))));
    Ok(Identity { parent, group, session, uids, gids, groups, actual, settings: Vec::new() })
}

/// Adds the threads' names, and the pending signals.
fn add_threads(setup: &Setup, inventory: &mut Inventory) -> Result<()> {
    let mut own_pending = 0;
    for task in sys::list(sys::open(setup.proc_folder, b"task", O_DIRECTORY)?.0)? {
        let status = sys::read_file(setup.proc_folder, &[b"task/", &task.name[..], b"/status"].concat())?;
        let line = |label: &[u8]| lines(&status).find_map(|line| line.strip_prefix(label)).unwrap_or_default();
        let tid = number(words(line(b"NSpid:")).last().unwrap_or(&task.name), 10) as u32;
        let Some(index) = setup.threads.iter().position(|thread| thread.tid == tid) else { continue };
        inventory.thread_names[index]
            .iter_mut()
            .zip(line(b"Name:\t").iter().take(15))
            .for_each(|(to, from)| *to = *from);
        let pending = field(line(b"SigPnd"), b":", 16);
        if index == 0 {
            own_pending = pending;
            continue;
        }
        // Of another thread's signals only the numbers can be had.
        let info = |signal| SignalInfo { signal, code: SI_TKILL, fields: [inventory.pid.into(), 0] };
        let signals = (1..=64).filter(|signal| pending >> (signal - 1) & 1 != 0);
        inventory.pending.extend(signals.map(|signal| (Some(tid), info(signal))));
    }
    let mut bytes = [0_u8; 128];
    while let Ok(signal) = call!(RT_SIGTIMEDWAIT, &u64::MAX, &mut bytes, &[0_u64; 2], 8) {
        let tid = (own_pending >> (signal - 1) & 1 != 0).then_some(setup.threads[0].tid);
        inventory.pending.push((tid, SignalInfo::from_bytes(&bytes)));
    }
    Ok(())
}

/// From an `itimerspec` (`unit` 1) or an `itimerval` (`unit` 1000).
pub fn countdown(clock: u32, [a, b, c, d]: [u64; 4], unit: u64) -> Countdown {
    let nanoseconds = |seconds: u64, fraction: u64| seconds.saturating_mul(SECOND).saturating_add(fraction * unit);
    Countdown { clock, left: Some(nanoseconds(c, d)).filter(|&left| left > 0), interval: nanoseconds(a, b) }
}

fn timers(folder: i32) -> Result<Vec<ProcessTimer>> {
    let mut setting = [0_u64; 4];
    call!(GETITIMER, ITIMER_REAL, &mut setting)?;
    let alarm = ProcessTimer {
        id: None,
        countdown: countdown(CLOCK_MONOTONIC, setting, 1000),
        signal: SIGALRM,
        value: 0,
        tid: None,
    };
    let mut timers = vec![alarm];
    // Four lines for each: "ID: 0", "signal: 14/0000000000000000", "notify: signal/pid.2", "ClockID: 1".
    let text = sys::read_file(folder, b"timers").unwrap_or_default();
    for [_, id, _, signal, _, notify, _, clock] in words(&text).collect::<Vec<_>>().as_chunks().0 {
        let (id, [signal, value], [how, whom]) = (number(id, 10) as u32, halves(signal, b'/'), halves(notify, b'/'));
        call!(TIMER_GETTIME, id, &mut setting)?;
        call!(TIMER_SETTIME, id, 0, &[0_u64; 4], 0)?;
        timers.push(ProcessTimer {
            id: Some(id),
            countdown: countdown(number(clock, 10) as u32, setting, 1),
            signal: if how == b"none" { 0 } else { number(signal, 10) as u32 },
            value: number(value, 16),
            tid: whom.strip_prefix(b"tid.").and_then(|tid| own_tid(folder, number(tid, 10))),
        });
    }
    Ok(timers)
}

/// The folder numbers threads as the engine does; the process knows them by other numbers.
fn own_tid(folder: i32, tid: u64) -> Option<u32> {
    let status = sys::read_file(folder, format!("task/{tid}/status").as_bytes()).ok()?;
    Some(number(words(lines(&status).find(|line| line.starts_with(b"NSpid:"))?).last()?, 10) as u32)
}

/// With no network namespace the kernel's tables have the whole machine's sockets.
fn is_a_neighbours(setup: &Setup, inode: &[u8]) -> bool {
    setup.neighbours.iter().any(|neighbour| neighbour.sockets.contains(&number(inode, 10)))
}

fn socket_addresses(setup: &Setup) -> Vec<(u32, Vec<u8>)> {
    let table = sys::read_file(setup.proc_folder, b"net/unix").unwrap_or_default();
    let address = |line| {
        let [_, _, _, _, kind, _, inode, path] = words(line).collect::<Vec<_>>()[..] else { return None };
        is_a_neighbours(setup, inode).then_some(())?;
        let name = path.strip_prefix(b"@").map_or_else(|| [path, b"\0"].concat(), |name| [b"\0", name].concat());
        Some((number(kind, 16) as u32, [&(AF_UNIX as u16).to_le_bytes()[..], &name].concat()))
    };
    lines(&table).skip(1).filter_map(address).collect()
}

/// The TCP ports that are listened on and the UDP ports that are bound, as addresses on the loopback interface.
fn open_ports(setup: &Setup) -> Vec<(u32, Vec<u8>)> {
    const LISTENING: &[u8] = b"0A";
    let mut ports = Vec::new();
    for (kind, name) in [(SOCK_STREAM, "tcp"), (SOCK_STREAM, "tcp6"), (SOCK_DGRAM, "udp"), (SOCK_DGRAM, "udp6")] {
        let table = sys::read_file(setup.proc_folder, format!("net/{name}").as_bytes()).unwrap_or_default();
        for line in lines(&table).skip(1) {
            if let [_, local, _, state, _, _, _, _, _, inode, ..] = words(line).collect::<Vec<_>>()[..]
                && (kind == SOCK_DGRAM || state == LISTENING)
                && is_a_neighbours(setup, inode)
            {
                let [high, low] = (number(halves(local, b':')[1], 16) as u16).to_be_bytes();
                ports.push((kind, [[AF_INET as u8, 0, high, low, 127, 0, 0, 1], [0; 8]].concat()));
            }
        }
    }
    ports
}

/// The target's mappings, after growing its stack to full size so that no run changes them unseen.
pub fn mappings(folder: i32, stack_limit: u64) -> Result<Vec<MappingState>> {
    let mut mappings: Vec<MappingState> = Vec::new();
    for line in lines(&sys::read_file(folder, b"maps")?) {
        let mut fields = words(line);
        let [range, permissions, _, _, inode, name] = [(); 6].map(|()| fields.next().unwrap_or_default());
        let [mut start, end] = halves(range, b'-').map(|address| number(address, 16));
        if overlaps_window(start, end - start) || name.starts_with(b"[v") {
            continue;
        }
        if name == b"[stack]" {
            let floor = mappings.last().map_or(0, |below| below.range.end + STACK_GUARD_GAP);
            let lowest = (end - stack_limit.min(LARGEST_STACK) / PAGE * PAGE).max(floor);
            if lowest < start && super::bytes::read_target(lowest, &mut [0]).is_ok() {
                start = lowest;
            }
        }
        let protection = [(b'r', PROT_READ), (b'w', PROT_WRITE), (b'x', PROT_EXEC)].into_iter();
        let protection = protection.filter(|(letter, _)| permissions.contains(letter)).map(|(_, bit)| bit).sum();
        let kind = match number(inode, 10) {
            inode_number if permissions.contains(&b's') => {
                let is_memory = name.starts_with(b"/memfd:") || name.starts_with(b"/dev/");
                MappingKind::Shared { inode_number, may_write: is_memory || protection & PROT_WRITE != 0 }
            }
            0 => MappingKind::Anonymous,
            _ => MappingKind::PrivateFile,
        };
        mappings.push(MappingState { range: start..end, protection, kind });
    }
    Ok(mappings)
}
