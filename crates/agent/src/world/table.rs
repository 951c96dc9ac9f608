//! The one table that says how each system call is treated. `docs/system-calls.md` is made from it.

use super::identity::{GROUP, USER};
use super::{Answer, Arguments, World};
use crate::linux::errno::ENOSYS;

type Handler = fn(&mut World, Arguments) -> Answer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Answered by the world, which is reset as memory.
    Modelled,
    /// Made for real, and undone by the reset.
    Journalled,
    /// Made for real, as it changes nothing.
    PassedThrough,
    /// Succeeds and does nothing.
    Accepted,
}

pub struct Row {
    pub number: u32,
    pub name: &'static str,
    pub treatment: Treatment,
    /// Where it differs from the kernel.
    pub gap: Option<&'static str>,
    handler: Handler,
}

macro_rules! rows {
    (@handler $name:ident) => { World::$name };
    (@handler $name:ident $handler:expr) => { $handler };
    (@gap) => { None };
    (@gap $gap:literal) => { Some($gap) };
    ($($treatment:ident { $($number:literal $name:ident $(($gap:literal))? $(=> $handler:expr)?,)* })*) => {
        pub static ROWS: &[Row] = &[$($(Row {
            number: $number,
            name: stringify!($name),
            treatment: Treatment::$treatment,
            gap: rows!(@gap $($gap)?),
            handler: rows!(@handler $name $($handler)?),
        },)*)*];
    };
}

rows! {
    Modelled {
        0 read, 1 write, 17 pread64, 18 pwrite64, 19 readv, 20 writev, 295 preadv, 296 pwritev,
        327 preadv2 ("the flags are ignored"), 328 pwritev2 ("the flags are ignored"),
        40 sendfile ("only from a regular file, and 4 MiB at a time"), 326 copy_file_range ("4 MiB at a time"),
        3 close ("a call that waits in another thread does not keep the file open"), 436 close_range, 32 dup, 33 dup2, 292 dup3,
        72 fcntl ("leases, owners and notification are refused"),
        16 ioctl ("only `FIONREAD`, `FIONBIO`, `FIOCLEX`, `FIONCLEX` and `SIOCOUTQ`; nothing is a terminal"),
        22 pipe, 293 pipe2 ("`O_DIRECT` is refused; a pipe fills by bytes, not by pages"),
        284 eventfd, 290 eventfd2, 283 timerfd_create, 286 timerfd_settime, 287 timerfd_gettime,
        282 signalfd, 289 signalfd4,
        253 inotify_init ("no event ever comes"), 294 inotify_init1 ("no event ever comes"), 254 inotify_add_watch,

        7 poll, 271 ppoll, 23 select, 270 pselect6,
        213 epoll_create, 291 epoll_create1,
        233 epoll_ctl ("where `kcmp` is denied, a watch whose descriptor was closed before the snapshot \
            may be put on the wrong file"),
        232 epoll_wait ("a write that fails makes no edge"),
        281 epoll_pwait, 441 epoll_pwait2,

        41 socket ("Unix, TCP and UDP only") => World::new_socket, 53 socketpair, 49 bind,
        50 listen ("the backlog has no limit"),
        42 connect ("a frozen process accepts and never answers; \
            a connection that waited in a backlog at the snapshot is taken to be a frozen process's"), 43 accept, 288 accept4, 48 shutdown,
        51 getsockname, 52 getpeername, 55 getsockopt,
        54 setsockopt ("options other than timeouts, buffer sizes and `SO_PASSCRED` are only stored"),
        44 sendto ("`MSG_OOB` is refused; a buffer fills at about the kernel's size"), 46 sendmsg, 307 sendmmsg,
        45 recvfrom, 47 recvmsg, 299 recvmmsg ("only the first message is waited for"),

        2 open, 85 creat,
        257 openat ("named pipes, and devices other than null, zero, full and random, are refused; \
            but for the process's own descriptors, `/proc` does not follow a run"),
        437 openat2 ("mount points are not told apart"), 319 memfd_create,
        8 lseek ("a file has no holes"), 76 truncate, 77 ftruncate, 285 fallocate ("only growing and punching holes"),
        74 fsync, 75 fdatasync => World::fsync, 73 flock ("locks of frozen processes are not seen"),
        4 stat, 5 fstat, 6 lstat, 262 newfstatat, 332 statx ("the basic fields only"), 137 statfs, 138 fstatfs,
        21 access, 269 faccessat, 439 faccessat2 ("mode bits decide, not access control lists"),
        89 readlink, 267 readlinkat, 217 getdents64,
        83 mkdir, 258 mkdirat, 133 mknod, 259 mknodat, 88 symlink, 266 symlinkat, 86 link, 265 linkat,
        84 rmdir, 87 unlink, 263 unlinkat, 82 rename, 264 renameat, 316 renameat2,
        90 chmod, 91 fchmod, 268 fchmodat, 452 fchmodat2, 92 chown, 93 fchown, 94 lchown, 260 fchownat, 280 utimensat,
        191 getxattr ("no file has any"), 192 lgetxattr ("no file has any") => World::getxattr,
        193 fgetxattr ("no file has any"),
        79 getcwd, 80 chdir, 81 fchdir, 161 chroot, 95 umask,

        56 clone ("a child runs until it exits, executes a program or waits for its parent"), 435 clone3,
        57 fork, 58 vfork, 60 exit, 231 exit_group,
        59 execve ("no program starts: the process ends with status 0"), 322 execveat,
        61 wait4, 247 waitid, 434 pidfd_open, 424 pidfd_send_signal,
        202 futex ("the requeueing of priority-inheriting locks is refused"),
        218 set_tid_address, 273 set_robust_list, 274 get_robust_list, 24 sched_yield, 309 getcpu ("always 0"),

        13 rt_sigaction, 14 rt_sigprocmask, 15 rt_sigreturn, 127 rt_sigpending, 131 sigaltstack,
        34 pause, 130 rt_sigsuspend, 128 rt_sigtimedwait,
        62 kill ("a frozen process dies of the signals that ask it to end, and ignores the rest; \
            nothing stops, and permission is not checked"),
        200 tkill, 234 tgkill, 129 rt_sigqueueinfo ("`si_errno` is lost"), 297 rt_tgsigqueueinfo,

        228 clock_gettime, 96 gettimeofday, 201 time, 100 times, 98 getrusage ("user time only"),
        35 nanosleep, 230 clock_nanosleep, 37 alarm, 36 getitimer, 38 setitimer ("CPU-time timers never fire"),
        222 timer_create, 223 timer_settime, 224 timer_gettime, 225 timer_getoverrun, 226 timer_delete,
        318 getrandom ("seeded: the same in every run"),

        39 getpid, 186 gettid, 110 getppid, 121 getpgid, 111 getpgrp, 109 setpgid,
        124 getsid, 112 setsid,
        102 getuid => World::get_id::<USER, 0>, 107 geteuid => World::get_id::<USER, 1>,
        104 getgid => World::get_id::<GROUP, 0>, 108 getegid => World::get_id::<GROUP, 1>,
        118 getresuid => World::getresid::<USER>, 120 getresgid => World::getresid::<GROUP>,
        105 setuid ("an effective uid of 0 stands for every capability") => World::setid::<USER>,
        106 setgid => World::setid::<GROUP>, 113 setreuid => World::setreid::<USER>,
        114 setregid => World::setreid::<GROUP>, 117 setresuid => World::setresid::<USER>,
        119 setresgid => World::setresid::<GROUP>, 115 getgroups, 116 setgroups,
        122 setfsuid ("changes nothing") => World::get_id::<USER, 1>,
        123 setfsgid ("changes nothing") => World::get_id::<GROUP, 1>,
        97 getrlimit, 160 setrlimit, 302 prlimit64 ("only the limit on descriptors is enforced"),
        157 prctl ("names and a few settings; seccomp filters are answered as if installed"),
        26 msync, 27 mincore ("every page is resident"),
    }
    Journalled {
        9 mmap ("a read-only shared mapping of a real file does not show later writes"),
        11 munmap ("addresses that the snapshot had mapped are not used again"),
        10 mprotect ("a range with a hole in it is left wholly unchanged"),
        12 brk ("the 256 KiB past the end of a heap at the snapshot can be touched without a fault"),
        25 mremap ("a mapping from the snapshot grows only by moving"), 28 madvise ("`MADV_REMOVE` is refused"),
    }
    PassedThrough {
        63 uname => World::pass, 99 sysinfo => World::pass, 229 clock_getres => World::pass,
        125 capget => World::pass, 146 sched_get_priority_max => World::pass,
        147 sched_get_priority_min => World::pass, 204 sched_getaffinity => World::pass_for_self,
        143 sched_getparam => World::pass_for_self, 145 sched_getscheduler => World::pass_for_self,
        315 sched_getattr => World::pass_for_self, 140 getpriority => |world, _| world.pass([0; 6]),
    }
    Accepted {
        141 setpriority => World::succeed, 142 sched_setparam => World::succeed,
        144 sched_setscheduler => World::succeed, 203 sched_setaffinity => World::succeed,
        314 sched_setattr => World::succeed, 251 ioprio_set => World::succeed, 126 capset => World::succeed,
        317 seccomp => World::succeed, 324 membarrier => World::succeed, 334 rseq => World::succeed,
        149 mlock => World::succeed, 150 munlock => World::succeed, 151 mlockall => World::succeed,
        152 munlockall => World::succeed, 325 mlock2 => World::succeed, 162 sync => World::succeed,
        306 syncfs => World::succeed, 277 sync_file_range => World::succeed, 221 fadvise64 => World::succeed,
        187 readahead => World::succeed, 255 inotify_rm_watch => World::succeed,
        194 listxattr => World::succeed, 195 llistxattr => World::succeed, 196 flistxattr => World::succeed,
    }
}

const REFUSE: Handler = |world, _| Err(world.refuse(ENOSYS));

static HANDLERS: [Handler; 512] = {
    let mut handlers = [REFUSE; 512];
    let mut index = 0;
    while index < ROWS.len() {
        handlers[ROWS[index].number as usize] = ROWS[index].handler;
        index += 1;
    }
    handlers
};

#[inline]
pub(super) fn handler(number: u32) -> Handler {
    HANDLERS.get(number as usize).copied().unwrap_or(REFUSE)
}
