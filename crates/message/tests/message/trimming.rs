use ipcsnap_message::{Sequence, SequenceFile, Trimmer};

use crate::layouts::{self, CLOSE, OPEN, request};
use crate::support::*;

fn trimmed(learnt: &Learnt, is_good: impl Fn(&Sequence) -> bool) -> Sequence {
    let mut trimmer = Trimmer::new(&learnt.protocol, learnt.seed.sequence.clone());
    while let Some(candidate) = trimmer.next() {
        if is_good(&candidate) {
            trimmer.keep(candidate);
        }
    }
    trimmer.finish()
}

#[test]
fn only_the_needed_steps_are_left_with_references_and_counters_right() {
    let closes_a_handle = |sequence: &Sequence| {
        sequence.sends().any(|send| send.message_type() == CLOSE.into() && !send.references.is_empty())
    };
    let left = trimmed(&Learnt::new(&layouts::handles().conversation), closes_a_handle);
    assert_eq!(messages(&left), [request(OPEN, 100, b""), request(CLOSE, 101, &words(&[17]))]);
    assert_eq!(left.sends().last().unwrap().references[0].reply, 1);
}

#[test]
fn string_is_cut_to_the_least_size_that_matters() {
    let is_long = |sequence: &Sequence| {
        sequence.sends().any(|send| send.bytes.iter().filter(|byte| **byte == b'x').count() >= 77)
    };
    let left = trimmed(&Learnt::new(&layouts::bincode_varints().conversation), is_long);
    assert_eq!(messages(&left), [[&[80, 0, 0, 0, 2, 1, 77][..], &[b'x'; 77]].concat()]);
}

#[test]
fn needless_descriptors_are_dropped() {
    let left = trimmed(&Learnt::new(&layouts::imsg().conversation), |sequence| sequence.steps.len() == 7);
    assert!(left.sends().all(|send| send.descriptors.is_empty() && send.bytes[6] == 0));
}

#[test]
fn every_candidate_is_simpler_sound_and_framed() {
    for layout in layouts::all() {
        let learnt = Learnt::new(&layout.conversation);
        for candidate in Trimmer::new(&learnt.protocol, learnt.seed.sequence.clone()) {
            assert!(candidate != learnt.seed.sequence && candidate.size() <= learnt.seed.sequence.size());
            assert!(candidate.sends().all(|send| (layout.is_framed)(&send.bytes)), "{}", layout.name);
        }
        for mutant in learnt.descendants(2, 60) {
            for candidate in Trimmer::new(&learnt.protocol, mutant).step_by(7) {
                assert!(SequenceFile::load(&learnt.file(&candidate).to_bytes()).is_ok(), "{}", layout.name);
            }
        }
    }
}
