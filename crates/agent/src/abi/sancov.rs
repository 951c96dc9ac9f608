//! Finding SanitizerCoverage in an ELF file, and the patches that send its callbacks to the agent.
//!
//! The engine reads the files that are mapped at the snapshot, and the agent those that a run loads. That is why this
//! uses no ELF library. Addresses here are the file's own.

use super::counts::{Area, EDGES, Instrumented};
use crate::linux::PAGE;
use alloc::vec::Vec;
use core::ops::Range;

/// Where the runtime of `ipcsnap cc` keeps its `trace-pc`, so that it is found in a stripped file too.
pub const TRACE_PC_SECTION: &str = "__ipcsnap_trace_pc";
const CALLBACKS: [&[u8]; 2] = [b"__sanitizer_cov_trace_pc_guard", b"__sanitizer_cov_trace_pc"];
const TRACE_PC: usize = 1;
/// AFL++'s compilers make guards too, but count by code of their own.
const AFL_MAP: &[u8] = b"__afl_area_ptr";

/// `jmp [rip]`, which the address follows.
const FAR_JUMP: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
pub const FAR_JUMP_BYTES: u64 = FAR_JUMP.len() as u64 + 8;
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const JUMP_BYTES: u64 = 5;

/// The agent's routines for guards and for `trace-pc`.
pub type Routines = [u64; 2];

#[derive(Clone, Default)]
pub struct Sancov {
    instrumented: Option<Instrumented>,
    /// Bytes for the code. A sanitizer's runtime has some and is not instrumented.
    patches: Vec<(u64, Vec<u8>)>,
    segments: Vec<Segment>,
}

/// An executable one.
#[derive(Clone, Copy)]
struct Segment {
    address: u64,
    offset: u64,
    size: u64,
}

struct Section<'a> {
    name: &'a [u8],
    kind: u64,
    address: u64,
    size: u64,
    link: usize,
    bytes: &'a [u8],
}

/// A little-endian number, or 0 past the end.
fn number(bytes: &[u8], at: usize, size: usize) -> u64 {
    bytes.get(at..at + size).unwrap_or_default().iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn part(bytes: &[u8], offset: u64, size: u64) -> &[u8] {
    bytes.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).unwrap_or_default()
}

/// The start of a name in a table of strings: all that is needed to tell it from the names of interest.
fn name_at(strings: &[u8], offset: u64) -> &[u8] {
    let rest = strings.get(offset as usize..).unwrap_or_default();
    rest[..rest.len().min(32)].split(|&byte| byte == 0).next().unwrap_or_default()
}

fn segments(file: &[u8]) -> Vec<Segment> {
    const LOAD: u64 = 1;
    const EXECUTABLE: u64 = 1;
    let headers = part(file, number(file, 32, 8), 56 * number(file, 56, 2)).chunks_exact(56);
    headers
        .filter(|header| number(header, 0, 4) == LOAD && number(header, 4, 4) & EXECUTABLE != 0)
        .map(|header| [8, 16, 32].map(|at| number(header, at, 8)))
        .filter(|&[offset, address, size]| address < 1 << 47 && !part(file, offset, size).is_empty())
        .map(|[offset, address, size]| Segment { address, offset, size })
        .collect()
}

fn section_table(file: &[u8]) -> &[u8] {
    part(file, number(file, 40, 8), 64 * number(file, 60, 2))
}

fn sections(file: &[u8]) -> Vec<Section<'_>> {
    let content = |header| part(file, number(header, 24, 8), number(header, 32, 8));
    let headers = section_table(file).chunks_exact(64);
    let names = headers.clone().nth(number(file, 62, 2) as usize).map(content).unwrap_or_default();
    let section = |header| Section {
        name: name_at(names, number(header, 0, 4)),
        kind: number(header, 4, 4),
        address: number(header, 16, 8),
        size: number(header, 32, 8),
        link: number(header, 40, 4) as usize,
        bytes: content(header),
    };
    headers.map(section).collect()
}

/// The name, address and size of each symbol of both tables. The address of one that is imported is `None`.
fn symbols<'a>(sections: &[Section<'a>]) -> impl Iterator<Item = (&'a [u8], Option<u64>, u64)> {
    const SYMBOL_TABLES: [u64; 2] = [2, 11];
    sections.iter().filter(|section| SYMBOL_TABLES.contains(&section.kind)).flat_map(|table| {
        let names = sections.get(table.link).map_or(&[][..], |strings| strings.bytes);
        table.bytes.chunks_exact(24).map(move |symbol| {
            let address = (number(symbol, 6, 2) != 0).then(|| number(symbol, 8, 8));
            (name_at(names, number(symbol, 0, 4)), address, number(symbol, 16, 8))
        })
    })
}

/// The first page has the build id, and the section table the size of everything.
fn identity(file: &[u8]) -> u64 {
    let bytes = file.iter().take(PAGE as usize).chain(section_table(file));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Sancov {
    /// Anything but a 64-bit ELF file with a section table has none.
    pub fn read(file: &[u8], routines: Routines) -> Self {
        if !file.starts_with(b"\x7fELF\x02\x01") {
            return Self::default();
        }
        let sections = sections(file);
        let named = |name: &str| sections.iter().find(|section| section.name == name.as_bytes());
        let mut callbacks = [None, named(TRACE_PC_SECTION).map(|section| (section.address, section.size))];
        let mut traces_pc = callbacks[TRACE_PC].is_some();
        for (name, address, size) in symbols(&sections) {
            if name == AFL_MAP {
                return Self::default();
            }
            if let Some(index) = CALLBACKS.iter().position(|&callback| callback == name) {
                traces_pc |= index == TRACE_PC;
                callbacks[index] = callbacks[index].or(address.map(|address| (address, size)));
            }
        }

        let mut found = Self { segments: segments(file), ..Self::default() };
        let (Some(&first), Some(&last)) = (found.segments.first(), found.segments.last()) else { return found };
        let mut next_edge = (identity(file) >> 32) as u32 % EDGES;
        let mut area = |start: u64, length: u64| {
            let (first_edge, length) = (next_edge, length.min(EDGES.into()));
            next_edge = (next_edge + length as u32) % EDGES;
            Area { start, length, first_edge }
        };
        let [guards, counters, flags] = ["__sancov_guards", "__sancov_cntrs", "__sancov_bools"]
            .map(|name| named(name).map_or(Area::default(), |section| area(section.address, section.size)));
        let code = area(first.address, (last.address + last.size).saturating_sub(first.address));
        found.instrumented = (traces_pc || guards.length + counters.length + flags.length > 0)
            .then_some(Instrumented { code, traces_pc, guards, counters: [counters, flags] });
        for (index, (callback, routine)) in callbacks.into_iter().zip(routines).enumerate() {
            callback.and_then(|(address, size)| found.redirect(file, address, size, routine, index as u64));
        }
        found
    }

    /// A callback that is too small for a far jump gets one in the unused end of its segment's last page.
    fn redirect(&mut self, file: &[u8], callback: u64, size: u64, routine: u64, index: u64) -> Option<()> {
        let segment = *self.segments.iter().find(|segment| callback.wrapping_sub(segment.address) < segment.size)?;
        let (far_jump, end) = ([&FAR_JUMP[..], &routine.to_le_bytes()].concat(), segment.address + segment.size);
        if size >= FAR_JUMP_BYTES {
            self.patches.push((callback, far_jump));
            return Some(());
        }
        let stub = end.next_multiple_of(PAGE).checked_sub((index + 1) * FAR_JUMP_BYTES).filter(|&stub| stub >= end)?;
        self.patches.push((stub, far_jump));
        let distance = |instruction: u64, to: u64| (to.wrapping_sub(instruction + JUMP_BYTES) as u32).to_le_bytes();
        if size >= JUMP_BYTES {
            self.patches.push((callback, [&[JUMP][..], &distance(callback, stub)].concat()));
            return Some(());
        }
        // It is a bare `ret`, so its callers are patched. Five bytes that read as a call of it are one.
        let windows = (segment.address..).zip(part(file, segment.offset, segment.size).windows(JUMP_BYTES as usize));
        let calls =
            windows.filter(|&(at, bytes)| matches!(bytes[0], CALL | JUMP) && bytes[1..] == distance(at, callback));
        self.patches.extend(calls.map(|(at, _)| (at + 1, distance(at, stub).to_vec())));
        Some(())
    }

    /// What loading adds to the file's addresses, if it maps code from `offset` at `start`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.offset / PAGE * PAGE == offset)?;
        Some(start.wrapping_sub(segment.address / PAGE * PAGE))
    }

    /// What there is to count, if this mapping holds the start of the code. The result has the process's addresses.
    pub fn instrumented_in(&self, mapped: Range<u64>, bias: u64) -> Option<Instrumented> {
        self.instrumented.map(|file| file.loaded_at(bias)).filter(|file| mapped.contains(&file.code.start))
    }

    /// The patches that lie in a mapping, at the process's addresses.
    pub fn patches_in(&self, mapped: Range<u64>, bias: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let moved = self.patches.iter().map(move |(address, bytes)| (address.wrapping_add(bias), &bytes[..]));
        moved.filter(move |(address, bytes)| mapped.contains(address) && address + bytes.len() as u64 <= mapped.end)
    }
}
