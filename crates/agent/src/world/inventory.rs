//! What the kernel holds for a process at the snapshot, as the world is told of it.

pub use super::fs::Owner;
pub use super::identity::Identity;
pub use super::net::{Settings, StoredOption};
pub use super::signal::SignalInfo;
pub use super::space::Kind as MappingKind;

use super::host::RealFile;
use crate::abi::setup::Credentials;
use crate::linux::Errno;
use alloc::vec::Vec;
use core::ops::Range;

pub struct Inventory {
    pub pid: u32,
    pub identity: Identity,
    pub limits: [[u64; 2]; 16],
    /// Each signal's `struct sigaction`.
    pub actions: [[u64; 4]; 64],
    /// With the thread that each is for, if any.
    pub pending: Vec<(Option<u32>, SignalInfo)>,
    pub thread_names: Vec<[u8; 16]>,
    pub umask: u32,
    pub directory: Vec<u8>,
    /// What each clock shows, by id.
    pub clocks: [u64; 12],
    pub timers: Vec<ProcessTimer>,
    pub mappings: Vec<MappingState>,
    pub heap: Range<u64>,
    pub files: Vec<FileState>,
    /// The type and address of each named socket of the frozen processes.
    pub socket_addresses: Vec<(u32, Vec<u8>)>,
}

#[derive(Clone, Copy)]
pub struct Countdown {
    pub clock: u32,
    /// `None` if it is not armed.
    pub left: Option<u64>,
    pub interval: u64,
}

pub struct ProcessTimer {
    /// `None` for the timer of `alarm`.
    pub id: Option<u32>,
    pub countdown: Countdown,
    pub signal: u32,
    pub value: u64,
    pub tid: Option<u32>,
}

pub struct MappingState {
    pub range: Range<u64>,
    pub protection: u32,
    pub kind: MappingKind,
}

/// An open file description. Others refer to it by its index in [`Inventory::files`].
pub struct FileState {
    /// Each with whether it closes on exec. None for a file that waits in a socket.
    pub descriptors: Vec<(u32, bool)>,
    pub flags: u32,
    pub inode_number: u64,
    /// The same for every descriptor of it in any process, where the kernel tells.
    pub identity: Option<u64>,
    /// What `/proc` calls it.
    pub name: Vec<u8>,
    /// What `poll` says of it.
    pub events: u32,
    pub object: ObjectState,
}

pub enum ObjectState {
    Socket(SocketState),
    Pipe { capacity: usize, queued: Vec<u8> },
    EventFd { count: u64, semaphore: bool },
    TimerFd { countdown: Countdown, expirations: u64 },
    SignalFd { mask: u64 },
    Epoll(Vec<WatchState>),
    Inode { file: RealFile, offset: u64, seals: Option<u32>, locks: Vec<LockState> },
    Process { pid: u32 },
    Inotify,
    Opaque,
}

pub struct SocketState {
    pub settings: Settings,
    pub error: Option<Errno>,
    pub refuses_writes: bool,
    pub peer_address: Option<Vec<u8>>,
    pub peer_credentials: Credentials,
    /// `SO_PEERSEC` and `SO_PEERGROUPS`.
    pub peer_options: Vec<StoredOption>,
    /// For a listener, the connections that wait.
    pub backlog: Option<Vec<usize>>,
    pub queued: Vec<PacketState>,
}

#[derive(Default)]
pub struct PacketState {
    pub bytes: Vec<u8>,
    pub source: Vec<u8>,
    pub files: Vec<usize>,
}

pub struct WatchState {
    pub fd: u32,
    pub inode_number: u64,
    /// Its index, where the kernel tells.
    pub file: Option<usize>,
    pub events: u32,
    pub data: u64,
}

pub struct LockState {
    /// Only its variant counts.
    pub owner: Owner,
    pub range: Range<u64>,
    pub exclusive: bool,
}
