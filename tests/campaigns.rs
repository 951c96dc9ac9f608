//! Campaigns: what they reach, the folder that they keep, and how they stop and go on.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Campaign, Run, bus, compile, ipcsnap, pasted_replay, require, wait_until};

#[test]
fn the_demo_finds_a_bug_and_prints_the_line_that_replays_it() {
    let campaign = Campaign::default();
    let demo = ipcsnap(["demo", "--seed", "1", "-o"]).arg(campaign.folder()).exits(0);
    let findings = campaign.findings();
    let finding = findings.last().unwrap();
    assert_eq!(finding["confirmed"], true);
    pasted_replay(&demo).exits(1).says(finding["function"].as_str().unwrap());
}

#[test]
fn each_transport_is_fuzzed() {
    for transport in ["stream", "seqpacket", "datagram", "pipe"] {
        let campaign = Campaign::default();
        campaign.find("").target(compile("faults")).args(["segv", transport]).exits(1);
        assert_eq!(campaign.only_finding()["function"], "write_null");
        assert!(campaign.summary()["channel"].as_str().unwrap().contains(transport));
    }
}

#[test]
fn a_handle_is_echoed_from_this_runs_reply() {
    let campaign = Campaign::default();
    campaign.find("").target(compile("handles")).exits(1);
    assert_eq!(campaign.only_finding()["function"], "on_read");
}

#[test]
fn a_snapshot_after_the_handshake_gets_past_a_challenge() {
    Campaign::default()
        .fuzz("--runs 500")
        .target(compile("challenge"))
        .exits(0)
        .says("rejects every seed")
        .says("--after");
    let campaign = Campaign::default();
    let fuzzed = campaign.find("--after 2").target(compile("challenge")).exits(1);
    assert_eq!(campaign.only_finding()["function"], "on_look_up");
    pasted_replay(&fuzzed).exits(1).says("segv in on_look_up");
}

#[test]
fn bugs_are_found_without_structure_or_coverage() {
    let campaign = Campaign::default();
    campaign.find("--protocol bytes --coverage none --tracker copy").target(compile("faults")).arg("segv").exits(1);
    let summary = campaign.summary();
    assert_eq!([&summary["protocol"], &summary["coverage"], &summary["tracker"]], ["bytes", "none", "copy"]);
    assert_eq!(summary["edges"], 0);
}

#[test]
fn dbus_daemon_is_fuzzed_stably_with_growing_coverage() {
    let Some(daemon) = bus::daemon() else { return };
    let campaign = Campaign::default();
    let fuzz = |options| {
        campaign
            .fuzz(options)
            .args(["--json", "--protocol=inferred", "--client", bus::CLIENT, "--"])
            .args(&daemon)
            .finish()
            .json()
    };
    let (seeds, fuzzed) = (fuzz("--runs 0"), fuzz("--runs 20000"));
    assert!(fuzzed["edges"].as_u64().unwrap() > seeds["edges"].as_u64().unwrap() + 200, "{seeds:#} {fuzzed:#}");
    assert_eq!(
        [&fuzzed["stability"], &fuzzed["restarts"], &fuzzed["executions"]],
        [&json!(100.0), &json!(0), &json!(20000)]
    );
}

#[test]
fn the_same_seed_gives_the_same_queue() {
    let queue = |seed| {
        let campaign = Campaign::default();
        campaign.fuzz(&format!("--runs 20001 --seed {seed}")).target(compile("faults")).arg("two").exits(1);
        let summary = campaign.summary();
        assert_eq!(summary["executions"], 20001);
        let contents: Vec<_> = campaign.files("queue").iter().map(|file| fs::read(file).unwrap()).collect();
        (summary["messages"].clone(), contents)
    };
    let first = queue(7);
    assert!(first.1.len() > 2 && first == queue(7) && first != queue(8));
}

#[test]
fn a_campaign_resumes_with_its_queue_findings_and_counts() {
    let campaign = Campaign::default();
    let fuzz = |how| campaign.fuzz("--runs 3000").target(compile("faults")).arg(how);
    fuzz("segv").exits(1);
    let (queue, finding) = (campaign.files("queue"), campaign.only_finding());
    fuzz("segv").exits(1).says("resuming");
    assert!(campaign.files("queue").starts_with(&queue));
    assert_eq!(campaign.files("crashes"), [campaign.file_of(&finding)]);
    assert_eq!((&campaign.only_finding()["id"], &campaign.summary()["executions"]), (&finding["id"], &json!(6000)));

    fs::write(campaign.folder().join("default/summary.json"), "{").unwrap();
    fuzz("segv").exits(1).says("damaged");
    assert_eq!(campaign.only_finding()["file"], finding["file"]);

    fuzz("none").exits(0).says("no longer happens");
    campaign.fuzz("--after 1").target(compile("faults")).exits(2).says("after 0 message");
}

#[test]
fn seeds_are_taken_from_sequence_files_their_text_and_raw_bytes() {
    let source = Campaign::default();
    let [recording, text, raw] = ["recording", "text", "raw"].map(|name| source.beside(name));
    ipcsnap(["record", "-o"]).arg(&recording).target(compile("faults")).args(["none", "stream", "5000"]).exits(0);
    let shown = ipcsnap(["show", "--json"]).arg(&recording).exits(0).json();
    fs::write(&text, shown["text"].as_str().unwrap()).unwrap();
    fs::create_dir(&raw).unwrap();
    let stream: String =
        shown["messages"].as_array().unwrap().iter().map(|message| message.as_str().unwrap()).collect();
    fs::write(raw.join("stream"), hex::decode(stream).unwrap()).unwrap();
    for input in [recording, text, raw] {
        let campaign = Campaign::default();
        campaign.fuzz("--runs 0 -i").arg(input).target(compile("faults")).arg("segv").exits(1);
        assert_eq!(campaign.only_finding()["function"], "write_null");
    }
}

#[test]
fn a_config_file_stands_for_the_targets_options() {
    let campaign = Campaign::default();
    let config = campaign.beside("target.toml");
    fs::write(&config, format!("command = [{:?}, 'segv']\r\nprotocol = 'bytes'\r\nafter = 2\r\n", compile("faults")))
        .unwrap();
    let fuzzed = campaign.find("--after 1 --config").arg(config).exits(1);
    assert_eq!((&campaign.summary()["protocol"], &campaign.summary()["after"]), (&json!("bytes"), &json!(1)));
    pasted_replay(&fuzzed).exits(1).says("segv in write_null");
}

#[test]
fn afl_whatsup_reads_the_folder() {
    if !require("afl-whatsup") {
        return;
    }
    let campaign = Campaign::default();
    let program = campaign.beside("odd$name\"");
    fs::copy(compile("faults"), &program).unwrap();
    campaign.find("").target(program).arg("segv").exits(1);
    let report = Run(Command::new("afl-whatsup")).arg("-d").arg(campaign.folder()).exits(0);
    report.says(">>> odd_name_ ").says("crashes saved 1");
    let plot = fs::read_to_string(campaign.folder().join("default/plot_data")).unwrap();
    assert!(plot.lines().count() >= 2 && plot.lines().all(|line| line.split(", ").count() == 13), "{plot}");
}

#[test]
fn an_interrupted_campaign_writes_its_summary_and_exits_cleanly() {
    for signal in ["INT", "TERM"] {
        let campaign = Campaign::default();
        let mut running = campaign.start(campaign.fuzz("").target(compile("faults")));
        let before = campaign.summary()["executions"].as_u64();
        assert_eq!(running.end_with(signal), Some(0));
        assert!(campaign.summary()["executions"].as_u64() > before);
    }
}

#[test]
fn a_campaign_stops_when_its_time_is_up() {
    let summary = Campaign::default().fuzz("--seconds 0.3 --json").target(compile("faults")).exits(0).json();
    assert!(summary["executions"].as_u64() > Some(0) && summary["messages"].as_u64() > Some(0), "{summary:#}");
}

#[test]
fn a_second_campaign_on_the_same_folder_is_refused() {
    let campaign = Campaign::default();
    let _running = campaign.start(campaign.fuzz("").target(compile("faults")));
    campaign.fuzz("--runs 1").target(compile("faults")).exits(2).says("another campaign is running");
}

/// The pids that run `program`, which is a copy that only the calling test launches.
fn processes_of(program: &Path) -> Vec<String> {
    let folders = fs::read_dir("/proc").unwrap().flatten();
    let running = folders.filter(|folder| fs::read_link(folder.path().join("exe")).is_ok_and(|exe| exe == program));
    running.map(|folder| folder.file_name().into_string().unwrap()).collect()
}

#[test]
fn a_lost_target_is_launched_again() {
    let campaign = Campaign::default();
    let program = campaign.beside("victim");
    fs::copy(compile("faults"), &program).unwrap();
    let mut running = campaign.start(campaign.fuzz("").target(&program));
    let pids = processes_of(&program);
    assert_eq!(pids.len(), 2);
    // One may take the other with it, so `kill` may fail on the second.
    Run(Command::new("sh")).args(["-c", &format!("kill -KILL {}", pids.join(" "))]).finish();
    wait_until("it restarts", || campaign.summary()["restarts"] == 1);
    let before = campaign.summary()["executions"].as_u64();
    wait_until("it goes on", || campaign.summary()["executions"].as_u64() > before);
    assert_eq!(running.end_with("INT"), Some(0));
    assert_eq!((&campaign.summary()["restarts"], &campaign.summary()["stability"]), (&json!(1), &json!(100.0)));
}

#[test]
fn nothing_outlives_a_killed_campaign_and_it_resumes() {
    let campaign = Campaign::default();
    let program = campaign.beside("victim");
    fs::copy(compile("faults"), &program).unwrap();
    let mut running = campaign.start(campaign.fuzz("").target(&program));
    assert_eq!(processes_of(&program).len(), 2);
    assert_eq!(running.end_with("KILL"), None);
    wait_until("the target is gone", || processes_of(&program).is_empty());
    campaign.fuzz("--runs 100").target(&program).exits(0).says("resuming");
}

#[test]
fn a_closed_output_does_not_change_the_outcome() {
    let campaign = Campaign::default();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let Run(mut command) = campaign.find("").target(compile("faults")).arg("segv");
    let status = command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert_eq!(status.code(), Some(1));
    campaign.only_finding();
}

#[test]
fn an_ordinary_user_can_fuzz() {
    let campaign = Campaign::default();
    let home = campaign.beside("");
    let is_root = fs::metadata(&home).unwrap().uid() == 0;
    if is_root && !require("setpriv") {
        return;
    }
    fs::set_permissions(&home, fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_ipcsnap"), campaign.beside("ipcsnap")).unwrap();
    fs::copy(compile("faults"), campaign.beside("faults")).unwrap();
    let as_nobody = if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
    let mut shell = Command::new("sh");
    shell.current_dir(&home).env("HOME", &home);
    let line = format!("{as_nobody} ./ipcsnap fuzz -o out --seed 1 --runs 300000 --stop-on-finding -- ./faults segv");
    Run(shell).args(["-c", &line]).exits(1);
    assert_eq!(campaign.only_finding()["function"], "write_null");
    assert_ne!(fs::metadata(campaign.folder()).unwrap().uid(), 0);
}
