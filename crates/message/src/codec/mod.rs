//! The interface behind which a description and a Rust codec look alike.
//!
//! A message is stored as its bytes. A [`Codec`] decodes them to a [`Tree`] of typed values and encodes such a tree to
//! a [`Wire`]. Mutation, the making of resources and the text form work on trees, and so serve every codec.

mod launch;
mod objects;
mod tree;
mod wire;

use std::sync::Arc;

pub use launch::{Learned, Portable, Session};
pub(crate) use objects::Object;
pub use objects::{Objects, Resource};
pub(crate) use tree::Origin;
pub use tree::{Item, MAX_DEPTH, Node, Purpose, Style, Symbol, Tree, Usage, Value};
pub use wire::{Reserved, Wire};

pub use crate::mutate::dice::Dice;
pub use crate::number::Format;

/// Makes the Rust codec or built-in description that a file names, from its name and [`Codec::source`]. For a name that
/// it does not know it gives `None`, and the source is read as a description.
pub type Registry = fn(name: &str, source: &str) -> Option<Result<Arc<dyn Codec>, String>>;

/// One way to read and write the messages of a channel. No method may panic, whatever the bytes or the tree.
pub trait Codec: Send + Sync {
    fn name(&self) -> &str;

    /// What a sequence file must hold, besides the name, to make this codec again.
    fn source(&self) -> &str {
        ""
    }

    /// The text of each [`Symbol`], made of letters, digits and `_`. The first is empty, and none is there twice.
    fn names(&self) -> &[String];

    fn forms(&self) -> &[Form];

    /// The forms that open a connection, in their order.
    fn handshake(&self) -> &[usize] {
        &[]
    }

    fn resources(&self) -> &[Resource] {
        &[]
    }

    /// The size of the message that begins `bytes`, which may be more than there is. With `None` it ends with its write.
    fn frame(&self, bytes: &[u8], from_sender: bool) -> Option<usize>;

    /// Adds one record to the empty `tree`, and gives its form. That of a reply is not used.
    fn decode(&self, message: &[u8], context: &Context, tree: &mut Tree) -> Result<usize, Mismatch>;

    /// Writes a message of the sender. A tree from text has only names, labels and values, and may leave fields out.
    fn encode(&self, form: usize, root: Item, wire: &mut Wire) -> Result<(), Mismatch>;

    /// Adds a valid message to the empty `tree`. Handles and counters are [`Value::None`] with their [`Purpose`].
    fn generate(&self, form: usize, dice: &mut Dice, tree: &mut Tree);

    /// Adds one valid value of the type that a [`Node::ty`] or the `element` of a list names.
    fn generate_value(&self, ty: u32, dice: &mut Dice, tree: &mut Tree);

    /// The names of the constant or the flags that make up an integer, if they make up all of it.
    fn spell(&self, _node: &Node) -> Vec<Symbol> {
        Vec::new()
    }

    /// Derives the checksums of a message again, after its bytes were changed.
    fn seal(&self, _form: usize, _message: &mut [u8], _scratch: &mut Tree) {}

    /// If its messages have to be completed for each launch.
    fn portable(&self) -> Option<&dyn Portable> {
        None
    }
}

/// A kind of message that the sender writes.
#[derive(Clone, Debug, Default)]
pub struct Form {
    /// It is the label of the root of its tree.
    pub name: Symbol,
    /// How often it is generated; [`Form::USUAL_WEIGHT`] for most, and 0 for never.
    pub weight: u32,
    /// The resources that its reply holds at a place that never changes.
    pub outlets: Vec<Outlet>,
}

impl Form {
    pub const USUAL_WEIGHT: u32 = 10;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outlet {
    pub resource: u16,
    /// From the start of the reply.
    pub from: u32,
}

/// What is known of a message before it is decoded.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub from_sender: bool,
    /// Of a message, the form that it is known to have. Of a reply, the form of the latest message before it.
    pub form: Option<usize>,
    pub objects: &'a Objects,
}

/// Why bytes or a tree are no message. It costs no allocation, as mutation meets many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// The offset of a byte when decoding, and the index of a node when encoding.
    pub at: usize,
    /// Reads well after "expected".
    pub expected: &'static str,
    /// The form and the field in which it was met, or 0.
    pub form: Symbol,
    pub field: Symbol,
}

impl Mismatch {
    pub fn new(at: usize, expected: &'static str) -> Self {
        Self { at, expected, form: 0, field: 0 }
    }
}
