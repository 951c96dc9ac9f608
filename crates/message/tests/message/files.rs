use ipcsnap_message::{FileError, MAX_FILE_BYTES, Sequence, SequenceFile, Step, Trimmer};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::layouts;
use crate::support::*;

const HEADER: usize = 28;

fn recording(layout: &layouts::Layout) -> SequenceFile {
    let learnt = Learnt::new(&layout.conversation);
    SequenceFile {
        replies: learnt.seed.replies.clone(),
        others: vec![learnt.seed.clone()],
        oracle: String::new(),
        ..learnt.file(&learnt.seed.sequence)
    }
}

#[test]
fn binary_form_keeps_replies_and_further_conversations() {
    let file = recording(&layouts::wayland());
    assert_eq!(SequenceFile::load(&file.to_bytes()), Ok(file));
}

#[test]
fn every_truncation_is_called_one() {
    let bytes = recording(&layouts::ssh()).to_bytes();
    for size in 1..bytes.len() {
        assert_eq!(SequenceFile::load(&bytes[..size]), Err(FileError::Truncated { size }));
    }
}

#[test]
fn every_flipped_bit_and_appended_byte_is_called_damage() {
    let mut bytes = recording(&layouts::ssh()).to_bytes();
    for bit in 0..bytes.len() * 8 {
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(matches!(SequenceFile::load(&bytes), Err(FileError::Damaged(_))), "bit {bit}");
        assert!(SequenceFile::recognises(&bytes));
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
    bytes.push(b'\n');
    assert!(matches!(SequenceFile::load(&bytes), Err(FileError::Damaged(_))));
}

#[test]
fn newer_version_is_refused_by_name() {
    let mut bytes = recording(&layouts::ssh()).to_bytes();
    bytes[12..20].copy_from_slice(&words(&[2, !2]));
    for newer in [&bytes[..], b"ipcsnap sequence 2\nwhatever"] {
        assert_eq!(SequenceFile::load(newer), Err(FileError::Newer { version: 2 }));
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    assert_eq!(SequenceFile::load(b""), Err(FileError::Empty));
    assert_eq!(SequenceFile::load(b"\xff\xfei\0p\0"), Err(FileError::Utf16));
    assert_eq!(SequenceFile::load(&vec![0; MAX_FILE_BYTES + 1]), Err(FileError::TooLarge));
    let foreign = SequenceFile::load(b"\x7fELF\x1b[2J").unwrap_err().to_string();
    assert!(foreign.starts_with(r#"not a sequence file (it begins "\x7fELF\x1b[2J")"#), "{foreign}");
    assert!(!SequenceFile::recognises(b"\x7fELF") && SequenceFile::recognises(b"# mine\nipcsnap sequence 1 sned"));
}

#[test]
fn too_many_steps_are_refused() {
    let steps = (0..100_000).map(|_| Step::Advance { nanoseconds: 1 }).collect();
    let file = SequenceFile { sequence: Sequence { steps }, ..recording(&layouts::ssh()) };
    assert!(SequenceFile::load(&file.to_bytes()).unwrap_err().to_string().contains("past the limits"));
    assert!(SequenceFile::load(file.to_text().as_bytes()).unwrap_err().to_string().contains("the limit is 4096"));
}

/// Whatever loads can be shown, mutated and trimmed.
fn exercise(bytes: &[u8]) {
    let Ok(file) = SequenceFile::load(bytes) else { return };
    assert!(file.to_text().bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    file.protocol.seeds(&layouts::dbus().conversation, 0);
    Trimmer::new(&file.protocol, file.sequence.clone()).for_each(drop);
    let seed = ipcsnap_message::Seed { sequence: file.sequence, replies: file.replies };
    Learnt { protocol: file.protocol, seed }.descendants(1, 100);
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn forged_files_panic_nothing(forgeries in vec(vec((any::<prop::sample::Index>(), prop_oneof![0..40u8, any::<u8>()]), 1..4), 24)) {
        for layout in [layouts::dbus(), layouts::bincode_varints(), layouts::handles()] {
            let file = SequenceFile { replies: Vec::new(), others: Vec::new(), ..recording(&layout) };
            for changes in &forgeries {
                let (mut bytes, mut text) = (file.to_bytes(), file.to_text().into_bytes());
                for (place, byte) in changes {
                    *place.get_mut(&mut bytes[HEADER..]) = *byte;
                    *place.get_mut(&mut text) = b"0129 {}(),\"\\x#s"[usize::from(*byte) % 15];
                }
                let checksum = crc32fast::hash(&bytes[HEADER..]);
                bytes[HEADER - 4..HEADER].copy_from_slice(&checksum.to_le_bytes());
                exercise(&bytes);
                exercise(&text);
            }
        }
    }
}
