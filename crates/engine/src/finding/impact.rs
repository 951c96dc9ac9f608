//! A guess at how bad a fault is, from how it showed.

use ipcsnap_snapshot::{Access, End};

use super::Kind;

/// The usual `vm.mmap_min_addr`: below it lies a null pointer and a field's offset.
const NULL_PAGES: u64 = 1 << 16;
/// What glibc says as it aborts over a damaged heap.
const HEAP_COMPLAINTS: [&str; 7] = [
    "malloc(): ",
    "free(): ",
    "realloc(): ",
    "munmap_chunk(): ",
    "malloc_consolidate(): ",
    "corrupted ",
    "or corruption (",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Impact {
    pub name: &'static str,
    pub severity: &'static str,
}

const fn high(name: &'static str) -> Impact {
    Impact { name, severity: "high" }
}

const fn medium(name: &'static str) -> Impact {
    Impact { name, severity: "medium" }
}

const fn low(name: &'static str) -> Impact {
    Impact { name, severity: "low" }
}

impl Impact {
    pub const STACK_SMASH: Self = high("stack smash");
    pub const WILD_JUMP: Self = high("wild jump");
    pub const CORRUPT_HEAP: Self = high("corrupt heap");
    pub const DOUBLE_FREE: Self = high("double free");
    pub const FILE_WRITE: Self = high("file write");
    pub const FILE_READ: Self = high("file read");
    pub const COMMAND: Self = high("command execution");
    pub const ADDRESS: Self = medium("address disclosure");
    pub const RULE: Self = medium("broken rule");
    pub const EXHAUSTION: Self = low("exhaustion");
    const NULL: [Self; 3] = [low("null read"), low("null write"), low("null call")];

    pub(super) fn of(kind: &Kind, end: &End, output: &str) -> Self {
        let says = |text: &str| output.contains(text);
        match (kind, end) {
            (Kind::Sanitizer(name), _) => Self::by_sanitizer(name, says("WRITE of size")),
            (Kind::Segv | Kind::Bus, &End::Killed { code, address, access, ref stack, .. }) if code > 0 => {
                // The processor does not say which address it was when that is no address at all.
                let is_null = address < NULL_PAGES && code != libc::SI_KERNEL;
                let mut inner =
                    stack.iter().take_while(|frame| frame.runtime).filter_map(|frame| frame.function.as_deref());
                match access {
                    Access::Return => Self::STACK_SMASH,
                    _ if *kind == Kind::Bus && code != libc::SI_KERNEL => low("access past the end of a file"),
                    _ if inner.any(|name| ["malloc", "calloc", "realloc", "free"].contains(&name)) => {
                        Self::CORRUPT_HEAP
                    }
                    Access::Read => {
                        if is_null {
                            Self::NULL[0]
                        } else {
                            medium("wild read")
                        }
                    }
                    Access::Write => {
                        if is_null {
                            Self::NULL[1]
                        } else {
                            high("wild write")
                        }
                    }
                    Access::Jump => {
                        if is_null {
                            Self::NULL[2]
                        } else {
                            Self::WILD_JUMP
                        }
                    }
                }
            }
            (Kind::Segv | Kind::Bus, _) => medium("wild access"),
            (Kind::Abort, _) if says("stack smashing detected") => Self::STACK_SMASH,
            (Kind::Abort, _) if says("buffer overflow detected") => medium("overflow that was caught"),
            (Kind::Abort, _) if says("double free detected") || says("(fasttop)") => Self::DOUBLE_FREE,
            (Kind::Abort, _)
                if output.lines().last().is_some_and(|line| HEAP_COMPLAINTS.iter().any(|text| line.contains(text))) =>
            {
                Self::CORRUPT_HEAP
            }
            (Kind::Abort, _) if says("Assertion ") || says("assertion ") => low("assertion"),
            (Kind::Abort, _) if says("terminate called") => low("uncaught exception"),
            (Kind::Abort, _) => low("abort"),
            (Kind::Panic, _) => low("panic"),
            (Kind::IllegalInstruction, _) => low("trap"),
            (Kind::Arithmetic, _) => low("division"),
            (Kind::StackOverflow | Kind::OutOfMemory, _) => Self::EXHAUSTION,
            (Kind::Hang | Kind::Deadlock | Kind::Oracle(_), _) => low("no answer"),
        }
    }

    fn by_sanitizer(name: &str, writes: bool) -> Self {
        match name {
            "double-free" => Self::DOUBLE_FREE,
            "bad-free" => high("wild free"),
            "undefined-behavior" => low("undefined behavior"),
            "use-of-uninitialized-value" => medium("uninitialized read"),
            _ if name.contains("use-after") => high("use after free"),
            _ if name.ends_with("flow") && writes => high("write out of bounds"),
            _ if name.ends_with("flow") => medium("read out of bounds"),
            _ if name.contains("alloc") => Self::EXHAUSTION,
            _ if writes => high("wild write"),
            _ => medium("memory error"),
        }
    }

    pub(super) fn is_null(self) -> bool {
        Self::NULL.contains(&self)
    }
}
