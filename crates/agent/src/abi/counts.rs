//! Hit counts from SanitizerCoverage: how edges are numbered, and how a count is reported.
//!
//! A file's edges take consecutive numbers from a place that its content decides, so they are the same wherever and
//! whenever it is loaded. The space is so large that files seldom overlap, and its tables are sparse.
//!
//! An edge has two counts: its highest in one step, and its total. With the total alone, repeating a message would
//! hide all progress in the loops of its handler.

use super::wire::wire;

pub const EDGES: u32 = 1 << 27;
/// Twice an edge is its count in one step, and the next number is its total.
pub const TALLIES: usize = 2 * EDGES as usize;
/// Marks a hit as a tally and the bucket of its count, and not an index in the table of breakpoints.
const IS_COUNT: u32 = 1 << 31;
/// The highest count in each bucket.
const CEILINGS: [u8; 8] = [1, 2, 3, 7, 15, 31, 127, 255];

/// gcc's `trace-pc` is called in blocks, not on edges. A call's place and a hash of the previous one make the edge.
/// Calls are five bytes apart at least, so with four numbers to a byte there is room for a hash of four bits.
pub const EDGES_PER_CODE_BYTE: u32 = 4;
pub const PREDECESSOR_BITS: u32 = 4;

wire! {
    /// Part of a file's memory, and the number of its first edge.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Area {
        pub start: u64,
        pub length: u64,
        pub first_edge: u32,
    }
}

wire! {
    /// A file that was built with SanitizerCoverage. The areas that it lacks are empty.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Instrumented {
        pub code: Area,
        /// Its code calls `trace-pc`.
        pub traces_pc: bool,
        pub guards: Area,
        /// Inline counters, and inline flags, which are counters that stop at one.
        pub counters: [Area; 2],
    }
}

impl Instrumented {
    /// `bias` is what loading has added to the file's addresses.
    pub fn loaded_at(mut self, bias: u64) -> Self {
        for area in [&mut self.code, &mut self.guards].into_iter().chain(&mut self.counters) {
            area.start = area.start.wrapping_add(bias);
        }
        self
    }
}

/// The hit that stands for `count`, which is not 0.
pub fn hit(tally: u32, count: u8) -> u32 {
    IS_COUNT | tally << 3 | CEILINGS.partition_point(|&ceiling| ceiling < count) as u32
}

/// A hit's tally, and the highest count that would give the same hit. `None` for a breakpoint's.
pub fn tally_and_ceiling(hit: u32) -> Option<(usize, u8)> {
    (hit & IS_COUNT != 0).then(|| ((hit >> 3) as usize % TALLIES, CEILINGS[hit as usize % 8]))
}

/// The hit of the same tally in the first bucket. A breakpoint's stays as it is.
pub fn lowest_like(hit: u32) -> u32 {
    if hit & IS_COUNT == 0 { hit } else { hit & !7 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_gives_back_its_tally_and_the_top_of_its_bucket() {
        for (count, ceiling) in [(1, 1), (2, 2), (3, 3), (4, 7), (7, 7), (8, 15), (32, 127), (128, 255), (255, 255)] {
            for tally in [0, TALLIES as u32 - 1] {
                assert_eq!(tally_and_ceiling(hit(tally, count)), Some((tally as usize, ceiling)));
            }
        }
        assert_eq!(tally_and_ceiling(IS_COUNT - 1), None);
    }
}
