//! For protocols whose messages hold what only one launch would accept, such as random names and running numbers.
//!
//! Sequences keep such messages in a portable form, which is the one that the codec decodes, mutates and encodes. A
//! [`Session`] completes each just before it is sent.

use std::sync::Arc;

use super::Codec;
use crate::traffic::Transfer;

pub trait Portable {
    /// The form of a message as the sender wrote it.
    fn form_of(&self, message: &[u8]) -> Option<usize>;

    /// What a recording gives to a campaign whose boundary lies after so many of the sender's messages.
    fn learn(&self, conversation: &[Transfer], after: usize) -> Learned;

    /// `prelude` is all that was said before the boundary of one launch.
    fn session(&self, prelude: &[Transfer]) -> Box<dyn Session>;
}

pub struct Learned {
    /// It knows what exists at the boundary.
    pub codec: Arc<dyn Codec>,
    /// In the portable form. The first is what followed the boundary, if anything did.
    pub conversations: Vec<Vec<Transfer>>,
}

pub trait Session: Send {
    /// Appends the bytes to send for the next message of a run; none if it has no meaning here.
    fn complete(&mut self, message: &[u8], out: &mut Vec<u8>);

    fn duplicate(&self) -> Box<dyn Session>;
}
