//! The typed values of one message, as a flat list: each node is followed by those inside it.

use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};

use super::Mismatch;
use crate::sequence::Descriptor;

/// How deeply records and lists may nest.
pub const MAX_DEPTH: usize = 96;

/// An index into [`Codec::names`](super::Codec::names); 0 is no name.
pub type Symbol = u32;

/// Clearing it keeps its buffers.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub(crate) nodes: Vec<Node>,
    /// The content of all strings.
    pub(crate) data: Vec<u8>,
    pub(crate) descriptors: Vec<Descriptor>,
    /// How many of the descriptors belong to nodes.
    pub(crate) taken: usize,
    /// Those that are passed besides.
    pub(crate) unclaimed: Range<usize>,
    /// How many descriptors the message says that it has.
    pub(crate) announced: usize,
}

/// As text it is `name: label(value)`, `name: label { … }` or `name: label [ … ]`.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// Its name in the record around it.
    pub name: Symbol,
    /// Which form, arm or kind of value it is.
    pub label: Symbol,
    /// The codec's own number for its type, by which another value is generated; 0 if none can be.
    pub ty: u32,
    pub value: Value,
    pub purpose: Purpose,
    /// The offset in the message of an integer or string that may be a handle or be copied from a reply.
    pub at: u32,
    pub(crate) origin: Option<Origin>,
    /// Itself and the nodes inside it.
    pub(crate) size: u32,
}

/// The place in a reply that a value is copied from. Text may leave the offset to the description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub reply: u32,
    pub from: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// A label alone, a null, or a handle or counter that is yet to be chosen.
    None,
    /// A signed one is sign-extended to 64 bits.
    Integer {
        value: u64,
        bits: u8,
        signed: bool,
    },
    String {
        start: u32,
        len: u32,
        style: Style,
    },
    /// An index among those of the message. It may be missing there.
    Descriptor(u32),
    Record,
    /// `element` is the type of a further element, or 0. Mutation keeps their number within `least..=most`.
    List {
        element: u32,
        least: u32,
        most: u32,
    },
}

/// What mutation puts into a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Text,
    Path,
    Bytes,
    /// Bytes whose number cannot change.
    Fixed,
    /// Text that the receiver checks before anything else, so that it is mostly replaced by another of its type.
    Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Plain,
    /// It rises by one with each message, from `first`.
    Counter { first: u32 },
    /// `resource` is an index into [`Codec::resources`](super::Codec::resources).
    Handle { resource: u16, usage: Usage },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Usage {
    Uses,
    /// It uses one, or is 0.
    MayUse,
    Consumes,
    Creates,
}

impl Tree {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.data.clear();
        self.descriptors.clear();
        (self.taken, self.unclaimed, self.announced) = (0, 0..0, 0);
    }

    /// The index that the next node gets.
    pub fn next_index(&self) -> usize {
        self.nodes.len()
    }

    /// Takes back the nodes from `index` on, after a reading that led nowhere.
    pub fn truncate(&mut self, index: usize) {
        let descriptors = self.nodes.drain(index..).filter(|node| matches!(node.value, Value::Descriptor(_))).count();
        self.taken = self.taken.saturating_sub(descriptors);
    }

    /// Adds a node. After a record or a list, add its content and then [`Self::close`] it.
    #[inline]
    pub fn push(&mut self, name: Symbol, value: Value) -> &mut Node {
        let node = Node { name, label: 0, ty: 0, value, purpose: Purpose::Plain, at: 0, origin: None, size: 1 };
        self.nodes.push_mut(node)
    }

    /// Adds a record or a list, and gives its index.
    pub fn open(&mut self, name: Symbol, label: Symbol, value: Value) -> usize {
        self.push(name, value).label = label;
        self.nodes.len() - 1
    }

    pub fn close(&mut self, index: usize) -> &mut Node {
        self.nodes[index].size = (self.nodes.len() - index) as u32;
        &mut self.nodes[index]
    }

    pub fn unsigned(&mut self, name: Symbol, value: u64, bits: u8) -> &mut Node {
        self.push(name, Value::Integer { value, bits, signed: false })
    }

    pub fn signed(&mut self, name: Symbol, value: i64, bits: u8) -> &mut Node {
        self.push(name, Value::Integer { value: value as u64, bits, signed: true })
    }

    pub fn string(&mut self, name: Symbol, content: &[u8], style: Style) -> &mut Node {
        self.string_with(name, style, |data| data.extend_from_slice(content))
    }

    /// The content is what `write` appends.
    pub fn string_with(&mut self, name: Symbol, style: Style, write: impl FnOnce(&mut Vec<u8>)) -> &mut Node {
        let start = self.data.len();
        write(&mut self.data);
        self.push(name, Value::String { start: start as u32, len: (self.data.len() - start) as u32, style })
    }

    /// When decoding: the next of the descriptors that came with the message.
    pub fn passed_descriptor(&mut self, name: Symbol) -> &mut Node {
        self.taken += 1;
        self.push(name, Value::Descriptor(self.taken as u32 - 1))
    }

    /// When decoding: the message says how many descriptors it has. A recording may have them on an earlier message.
    pub fn announce_descriptors(&mut self, count: usize) {
        self.announced = count;
    }

    /// When generating.
    pub fn new_descriptor(&mut self, name: Symbol, descriptor: Descriptor) -> &mut Node {
        self.descriptors.push(descriptor);
        self.push(name, Value::Descriptor(self.descriptors.len() as u32 - 1))
    }

    /// Moves the nodes from `first` on, which lie after the tree, to take the place of `replaced`. `list` is the one that
    /// they are elements of, if they may be none or `replaced` may be.
    pub(crate) fn graft(&mut self, replaced: Range<usize>, first: usize, list: Option<usize>) {
        let count = self.nodes.len() - first;
        let (holders, inner) = list.map_or((replaced.start, replaced.start), |list| (list + 1, list));
        for (index, node) in self.nodes[..holders].iter_mut().enumerate() {
            if index + node.size as usize > inner {
                node.size = node.size + count as u32 - replaced.len() as u32;
            }
        }
        self.nodes[replaced.start..].rotate_right(count);
        self.nodes.drain(replaced.start + count..replaced.end + count);
    }

    pub fn node_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }

    /// The root has index 0.
    pub fn item(&self, index: usize) -> Item<'_> {
        Item { tree: self, index }
    }
}

/// A node in its tree.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub(crate) tree: &'a Tree,
    pub(crate) index: usize,
}

impl Deref for Item<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.tree.nodes[self.index]
    }
}

impl<'a> Item<'a> {
    pub fn children(self) -> impl Iterator<Item = Item<'a>> + Clone {
        let (tree, end, mut next) = (self.tree, self.index + self.size as usize, self.index + 1);
        std::iter::from_fn(move || {
            let child = (next < end).then_some(Item { tree, index: next })?;
            next += child.size as usize;
            Some(child)
        })
    }

    pub fn field(self, name: Symbol) -> Option<Item<'a>> {
        self.children().find(|child| child.name == name)
    }

    /// The error for a node that is not what was `expected`.
    pub fn mismatch(self, expected: &'static str) -> Mismatch {
        Mismatch { field: self.name, ..Mismatch::new(self.index, expected) }
    }

    pub fn integer(self) -> Result<u64, Mismatch> {
        if let Value::Integer { value, .. } = self.value { Ok(value) } else { Err(self.mismatch("a number")) }
    }

    pub fn string(self) -> Result<&'a [u8], Mismatch> {
        let Value::String { start, len, .. } = self.value else { return Err(self.mismatch("a string")) };
        Ok(&self.tree.data[start as usize..][..len as usize])
    }
}
