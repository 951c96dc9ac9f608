//! Several jobs and processes in one campaign, and what is shown of it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, Run, compile, ipcsnap, require, wait_until};

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = folder.as_ref().read_dir().unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[key]).collect()
}

#[test]
fn jobs_split_the_runs_and_keep_one_file_for_each_bug() {
    let campaign = Campaign::default();
    let fuzzed = campaign.fuzz("--jobs 3 --runs 30001").target(compile("faults")).arg("two").exits(1);
    let summary = campaign.summary();
    assert_eq!(each(&summary["jobs"], "name"), ["default", "default-2", "default-3"]);
    assert_eq!(each(&summary["jobs"], "executions"), [10001, 10000, 10000]);
    assert_eq!(summary["executions"], 30001);
    let functions = BTreeSet::from_iter(each(&summary["findings"], "function").iter().map(|it| it.as_str().unwrap()));
    assert_eq!((campaign.findings().len(), functions), (2, BTreeSet::from(["give_up", "write_null"])));
    assert_eq!(fuzzed.stdout.matches("replay it with").count(), 2, "{fuzzed}");
    let replayed = ipcsnap(["replay", "--json"]).arg(campaign.folder()).target(compile("faults")).arg("two").exits(1);
    assert_eq!(replayed.json().as_array().unwrap().len(), 2);

    // Also the findings of the jobs that do not run again are tried on the mended program.
    campaign.fuzz("--runs 10").target(compile("faults")).exits(0).says("no longer happens");
    assert_eq!(campaign.summary()["executions"], 30011);
}

#[test]
fn a_finding_or_an_interruption_stops_every_job() {
    let campaign = Campaign::default();
    campaign.fuzz("--jobs 2 --stop-on-finding").target(compile("faults")).arg("segv").exits(1);
    campaign.only_finding();
    let campaign = Campaign::default();
    assert_eq!(campaign.start(campaign.fuzz("--jobs 2").target(compile("faults"))).end_with("INT"), Some(0));
    assert!(each(&campaign.summary()["jobs"], "running").iter().all(|&running| running == false));
}

#[test]
fn a_running_job_takes_up_what_another_machine_has_found() {
    let (here, there) = (Campaign::default(), Campaign::default());
    there.find("--name far").target(compile("faults")).arg("segv").exits(1);
    // This build has no bug of its own to find.
    let mut running = here.start(here.fuzz("--stop-on-finding").target(compile("faults")));
    Run(Command::new("cp")).arg("-r").arg(there.folder().join("far")).arg(here.folder()).exits(0);
    wait_until("it stops at the finding", || running.0.try_wait().unwrap().is_some());
    assert_eq!(running.0.wait().unwrap().code(), Some(1));
    assert_eq!(here.only_finding()["file"], there.only_finding()["file"]);
    assert_eq!(each(&here.summary()["jobs"], "name"), ["default", "far"]);
}

#[test]
fn a_job_queues_the_finds_of_another_under_its_name() {
    let (campaign, broker) = (Campaign::default(), Build::source("harness/kv/broker.c").finish());
    let first = campaign.fuzz("--name first --runs 5000 --json").target(&broker).exits(0).json();
    let both = campaign.fuzz("--name second --runs 0 --json").target(&broker).exits(0).json();
    assert_eq!(each(&both["jobs"], "edges"), [&first["edges"]; 2]);
    let queue = names_in(campaign.folder().join("second/queue"));
    assert!(queue.iter().filter(|name| name.contains(",sync:first,src:")).count() > 5, "{queue:?}");
    campaign.fuzz("--name third --after 1").target(&broker).exits(2).says("after 0 message");
}

#[test]
fn a_peers_summary_cannot_name_a_file_outside_its_shelves() {
    let campaign = Campaign::default();
    campaign.find("--name far").target(compile("faults")).arg("segv").exits(1);
    let (victim, path) = (campaign.beside("victim"), campaign.folder().join("far/summary.json"));
    fs::write(&victim, "mine").unwrap();
    let mut summary: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    (summary["findings"][0]["file"], summary["findings"][0]["confirmed"]) = (json!("../victim"), json!(false));
    fs::write(&path, summary.to_string()).unwrap();
    assert_eq!(ipcsnap(["report", "--json"]).arg(campaign.folder()).exits(0).json()["findings"], json!([]));
    campaign.find("").target(compile("faults")).arg("segv").exits(1);
    assert!(campaign.only_finding()["file"].as_str().unwrap().starts_with("default/crashes/"));
    assert_eq!(fs::read(victim).unwrap(), b"mine");
}

#[test]
fn many_jobs_get_past_a_low_limit_on_open_files() {
    let campaign = Campaign::default();
    let Run(fuzz) = campaign.fuzz("--jobs 8 --runs 8000").target(compile("faults"));
    let limited = Run(Command::new("sh")).args(["-c", "ulimit -Sn 40; exec \"$@\"", "sh"]);
    limited.arg(fuzz.get_program()).args(fuzz.get_args()).exits(0);
    assert_eq!(campaign.summary()["executions"], 8000);
}

#[test]
fn bad_names_and_counts_of_jobs_are_refused() {
    for (options, said) in [("--jobs 0", "1..=1024"), ("--name ../up", "letters"), ("--name queue", "queue")] {
        let campaign = Campaign::default();
        campaign.fuzz(options).target(compile("faults")).exits(2).says(said);
        assert!(!campaign.folder().exists());
    }
    Campaign::default().fuzz("--jobs 3").target("./no-such-program").exits(2).says("no-such-program");
}

#[test]
fn afl_whatsup_and_afl_plot_read_a_campaign_of_two_jobs() {
    if !require("afl-plot") || !require("gnuplot") {
        return;
    }
    let campaign = Campaign::default();
    campaign.fuzz("--jobs 2 --runs 20000").target(compile("faults")).arg("two").exits(1);
    let whatsup = Run(Command::new("afl-whatsup")).args(["-d", "-s"]).arg(campaign.folder()).exits(0);
    whatsup.says("Dead or remote : 2").says("Total execs : 20 thousands").says("Crashes saved : 2");
    let plots = campaign.beside("plots");
    Run(Command::new("afl-plot")).arg(campaign.folder().join("default-2")).arg(&plots).exits(0);
    for plot in ["high_freq.png", "low_freq.png", "exec_speed.png", "edges.png"] {
        assert!(fs::read(plots.join(plot)).unwrap().starts_with(b"\x89PNG"), "{plot}");
    }
}

#[test]
fn a_pinned_job_launches_its_target_with_every_core() {
    let campaign = Campaign::default();
    let cores = ipcsnap_sys::process::allowed_cores().unwrap().len();
    let check = format!("test $(env -i nproc) = {cores}");
    campaign.find("--setup").arg(check).target(compile("faults")).arg("segv").exits(1);
    campaign.only_finding();
}

fn diagnosis(how: &str) -> String {
    let library = Build::program("door").flags(&["-shared", "-fPIC", "-DLIBRARY"]).finish();
    let campaign = Campaign::default();
    let plugin = campaign.beside("handlers.so");
    fs::copy(library, &plugin).unwrap();
    let fuzzed = campaign.fuzz("--runs 40000").target(compile("door")).arg(how).arg(plugin).exits(0);
    let diagnosis = campaign.summary()["diagnosis"].to_string();
    assert_eq!(fuzzed.stdout.contains("coverage has stalled"), diagnosis != "[]");
    diagnosis
}

#[test]
fn a_stall_at_the_door_is_explained() {
    for (how, said) in [
        ("rejects", "changed message is rejected"),
        ("signs", "changed message is rejected"),
        ("denies", "access denied"),
        ("needs-a-call", "refused: io_uring_setup"),
        ("loads-late", "no block coverage in handlers.so"),
    ] {
        let diagnosis = diagnosis(how);
        assert!(diagnosis.contains(said), "{how}: {diagnosis}");
    }
    assert_eq!(diagnosis("serves"), "[]");
}

#[test]
fn messages_are_counted_by_type_with_how_many_were_accepted() {
    let summary = Campaign::default().fuzz("--runs 20000 --json").target(compile("door")).arg("serves").exits(0).json();
    let types = summary["message_types"].as_array().unwrap();
    let tally = |name: &str| {
        let tally = types.iter().find(|tally| tally["name"] == name).unwrap_or_else(|| panic!("{types:?}"));
        ["sent", "accepted", "answered"].map(|key| tally[key].as_u64().unwrap())
    };
    let ([sent, accepted, answered], [goodbyes, survived, _]) = (tally("type 1"), tally("type 3"));
    assert!(sent > 50 && accepted * 2 > sent && answered * 2 > sent, "{types:?}");
    assert!(goodbyes > 20 && survived * 4 < goodbyes, "{types:?}");
}

#[test]
fn a_terminal_gets_the_dashboard() {
    if !require("script") {
        return;
    }
    let campaign = Campaign::default();
    let program = campaign.beside("odd\x1b[31mname");
    fs::copy(compile("faults"), &program).unwrap();
    let typescript = campaign.beside("typescript");
    let mut script = Command::new("script");
    script.args(["-qfec", "stty rows 30 cols 100; exec \"$IPCSNAP\" fuzz -o \"$OUT\" -- \"$PROGRAM\" abort"]);
    script.arg(&typescript).stdin(std::process::Stdio::piped()).env("TERM", "xterm").env("SHELL", "/bin/sh");
    script.env("IPCSNAP", env!("CARGO_BIN_EXE_ipcsnap")).env("OUT", campaign.folder()).env("PROGRAM", program);
    let mut running = campaign.start(Run(script));
    let shown = || String::from_utf8_lossy(&fs::read(&typescript).unwrap()).into_owned();
    let parts = ["1 job", "/s, ", "coverage  ", "▁", "abort in give_up (confirmed natively; ", "accepted", "type 2"];
    wait_until("all is drawn", || parts.iter().all(|part| shown().contains(part)));
    std::io::Write::write_all(running.0.stdin.as_mut().unwrap(), b"\x03").unwrap();
    assert_eq!(running.0.wait().unwrap().code(), Some(1));
    assert!(!shown().contains("\x1b[31m"));
}
