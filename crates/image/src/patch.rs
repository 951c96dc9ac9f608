//! Sending system calls to the agent by a jump, which costs far less than a signal.
//!
//! The agent is entered with every register and flag as at the `syscall`, and with the address to
//! resume at in `rcx`, which `syscall` overwrites anyway. The stack is not touched. The two bytes
//! before that address are a real `syscall`, so that stepping back over them restarts the call.
//!
//! ```text
//! the syscall stays in place        the jump overwrites it
//!     instructions before               instructions before
//!     lea rcx, [after the original]     lea rcx, [resume]
//!     jmp [entry]                       jmp [entry]
//!                                       syscall
//!                               resume: instructions after
//!                                       jmp back
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{Code, Encoder, Instruction, OpKind};

use crate::call_site::{CallSite, JUMP_BYTES, SYSCALL};
use crate::segment::Segment;

/// Opcodes that take a 32-bit distance from the end of the instruction.
pub(crate) const JMP: &[u8] = &[0xe9];
pub(crate) const JMP_THROUGH: &[u8] = &[0xff, 0x25];
pub(crate) const LEA_RCX: &[u8] = &[0x48, 0x8d, 0x0d];

/// What a stub adds to its site's code: `lea`, two jumps, and the growth of one short branch.
const STUB_OVERHEAD: usize = 7 + 6 + JUMP_BYTES + 4;

/// The stubs of a patched segment.
#[derive(Clone, Debug, Default)]
pub struct Patched {
    /// To be mapped, readable and executable, at the address that was given to [`Segment::patch`].
    pub stubs: Vec<u8>,
    /// How many system calls were patched.
    pub count: usize,
    addresses: Range<u64>,
    to_stub: BTreeMap<u64, u64>,
    to_original: BTreeMap<u64, u64>,
}

impl Patched {
    /// Where a thread that was stopped at `original`, before the patch, goes on. If it was stopped just
    /// after a `syscall`, the result is just after one too.
    pub fn resume_address(&self, original: u64) -> u64 {
        self.to_stub.get(&original).copied().unwrap_or(original)
    }

    /// The instruction that the one at `in_stub` stands for; `None` outside the stubs.
    pub fn original_address(&self, in_stub: u64) -> Option<u64> {
        let (_, &original) = self.to_original.range(..=in_stub).next_back()?;
        self.addresses.contains(&in_stub).then_some(original)
    }
}

impl Segment {
    /// No patch of this segment makes more bytes of stubs.
    pub fn stubs_size(&self) -> usize {
        size_of::<u64>() + self.calls.iter().map(|site| site.code.len() + STUB_OVERHEAD).sum::<usize>()
    }

    /// Rewrites `text`, a copy of the mapping, so that its system calls jump to `entry` by way of stubs
    /// at `stubs_at`. `keep_clear` holds the instruction pointers of stopped threads, which must then
    /// go through [`Patched::resume_address`].
    ///
    /// A site is left alone if its bytes are not the file's, if its stub would be more than 2 GiB from
    /// it or its data, or if a thread could not be moved out of it.
    pub fn patch(&self, text: &mut [u8], stubs_at: u64, entry: u64, keep_clear: &[u64]) -> Patched {
        let mut patched = Patched { stubs: entry.to_le_bytes().to_vec(), ..Patched::default() };
        for site in &self.calls {
            let start = self.start + site.jump_offset() as u64;
            let stub_at = stubs_at + patched.stubs.len() as u64;
            let Some(bytes) = text.get_mut(site.jump_offset()..).filter(|bytes| bytes.starts_with(&site.code)) else {
                continue;
            };
            let mut jump = Assembly::at(start);
            let (Some(()), Some(stub)) = (jump.relative(JMP, stub_at), stub(site, self.start, stub_at, stubs_at))
            else {
                continue;
            };
            let overwritten = start + 1..start + JUMP_BYTES as u64;
            let moves = || stub.places.iter().copied().filter(|&(original, _)| original != start);
            if keep_clear.iter().any(|ip| overwritten.contains(ip) && moves().all(|(original, _)| original != *ip)) {
                continue;
            }
            bytes[..JUMP_BYTES].copy_from_slice(&jump.bytes);
            patched.to_stub.extend(moves());
            patched.to_original.extend(stub.places.iter().map(|&(original, in_stub)| (in_stub, original)));
            patched.stubs.extend(stub.bytes);
            patched.count += 1;
        }
        patched.addresses = stubs_at..stubs_at + patched.stubs.len() as u64;
        patched
    }
}

fn stub(site: &CallSite, segment_start: u64, at: u64, entry_slot: u64) -> Option<Assembly> {
    let start = segment_start + site.jump_offset() as u64;
    let mut stub = Assembly::at(at);
    for instruction in site.instructions(segment_start) {
        stub.stands_for(instruction.ip());
        if instruction.code() != Code::Syscall {
            stub.relocate(instruction, &site.code[(instruction.ip() - start) as usize..][..instruction.len()])?;
        } else if site.displaces_syscall() {
            let call_bytes = LEA_RCX.len() + 4 + JMP_THROUGH.len() + 4 + SYSCALL.len();
            stub.relative(LEA_RCX, stub.next_address() + call_bytes as u64)?;
            stub.relative(JMP_THROUGH, entry_slot)?;
            stub.bytes.extend(SYSCALL);
        } else {
            stub.relative(LEA_RCX, instruction.next_ip())?;
            stub.relative(JMP_THROUGH, entry_slot)?;
        }
    }
    if site.displaces_syscall() {
        let end = start + site.code.len() as u64;
        stub.stands_for(end);
        stub.relative(JMP, end)?;
    }
    Some(stub)
}

/// Machine code for a known address. Its methods give `None` when a target is out of reach.
pub(crate) struct Assembly {
    start: u64,
    pub(crate) bytes: Vec<u8>,
    /// Original addresses, each with its counterpart here.
    places: Vec<(u64, u64)>,
}

impl Assembly {
    pub(crate) fn at(start: u64) -> Self {
        Self { start, bytes: Vec::new(), places: Vec::new() }
    }

    pub(crate) fn next_address(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn stands_for(&mut self, original: u64) {
        self.places.push((original, self.next_address()));
    }

    pub(crate) fn relative(&mut self, opcode: &[u8], target: u64) -> Option<()> {
        self.bytes.extend(opcode);
        let distance = i32::try_from(target.wrapping_sub(self.next_address() + 4).cast_signed()).ok()?;
        self.bytes.extend(distance.to_le_bytes());
        Some(())
    }

    pub(crate) fn relocate(&mut self, mut instruction: Instruction, original: &[u8]) -> Option<()> {
        if instruction.is_ip_rel_memory_operand() || instruction.op0_kind() == OpKind::NearBranch64 {
            instruction.as_near_branch();
            let mut encoder = Encoder::new(64);
            encoder.encode(&instruction, self.next_address()).ok()?;
            self.bytes.extend(encoder.take_buffer());
        } else {
            self.bytes.extend(original);
        }
        Some(())
    }
}
