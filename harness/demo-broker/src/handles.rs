//! The objects that a child may name.

use std::hash::{BuildHasher, RandomState};

use crate::protocol::{Handle, Refusal};

const MAX_OBJECTS: usize = 16;

pub struct Handles<T> {
    objects: Vec<(Handle, T)>,
    secret: RandomState,
    issued: u64,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { objects: Vec::new(), secret: RandomState::new(), issued: 0 }
    }
}

impl<T> Handles<T> {
    pub fn insert(&mut self, object: T) -> Result<Handle, Refusal> {
        if self.objects.len() == MAX_OBJECTS {
            return Err(Refusal::OverQuota);
        }
        self.issued += 1;
        let handle = Handle(self.secret.hash_one(self.issued));
        self.objects.push((handle, object));
        Ok(handle)
    }

    pub fn get(&self, handle: Handle) -> Result<&T, Refusal> {
        self.index(handle).map(|index| &self.objects[index].1)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T, Refusal> {
        self.index(handle).map(|index| &mut self.objects[index].1)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T, Refusal> {
        self.index(handle).map(|index| self.objects.swap_remove(index).1)
    }

    pub fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        self.objects.iter().any(|(_, object)| test(object))
    }

    fn index(&self, handle: Handle) -> Result<usize, Refusal> {
        self.objects.iter().position(|(known, _)| *known == handle).ok_or(Refusal::UnknownHandle)
    }
}
