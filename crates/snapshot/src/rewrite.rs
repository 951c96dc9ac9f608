//! Completes the messages of a program with what only this launch knows.

use crate::Transfer;
use crate::program::{Op, Reader, Writer};

/// Stands at some point of a run.
pub trait Rewriter: Send {
    /// Appends the bytes to send in the place of the run's next message.
    fn rewrite(&mut self, message: &[u8], out: &mut Vec<u8>);

    fn duplicate(&self) -> Box<dyn Rewriter>;
}

/// Is given all that was said on the channel before the boundary.
pub type Tailor = dyn Fn(&[Transfer]) -> Box<dyn Rewriter> + Send + Sync;

pub(crate) struct Rewriting {
    at_boundary: Box<dyn Rewriter>,
    /// Where the last program ended, and where the prefix does.
    at_end: Box<dyn Rewriter>,
    after_prefix: Box<dyn Rewriter>,
    message: Vec<u8>,
    program: Vec<u8>,
}

impl Rewriting {
    pub fn new(at_boundary: Box<dyn Rewriter>) -> Self {
        let (at_end, after_prefix) = (at_boundary.duplicate(), at_boundary.duplicate());
        Self { at_boundary, at_end, after_prefix, message: Vec::new(), program: Vec::new() }
    }

    pub fn program(&mut self, program: &[u8], follows_prefix: bool) -> &[u8] {
        self.at_end = if follows_prefix { self.after_prefix.duplicate() } else { self.at_boundary.duplicate() };
        self.program.clear();
        let mut reader = Reader(program);
        while let rest = reader.0
            && let Some(op) = reader.next()
        {
            let Op::Send(send) = op else {
                self.program.extend_from_slice(&rest[..rest.len() - reader.0.len()]);
                continue;
            };
            self.message.clear();
            self.at_end.rewrite(send.bytes, &mut self.message);
            let (references, descriptors) = (send.references(), send.descriptors());
            Writer(&mut self.program).send(send.connection, send.wait, &self.message, references, descriptors);
        }
        &self.program
    }

    /// The last program is the prefix from now on.
    pub fn keep_as_prefix(&mut self) {
        self.after_prefix = self.at_end.duplicate();
    }
}
