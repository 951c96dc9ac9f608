//! Seeded randomness, the same in every run.

use super::user::{Span, total};
use super::{Answer, Arguments, World};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}

impl World {
    pub(super) fn fill_randomly(&mut self, spans: &[Span]) -> Answer {
        let length = total(spans);
        for done in (0..length).step_by(8) {
            self.user.scatter(spans, done, &self.random.next().to_le_bytes()[..8.min(length - done)])?;
        }
        Ok(length as u64)
    }

    pub(super) fn getrandom(&mut self, [address, length, ..]: Arguments) -> Answer {
        self.fill_randomly(&[Span::new(address, length)?])
    }
}
