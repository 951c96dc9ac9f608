//! What the agent and native replay report for the oracles, and how the agent is told what to look out for.

use super::ring::Place;
use super::wire::wire;
use crate::linux::*;
use alloc::vec::Vec;

/// A run reports no more events than this.
pub const MOST_EVENTS: usize = 1024;
const MOST_WORDS: usize = 64;

wire! {
    /// Which kinds of [`Act`] are reported.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Interest {
        pub paths: bool,
        pub programs: bool,
        pub writes: bool,
        pub descriptors: bool,
    }
}

wire! {
    /// Something that the receiver, or a child of one of its handlers, has done.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Act {
        /// It has tried to open, change or remove `given`. That is `resolved`, in a folder that exists.
        Path { given: Vec<u8>, resolved: Vec<u8>, changes: bool },
        /// It has tried to start a program.
        Program { path: Vec<u8>, arguments: Vec<Vec<u8>> },
        /// Its replies, but for reply 0, and its output have grown to these lengths.
        Wrote { replies: u64, output: u64 },
        Opened { fd: u32 },
    }
}

wire! {
    #[derive(Clone, Debug)]
    pub struct Event {
        pub act: Act,
        pub place: Place,
        /// What lay on the stack then, from `place.rsp` up.
        pub stack: Vec<u8>,
    }
}

wire! {
    /// Finds patterns in bytes. A state is the index of its row in `next`, and the first is 0.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Automaton {
        /// The column of each byte. Column 0 is that of the end of the input.
        pub columns: Vec<u32>,
        pub next: Vec<u32>,
    }
}

impl Automaton {
    /// In place of a state.
    pub const FOUND: u32 = u32::MAX;

    /// Calls `found` with a place at or just after the end of each match.
    pub fn search(&self, bytes: &[u8], mut found: impl FnMut(usize)) {
        let mut state = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            state = self.next[(state + self.columns[usize::from(byte)]) as usize];
            if state == Self::FOUND {
                found(at);
                state = 0;
            }
        }
        if self.next[state as usize] == Self::FOUND {
            found(bytes.len());
        }
    }
}

wire! {
    /// Which runs of a batch the engine should look into. It is only a sieve: the engine judges.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Watch {
        pub interest: Interest,
        /// Paths in these are of no interest.
        pub folders: Vec<Vec<u8>>,
        pub in_replies: Option<Automaton>,
        pub in_output: Option<Automaton>,
    }
}

wire! {
    /// A way of ending that is deliberate, so that a batch counts it and goes on.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct KnownStop {
        /// The instruction and stack pointers; `None` for an exit.
        pub place: Option<[u64; 2]>,
        /// Each return address on the stack, after its own address.
        pub returns: Vec<[u64; 2]>,
        /// The output holds this.
        pub text: Vec<u8>,
    }
}

/// Whether `path` is `folder` or lies under it. Both are resolved.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest[0] == b'/' || folder.ends_with(b"/"))
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    part.first().is_none_or(|first| text.windows(part.len()).any(|window| window[0] == *first && window == part))
}

/// An argument of a call that names a file to open, change or remove.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub folder: i32,
    pub address: u64,
    /// Whether a link at its end is followed.
    pub follows: bool,
    pub changes: bool,
}

/// `word` reads the caller's memory. An open that the caller confines, or that only names a file, has none.
#[inline]
pub fn path_arguments(
    number: u32,
    arguments: [u64; 6],
    word: impl Fn(u64) -> Option<u64>,
) -> [Option<PathArgument>; 2] {
    let [a, b, c, d, e, _] = arguments;
    let here = AT_FDCWD as u64;
    let changed =
        |folder: u64, address, follows| Some(PathArgument { folder: folder as i32, address, follows, changes: true });
    let follows = |flags: u64| flags as u32 & AT_SYMLINK_NOFOLLOW == 0;
    let opened = |folder: u64, address, flags: u64| {
        let flags = flags as u32;
        (flags & O_PATH == 0).then_some(PathArgument {
            folder: folder as i32,
            address,
            follows: flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL,
            changes: flags & (O_ACCMODE | O_CREAT | O_TRUNC) != 0,
        })
    };
    let confining = u64::from(RESOLVE_BENEATH | RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    let first = match number {
        // rename, link; renameat, linkat, renameat2
        82 | 86 => return [changed(here, a, false), changed(here, b, false)],
        264 | 265 | 316 => return [changed(a, b, false), changed(c, d, false)],
        // open, openat, openat2
        2 => opened(here, a, b),
        257 => opened(a, b, c),
        437 => word(c.wrapping_add(16)).filter(|rules| rules & confining == 0).and_then(|_| opened(a, b, word(c)?)),
        // truncate, creat, chmod, chown
        76 | 85 | 90 | 92 => changed(here, a, true),
        // mkdir, rmdir, unlink, lchown, mknod
        83 | 84 | 87 | 94 | 133 => changed(here, a, false),
        // mkdirat, mknodat, unlinkat
        258 | 259 | 263 => changed(a, b, false),
        // symlink, symlinkat
        88 => changed(here, b, false),
        266 => changed(b, c, false),
        // fchownat, fchmodat; utimensat, fchmodat2
        260 => changed(a, b, follows(e)),
        268 => changed(a, b, true),
        280 | 452 => changed(a, b, follows(d)),
        _ => None,
    };
    [first, None]
}

/// What an `execve` or `execveat` asks for. `word` and `string` read the caller's memory.
#[inline]
pub fn program_of(
    number: u32,
    [a, b, c, ..]: [u64; 6],
    word: impl Fn(u64) -> Option<u64>,
    string: impl Fn(u64) -> Option<Vec<u8>>,
) -> Option<Act> {
    let (path, list) = match number {
        59 => (a, b),
        322 => (b, c),
        _ => return None,
    };
    let arguments = (0..MOST_WORDS as u64).map_while(|index| string(word(list.wrapping_add(8 * index))?));
    Some(Act::Program { path: string(path)?, arguments: arguments.collect() })
}
