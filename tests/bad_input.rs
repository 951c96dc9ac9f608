//! Each mistake gets a message that names it, and exit status 2.

use std::fs;

use crate::support::{Build, Campaign, Run, compile, ipcsnap};

/// Also checks that no folder was left behind, and that `--json` holds the message.
#[track_caller]
fn refused(options: &str, add_target: impl FnOnce(Run) -> Run, named: &str) {
    let campaign = Campaign::default();
    let outcome = add_target(campaign.fuzz(options).args(["--json", "--runs", "10"])).exits(2);
    assert!(outcome.json()["error"].as_str().unwrap().contains(named) && outcome.stderr.contains(named), "{outcome}");
    assert!(!campaign.folder().exists());
}

#[test]
fn a_missing_command_is_named() {
    refused("", |run| run.target("./no-such-broker"), "no-such-broker");
    refused("", |run| run, "-- COMMAND");
}

#[test]
fn a_command_that_exits_early_is_told_with_its_output() {
    refused("", |run| run.target("sh").args(["-c", "echo no licence$? >&2; exit 3"]), "no licence0");
}

#[test]
fn a_command_that_never_talks_is_given_up_on() {
    refused("--startup-timeout 0.5", |run| run.target("sleep").arg("600"), "--client");
}

#[test]
fn a_32_bit_command_is_refused() {
    let program = Build::program("exit32").flags(&["-m32", "-nostdlib", "-static"]).finish();
    refused("", |run| run.target(program), "32-bit");
}

#[test]
fn a_boundary_beyond_the_conversation_is_refused() {
    refused("--after 99", |run| run.target(compile("faults")), "wrote 4 message");
}

#[test]
fn a_choice_that_matches_no_channel_is_named() {
    refused("--receiver nobody-here", |run| run.target(compile("faults")), "nobody-here");
    refused("--channel 77", |run| run.target(compile("faults")), "77");
}

#[test]
fn a_bad_option_is_named() {
    for (options, named) in [
        ("--seconds nan", "--seconds"),
        ("--timeout 0", "--timeout"),
        ("--env NOVALUE", "NAME=VALUE"),
        ("--tracker magic", "userfaultfd"),
        ("-i no-such-seed", "no-such-seed"),
        ("-i /dev/zero", "larger than"),
        ("--known no-such-list", "no-such-list"),
        ("--config no-such-config", "no-such-config"),
    ] {
        refused(options, |run| run.target(compile("faults")), named);
    }
}

#[test]
fn a_folder_that_is_no_campaign_is_left_alone() {
    let campaign = Campaign::default();
    fs::create_dir(campaign.folder()).unwrap();
    fs::write(campaign.folder().join("summary.json"), "mine").unwrap();
    campaign.fuzz("--runs 10").target(compile("faults")).exits(2).says("not an ipcsnap campaign");
    assert_eq!(campaign.folder().read_dir().unwrap().count(), 1);
    assert_eq!(fs::read(campaign.folder().join("summary.json")).unwrap(), b"mine");
}

#[test]
fn a_damaged_sequence_file_is_refused_by_every_command() {
    let campaign = Campaign::default();
    let file = campaign.beside("damaged");
    ipcsnap(["record", "-o"]).arg(&file).target(compile("faults")).exits(0);
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() - 3], &flipped] {
        fs::write(&file, bytes).unwrap();
        ipcsnap(["show"]).arg(&file).exits(2).says("cannot be used as a sequence");
        ipcsnap(["replay"]).arg(&file).target(compile("faults")).exits(2).says("cannot be used as a sequence");
        campaign
            .fuzz("--runs 10 -i")
            .arg(&file)
            .target(compile("faults"))
            .exits(2)
            .says("cannot be used as a sequence");
    }
}

#[test]
fn a_replay_on_a_program_that_never_reaches_the_boundary_fails() {
    let campaign = Campaign::default();
    let file = campaign.beside("recording");
    ipcsnap(["record", "-o"]).arg(&file).target(compile("faults")).exits(0);
    for way in [&[][..], &["--native"]] {
        ipcsnap(["replay"]).arg(&file).args(way).target("true").exits(2).says("exited");
    }
}
