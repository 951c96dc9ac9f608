//! What runs in place of SanitizerCoverage's callbacks: a table of counts, and a list of the edges that have one.

use super::super::sys;
use crate::abi::counts::{Area, EDGES, EDGES_PER_CODE_BYTE, PREDECESSOR_BITS};
use crate::abi::layout::{COUNTS, TOUCHED};
use crate::abi::sancov::Routines;
use crate::linux::{PROT_READ, PROT_WRITE, Result};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Rows of a start, a length and a first edge. One of length 0 ends them.
type Row = [u64; 3];
const END_ROW: Row = [0; 3];
static ROWS: AtomicU64 = AtomicU64::new(0);
/// The row of the last call, which is nearly always that of the next.
static LAST_ROW: AtomicU64 = AtomicU64::new(0);
/// Where the next edge goes in the list.
static TOUCHED_END: AtomicU64 = AtomicU64::new(TOUCHED.start);
static PREDECESSOR: AtomicU64 = AtomicU64::new(0);
static SCRATCH: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

// The routines change no register, as gcc may know that the callback did not. They use no stack, so that it never
// overflows in the agent's code. No other thread can run while one is here.
core::arch::global_asm!(
    ".globl ipcsnap_guard, ipcsnap_trace_pc",
    // Leaves the offset of `address` in rax, and its row in rcx.
    ".macro ipcsnap_find_row address",
    "    mov [rip + {scratch}], rax",
    "    mov [rip + {scratch} + 8], rcx",
    "    mov rcx, [rip + {last_row}]",
    "    mov rax, \\address",
    "    sub rax, [rcx]",
    "    cmp rax, [rcx + 8]",
    "    jb 3f",
    "    mov rcx, [rip + {rows}]",
    "    sub rcx, 24",
    "2:  add rcx, 24",
    "    cmp qword ptr [rcx + 8], 0",
    "    je 5f",
    "    mov rax, \\address",
    "    sub rax, [rcx]",
    "    cmp rax, [rcx + 8]",
    "    jae 2b",
    "    mov [rip + {last_row}], rcx",
    "3:",
    ".endm",
    //
    "ipcsnap_guard:",
    "    ipcsnap_find_row rdi",
    "    shr eax, 2",
    "    add eax, [rcx + 16]",
    "    jmp 4f",
    //
    "ipcsnap_trace_pc:",
    "    ipcsnap_find_row [rsp]",
    "    imul eax, eax, {per_byte}",
    "    add eax, [rcx + 16]",
    "    imul ecx, eax, 0x61c88647",
    "    shr ecx, 32 - {predecessor_bits}",
    "    add eax, [rip + {predecessor}]",
    "    mov [rip + {predecessor}], ecx",
    //
    "4:  and eax, {edges} - 1",
    "    movabs rcx, {counts}",
    "    add byte ptr [rcx + rax], 1",
    "    jc 6f",
    "    cmp byte ptr [rcx + rax], 1",
    "    jne 5f",
    "    mov rcx, [rip + {touched_end}]",
    "    mov [rcx], eax",
    "    add rcx, 4",
    "    mov [rip + {touched_end}], rcx",
    "5:  mov rax, [rip + {scratch}]",
    "    mov rcx, [rip + {scratch} + 8]",
    "    ret",
    "6:  mov byte ptr [rcx + rax], 255",
    "    jmp 5b",
    ".purgem ipcsnap_find_row",
    scratch = sym SCRATCH, rows = sym ROWS, last_row = sym LAST_ROW, touched_end = sym TOUCHED_END,
    predecessor = sym PREDECESSOR, predecessor_bits = const PREDECESSOR_BITS, per_byte = const EDGES_PER_CODE_BYTE,
    edges = const EDGES, counts = const COUNTS.start,
);

unsafe extern "C" {
    safe static ipcsnap_guard: u8;
    safe static ipcsnap_trace_pc: u8;
}

pub fn routines() -> Routines {
    [&raw const ipcsnap_guard as u64, &raw const ipcsnap_trace_pc as u64]
}

/// There is one, and the target does not run while it is borrowed.
pub struct Callbacks {
    rows: Vec<Row>,
}

impl Callbacks {
    pub fn new() -> Result<Self> {
        for table in [COUNTS, TOUCHED] {
            sys::reserve(&table, PROT_READ | PROT_WRITE)?;
        }
        let mut callbacks = Self { rows: Vec::new() };
        callbacks.count_in(core::iter::empty());
        Ok(callbacks)
    }

    /// Calls that are about a guard or a place outside these areas are not counted.
    pub fn count_in(&mut self, areas: impl Iterator<Item = Area>) {
        let rows = areas.filter(|area| area.length > 0).map(|area| [area.start, area.length, area.first_edge.into()]);
        self.rows = rows.chain([END_ROW]).collect();
        [&ROWS, &LAST_ROW].into_iter().for_each(|pointer| pointer.store(self.rows.as_ptr() as u64, Relaxed));
    }

    /// Visits each edge that has been hit, with its count, and starts again from nothing.
    #[inline]
    pub fn take(&mut self, mut visit: impl FnMut(u32, u8)) {
        let length = (TOUCHED_END.load(Relaxed) - TOUCHED.start) as usize / 4;
        // SAFETY: `new` has mapped both. An edge is listed when its count leaves 0, so the list has room.
        let (counts, touched) = unsafe {
            let touched = core::slice::from_raw_parts(TOUCHED.start as *const u32, length);
            (&mut *(COUNTS.start as *mut [u8; EDGES as usize]), touched)
        };
        for edge in touched.iter().map(|edge| edge % EDGES) {
            visit(edge, core::mem::take(&mut counts[edge as usize]));
        }
        TOUCHED_END.store(TOUCHED.start, Relaxed);
        PREDECESSOR.store(0, Relaxed);
    }
}
