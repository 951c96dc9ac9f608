//! The counts of a run's steps, put together.

use super::super::sys;
use crate::abi::counts::{self, EDGES};
use crate::abi::layout::TALLIES;
use crate::linux::{PROT_READ, PROT_WRITE, Result};
use alloc::vec::Vec;

/// Higher totals would fill the queue with long, slow repetitions, which mutation reaches in one go anyway.
const HIGHEST_TOTAL: u8 = 8;

pub struct Tallies {
    /// By edge: its highest count in one step, and its total.
    table: &'static mut [[u8; 2]; EDGES as usize],
    touched: Vec<u32>,
    /// What runs start from: the rows of the first edges in `touched`.
    base: Vec<[u8; 2]>,
}

impl Tallies {
    pub fn new() -> Result<Self> {
        // SAFETY: it has just been mapped, which works only once.
        let table = unsafe { &mut *(sys::reserve(&TALLIES, PROT_READ | PROT_WRITE)? as *mut _) };
        Ok(Self { table, touched: Vec::new(), base: Vec::new() })
    }

    #[inline]
    pub fn add(&mut self, edge: u32, count: u8) {
        let [highest, total] = &mut self.table[edge as usize];
        if *total == 0 {
            self.touched.push(edge);
        }
        (*highest, *total) = (count.max(*highest), count.saturating_add(*total).min(HIGHEST_TOTAL));
    }

    /// Adds to `hits` each count that is above its ceiling, or with no ceilings every count.
    #[inline]
    pub fn judge(&self, ceilings: Option<&[[u8; 2]]>, hits: &mut Vec<u32>) {
        for &edge in &self.touched {
            let ([highest, total], limits) =
                (self.table[edge as usize], ceilings.map_or([0; 2], |all| all[edge as usize]));
            if highest > limits[0] {
                hits.push(counts::hit(2 * edge, highest));
            }
            // A total that one step has made says nothing more.
            if total > limits[1].max(highest) {
                hits.push(counts::hit(2 * edge + 1, total));
            }
        }
    }

    /// Makes the present what runs start from.
    pub fn hold(&mut self) {
        self.base = self.touched.iter().map(|&edge| self.table[edge as usize]).collect();
    }

    /// Makes runs start from nothing.
    pub fn release(&mut self) {
        self.base.clear();
        self.reset();
    }

    #[inline]
    pub fn reset(&mut self) {
        self.touched.drain(self.base.len()..).for_each(|edge| self.table[edge as usize] = [0; 2]);
        self.touched.iter().zip(&self.base).for_each(|(&edge, &row)| self.table[edge as usize] = row);
    }
}
