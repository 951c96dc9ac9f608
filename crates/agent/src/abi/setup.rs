//! What the agent is told of the process that it wakes up in. It finds out the rest by itself.

use super::counts::Instrumented;
use super::wire::wire;
use alloc::vec::Vec;

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Tracker {
        Userfaultfd,
        SoftDirty,
        Copy,
        /// No reset: each run is played in a fork. The benchmark's baseline.
        Fork,
    }
}

wire! {
    #[derive(Clone, Debug, Default)]
    pub struct Thread {
        pub tid: u32,
        /// In the order of `struct sigcontext`: r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, flags.
        pub registers: [u64; 18],
        pub fs_base: u64,
        /// An XSAVE area in the standard format.
        pub vectors: Vec<u8>,
        /// It was stopped inside the system call that `rax` names, and has to make it again.
        pub in_call: bool,
        pub signal_mask: u64,
        /// A `stack_t`.
        pub signal_stack: [u64; 3],
        pub clear_tid: u64,
        pub robust_list: u64,
        /// The state of its `Random`.
        pub random: u64,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Credentials {
        pub pid: u32,
        pub uid: u32,
        pub gid: u32,
    }
}

wire! {
    /// A process's side of the channel, by inode. For a socket the two are the same.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Ends {
        pub reads: Option<u64>,
        pub writes: Option<u64>,
    }
}

wire! {
    #[derive(Clone, Debug, Default)]
    pub struct Channel {
        /// The inode of the socket that accepted it.
        pub listener: Option<u64>,
        pub sender: Credentials,
        /// The sender's `sockaddr`, empty if it has no name.
        pub sender_address: Vec<u8>,
        /// Reply 0.
        pub greeting: Vec<u8>,
        /// How much of the write that the sender is held in lies before the boundary.
        pub delivered: u32,
    }
}

wire! {
    /// A frozen process of the launch.
    #[derive(Clone, Debug)]
    pub struct Neighbour {
        pub pid: u32,
        pub parent: u32,
        pub group: u32,
        /// Their inodes.
        pub sockets: Vec<u64>,
    }
}

wire! {
    /// A piece of the target's code, and its offset in the writable view of all of it.
    #[derive(Clone, Copy, Debug)]
    pub struct Segment {
        pub start: u64,
        pub end: u64,
        pub offset: u64,
    }
}

wire! {
    /// The table of breakpoints lies at `table` in the writable view: `count` ascending `u32`
    /// offsets in that view, then the byte that belongs at each.
    #[derive(Clone, Debug, Default)]
    pub struct Text {
        pub segments: Vec<Segment>,
        pub table: u64,
        pub count: u32,
        /// Breakpoints that only a Rust panic reaches.
        pub panic_sites: Vec<u64>,
        /// `None` if hits are not to be counted, not even in a library that a run loads.
        pub instrumented: Option<Vec<Instrumented>>,
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub struct Setup {
        pub tracker: Tracker,
        /// The process's own folder in `/proc`, which `chroot` may have put out of its reach.
        pub proc_folder: i32,
        /// That of the other process, where the sender runs too.
        pub partners_folder: Option<i32>,
        /// Its `clear_refs`, for soft-dirty: Landlock would not let the agent open that.
        pub clear_refs: Option<i32>,
        pub is_sender: bool,
        /// Its root, as a path from the receiver's.
        pub root: Vec<u8>,
        /// Paths that the launch has sent elsewhere, each with its replacement.
        pub diversions: Vec<[Vec<u8>; 2]>,
        /// The agent's own thread comes first.
        pub threads: Vec<Thread>,
        /// The uids and gids (real, effective, saved) that the launch answered with, where the kernel has only one.
        pub pretended_ids: Option<[[u32; 3]; 2]>,
        pub ends: Ends,
        pub channel: Channel,
        /// Inodes of Unix sockets that are connected to each other.
        pub socket_pairs: Vec<[u64; 2]>,
        /// Inode of the pipe that takes standard output and error.
        pub output: u64,
        pub neighbours: Vec<Neighbour>,
        pub text: Text,
        pub memory_limit: u64,
        pub timeout_ticks: u32,
    }
}
