//! What cannot be modelled is named to the user, with what it costs them.

use crate::support::{Campaign, Outcome, compile};

fn fuzz(options: &str, mode: &str, status: i32) -> (Campaign, Outcome) {
    let campaign = Campaign::default();
    let outcome =
        campaign.fuzz(&format!("--runs 50 {options}")).target(compile("beyond_the_model")).arg(mode).exits(status);
    (campaign, outcome)
}

#[test]
fn a_refused_call_is_counted_by_name() {
    let (campaign, outcome) = fuzz("", "call", 0);
    outcome.says("syslog").says("is not reached");
    assert!(campaign.summary()["refused"]["syslog"].as_u64() > Some(50));
}

#[test]
fn a_descriptor_that_is_not_modelled_is_named() {
    fuzz("", "terminal", 0).1.says("ptmx) is not modelled").says("gets no further");
}

#[test]
fn a_handler_that_waits_for_a_frozen_process_is_named() {
    for mode in ["third-process", "third-process-by-epoll"] {
        let (campaign, outcome) = fuzz("", mode, 0);
        outcome.says("waiting for a frozen process").says("is not reached");
        assert!(campaign.summary()["refused"]["waiting for a frozen process"].as_u64() > Some(0));
    }
}

#[test]
fn a_child_that_is_left_waiting_is_named() {
    fuzz("", "waiting-child", 0).1.says("a forked child that waits");
}

#[test]
fn messages_in_shared_memory_are_said_not_to_be_fuzzed() {
    for (mode, status) in [("ring", 0), ("passed-ring", 0), ("silent-ring", 2)] {
        fuzz("", mode, status).1.says("shared memory").says("are not fuzzed");
    }
}

#[test]
fn an_ordinary_pair_gets_no_warning() {
    let (_, outcome) = fuzz("", "nothing", 0);
    assert!(!outcome.stderr.contains("warning") && !outcome.stdout.contains("refused"), "{outcome}");
}
