//! The resources that exist at one place in a sequence.

use std::sync::Arc;

use super::Symbol;
use super::tree::Origin;

/// Past this many, each new one takes the place of the one before, so that a search stays short.
const MOST_OBJECTS: usize = 4096;

/// A kind of thing that messages name by a handle.
#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub name: Symbol,
    /// The more general kind, which has a lower index. The kinds under one root share their numbers.
    pub parent: Option<u16>,
    /// The first number that the sender gives to one of this root.
    pub first: u64,
    /// The handles that exist on every connection from the start.
    pub given: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub resource: u16,
    pub connection: u8,
    pub is_live: bool,
    /// Of one that a reply holds, what it was in the recording.
    pub value: u64,
    /// What messages called it before it was numbered again.
    pub alias: u64,
    /// `None` if the sender chose it.
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub(crate) resources: Arc<[Resource]>,
    /// The oldest first.
    pub(crate) list: Vec<Object>,
    /// The one that is being written or read.
    pub(crate) connection: u8,
    /// That of the latest message that had one.
    pub(crate) counter: Option<u64>,
}

impl Objects {
    /// Whether `value` names a `resource` now, or did until it was consumed.
    pub fn holds(&self, resource: u16, value: u64) -> bool {
        let root = self.root(resource);
        let named = self.here().rfind(|object| object.value == value && self.root(object.resource) == root);
        named.is_some_and(|object| self.is_a(object.resource, resource))
    }

    pub(crate) fn add(&mut self, resource: u16, value: u64, origin: Option<Origin>) {
        self.list.truncate(MOST_OBJECTS - 1);
        self.list.push(Object { resource, connection: self.connection, is_live: true, value, alias: value, origin });
    }

    /// The newest `resource` that has had this handle.
    pub(crate) fn named(&self, resource: u16, value: u64) -> Option<&Object> {
        self.here().rfind(|object| object.value == value && self.is_a(object.resource, resource))
    }

    /// One that is copied from a reply is known by its `origin`, and any other by its value.
    pub(crate) fn consume(&mut self, resource: u16, value: u64, origin: Option<Origin>) {
        let is_meant = |object: &Object| {
            object.connection == self.connection
                && origin.map_or(object.value == value, |_| object.origin == origin)
                && self.is_a(object.resource, resource)
        };
        if let Some(index) = self.list.iter().rposition(is_meant) {
            self.list[index].is_live = false;
        }
    }

    /// Whether the sender has numbered any of this family.
    pub(crate) fn is_numbered(&self, resource: u16) -> bool {
        let root = self.root(resource);
        self.list.iter().any(|object| object.origin.is_none() && self.root(object.resource) == root)
    }

    pub(crate) fn lineage(&self, resource: u16) -> impl Iterator<Item = u16> {
        std::iter::successors(Some(resource), |kind| self.resources.get(usize::from(*kind))?.parent)
    }

    pub(crate) fn root(&self, resource: u16) -> u16 {
        self.lineage(resource).last().unwrap_or(resource)
    }

    pub(crate) fn is_a(&self, resource: u16, wanted: u16) -> bool {
        self.lineage(resource).any(|kind| kind == wanted)
    }

    pub(crate) fn here(&self) -> impl DoubleEndedIterator<Item = &Object> + Clone {
        self.list.iter().filter(|object| object.connection == self.connection)
    }

    pub(crate) fn live(&self, resource: u16) -> impl DoubleEndedIterator<Item = &Object> + Clone {
        self.here().filter(move |object| object.is_live && self.is_a(object.resource, resource))
    }

    /// The number for the sender's next `resource`. Receivers that keep a table accept no gap before it.
    pub(crate) fn fresh(&self, resource: u16) -> u64 {
        let root = self.root(resource);
        let first = self.resources.get(usize::from(root)).map_or(1, |root| root.first);
        let own = self.here().filter(|object| object.origin.is_none() && self.root(object.resource) == root);
        own.map(|object| object.value.saturating_add(1)).fold(first, u64::max)
    }
}
