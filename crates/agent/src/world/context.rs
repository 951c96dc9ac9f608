//! A thread's registers while it is not running.

use crate::abi::ring::Place;

/// The first bytes of a standard XSAVE area: x87, SSE, AVX and AVX-512 state.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Vectors(pub [u8; Vectors::SIZE]);

impl Vectors {
    pub const SIZE: usize = 2688;
    pub const MXCSR: usize = 24;
    pub const XMM: usize = 160;
    /// The `_fpx_sw_bytes` that the kernel leaves in a signal frame.
    pub const SOFTWARE: usize = 464;
    pub const HEADER: usize = 512;
    /// The components that this area has room for.
    pub const COMPONENTS: u8 = 0b1110_0111;

    /// The state that a signal handler starts with.
    pub fn clear(&mut self) {
        self.0[Self::HEADER] = 0;
        self.0[Self::MXCSR..][..4].copy_from_slice(&0x1f80_u32.to_le_bytes());
    }

    /// Clears the bits that would make `xrstor` fault, in an area that came from elsewhere.
    pub fn sanitize(&mut self) {
        self.0[Self::HEADER] &= Self::COMPONENTS;
        self.0[Self::HEADER + 1..Self::HEADER + 64].fill(0);
        self.0[Self::MXCSR + 2..Self::MXCSR + 4].fill(0);
    }
}

/// The registers are in the order of `struct sigcontext`.
#[derive(Clone)]
#[repr(C)]
pub struct Context {
    pub registers: [u64; 18],
    pub fs_base: u64,
    pub vectors: Vectors,
}

pub const R8: usize = 0;
pub const R9: usize = 1;
pub const R10: usize = 2;
pub const R11: usize = 3;
pub const RDI: usize = 8;
pub const RSI: usize = 9;
pub const RBP: usize = 10;
pub const RBX: usize = 11;
pub const RDX: usize = 12;
pub const RAX: usize = 13;
pub const RCX: usize = 14;
pub const RSP: usize = 15;
pub const RIP: usize = 16;
pub const FLAGS: usize = 17;

/// Carry, parity, adjust, zero, sign, direction and overflow: the flags that a thread keeps.
pub const USER_FLAGS: u64 = 0xcd5;

impl Context {
    pub fn new(mut registers: [u64; 18], fs_base: u64, xsave: &[u8]) -> Self {
        let mut vectors = Vectors([0; Vectors::SIZE]);
        let length = xsave.len().min(Vectors::SIZE);
        vectors.0[..length].copy_from_slice(&xsave[..length]);
        vectors.sanitize();
        registers[FLAGS] &= USER_FLAGS;
        Self { registers, fs_base, vectors }
    }

    pub fn arguments(&self) -> [u64; 6] {
        let registers = &self.registers;
        [registers[RDI], registers[RSI], registers[RDX], registers[R10], registers[R8], registers[R9]]
    }

    pub fn place(&self) -> Place {
        Place { rip: self.registers[RIP], rsp: self.registers[RSP], rbp: self.registers[RBP] }
    }
}
