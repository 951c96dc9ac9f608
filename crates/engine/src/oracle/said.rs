//! All that the sender has said in a run, to tell what in the receiver's doings may have come from there.

use ipcsnap_message::{Descriptor, Send, Sequence};
use ipcsnap_snapshot::Report;
use ipcsnap_snapshot::watch::contains;

use crate::translate::reference;

/// So much of a text is quoted in a finding.
const QUOTED_BYTES: usize = 200;

pub struct Said(Vec<Vec<u8>>);

impl Said {
    pub fn of(sequence: &Sequence, report: &Report) -> Self {
        let as_sent = |send: &Send| {
            let mut bytes = send.bytes.clone();
            for copied in &send.references {
                reference(copied)
                    .apply(report.replies.get(copied.reply as usize).map_or(&[], Vec::as_slice), &mut bytes);
            }
            bytes
        };
        let contents = sequence.sends().flat_map(|send| &send.descriptors).filter_map(Descriptor::content);
        // As one stream, since the receiver may cut it elsewhere than the sender did.
        let streams = [sequence.sends().flat_map(as_sent).collect(), report.sent.concat()];
        Self(streams.into_iter().chain(contents.map(<[u8]>::to_vec)).collect())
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
impl Said {
    pub fn text(text: &str) -> Self {
        Self(vec![text.into()])
    }
}
