use ipcsnap_message::{Descriptor, Reference, Sequence, SequenceFile, Step};
use proptest::prelude::*;

use crate::described::*;
use crate::support::*;

/// All that the receiver gets, without the marks that guide mutation.
fn played(sequence: &Sequence) -> Vec<String> {
    let step = |step: &Step| match step.send() {
        Some(send) => format!("{:?}", (send.connection, send.wait, &send.bytes, &send.references, &send.descriptors)),
        None => format!("{step:?}"),
    };
    sequence.steps.iter().map(step).collect()
}

#[test]
fn messages_and_replies_are_shown_decoded() {
    let learnt = Learnt::described(FILES, &files_conversation(), 0);
    let text = SequenceFile { replies: learnt.seed.replies.clone(), ..learnt.file(&learnt.seed.sequence) }.to_text();
    for line in [
        "  Open { serial: 2, mode: READ|WRITE, path: \"notes.txt\" }\n  # reply 2: Open { op: 1, serial: 2, file: 77 }\n",
        "  Close { serial: 3, file: 77 from reply 2 at 8 }\n",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let edited = SequenceFile::load(text.replace("notes.txt", "a").replace("READ|WRITE", "WRITE").as_bytes()).unwrap();
    assert_eq!(messages(&edited.sequence)[1], file_message(1, 2, b"\x02\0\0\0a"));
}

#[test]
fn text_from_nothing_gets_its_counters_handles_and_descriptors() {
    let steps = "send Hello\nsend open { path: \"a\" }\nsend Open\nsend Fill { file: from reply 2 }\nsend Close {}";
    let sequence = load(FILES, steps).unwrap().sequence;
    assert_eq!(serve_files(&sequence), Ok(()));
    let sends: Vec<_> = sequence.sends().collect();
    assert_eq!(sends[3].references, [Reference { reply: 2, from: 8, to: 8, width: 4 }]);
    assert!(matches!(sends[3].descriptors[..], [Descriptor::Memfd { size: 4096, .. }]));
    assert_eq!(sends[4].references[0].reply, 3);

    let steps = "send get_registry send bind_shm { name: 9 } send create_pool send create_pool send destroy_pool";
    assert_eq!(serve_display(&load(DISPLAY, steps).unwrap().sequence, false), Ok(()));
}

#[test]
fn text_may_give_a_derived_field_a_wrong_value() {
    let sequence = load(FILES, "send Close { size: 99, op: 9, file: 5 }").unwrap().sequence;
    assert_eq!(messages(&sequence), [words(&[99, 9 | 1 << 16, 5])]);
}

#[test]
fn errors_in_decoded_text_give_the_place_and_what_was_expected() {
    for (steps, expected) in [
        ("send Opne { }", "line 2, column 6: expected the name of a message of the protocol, or `raw`, found `Opne`"),
        ("send Open { mdoe: 1 }", "line 2, column 13: expected the name of a field, or `}`, found `mdoe`"),
        ("send Open { offset: 1 }", "line 2, column 21: in `offset`, expected the name of a field that is here"),
        ("send Open { path: 1 }", "line 2, column 19: in `path`, expected a string"),
        ("send Open { mode: READ|Fill }", "line 2, column 24: expected a number, or a name that this field has"),
        ("send Hello { version: 65536 }", "line 2, column 23: in `version`, expected a number that fits the field"),
        (
            "send Close { file: from reply 0 }",
            "line 2, column 20: in `file`, expected a reply that holds such a handle",
        ),
        ("send Close { file: from reply 4 at 0 }", "line 2, column 1: this step makes a copy from reply 4"),
        (
            &format!("send Open {{ path: {}", "[".repeat(100_000)),
            "line 2, column 115: expected a smaller message, or less",
        ),
    ] {
        let error = load(FILES, steps).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(load("\nmessage A { a: u7 }", "").unwrap_err().starts_with("line 5, column 16: expected a type"));
    let unknown = SequenceFile::load(b"ipcsnap sequence 1 protocol nonesuch").unwrap_err().to_string();
    assert!(unknown.contains("\"nonesuch\" is not built in"), "{unknown}");
}

#[test]
fn decoded_text_reads_the_same_however_it_was_saved() {
    let clean = Learnt::described(DISPLAY, &display_conversation(), 1).text();
    assert!(clean.contains("held \"Registry\" 2\nheld \"ShmName\" 9 at 40\n"), "{clean}");
    let saved = format!("\u{feff}# größe\r\n{}", clean.replace("\n  ", "\n\t").replace('\n', " \r\n"));
    assert_eq!(SequenceFile::load(saved.as_bytes()).unwrap(), SequenceFile::load(clean.as_bytes()).unwrap());
}

#[test]
fn a_sequence_of_another_protocol_is_adopted_unchanged() {
    let (mut seed, described) =
        (Learnt::new(&files_conversation()).seed, Learnt::described(FILES, &files_conversation(), 0));
    let before = played(&seed.sequence);
    described.protocol.adopt(&mut seed);
    assert_eq!(played(&seed.sequence), before);
    assert!(
        seed.sequence.sends().map(|send| send.message_type()).eq(described
            .seed
            .sequence
            .sends()
            .map(|send| send.message_type()))
    );
}

proptest! {
    #![proptest_config(seeded(3))]

    /// Text is decoded only where encoding it gives back the same bytes.
    #[test]
    fn every_generated_message_is_shown_decoded(seed: u64) {
        let learnt = Learnt::unrecorded(EVERYTHING);
        for seed in (0..80).map(|more| seed.wrapping_add(more)) {
            let text = learnt.file(&learnt.protocol.opening(seed).unwrap().sequence).to_text();
            prop_assert!(!text.contains("  raw"), "{text}");
        }
    }

    #[test]
    fn mutants_survive_both_forms_of_a_file(seed: u64) {
        for learnt in [Learnt::unrecorded(EVERYTHING), Learnt::described(DISPLAY, &display_conversation(), 1)] {
            for sequence in learnt.descendants(seed, 600).iter().step_by(6) {
                let file = learnt.file(sequence);
                prop_assert_eq!(&SequenceFile::load(&file.to_bytes()).unwrap(), &file);
                let text = file.to_text();
                prop_assert!(text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
                let again = SequenceFile::load(text.as_bytes()).unwrap();
                prop_assert_eq!(again.sequence.steps.len(), sequence.steps.len());
for (again, step) in played(&again.sequence).iter().zip(played(sequence)) { prop_assert_eq!(again, &step, "{}", text); }
                prop_assert_eq!(again.protocol, file.protocol);
            }
        }
    }
}
