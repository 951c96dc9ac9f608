//! Boundaries by type of message and by silence, and campaigns that keep to some types.

use std::collections::BTreeSet;

use crate::support::{Campaign, Run, compile, ipcsnap, repository};

fn on_unsteady(run: Run) -> Run {
    let description = repository("harness/programs/unsteady.ipc");
    let run = run.args(["--sender", "unsteady", "--stop-variable", "crash_reason", "--protocol"]).arg(description);
    run.target(compile("unsteady"))
}

/// The types of message in a campaign's queue, and the most messages in one entry.
fn queued(campaign: &Campaign) -> (Vec<&'static str>, usize) {
    let texts = Vec::from_iter(campaign.files("queue").iter().map(|file| ipcsnap(["show"]).arg(file).exits(0).stdout));
    let is_sent = |name: &&str| texts.iter().any(|text| text.contains(&format!("\n  {name} {{")));
    let lengths = texts.iter().map(|text| text.matches("\nsend").count());
    (["Noise", "Ready", "Resize", "Refuse"].into_iter().filter(is_sent).collect(), lengths.max().unwrap_or(0))
}

#[test]
fn a_finding_behind_a_named_message_replays_on_launches_that_differ() {
    let campaign = Campaign::default();
    on_unsteady(campaign.find("--before Resize --exclude Ready")).exits(1);
    let finding = campaign.only_finding();
    assert_eq!(finding["function"], "check_size");
    for _ in 0..6 {
        on_unsteady(ipcsnap(["replay", "--native"]).arg(campaign.file_of(&finding))).exits(1).says("check_size");
    }
}

#[test]
fn a_sender_that_falls_silent_for_good_has_a_boundary() {
    let campaign = Campaign::default();
    on_unsteady(campaign.find("--idle 1000 --exclude Ready --env MUTE=1")).exits(1);
    assert_eq!(campaign.only_finding()["function"], "check_size");
}

#[test]
fn a_campaign_sends_only_the_types_that_it_may() {
    let (excluding, including, single) = Default::default();
    on_unsteady(Campaign::fuzz(&excluding, "--runs 3000 --before Ready --exclude resize")).exits(0);
    assert!(!queued(&excluding).0.contains(&"Resize"));
    on_unsteady(Campaign::fuzz(&including, "--runs 3000 --before Ready --include Re* --exclude *size")).exits(0);
    assert_eq!(queued(&including).0, ["Ready", "Refuse"]);
    on_unsteady(Campaign::fuzz(&single, "--runs 3000 --single Refuse")).exits(0);
    assert_eq!(queued(&single), (vec!["Refuse"], 1));
}

#[test]
fn a_crash_with_a_stated_reason_is_counted_by_it() {
    let campaign = Campaign::default();
    on_unsteady(campaign.fuzz("--runs 3000 --single Refuse")).exits(0);
    let summary = campaign.summary();
    let reasons = BTreeSet::from_iter(summary["stops"].as_object().unwrap().keys().map(String::as_str));
    assert_eq!(reasons, ["code is even and large", "code is odd and large", "the code is small"].into());
    let is_stopped = |file: &_| {
        let natively = on_unsteady(ipcsnap(["replay", "--native"]).arg(file)).exits(0);
        natively.stdout.contains("stops on purpose (")
    };
    assert!(campaign.files("queue").iter().any(is_stopped));
}

#[test]
fn names_that_the_target_lacks_are_refused() {
    let campaign = Campaign::default();
    on_unsteady(campaign.fuzz("--before Resiez")).exits(2).says("--before Resiez");
    on_unsteady(campaign.fuzz("--before Ready --include Resiez")).exits(2).says("Resiez");
    on_unsteady(campaign.fuzz("--before Ready --exclude *")).exits(2).says("no type of message is left");
    on_unsteady(campaign.fuzz("--before Ready --stop-variable reason")).exits(2).says("\"reason\"");
    campaign.fuzz("--exclude Ready").target(compile("unsteady")).exits(2).says("--protocol");
}

#[test]
fn a_fork_before_the_snapshot_leaves_nothing_behind() {
    let (campaign, program) = (Campaign::default(), compile("forks_at_once"));
    campaign.fuzz("--runs 500").target(&program).exits(0);
    assert_eq!((&campaign.summary()["stability"], &campaign.summary()["restarts"]), (&100.0.into(), &0.into()));
    let replay = ipcsnap(["replay", "--json"]).arg(&campaign.files("queue")[0]).target(&program).exits(0).json();
    assert!(replay["replies"][0].as_str().unwrap().ends_with(&hex_of("10")), "{replay}");
}

fn hex_of(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}
