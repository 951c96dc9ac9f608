//! A `syscall` instruction with room for a jump at or before it.

use iced_x86::{Decoder, DecoderOptions, Instruction};

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The length of `jmp rel32`.
pub const JUMP_BYTES: usize = 5;

/// A run of instructions that a stub does in their place. The jump to it overwrites the first five bytes.
#[derive(Clone, Debug)]
pub struct CallSite {
    pub(crate) offset: u32,
    pub(crate) code: Vec<u8>,
    /// Where the `syscall` lies in `code`.
    pub(crate) syscall: usize,
}

impl CallSite {
    /// The offset of the jump from the segment's start.
    pub fn jump_offset(&self) -> usize {
        self.offset as usize
    }

    /// The offset of the `syscall` from the segment's start.
    pub fn syscall_offset(&self) -> usize {
        self.jump_offset() + self.syscall
    }

    /// Whether the jump overwrites the `syscall`, so that the call returns to the stub.
    pub fn displaces_syscall(&self) -> bool {
        self.syscall < JUMP_BYTES
    }

    pub(crate) fn instructions(&self, segment_start: u64) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, &self.code, segment_start + u64::from(self.offset), DecoderOptions::NONE).into_iter()
    }

    /// The offsets of the instructions that start under the jump, after its first byte.
    pub(crate) fn covered(&self) -> impl Iterator<Item = usize> {
        let starts = self.instructions(0).skip(1).map(|instruction| instruction.ip() as usize);
        starts.take_while(|&start| start < self.jump_offset() + JUMP_BYTES)
    }
}
