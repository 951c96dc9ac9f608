//! All that the sender has said in a run, to tell what in the receiver's doings may have come from there.

use ipcsnap_message::{Descriptor, Sequence};
use ipcsnap_snapshot::Report;
use ipcsnap_snapshot::watch::contains;

/// So much of a text is quoted in a finding.
const QUOTED_BYTES: usize = 200;

pub struct Said<'a>(Vec<&'a [u8]>);

impl<'a> Said<'a> {
    pub fn of(sequence: &'a Sequence, report: &'a Report) -> Self {
        let contents = sequence.sends().flat_map(|send| &send.descriptors).filter_map(Descriptor::content);
        let messages = sequence.sends().map(|send| &send.bytes).chain(&report.sent).map(Vec::as_slice);
        Self(messages.chain(contents).collect())
    }

    pub fn holds(&self, text: &[u8]) -> bool {
        !text.is_empty() && self.0.iter().any(|bytes| contains(bytes, text))
    }
}

/// As long as `text`, and as fit to be a name, but another.
pub fn misspelled(text: &[u8]) -> Vec<u8> {
    let mut other = text.to_vec();
    other.last_mut().into_iter().for_each(|last| *last = if *last == b'q' { b'z' } else { b'q' });
    other
}

pub fn quoted(text: &[u8]) -> String {
    let shown = text[..text.len().min(QUOTED_BYTES)].escape_ascii().to_string().replace("\\'", "'");
    format!("\"{shown}\"{}", if text.len() > QUOTED_BYTES { "..." } else { "" })
}

#[cfg(test)]
impl<'a> Said<'a> {
    pub fn text(text: &'a str) -> Self {
        Self(vec![text.as_bytes()])
    }
}
