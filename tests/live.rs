//! `--live`: the sender runs too.

use serde_json::json;

use crate::support::{Campaign, compile, ipcsnap, pasted_replay};

#[test]
fn a_bug_behind_the_senders_signatures_is_found_and_confirmed() {
    for transport in ["stream", "seqpacket", "datagram", "pipe"] {
        let campaign = Campaign::default();
        let outcome = campaign.find("--live").target(compile("signs")).arg(transport).exits(1);
        assert_eq!(campaign.only_finding()["function"], "on_look_up", "{transport}");
        pasted_replay(&outcome).exits(1).says("abort");
    }
}

#[test]
fn without_the_sender_its_signatures_go_stale() {
    Campaign::default().fuzz("--runs 100000").target(compile("signs")).exits(0);
}

#[test]
fn the_child_can_be_the_receiver() {
    let campaign = Campaign::default();
    let demo = [env!("CARGO_BIN_EXE_ipcsnap"), "demo-broker"];
    let summary = campaign.fuzz("--live --json --runs 2000 --receiver=--child --").args(demo).finish().json();
    assert!(summary["channel"].as_str().is_some_and(|channel| channel.ends_with("to command.1")), "{summary:#}");
    assert!(summary["messages"].as_u64() > Some(4000), "{summary:#}");
    assert_eq!([&summary["stability"], &summary["restarts"]], [&json!(100.0), &json!(0)]);
}

#[test]
fn a_pair_with_threads_and_descriptors_converses_as_it_was_recorded() {
    let (campaign, demo) = (Campaign::default(), [env!("CARGO_BIN_EXE_ipcsnap"), "demo-broker"]);
    let recording = campaign.beside("recording");
    ipcsnap(["record", "-o"]).arg(&recording).arg("--").args(demo).exits(0);
    let replay = |how| ipcsnap(["replay", "--json", how]).arg(&recording).arg("--").args(demo).exits(0).json();
    let (live, native) = (replay("--live"), replay("--native"));
    assert!(live["replies"].as_array().is_some_and(|replies| replies.len() > 10), "{live:#}");
    assert_eq!(live["replies"], native["replies"]);
}
