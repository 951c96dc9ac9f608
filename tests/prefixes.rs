//! A run from a prefix snapshot is the run from the start.

use ipcsnap_engine::{Reset, Setup};
use ipcsnap_message::Sequence;

use crate::support::compile;
use crate::support::in_process::{Subject, target};

#[test]
fn a_run_after_a_prefix_gives_the_replies_of_the_whole_sequence() {
    let trackers =
        ipcsnap_engine::trackers().into_iter().filter(|(tracker, works)| works.is_ok() && *tracker != Reset::Copy);
    for (tracker, _) in trackers {
        let subject = Subject::record(Setup { target: target([compile("rearranges")]), tracker, ..Setup::default() });
        let [mut whole, mut layered] = [(); 2].map(|()| subject.launcher.snapshot().expect("a snapshot"));
        let program = |steps: &[_]| subject.launcher.program_of(&Sequence { steps: steps.to_vec() });
        let (mut mutants, mut compared) = (subject.mutants().filter(|mutant| mutant.steps.len() > 20), 0);
        for cut in (1..20).cycle().take(60) {
            let head = &mutants.next().unwrap().steps[..cut];
            let trace = layered.trace(&program(head)).unwrap();
            layered.cover(&trace.blocks);
            if !head[cut - 1].send().is_some_and(|send| send.wait) || !layered.hold_prefix(&program(head)).unwrap() {
                continue;
            }
            // Enough runs for the prefix's pages to leave the hot set.
            for (number, other) in mutants.by_ref().take(40).enumerate() {
                let tail = &other.steps[20 - number % 20..][..1 + number % 3 * (number % 20) / 2];
                layered.clear_batch();
                // Nothing is in the table of states, so each run that reads a message is notable.
                assert!(layered.push_with_kinds(&program(tail), &[1]));
                let Some(notable) = layered.play_batch().unwrap() else { continue };
                assert_eq!(notable.report.replies, whole.run(&program(&[head, tail].concat())).unwrap().replies);
                compared += 1;
            }
            layered.audit().unwrap();
        }
        assert!(compared > 1000, "{tracker}: {compared}");
    }
}
