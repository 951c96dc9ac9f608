//! A protocol whose sequences are completed for each launch.

use super::Spoken;
use crate::codec::{Learned, Portable, Session};
use crate::protocol::Protocol;
use crate::seed::Seed;
use crate::traffic::Transfer;

impl Protocol {
    fn portable(&self) -> Option<&dyn Portable> {
        self.spoken.as_ref()?.codec.as_ref()?.portable()
    }

    pub fn is_portable(&self) -> bool {
        self.portable().is_some()
    }

    /// `prelude` is all that was said before the boundary of a launch.
    pub fn session(&self, prelude: &[Transfer]) -> Option<Box<dyn Session>> {
        Some(self.portable()?.session(prelude))
    }

    /// Takes the place of [`Self::start_after`] and [`Self::seeds`], if the protocol is portable.
    pub fn learn(&mut self, conversation: &[Transfer], after: u32) -> Option<Vec<Seed>> {
        let Learned { codec, conversations } = self.portable()?.learn(conversation, after as usize);
        self.spoken = Some(Spoken::new(codec));
        Some(conversations.iter().flat_map(|conversation| self.seeds(conversation, 0)).collect())
    }
}
