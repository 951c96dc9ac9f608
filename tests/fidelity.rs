//! What a sequence does from the snapshot is what it does natively.

use ipcsnap_engine::{Reset, Target, program_of};
use ipcsnap_snapshot::Report;

use crate::support::bus;
use crate::support::in_process::{Subject, sized, target};

/// How a run ended, without its addresses, and its replies.
fn outcome(report: Report) -> (std::mem::Discriminant<ipcsnap_snapshot::End>, Vec<Vec<u8>>) {
    (std::mem::discriminant(&report.end), report.replies)
}

/// Where two native runs agree, the snapshot must too.
fn agrees(ours: &[Vec<u8>], one: &[Vec<u8>], other: &[Vec<u8>]) -> bool {
    let reply_agrees = |ours: &Vec<u8>, one: &Vec<u8>, other: &Vec<u8>| {
        let bytes_agree = || ours.iter().zip(one).zip(other).all(|((ours, one), other)| ours == one || one != other);
        one.len() != other.len() || ours.len() == one.len() && bytes_agree()
    };
    ours.len() == one.len()
        && ours.iter().zip(one).zip(other).all(|((ours, one), other)| reply_agrees(ours, one, other))
}

fn mutants_behave_as_they_do_natively(target: Target) {
    let subject = Subject::record(target, Reset::Auto);
    let mut snapshot = subject.launcher.snapshot().expect("a snapshot");
    let (count, mut answered) = (sized(60, 1000), 0);
    for mutant in subject.mutants().take(count) {
        let ours = outcome(snapshot.run(&program_of(&mutant)).expect("a run"));
        let natively = || outcome(subject.launcher.play_natively(&mutant).expect("a native run"));
        let native = natively();
        answered += usize::from(native.1.iter().skip(1).any(|reply| !reply.is_empty()));
        if ours != native {
            // A value that follows the clock differs only between runs that are far enough apart.
            std::thread::sleep(std::time::Duration::from_millis(1100));
            let again = natively();
            let ends_agree = ours.0 == native.0 || native.0 != again.0;
            assert!(
                ends_agree && agrees(&ours.1, &native.1, &again.1),
                "{mutant:?}\nours {ours:x?}\nnative {native:x?}"
            );
        }
    }
    assert!(answered > count / 3, "only {answered} of {count} got a reply");
}

#[test]
fn the_demo_broker_replies_as_it_does_natively() {
    mutants_behave_as_they_do_natively(target([env!("CARGO_BIN_EXE_ipcsnap"), "demo-broker"]));
}

#[test]
fn dbus_daemon_replies_as_it_does_natively() {
    let Some(daemon) = bus::daemon() else { return };
    mutants_behave_as_they_do_natively(Target { client: Some(bus::CLIENT.into()), ..target(daemon) });
}
