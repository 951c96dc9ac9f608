use ipcsnap_message::{Mutator, Protocol, Sequence, SequenceFile, Transfer, Transport};
use ipcsnap_protocols::{Wanted, registry};

pub const STREAM: Transport = Transport { packets: false, descriptors: true, listening: true };

/// The sender writes the first of each pair, and the receiver the second.
pub fn conversation<B: AsRef<[u8]>>(turns: &[(B, B)]) -> Vec<Transfer> {
    let write = |from_sender, bytes: &B| Transfer { from_sender, bytes: bytes.as_ref().into(), ..Transfer::default() };
    let writes = turns.iter().flat_map(|(sent, answer)| [write(true, sent), write(false, answer)]);
    writes.filter(|write| !write.bytes.is_empty()).collect()
}

pub fn protocol(name: &str, conversation: &[Transfer]) -> Protocol {
    Wanted::named(name).unwrap().protocol(&[conversation.to_vec()], STREAM).unwrap()
}

/// Always the same, and without end.
pub fn generated(protocol: &Protocol) -> impl Iterator<Item = Sequence> + use<> {
    let mut mutator = Mutator::new(protocol, &[], 1);
    std::iter::repeat_with(move || {
        let mut sequence = Sequence::default();
        mutator.generate(&mut sequence);
        sequence
    })
}

pub fn file(protocol: &Protocol, sequence: Sequence) -> SequenceFile {
    let (protocol, channel) = (protocol.clone(), "pair 0".into());
    SequenceFile {
        channel,
        after: 0,
        launch_seed: 0,
        protocol,
        sequence,
        replies: Vec::new(),
        handshake: 0,
        others: Vec::new(),
        oracle: String::new(),
    }
}

pub fn load(bytes: &[u8]) -> SequenceFile {
    SequenceFile::load_with(bytes, registry)
        .unwrap_or_else(|error| panic!("{error}\n{}", String::from_utf8_lossy(bytes)))
}

pub fn bytes(sequence: &Sequence) -> Vec<Vec<u8>> {
    sequence.sends().map(|send| send.bytes.clone()).collect()
}

/// Its text, once that is seen to hold every message decoded and to encode to the same bytes.
pub fn decoded_text(protocol: &Protocol, sequence: Sequence) -> String {
    let (expected, text) = (bytes(&sequence), file(protocol, sequence).to_text());
    for pair in Vec::from_iter(text.lines()).windows(2).filter(|pair| pair[0].starts_with("send")) {
        assert!(pair[1].split_whitespace().nth(1).is_some_and(|word| word.starts_with('{')), "{pair:?}");
    }
    assert_eq!(bytes(&load(text.as_bytes()).sequence), expected);
    text
}

pub fn counted(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_be_bytes(), content].concat()
}
