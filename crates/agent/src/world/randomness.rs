//! Seeded randomness, the same in every run.

use super::user::{Span, total};
use super::{Answer, Arguments, World};

impl World {
    pub(super) fn fill_randomly(&mut self, spans: &[Span]) -> Answer {
        let mut chunk = [0; 256];
        for span in spans {
            for done in (0..span.length).step_by(chunk.len()) {
                let chunk = &mut chunk[..256.min(span.length - done)];
                self.thread().random.fill(chunk);
                self.user.put(span.address + done as u64, chunk)?;
            }
        }
        Ok(total(spans) as u64)
    }

    pub(super) fn getrandom(&mut self, [address, length, ..]: Arguments) -> Answer {
        self.fill_randomly(&[Span::new(address, length)?])
    }
}
