use std::collections::BTreeSet;

use ipcsnap_message::{Descriptor, Mutator, Protocol, Send, Sequence, SequenceFile, Step, Transport};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::layouts;
use crate::support::*;

#[test]
fn most_sequences_keep_their_framing_and_some_do_not() {
    for layout in layouts::all() {
        let children = Learnt::new(&layout.conversation).children(3000);
        let kept = share(&children, |child| child.sends().all(|send| (layout.is_framed)(&send.bytes)));
        assert!((0.9..1.0).contains(&kept), "{}: {kept}", layout.name);
    }
}

#[test]
fn strings_take_every_size_with_all_lengths_right() {
    for layout in layouts::all() {
        let children = Learnt::new(&layout.conversation).children(12_000);
        let sends = children.iter().flat_map(Sequence::sends).filter(|send| (layout.is_framed)(&send.bytes));
        let sizes: BTreeSet<_> = sends.filter_map(|send| (layout.string)(&send.bytes)).collect();
        for range in [0..3, 16..64, 64..250, 256..1000, 1000..100_000] {
            assert!(
                sizes.range(range.clone()).next().is_some(),
                "{}: no string of {range:?} in {sizes:?}",
                layout.name
            );
        }
    }
}

#[test]
fn nearly_every_mutation_changes_something() {
    for layout in layouts::all() {
        let learnt = Learnt::new(&layout.conversation);
        let unchanged = share(&learnt.children(2000), |child| *child == learnt.seed.sequence);
        assert!(unchanged < 0.04, "{}: {unchanged}", layout.name);
    }
}

#[test]
fn same_seed_gives_the_same_sequences() {
    let learnt = Learnt::new(&layouts::wayland().conversation);
    assert_eq!(learnt.descendants(5, 300), learnt.descendants(5, 300));
    assert_ne!(learnt.descendants(5, 300), learnt.descendants(6, 300));
}

#[test]
fn size_does_not_creep_up_over_generations() {
    for layout in layouts::all() {
        let learnt = Learnt::on(Transport { listening: true, ..SOCKET }, &layout.conversation);
        let late = learnt.descendants(3, 6000).split_off(2000);
        let mean = |measure: fn(&Sequence) -> usize| late.iter().map(measure).sum::<usize>() / late.len();
        let (steps, bytes) = (mean(|one| one.steps.len()), mean(Sequence::size));
        assert!(steps < 30 && bytes < 5000, "{}: {steps} steps, {bytes} bytes", layout.name);
    }
}

#[test]
fn zero_field_beside_a_length_is_changed_too() {
    let children = Learnt::new(&layouts::handles().conversation).children(5000);
    let writes = children.iter().flat_map(Sequence::sends).filter(|send| send.bytes.ends_with(b"some data"));
    let offsets = writes.filter(|send| send.bytes.len() == 33 && send.bytes[16..20] == words(&[9]));
    assert!(offsets.map(|send| &send.bytes[20..24]).collect::<BTreeSet<_>>().len() > 15);
}

#[test]
fn unseen_types_are_tried() {
    let children = Learnt::new(&layouts::handles().conversation).children(5000);
    let types: BTreeSet<_> = children.iter().flat_map(Sequence::sends).map(Send::message_type).collect();
    assert!((0..16).all(|value| types.contains(&value)) && types.range(16..256).count() > 60, "{types:?}");
}

#[test]
fn counters_count_up_after_messages_move() {
    let mut children = Learnt::new(&layouts::handles().conversation).children(3000);
    children.retain(|child| child.steps.len() != 5);
    let counts_up = |child: &Sequence| {
        child.sends().zip(100..).all(|(send, serial)| send.bytes.get(8..12) == Some(&words(&[serial])))
    };
    assert!((0.8..1.0).contains(&share(&children, counts_up)));
}

#[test]
fn messages_are_repeated_many_times_and_taken_from_the_donor() {
    let learnt = Learnt::new(&layouts::lines().conversation);
    assert!(learnt.children(6000).iter().any(|child| child.steps.len() > 256));
    let donor = Sequence { steps: vec![Step::Send(Send::new(b"STAT\n".to_vec()))] };
    let (mut mutator, mut out) = (learnt.mutator(1), Sequence::default());
    assert!((0..100).any(|_| {
        mutator.mutate(&learnt.seed.sequence, &donor, &mut out);
        out.steps.contains(&donor.steps[0])
    }));
}

#[test]
fn descriptors_change_mostly_where_the_recording_had_some() {
    let children = Learnt::new(&layouts::wayland().conversation).children(20_000);
    let passed: Vec<_> = children.iter().flat_map(Sequence::sends).flat_map(|send| &send.descriptors).collect();
    let kinds: std::collections::HashSet<_> = passed.iter().map(|one| std::mem::discriminant(*one)).collect();
    assert_eq!(kinds.len(), 8);
    assert!(passed.iter().any(|one| matches!(one, Descriptor::Memfd { size: 0, .. })));
    assert!(passed.iter().any(|one| matches!(one, Descriptor::Memfd { seals: 1.., .. })));
    assert!(
        passed.iter().any(
            |one| matches!(one, Descriptor::Memfd { content, .. } if content.len() == 3 && **content != [1, 2, 3])
        )
    );
    let elsewhere = Learnt::new(&layouts::ssh().conversation).children(5000);
    assert!((0.001..0.05).contains(&share(&elsewhere, |child| child.sends().any(|send| !send.descriptors.is_empty()))));
}

#[test]
fn steps_are_those_that_the_transport_allows() {
    let steps = |transport| {
        let children = Learnt::on(transport, &layouts::handles().conversation).children(6000);
        children.into_iter().flat_map(|child| child.steps).collect::<Vec<_>>()
    };
    let on_pipe = steps(Transport::default());
    assert!(
        on_pipe.iter().all(|step| *step != Step::Connect && step.send().is_none_or(|send| send.descriptors.is_empty()))
    );
    assert!(on_pipe.iter().any(|step| matches!(step, Step::Advance { nanoseconds: 3_600_000_000_000.. })));
    assert!(on_pipe.iter().any(|step| matches!(step, Step::Shutdown { .. })));
    assert!(on_pipe.iter().filter_map(Step::send).any(|send| !send.wait));
    let listening = steps(Transport { listening: true, ..SOCKET });
    assert!(
        listening.contains(&Step::Connect) && listening.iter().filter_map(Step::send).any(|send| send.connection == 1)
    );
}

#[test]
fn empty_sequence_grows_a_message() {
    let (empty, mut out) = (Sequence::default(), Sequence::default());
    let mut mutator = Mutator::new(&Protocol::bytes(SOCKET), &[], 1);
    for _ in 0..200 {
        mutator.mutate(&empty, &empty, &mut out);
        assert!(out.sends().count() > 0);
    }
}

/// Loading checks every rule that a sequence must keep.
fn assert_both_forms_round_trip(learnt: &Learnt, sequence: &Sequence) {
    let file = learnt.file(sequence);
    let text = file.to_text();
    assert_eq!(SequenceFile::load(&file.to_bytes()).as_ref(), Ok(&file), "{text}");
    assert_eq!(SequenceFile::load(text.as_bytes()).as_ref(), Ok(&file), "{text}");
}

#[test]
fn descendants_of_known_layouts_are_sound_and_round_trip() {
    for layout in layouts::all() {
        let learnt = Learnt::on(Transport { listening: true, ..SOCKET }, &layout.conversation);
        for sequence in (0..12).flat_map(|seed| learnt.descendants(seed, 100)) {
            assert_both_forms_round_trip(&learnt, &sequence);
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn descendants_of_any_traffic_are_sound_and_round_trip(
        writes in vec(vec(prop_oneof![Just(0), 0..8u8, 97..100u8, any::<u8>()], 1..40), 1..6),
        seed: u64,
    ) {
        let learnt = Learnt::new(&writes.iter().flat_map(|write| [sent(write.clone()), replied(&write[1..])]).collect::<Vec<_>>());
        for sequence in learnt.descendants(seed, 60) {
            assert_both_forms_round_trip(&learnt, &sequence);
        }
    }
}
