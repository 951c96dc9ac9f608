//! Values under small numbers that are used again.

use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

pub struct Slab<T> {
    slots: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    pub fn insert(&mut self, value: T) -> u32 {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[key as usize] = Some(value);
        key
    }

    pub fn remove(&mut self, key: u32) -> Option<T> {
        let value = self.slots[key as usize].take()?;
        self.free.push(key);
        Some(value)
    }

    pub fn get(&self, key: u32) -> Option<&T> {
        self.slots.get(key as usize)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.slots).filter_map(|(key, slot)| Some((key, slot.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    /// Makes room before the snapshot, so that no run has to move the whole slab.
    pub fn reserve(&mut self, more: usize) {
        self.slots.reserve(more);
        self.free.reserve(more);
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, key: u32) -> &T {
        self.slots[key as usize].as_ref().expect("a key in use")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, key: u32) -> &mut T {
        self.slots[key as usize].as_mut().expect("a key in use")
    }
}
