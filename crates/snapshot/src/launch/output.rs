//! The one pipe that is the target's standard output and error.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::text::escape;
use crate::traffic::Object;

/// Room for a sanitizer's report.
const TAIL: usize = 64 << 10;
const QUOTED_LINES: usize = 12;
const QUOTED_WIDTH: usize = 300;

pub(crate) struct Output {
    pub pipe: Object,
    reader: File,
    tail: VecDeque<u8>,
}

impl Output {
    pub fn new() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let reader = File::from(OwnedFd::from(reader));
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self { pipe: Object::from(&reader.metadata()?), reader, tail: VecDeque::new() }, writer))
    }

    /// Empties the pipe, so that no writer waits on it.
    pub fn drain(&mut self) {
        let mut bytes = Vec::new();
        let _ = (&self.reader).take(1 << 20).read_to_end(&mut bytes);
        self.tail.extend(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    /// Of what [`Self::take`] would give.
    pub fn length(&mut self) -> usize {
        self.drain();
        self.tail.len()
    }

    /// The tail of what was written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        self.drain();
        std::mem::take(&mut self.tail).into()
    }

    /// Its last lines, escaped, to end an error message with.
    pub fn quote(&mut self) -> String {
        let bytes = self.take();
        let text = String::from_utf8_lossy(&bytes);
        let mut lines: Vec<&str> =
            text.lines().rev().filter(|line| !line.trim().is_empty()).take(QUOTED_LINES).collect();
        lines.reverse();
        let quoted = |line: &&str| format!("\n  | {}", escape(&line.chars().take(QUOTED_WIDTH).collect::<String>()));
        let heading = if lines.is_empty() { "" } else { "\nThe target's last output:" };
        lines.iter().map(quoted).fold(heading.into(), |all, line| all + &line)
    }
}
