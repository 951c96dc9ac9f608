//! From a fault to what is handed on: one finding for each bug, its smallest sequence, its report, and the debugger.

mod planted;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, Run, compile, ipcsnap, require};

/// The findings of a whole campaign, all confirmed, in the order of their functions.
#[track_caller]
fn findings(program: &Path, how: &str) -> Vec<Value> {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 8000 --timeout 200").target(program).args(how.split_whitespace()).exits(1);
    let mut findings = campaign.findings();
    assert!(findings.iter().all(|finding| finding["confirmed"] == true), "{findings:#?}");
    assert_eq!(campaign.files("crashes").len() + campaign.files("hangs").len(), findings.len());
    findings.sort_by_key(|finding| finding["function"].to_string());
    findings
}

fn column<'a>(findings: &'a [Value], field: &str) -> Vec<&'a str> {
    findings.iter().map(|finding| finding[field].as_str().unwrap_or("?")).collect()
}

fn with_lines() -> std::path::PathBuf {
    Build::program("triaged").flags(&["-g"]).finish()
}

#[test]
fn two_bugs_in_one_function_are_two_findings() {
    for (how, impact) in [("asserts", "assertion"), ("lines", "null write")] {
        let found = findings(&with_lines(), how);
        assert_eq!((column(&found, "function"), column(&found, "impact")), (vec!["on_move"; 2], vec![impact; 2]));
        assert_ne!(found[0]["id"], found[1]["id"]);
    }
}

#[test]
fn one_bad_index_that_is_used_on_two_lines_is_one_finding() {
    assert_eq!(column(&findings(&with_lines(), "index"), "impact"), ["wild read"]);
}

#[test]
fn a_stack_smash_is_one_finding_in_the_function_with_the_buffer() {
    let mut ids = Vec::new();
    for flags in [["-fstack-protector-all", "-O1"], ["-fno-stack-protector", "-O1"], ["-fno-stack-protector", "-O0"]] {
        let mut found = findings(&Build::program("faults").flags(&flags).finish(), "smash");
        // An overrun that rewrites its own loop's index never ends, which is a finding of another kind.
        found.retain(|finding| finding["kind"] != "hang");
        assert_eq!(
            [column(&found, "function"), column(&found, "impact")],
            [["copy_name"], ["stack smash"]],
            "{flags:?}"
        );
        ids.push(found[0]["id"].clone());
    }
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
}

#[test]
fn aborts_of_a_static_stripped_program_are_told_apart() {
    for compiler in ["gcc", "musl-gcc"].into_iter().filter(|compiler| require(compiler)) {
        let found = findings(&Build::program("triaged").compiler(compiler).flags(&["-static", "-s"]).finish(), "fatal");
        let functions = column(&found, "function");
        assert!(functions.len() == 2 && functions[0] != functions[1], "{compiler}: {found:#?}");
    }
}

#[test]
fn a_silent_panic_of_a_stripped_program_that_aborts_is_still_a_panic() {
    let flags = ["-Cstrip=symbols", "-Cpanic=abort", "--cfg=silent"];
    assert_eq!(
        column(&findings(&Build::source("harness/programs/panics.rs").flags(&flags).finish(), ""), "kind"),
        ["panic"; 2]
    );
}

#[test]
fn a_debug_file_is_found_by_its_link_or_by_its_build_id() {
    let campaign = Campaign::default();
    let (program, linked, debug) =
        (campaign.beside("program"), campaign.beside("linked"), campaign.beside("linked.debug"));
    let built = Build::program("faults").flags(&["-g", "-Wl,--build-id=0xabcdef0123"]).finish();
    let objcopy = |option: &str, to: &Path| {
        Run(Command::new("objcopy")).args(["--compress-debug-sections", option]).args([&built, to]).exits(0)
    };
    objcopy("--only-keep-debug", &debug);
    objcopy("--strip-all", &program);
    Run(Command::new("objcopy"))
        .arg(format!("--add-gnu-debuglink={}", debug.display()))
        .args([&program, &linked])
        .exits(0);
    campaign.find("").target(&linked).arg("segv").exits(1).says("#0 write_null ").says("faults.c:");

    let replay = || ipcsnap(["replay"]).arg(campaign.file_of(&campaign.only_finding())).target(&program).arg("segv");
    replay().exits(1).says("segv in program+0x");
    std::fs::create_dir_all(campaign.beside("store/.build-id/ab")).unwrap();
    std::fs::rename(&debug, campaign.beside("store/.build-id/ab/cdef0123.debug")).unwrap();
    let mut told = replay();
    told.0.env("IPCSNAP_DEBUG_DIRS", campaign.beside("store"));
    told.exits(1).says("segv in write_null").says("faults.c:");
}

#[test]
fn threads_that_wait_for_each_other_are_a_deadlock() {
    for (how, function) in [("relock", "on_move"), ("unwoken", "on_move"), ("crosswise", "lock_crosswise")] {
        let found = findings(&compile("triaged"), how);
        assert_eq!([column(&found, "kind"), column(&found, "function")], [["deadlock"], [function]], "{how}");
    }
}

#[test]
fn a_deliberate_stop_is_counted_and_hides_no_other_abort() {
    for (option, reason) in
        [("--stop-function=fatal", "fatal in on_move"), ("--stop-message=FATAL:", "FATAL: in fatal")]
    {
        let campaign = Campaign::default();
        campaign.fuzz("--runs 8000").arg(option).target(compile("triaged")).arg("fatal").exits(1).says(reason);
        assert_eq!(campaign.only_finding()["function"], "give_up");
        let stops = &campaign.summary()["stops"];
        assert!(stops.as_object().unwrap().len() == 1 && stops[reason].as_u64() > Some(100), "{stops}");
    }
    let campaign = Campaign::default();
    campaign.fuzz("--runs 3000 --stop-message FATAL").target(compile("triaged")).arg("fatal-exit").exits(0);
    assert!(campaign.summary()["stops"]["FATAL"].as_u64() > Some(30));
}

#[test]
fn a_named_stop_makes_a_replay_ok() {
    let campaign = Campaign::default();
    campaign.find("").target(compile("faults")).arg("abort").exits(1);
    for how in [&["replay"][..], &["replay", "--native"]] {
        let replay = ipcsnap(how).arg(campaign.file_of(&campaign.only_finding())).arg("--stop-function=give_*");
        replay.target(compile("faults")).arg("abort").exits(0).says("stops on purpose (give_up in on_resize)");
    }
}

#[test]
fn a_report_says_what_happened_and_its_line_replays_the_text_beside_it() {
    let campaign = Campaign::default();
    campaign.find("").target(compile("faults")).arg("abort").exits(1);
    let path = campaign.folder().join(campaign.only_finding()["report"].as_str().unwrap());
    let report = std::fs::read_to_string(&path).unwrap();
    for part in ["abort in give_up", "low (abort)", "#1 give_up", "giving up \\u{1b}[31m", "send  # message 2"] {
        assert!(report.contains(part), "{part} in {report}");
    }
    let line = report.lines().find_map(|line| line.trim().strip_prefix("ipcsnap ")).expect("a replay line");
    let mut replay = ipcsnap(shell_words::split(line).unwrap());
    replay.0.current_dir(path.parent().unwrap());
    replay.exits(1).says("abort in give_up");
}

#[test]
fn minimize_leaves_only_what_the_bug_needs() {
    let campaign = Campaign::default();
    let (recorded, small) = (campaign.beside("recorded"), campaign.beside("small.txt"));
    ipcsnap(["record", "-o"]).arg(&recorded).target(compile("faults")).args(["none", "stream", "1234567"]).exits(0);
    let minimize =
        |how| ipcsnap(["minimize", "--json", "-o"]).args([&small, &recorded]).target(compile("faults")).arg(how);
    minimize("none").exits(2).says("shows no finding");
    assert!(!small.exists());

    let result = minimize("segv").exits(0).json();
    assert_eq!(
        [&result["before"]["messages"], &result["after"]["messages"], &result["confirmed"]],
        [&json!(4), &json!(2), &json!(true)]
    );
    // The hello as it was recorded, and a size that has one byte left of its three.
    let shown = ipcsnap(["show", "--json"]).arg(&small).exits(0).json();
    assert_eq!(shown["messages"], json!(["08000000010000000100000000000000", "020000000300000000d6"]));
    ipcsnap(["replay"]).arg(&small).target(compile("faults")).arg("segv").exits(1).says("segv in write_null");
}

#[test]
fn gdb_opens_on_the_thread_at_fault() {
    for (program, how, frame) in [
        ("faults", "segv", "#0  0x"),
        ("faults", "abort", " in give_up ()"),
        ("triaged", "crosswise", " in lock_crosswise ()"),
    ] {
        if !require("gdb") {
            return;
        }
        let campaign = Campaign::default();
        campaign.find("").target(compile(program)).arg(how).exits(1);
        let finding = campaign.only_finding();
        let debugged =
            ipcsnap(["replay", "--gdb"]).arg(campaign.file_of(&finding)).target(compile(program)).arg(how).exits(1);
        debugged.says(frame).says(&format!(" in {} ()", finding["function"].as_str().unwrap())).says("(gdb)");
    }
}
