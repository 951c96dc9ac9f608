//! Changes to the descriptors that a message carries.

use std::sync::Arc;

use super::Mutator;
use super::values::{edge_value, nudged};
use crate::check::MAX_DESCRIPTORS;
use crate::field::Role;
use crate::sequence::{Descriptor, Send};

/// The size that a memfd or file is given at most. It is sparse, so a large one costs nothing until it is touched.
const LARGEST_FILE: u64 = 1 << 32;
/// What a pipe or socket holds, and so all the content that is made up.
const LONGEST_CONTENT: usize = 4096;
/// `F_SEAL_SEAL`, `F_SEAL_SHRINK`, `F_SEAL_GROW`, `F_SEAL_WRITE` and `F_SEAL_FUTURE_WRITE` are the lowest bits.
const SEAL_BITS: usize = 5;

impl Mutator {
    pub(super) fn change_descriptors(&mut self, send: &mut Send) -> Option<()> {
        let count = send.descriptors.len();
        let is_expected = count > 0 || self.recorded.carriers.contains(&send.message_type());
        let is_unknown = send.form == 0
            && send.get(Role::Type).is_some_and(|value| self.recorded.types.binary_search(&value).is_err());
        (self.protocol.transport.descriptors && (is_expected || self.dice.one_in(if is_unknown { 3 } else { 12 })))
            .then_some(())?;
        let index = self.dice.below(count);
        match if count == 0 { 0 } else { self.dice.below(16) } {
            0..=1 => {
                let times = if self.dice.one_in(8) { self.dice.magnitude(MAX_DESCRIPTORS) } else { 1 };
                let descriptor = self.new_descriptor();
                send.descriptors.extend(std::iter::repeat_n(descriptor, times.min(MAX_DESCRIPTORS - count)));
            }
            2..=3 => send.descriptors.truncate(index),
            4 => drop(send.descriptors.remove(index)),
            5 if count > 1 => send.descriptors.swap(index, (index + 1) % count),
            5..=7 => send.descriptors[index] = self.new_descriptor(),
            8..=12 => self.change_properties(&mut send.descriptors[index])?,
            _ => self.change_content(&mut send.descriptors[index])?,
        }
        if self.dice.chance(7, 8) {
            send.set(Role::DescriptorCount, send.descriptors.len() as u64);
        }
        Some(())
    }

    fn new_descriptor(&mut self) -> Descriptor {
        // An empty `Arc` is not allocated.
        let content = Arc::default();
        match self.dice.below(12) {
            0..=3 => Descriptor::Memfd { size: self.file_size(4096), seals: 0, content },
            4 => {
                Descriptor::Memfd { size: self.file_size(4096), seals: self.dice.below(1 << SEAL_BITS) as u32, content }
            }
            5 => Descriptor::File { size: self.file_size(4096), writable: self.dice.one_in(2), content },
            6 => Descriptor::PipeReader { content },
            7 => Descriptor::PipeWriter,
            8 => Descriptor::Socket { content },
            9 => Descriptor::EventFd,
            10 => Descriptor::Null,
            _ => Descriptor::Received { index: self.dice.below(4) as u32 },
        }
    }

    fn file_size(&mut self, old: u64) -> u64 {
        let size = match self.dice.below(16) {
            0..=2 => 0,
            3..=5 => old,
            6..=8 => nudged(&mut self.dice, old),
            9..=10 => old / 2,
            11..=12 => self.dice.magnitude(4096) as u64,
            13..=14 => edge_value(&mut self.dice, 0x1_ffff),
            _ => edge_value(&mut self.dice, u32::MAX.into()),
        };
        if size > LARGEST_FILE { 1 } else { size }
    }

    fn change_properties(&mut self, descriptor: &mut Descriptor) -> Option<()> {
        match descriptor {
            Descriptor::Memfd { seals, .. } if self.dice.one_in(3) => {
                *seals = if self.dice.one_in(3) { 0 } else { *seals ^ 1 << self.dice.below(SEAL_BITS) };
            }
            Descriptor::File { writable, .. } if self.dice.one_in(4) => *writable ^= true,
            Descriptor::Memfd { size, .. } | Descriptor::File { size, .. } => *size = self.file_size(*size),
            Descriptor::Received { index } => *index = self.dice.below(8) as u32,
            _ => return None,
        }
        Some(())
    }

    /// The one change that allocates, since content is shared with the parent.
    fn change_content(&mut self, descriptor: &mut Descriptor) -> Option<()> {
        let content = descriptor.content_mut().filter(|_| self.room >= LONGEST_CONTENT)?;
        if content.is_empty() || self.dice.one_in(4) {
            let count = self.dice.magnitude(LONGEST_CONTENT);
            self.fill_scratch(&[], count);
            self.room -= count;
            *content = self.scratch.as_slice().into();
            return Some(());
        }
        let bytes = Arc::make_mut(content);
        let width = (1 << self.dice.below(4)).min(bytes.len());
        let at = (self.dice.magnitude(bytes.len() - width + 1) - 1) / width * width;
        let value = if self.dice.one_in(4) {
            self.dice.word()
        } else {
            edge_value(&mut self.dice, u64::MAX >> (64 - 8 * width))
        };
        bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
        Some(())
    }
}
