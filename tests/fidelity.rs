//! What a sequence does from the snapshot is what it does natively.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use ipcsnap_engine::{Setup, Target};
use ipcsnap_message::Sequence;
use ipcsnap_snapshot::{End, Report};

use crate::support::bus;
use crate::support::in_process::{Subject, sized, target};

/// A byte this near to one that differs between native runs is taken for part of the same value.
const VALUE_WIDTH: usize = 4;

#[derive(Debug, PartialEq)]
struct Outcome {
    end: Discriminant<End>,
    replies: Vec<Vec<u8>>,
}

impl Outcome {
    fn of(report: Report) -> Self {
        Self { end: discriminant(&report.end), replies: report.replies }
    }

    /// Whether `other` differs only in the order of what answers messages that were sent together. Threads that work
    /// side by side answer in the kernel's order, which may be the same twice by chance.
    fn is_reordering_of(&self, other: &Self, sequence: &Sequence) -> bool {
        let sorted = |outcome: &Self| {
            let mut replies = outcome.replies.clone();
            let after_no_wait = replies.iter_mut().skip(2).zip(sequence.sends()).filter(|(_, before)| !before.wait);
            after_no_wait.for_each(|(reply, _)| reply.sort_unstable());
            Self { end: outcome.end, replies }
        };
        sorted(self) == sorted(other)
    }

    /// Whether it has all that the two native runs have in common.
    fn agrees_with(&self, one: &Self, other: &Self) -> bool {
        let reply_agrees = |index: usize| {
            let (ours, one, other) = (&self.replies[index], &one.replies[index], &other.replies[index]);
            let varies = |at: usize| {
                (at.saturating_sub(VALUE_WIDTH)..at + VALUE_WIDTH).any(|near| one.get(near) != other.get(near))
            };
            one.len() != other.len()
                || ours.len() == one.len() && (0..ours.len()).all(|at| ours[at] == one[at] || varies(at))
        };
        let shape = |outcome: &Self| (outcome.end, outcome.replies.len());
        shape(one) != shape(other) || shape(self) == shape(one) && (0..self.replies.len()).all(reply_agrees)
    }
}

fn mutants_behave_as_they_do_natively(target: Target) {
    let subject = Subject::record(Setup { target, ..Setup::default() });
    let mut snapshot = subject.launcher.snapshot().expect("a snapshot");
    let mutants: Vec<_> = subject.mutants().take(sized(60, 1000)).collect();
    let natively = |mutant| Outcome::of(subject.launcher.play_natively(mutant).expect("a native run"));
    let first: Vec<Outcome> = mutants.iter().map(natively).collect();
    let answered = first.iter().filter(|outcome| outcome.replies.iter().skip(1).any(|reply| !reply.is_empty()));
    assert!(answered.count() > mutants.len() / 3, "too few mutants get a reply for this to prove much");

    // So that values which follow the clock differ between the native runs.
    std::thread::sleep(Duration::from_secs(1));
    let mut disagreements = Vec::new();
    for (mutant, first) in mutants.iter().zip(&first) {
        let ours = Outcome::of(snapshot.run(&subject.launcher.program_of(mutant)).expect("a run"));
        if !ours.is_reordering_of(first, mutant) && !ours.agrees_with(first, &natively(mutant)) {
            disagreements.push(format!("{mutant:?}\nfrom the snapshot: {ours:x?}\nnatively: {first:x?}"));
        }
    }
    assert!(disagreements.is_empty(), "{} differ, such as {}", disagreements.len(), disagreements[0]);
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
