//! Random choices, each for one draw of a portable generator.

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    /// 0 if `limit` is 0.
    pub fn below(&mut self, limit: usize) -> usize {
        ((u128::from(self.word()) * limit as u128) >> 64) as usize
    }

    /// Its start if `range` is empty.
    pub fn within(&mut self, range: Range<usize>) -> usize {
        range.start + self.below(range.len())
    }

    /// From 1 to `limit` (or 1), each order of magnitude as likely as the next.
    pub fn magnitude(&mut self, limit: usize) -> usize {
        let scale = 1 << self.below(limit.max(1).ilog2() as usize + 2);
        1 + self.below(limit.min(scale))
    }

    pub fn chance(&mut self, times: usize, out_of: usize) -> bool {
        self.below(out_of) < times
    }

    pub fn one_in(&mut self, out_of: usize) -> bool {
        self.chance(1, out_of)
    }

    /// `options` is not empty.
    pub fn pick<'a, T>(&mut self, options: &'a [T]) -> &'a T {
        &options[self.below(options.len())]
    }

    pub fn choose<T>(&mut self, mut options: impl Iterator<Item = T> + Clone) -> Option<T> {
        options.nth(self.below(options.clone().count()))
    }

    pub fn weighted<T: Copy, const N: usize>(&mut self, options: &[(T, usize); N]) -> T {
        let draw = self.below(options.iter().map(|(_, weight)| weight).sum());
        let mut sum = 0;
        let passed = options.iter().filter(|(_, weight)| {
            sum += weight;
            sum <= draw
        });
        options[passed.count()].0
    }
}
