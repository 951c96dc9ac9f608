//! The randomness that a thread is given. The launch and the agent draw it alike, so that a run
//! from the snapshot gets the bytes that a native run does.

/// SplitMix64.
#[derive(Clone, Copy, Debug)]
pub struct Random(pub u64);

impl Random {
    /// The next eight bytes. A request for fewer uses them all up.
    pub fn draw(&mut self) -> [u8; 8] {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31).to_le_bytes()
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        bytes.chunks_mut(8).for_each(|chunk| chunk.copy_from_slice(&self.draw()[..chunk.len()]));
    }

    /// For a new thread or process.
    pub fn split(&mut self) -> Self {
        Self(u64::from_le_bytes(self.draw()))
    }
}

#[cfg(test)]
impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        u64::from_le_bytes(self.draw()) % limit
    }

    pub fn bytes(&mut self, lengths: core::ops::Range<u64>) -> alloc::vec::Vec<u8> {
        let mut bytes = alloc::vec![0; (lengths.start + self.below(lengths.end - lengths.start)) as usize];
        self.fill(&mut bytes);
        bytes
    }
}
