//! Arms [probes](crate::abi::probe) for a run, and writes down their operands.

use super::bytes::read_target;
use crate::abi::layout::TEXT;
use crate::abi::probe::*;
use crate::linux::PAGE;
use crate::world::context::{Context, R11, RCX, RDX, RIP, RSP, Vectors};
use alloc::{vec, vec::Vec};

/// A probe is taken out for the rest of a run once it has cost this much. A jump counts 1.
const MOST_WORK: u32 = 4096;
const TRAP_WORK: u32 = 32;
const ADDRESSES: core::ops::Range<u64> = 1 << 16..1 << 47;

#[derive(Clone, Copy, Default)]
struct Tally {
    work: u32,
    message: u32,
    in_message: u32,
}

#[derive(Default)]
pub struct Probes {
    /// While one is armed, its `patch` holds the bytes that it has replaced.
    probes: Vec<Probe>,
    /// Indices, sorted by `address` and by `resume`.
    by_address: Vec<u32>,
    by_resume: Vec<u32>,
    tallies: Vec<Tally>,
    samples: Samples,
}

/// Puts a patch in or takes it out.
fn toggle(probe: &mut Probe) {
    let patch = &mut probe.patch.bytes[..probe.patch.length.into()];
    let place = (TEXT.start + u64::from(probe.offset)) as *mut u8;
    // SAFETY: the engine gives offsets within the writable view of the code.
    unsafe { core::ptr::swap_nonoverlapping(place, patch.as_mut_ptr(), patch.len()) };
}

/// Reads as much as lies in the first page, if the rest cannot be read.
fn read_up_to(address: u64, into: &mut [u8]) -> Option<()> {
    ADDRESSES.contains(&address).then_some(())?;
    let (first, rest) = into.split_at_mut(into.len().min((PAGE - address % PAGE) as usize));
    read_target(address, first).ok()?;
    let _ = read_target(address + first.len() as u64, rest);
    Some(())
}

fn evaluate(operand: Operand, context: &Context, into: &mut [u8]) -> Option<()> {
    let register = |number: Option<u8>| number.and_then(|number| context.registers.get(usize::from(number)).copied());
    let integer = match operand {
        Operand::Register { number, shift } => register(Some(number))? >> shift,
        Operand::Constant { value } => value,
        Operand::Vector { number } => {
            into.copy_from_slice(context.vectors.0[Vectors::XMM..].get(16 * usize::from(number)..)?.get(..into.len())?);
            return Some(());
        }
        Operand::Memory { base, index, scale, displacement } => {
            let scaled = register(index).unwrap_or(0).wrapping_mul(scale.into());
            return read_up_to(register(base).unwrap_or(0).wrapping_add(scaled).wrapping_add(displacement), into);
        }
    };
    into.copy_from_slice(integer.to_le_bytes().get(..into.len())?);
    Some(())
}

impl Probes {
    /// Arms them all. Their patches may not overlap.
    pub fn arm(mut probes: Vec<Probe>) -> Self {
        let sorted = |key: fn(&Probe) -> u64| {
            let mut indices = Vec::from_iter(0..probes.len() as u32);
            indices.sort_unstable_by_key(|&index| key(&probes[index as usize]));
            indices
        };
        let (by_address, by_resume) = (sorted(|probe| probe.address), sorted(|probe| probe.resume));
        probes.iter_mut().for_each(toggle);
        Self { tallies: vec![Tally::default(); probes.len()], probes, by_address, by_resume, ..Self::default() }
    }

    pub fn disarm(&mut self) {
        core::mem::take(self).probes.iter_mut().for_each(toggle);
    }

    #[inline]
    pub fn are_armed(&self) -> bool {
        !self.probes.is_empty()
    }

    /// What the run has shown. All are armed again for the next.
    pub fn end_run(&mut self) -> Samples {
        for (probe, tally) in self.probes.iter_mut().zip(&mut self.tallies) {
            self.samples.work += u64::from(tally.work);
            if core::mem::take(tally).work >= MOST_WORK {
                toggle(probe);
            }
        }
        core::mem::take(&mut self.samples)
    }

    fn find(&self, indices: &[u32], key: impl Fn(&Probe) -> u64, wanted: u64) -> Option<usize> {
        let found = indices.binary_search_by_key(&wanted, |&index| key(&self.probes[index as usize])).ok()?;
        Some(indices[found] as usize)
    }

    /// For a thread that has jumped to the agent. False if it came for a system call.
    #[cold]
    pub fn on_jump(&mut self, context: &mut Context, message: u32) -> bool {
        let Some(index) = self.find(&self.by_resume, |probe| probe.resume, context.registers[RIP]) else {
            return false;
        };
        for register in [R11, RCX] {
            let mut word = [0; 8];
            // The stub has just written it.
            let _ = read_target(context.registers[RSP], &mut word);
            context.registers[register] = u64::from_le_bytes(word);
            context.registers[RSP] += 8;
        }
        context.registers[RSP] += RED_ZONE;
        self.note(index, context, message, 1);
        true
    }

    /// For a thread that has met an `int3` at `address`. False if that is no probe.
    pub fn on_trap(&mut self, address: u64, context: &mut Context, message: u32) -> bool {
        let Some(index) = self.find(&self.by_address, |probe| probe.address, address) else { return false };
        context.registers[RIP] = self.probes[index].resume;
        self.note(index, context, message, TRAP_WORK);
        true
    }

    fn note(&mut self, index: usize, context: &Context, message: u32, work: u32) -> Option<()> {
        let (probe, tally) = (&mut self.probes[index], &mut self.tallies[index]);
        // Another thread may have been inside the stub when the probe was taken out.
        (tally.work < MOST_WORK).then_some(())?;
        tally.work += work;
        if tally.work >= MOST_WORK {
            toggle(probe);
        }
        tally.in_message =
            if core::mem::replace(&mut tally.message, message) == message { tally.in_message + 1 } else { 1 };
        (tally.in_message <= MOST_PER_MESSAGE && self.samples.list.len() < MOST_PER_RUN).then_some(())?;

        let (width, mut operands) = (usize::from(probe.width).min(CALL_BYTES), [[0; CALL_BYTES]; 2]);
        for (operand, into) in probe.operands.into_iter().zip(&mut operands) {
            evaluate(operand, context, &mut into[..width])?;
        }
        let values = if width <= 8 {
            operands.map(|bytes| u64::from_le_bytes(bytes.as_chunks().0[0]))
        } else {
            [self.samples.bytes.len() as u64, context.registers[RDX]]
        };
        super::heap::in_control(|| {
            operands.iter().filter(|_| width > 8).for_each(|bytes| self.samples.bytes.extend(&bytes[..width]));
            self.samples.list.push(Sample { probe: index as u32, message, values });
        });
        Some(())
    }
}
