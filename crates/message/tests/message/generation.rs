use std::collections::HashSet;

use ipcsnap_message::{Descriptor, Reference, Sequence, Step, Trimmer};
use proptest::prelude::*;

use crate::described::*;
use crate::support::*;

fn verdicts(sequences: &[Sequence], serve: impl Fn(&Sequence) -> Result<(), &'static str>) -> HashSet<&'static str> {
    sequences.iter().filter_map(|sequence| serve(sequence).err()).collect()
}

fn kinds(sequences: &[Sequence]) -> usize {
    sequences.iter().flat_map(Sequence::sends).map(|send| send.message_type()).collect::<HashSet<_>>().len()
}

#[test]
fn generated_sequences_are_valid_with_no_recording() {
    let sequences = Learnt::unrecorded(FILES).generated(500);
    assert_eq!(verdicts(&sequences, serve_files), [].into());
    assert_eq!(kinds(&sequences), 4);
}

#[test]
fn globals_are_bound_by_the_names_that_events_gave() {
    for after in [0, 1] {
        let sequences = Learnt::described(DISPLAY, &display_conversation(), after).generated(500);
        assert_eq!(verdicts(&sequences, |sequence| serve_display(sequence, after == 1)), [].into());
        // No seat was announced, so none is bound.
        assert_eq!(kinds(&sequences), 5);
    }
}

#[test]
fn counters_go_on_from_the_boundary() {
    let learnt = Learnt::described(FILES, &files_conversation(), 2);
    for sequence in learnt.generated(50) {
        assert_eq!(sequence.sends().next().unwrap().bytes[6], 3);
    }
    assert_eq!(learnt.protocol.handshake(&files_conversation()), 1);
}

#[test]
fn recorded_handles_become_references_and_descriptors_find_their_message() {
    let seed = Learnt::described(FILES, &files_conversation(), 0).seed;
    assert_eq!(seed.sequence.sends().last().unwrap().references, [Reference { reply: 2, from: 8, to: 8, width: 4 }]);
    assert_eq!(serve_files(&seed.sequence), Ok(()));

    let seed = Learnt::described(DISPLAY, &display_conversation(), 0).seed;
    let descriptors: Vec<_> = seed.sequence.sends().map(|send| &send.descriptors[..]).collect();
    assert_eq!(descriptors, [&[][..], &[], &[Descriptor::Null]]);
}

#[test]
fn a_description_with_no_resources_gets_the_tokens_that_inference_finds() {
    let token = b"\x91\xe2\x33\xc4\x85\xf6\x27\xb8";
    let conversation = [sent([1]), replied(*token), sent([&[2, 7], &token[..]].concat())];
    for fields in ["flag: u8, token: u64", "data: bytes(9)"] {
        let description = format!("frame {{ op: u8 = tag, body }} message Ask = 1 {{}} message Use = 2 {{ {fields} }}");
        let learnt = Learnt::described(&description, &conversation, 0);
        let has_reference = |sequence: &Sequence| {
            sequence.sends().any(|send| send.references.iter().any(|one| (one.to, one.width) == (2, 8)))
        };
        assert!(has_reference(&learnt.seed.sequence));
        assert!(share(&learnt.children(500), has_reference) > 0.5);
    }
}

#[test]
fn most_mutants_are_valid_and_the_others_are_wrong_in_every_way() {
    let children = Learnt::described(FILES, &files_conversation(), 0).children(20_000);
    assert!(share(&children, |child| serve_files(child).is_ok()) > 0.6);
    let wanted = ["stale", "unknown handle", "size", "serial", "descriptors", "type", "handshake"];
    assert_eq!(verdicts(&children, serve_files), wanted.into());

    let children = Learnt::described(DISPLAY, &display_conversation(), 1).children(20_000);
    assert!(share(&children, |child| serve_display(child, true).is_ok()) > 0.45);
    assert_eq!(verdicts(&children, |child| serve_display(child, true)), ["stale", "request", "size", "new id"].into());
}

#[test]
fn paths_get_odd_values() {
    let children = Learnt::described(FILES, &files_conversation(), 0).children(5000);
    assert!(children.iter().flat_map(Sequence::sends).any(|send| send.bytes.ends_with(b"../../etc/passwd")));
}

#[test]
fn checksums_are_right_in_most_mutants_but_not_in_all() {
    let is_sealed = |bytes: &[u8]| {
        bytes
            .split_last_chunk()
            .is_some_and(|(rest, check)| crc32fast::hash(&[rest, &[0; 4]].concat()) == u32::from_be_bytes(*check))
    };
    let children = Learnt::unrecorded(EVERYTHING).children(3000);
    let sealed = share(&children, |child| child.sends().all(|send| is_sealed(&send.bytes)));
    assert!((0.85..1.0).contains(&sealed), "{sealed}");
}

#[test]
fn further_connections_begin_with_the_handshake() {
    let mut learnt = Learnt::described(FILES, &files_conversation(), 1);
    let transport = ipcsnap_message::Transport { listening: true, ..SOCKET };
    let codec = ipcsnap_message::Description::parse("test", FILES).unwrap();
    learnt.protocol = ipcsnap_message::Protocol::spoken(std::sync::Arc::new(codec), transport);
    learnt.protocol.start_after(&files_conversation(), 1);
    let children = learnt.children(3000);
    let connected: Vec<_> = children.iter().filter(|child| child.steps.contains(&Step::Connect)).collect();
    assert!(!connected.is_empty());
    for child in connected {
        assert_eq!(child.sends().find(|send| send.connection == 1).unwrap().bytes, files_conversation()[0].bytes);
    }
}

#[test]
fn trimming_keeps_the_sender_s_ids_without_gaps() {
    let learnt = Learnt::described(DISPLAY, &display_conversation(), 1);
    let destroys = |sequence: &Sequence| {
        sequence.sends().any(|send| send.bytes.len() == 8) && serve_display(sequence, true).is_ok()
    };
    for long in learnt.generated(60).into_iter().filter(destroys) {
        let mut best = long;
        for _ in 0..3 {
            let mut trimmer = Trimmer::new(&learnt.protocol, best);
            while let Some(candidate) = trimmer.next() {
                if destroys(&candidate) {
                    trimmer.keep(candidate);
                }
            }
            best = trimmer.finish();
        }
        assert!(best.steps.len() <= 4, "{}", learnt.file(&best).to_text());
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn generated_messages_decode_and_are_cut_where_they_end(seed: u64) {
        let protocol = protocol(EVERYTHING);
        for seed in (0..60).map(|more| seed.wrapping_add(more)) {
            let sent_ones = messages(&protocol.opening(seed).unwrap().sequence);
            let conversation = [sent(sent_ones.concat())];
            prop_assert_eq!(protocol.fit(&conversation).misfits, []);
            prop_assert_eq!(messages(&protocol.seeds(&conversation, 0)[0].sequence), sent_ones);
        }
    }

    #[test]
    fn a_seed_repeats_its_mutants(seed: u64) {
        let learnt = Learnt::unrecorded(EVERYTHING);
        prop_assert_eq!(learnt.descendants(seed, 200), learnt.descendants(seed, 200));
    }
}
