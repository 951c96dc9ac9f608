//! A recording, as the built-ins look at it to recognise their protocol and to learn from it.

use std::path::PathBuf;

use ipcsnap_message::{Transfer, Transport};

/// A recording may stop in the middle of a message. That is forgiven after this many whole ones.
const CONVINCING: usize = 8;

pub struct Traffic<'a> {
    pub conversations: &'a [Vec<Transfer>],
    pub transport: Transport,
    /// What the sender wrote in each conversation, or in each packet.
    pub sent: Vec<Vec<u8>>,
    /// The same of the receiver.
    pub received: Vec<Vec<u8>>,
    /// How many descriptors the sender passed.
    pub descriptors: usize,
    /// Those that the receiver has its code from.
    pub files: &'a [PathBuf],
}

impl<'a> Traffic<'a> {
    pub fn new(conversations: &'a [Vec<Transfer>], transport: Transport) -> Self {
        let side = |from_sender: bool| -> Vec<Vec<u8>> {
            let joined = conversations.iter().flat_map(|conversation| {
                let writes = conversation.iter().filter(|write| write.from_sender == from_sender);
                let writes: Vec<_> = writes.map(|write| write.bytes.clone()).collect();
                if transport.packets { writes } else { vec![writes.concat()] }
            });
            joined.filter(|bytes| !bytes.is_empty()).collect()
        };
        let sends = conversations.iter().flatten().filter(|write| write.from_sender);
        let descriptors = sends.map(|write| write.descriptors.len()).sum();
        Self { conversations, transport, sent: side(true), received: side(false), descriptors, files: &[] }
    }
}

/// The whole messages at the start of a stream. `frame` gives the size of the next.
pub fn messages(mut stream: &[u8], frame: impl Fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || stream.split_off(..frame(stream).filter(|size| *size > 0)?))
}

/// `None` unless `frame` cuts all of each stream into messages.
pub fn all_messages(streams: &[Vec<u8>], frame: impl Fn(&[u8]) -> Option<usize>) -> Option<Vec<&[u8]>> {
    let mut all = Vec::new();
    for stream in streams {
        let found: Vec<_> = messages(stream, &frame).collect();
        if found.len() < CONVINCING && found.iter().map(|message| message.len()).sum::<usize>() < stream.len() {
            return None;
        }
        all.extend(found);
    }
    Some(all)
}

/// As a string of the description language.
pub fn quoted(bytes: &[u8]) -> String {
    let letter = |byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    format!("\"{}\"", bytes.iter().map(letter).collect::<String>())
}
