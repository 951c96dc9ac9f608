//! What a campaign learns besides blocks: comparisons, words, states, prefixes and orders of threads.

use std::fs;

use crate::support::{Build, Campaign, compile, ipcsnap};

const COMPARISONS: [&str; 14] = [
    "little", "big", "range", "switch", "halves", "stored", "sum", "size", "strcmp", "case", "memcmp", "decimal",
    "loop", "ritual",
];

fn passes_every_comparison(build: Build) {
    let program = build.finish();
    for how in COMPARISONS {
        let campaign = Campaign::default();
        campaign.find("").target(&program).arg(how).exits(1);
        assert_eq!(campaign.only_finding()["kind"], "segv", "{how}");
    }
}

#[test]
fn compared_values_are_substituted_in_optimized_code() {
    passes_every_comparison(Build::program("compares").flags(&["-O2", "-s"]));
}

#[test]
fn compared_values_are_substituted_in_a_static_program_that_is_not_optimized() {
    passes_every_comparison(Build::program("compares").flags(&["-O0", "-static"]));
}

#[test]
fn probes_change_no_result() {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 30000").target(compile("compares")).exits(0);
    let summary = campaign.summary();
    assert_eq!((&summary["restarts"], &summary["stability"]), (&0.into(), &100.0.into()), "{summary:#}");
}

#[test]
fn a_word_that_is_only_hashed_comes_from_the_binary() {
    Campaign::default().find("").target(compile("compares")).arg("hashed").exits(1);
}

#[test]
fn a_dictionary_gives_a_word_that_nothing_else_does() {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 30000").target(compile("compares")).arg("given").exits(0);
    let dictionary = campaign.beside("words.dict");
    let fuzz = || campaign.find("-x").arg(&dictionary).target(compile("compares")).arg("given");
    fs::write(&dictionary, "\"a\"\nxyzzy\n").unwrap();
    fuzz().exits(2).says("line 2").says("words.dict");
    fs::write(&dictionary, "\u{feff}# words\r\nmagic@1=\"xyzzy\\x20plugh\"\r\n").unwrap();
    fuzz().exits(1);
}

#[test]
fn replies_alone_lead_through_a_state_machine_without_flooding_the_queue() {
    let campaign = Campaign::default();
    campaign.fuzz("--stop-on-finding --runs 1500000 --coverage none").target(compile("tables")).exits(1);
    assert_eq!(campaign.only_finding()["function"], "turn");
    assert!(campaign.files("queue").len() < 200);
}

#[test]
fn prefix_snapshots_change_nothing_about_a_campaign() {
    let program = Build::source("harness/suite/prefix.c").finish();
    let play = |options| {
        let campaign = Campaign::default();
        campaign.fuzz(&format!("--runs 30000 {options}")).target(&program).0.output().unwrap();
        let queue = Vec::from_iter(campaign.files("queue").iter().map(|file| fs::read(file).unwrap()));
        (campaign.summary(), queue)
    };
    let ((with, queue), (without, same_queue)) = (play(""), play("--no-prefix-snapshots"));
    assert!(with["prefix_executions"].as_u64() > Some(3000) && without["prefix_executions"] == 0, "{with:#}");
    assert!(with["messages"].as_u64() < without["messages"].as_u64());
    assert!(queue.len() > 3 && queue == same_queue);
}

#[test]
fn a_race_is_found_by_a_schedule_and_replays_from_its_text() {
    let (campaign, program) = (Campaign::default(), Build::source("harness/suite/race.c").finish());
    campaign.find("").target(&program).exits(1);
    let finding = &campaign.findings()[0];
    assert_eq!(finding["function"], "save_draft");
    assert_eq!(finding["needs_order"], finding["confirmed"] == false, "{finding:#}");

    let text = ipcsnap(["show"]).arg(campaign.file_of(finding)).exits(0).stdout;
    let replay = |text: &str| {
        fs::write(campaign.beside("race.txt"), text).unwrap();
        ipcsnap(["replay"]).arg(campaign.beside("race.txt")).target(&program)
    };
    (0..3).for_each(|_| drop(replay(&text).exits(1)));
    replay(&Vec::from_iter(text.lines().filter(|line| !line.starts_with("schedule"))).join("\n")).exits(0);
}
