//! The model of the kernel that a target runs against after the snapshot.
//!
//! All of it lives in memory that is reset with the target's, so nothing here has to be undone by
//! hand. What does reach the real process goes through [`Host`], with the change that undoes it.
#![forbid(unsafe_code)]

mod adopt;
mod adopt_channel;
mod alteration;
mod clock;
pub mod context;
mod deadlock;
mod descriptor;
mod epoll;
mod eventfd;
mod fs;
mod futex;
pub mod host;
mod identity;
pub mod inventory;
mod io;
mod lifecycle;
mod live;
mod mapping;
mod net;
mod open_file;
mod passed;
mod pipe;
mod player;
mod poll;
mod process;
mod queue;
mod randomness;
mod reaping;
mod scheduler;
mod signal;
mod signal_frame;
mod signal_wait;
mod slab;
mod space;
pub mod table;
mod timer;
mod user;
mod watch;

pub use adopt::Member;
pub use player::Next;

use crate::abi::ring::{End, Gap};
use crate::linux::{Errno, Result};
use alloc::vec::Vec;
use host::Host;
use slab::Slab;

/// The arguments of a system call, and its result.
type Arguments = [u64; 6];
type Answer = Result<u64>;

/// Not errors, and never seen by the target: the thread waits and will make the call again,
const BLOCKED: Errno = Errno(512);
/// or its registers are already what they should be.
const NO_RETURN: Errno = Errno(513);

pub struct World {
    host: &'static dyn Host,
    user: user::User,
    threads: Slab<scheduler::Thread>,
    scheduler: scheduler::Scheduler,
    /// The receiver comes first, then a live sender, then what they have forked.
    processes: Vec<process::Process>,
    /// The process whose memory is in place.
    active: usize,
    family: lifecycle::Family,
    files: Slab<open_file::OpenFile>,
    pipes: Slab<pipe::Pipe>,
    network: net::Network,
    fs: fs::FileSystem,
    space: space::AddressSpace,
    clock: clock::Clock,
    live: Option<alloc::boxed::Box<live::Live>>,
    player: player::Player,
    next_inode: u64,
    end: Option<End>,
    pub record: player::Record,
    pub watcher: watch::Watcher,
}

impl World {
    fn process(&mut self) -> &mut process::Process {
        &mut self.processes[self.active]
    }

    fn thread(&mut self) -> &mut scheduler::Thread {
        &mut self.threads[self.scheduler.current]
    }

    /// Fails the current call, and counts it for the user to see.
    fn refuse(&mut self, error: Errno) -> Errno {
        let number = self.thread().context.registers[context::RAX] as u32;
        self.host.note(Gap::Call { number });
        error
    }

    fn finish(&mut self, end: End) {
        self.end.get_or_insert(end);
    }

    fn new_inode_number(&mut self) -> u64 {
        self.next_inode += 1;
        self.next_inode
    }
}
