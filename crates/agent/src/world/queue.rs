//! The bytes that wait in a socket or pipe, with the edges of the writes that brought them.

use super::open_file::FileId;
use crate::abi::setup::Credentials;
use crate::linux::Result;
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};

/// What a write carries besides bytes.
#[derive(Clone, Default)]
pub struct Extras {
    /// Each holds a reference.
    pub files: Vec<FileId>,
    /// The sender's address, for a datagram.
    pub source: Vec<u8>,
    pub credentials: Option<Credentials>,
}

pub struct Packet {
    /// How much of it is still unread.
    pub length: usize,
    /// A message of the program, which counts as read once it is gone.
    pub is_message: bool,
    pub extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub struct Queue {
    bytes: Vec<u8>,
    head: usize,
    pub packets: VecDeque<Packet>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.bytes.len() - self.head
    }

    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.head..]
    }

    /// Makes room before the snapshot, so that no ordinary run has to.
    pub fn reserve(&mut self) {
        self.bytes.reserve(2048);
        self.packets.reserve(8);
    }

    /// Adds a packet whose bytes `fill` supplies. If that fails, nothing is added.
    #[inline]
    pub fn push(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<&mut Packet> {
        if self.head > self.len() {
            self.bytes.drain(..self.head);
            self.head = 0;
        }
        let start = self.bytes.len();
        self.bytes.resize(start + length, 0);
        fill(&mut self.bytes[start..]).inspect_err(|_| self.bytes.truncate(start))?;
        Ok(self.packets.push_back_mut(Packet { length, is_message: false, extras: None }))
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) -> &mut Packet {
        self.bytes.extend_from_slice(bytes);
        self.packets.push_back_mut(Packet { length: bytes.len(), is_message: false, extras: None })
    }

    /// Drops `count` bytes, and at least one packet if it is empty. Returns how many messages ended in them.
    #[inline]
    pub fn consume(&mut self, mut count: usize) -> u32 {
        self.head += count;
        if self.head == self.bytes.len() {
            self.bytes.clear();
            self.head = 0;
        }
        let mut messages = 0;
        while let Some(packet) = self.packets.front_mut() {
            if packet.length > count {
                packet.length -= count;
                break;
            }
            count -= packet.length;
            messages += u32::from(packet.is_message);
            self.packets.pop_front();
            if count == 0 {
                break;
            }
        }
        messages
    }

    /// Empties it. The caller gets the references of the files that were in flight.
    pub fn clear(&mut self) -> Vec<FileId> {
        self.bytes.clear();
        self.head = 0;
        let mut files = Vec::new();
        while let Some(packet) = self.packets.pop_front() {
            if let Some(extras) = packet.extras {
                files.extend(extras.files);
            }
        }
        files
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::random::Random;
    use crate::linux::errno::EFAULT;

    #[test]
    fn it_holds_what_a_list_of_writes_would() {
        for seed in 0..200 {
            let (mut random, mut queue) = (Random(seed), Queue::default());
            let mut writes: VecDeque<(Vec<u8>, bool)> = VecDeque::new();
            for _ in 0..200 {
                let (bytes, is_message) = (random.bytes(1..40), random.below(2) == 0);
                match random.below(5) {
                    0 => assert!(queue.push(bytes.len(), |_| Err(EFAULT)).is_err()),
                    1 | 2 => {
                        let fill = |into: &mut [u8]| {
                            into.copy_from_slice(&bytes);
                            Ok(())
                        };
                        queue.push(bytes.len(), fill).unwrap().is_message = is_message;
                        writes.push_back((bytes, is_message));
                    }
                    _ => {
                        let (count, mut messages) = (queue.len().min(bytes.len()), 0);
                        for _ in 0..count {
                            writes[0].0.remove(0);
                            messages +=
                                writes.pop_front_if(|write| write.0.is_empty()).map_or(0, |write| write.1.into());
                        }
                        assert_eq!(queue.consume(count), messages, "seed {seed}");
                    }
                }
                assert!(queue.bytes().iter().eq(writes.iter().flat_map(|write| &write.0)), "seed {seed}");
                let lengths = queue.packets.iter().map(|packet| packet.length);
                assert!(lengths.eq(writes.iter().map(|write| write.0.len())), "seed {seed}");
            }
        }
    }

    #[test]
    fn empty_packets_go_one_at_a_time() {
        let mut queue = Queue::default();
        for bytes in [&b"a"[..], b"", b""] {
            queue.push_bytes(bytes);
        }
        let left = [1, 0, 0].map(|count| (queue.consume(count), queue.packets.len()).1);
        assert_eq!(left, [2, 1, 0]);
    }
}
