//! What is a finding, of which kind, and when two are the same.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, compile, ipcsnap, pasted_replay};

#[track_caller]
fn find(program: &Path, how: &str) -> Value {
    let campaign = Campaign::default();
    campaign.find("").target(program).arg(how).exits(1);
    campaign.only_finding()
}

#[track_caller]
fn finds(program: &Path, how: &str, kind: &str, function: &str) {
    let finding = find(program, how);
    assert_eq!([&finding["kind"], &finding["function"]], [kind, function], "{finding:#}");
}

/// The kind and function of each finding of a whole campaign, sorted.
fn all_findings(program: &Path, how: &[&str]) -> Vec<String> {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 5000").target(program).args(how).exits(1);
    let describe = |finding: &Value| {
        assert_eq!(finding["confirmed"], true, "{finding:#}");
        format!("{} {}", finding["kind"].as_str().unwrap(), finding["function"].as_str().unwrap_or("?"))
    };
    let mut found: Vec<_> = campaign.findings().iter().map(describe).collect();
    found.sort();
    found
}

#[test]
fn a_crash_is_saved_confirmed_and_replays_as_pasted() {
    let campaign = Campaign::default();
    let fuzzed = campaign.find("").args(["--env", "NOTE=it's $HOME"]).target(compile("faults")).arg("segv").exits(1);
    let finding = campaign.only_finding();
    assert_eq!((&finding["kind"], &finding["stack"]), (&json!("segv"), &json!(["write_null", "on_resize", "main"])));
    assert!(finding["file"].as_str().unwrap().starts_with("default/crashes/id:000000,sig:11,"));
    pasted_replay(&fuzzed).exits(1).says("segv in write_null");
    let trimmed = ipcsnap(["show", "--json"]).arg(campaign.file_of(&finding)).exits(0).json();
    assert_eq!(trimmed["messages"].as_array().unwrap().len(), 2, "only the hello and the resize are needed");
}

#[test]
fn each_signal_of_a_fault_has_its_kind() {
    let faults = compile("faults");
    finds(&faults, "bus", "bus", "read_past_file");
    finds(&faults, "trap", "illegal-instruction", "trap");
    finds(&faults, "divide", "arithmetic", "divide");
}

#[test]
fn an_abort_comes_with_the_targets_last_output_escaped() {
    let fuzzed = Campaign::default().find("").target(compile("faults")).arg("abort").exits(1);
    fuzzed.says("abort in give_up").says("giving up \\u{1b}[31m");
    assert!(!fuzzed.stdout.contains('\x1b') && !fuzzed.stderr.contains('\x1b'));
}

#[test]
fn endless_recursion_is_a_stack_overflow() {
    finds(&compile("faults"), "recurse", "stack-overflow", "recurse");
}

#[test]
fn endless_allocation_is_out_of_memory() {
    finds(&compile("faults"), "hoard", "out-of-memory", "hoard");
}

#[test]
fn a_hang_is_one_finding_wherever_it_is_sampled() {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 1500 --timeout 200").target(compile("faults")).arg("spin").exits(1);
    let finding = campaign.only_finding();
    assert!(finding["kind"] == "hang" && finding["count"].as_u64() > Some(1), "{finding:#}");
    assert!(finding["stack"].as_array().unwrap().contains(&json!("spin")), "{finding:#}");
    assert_eq!(campaign.files("hangs"), [campaign.file_of(&finding)]);
}

#[test]
fn two_bugs_are_two_findings_however_often_they_are_hit() {
    assert_eq!(all_findings(&compile("faults"), &["two"]), ["abort give_up", "segv write_null"]);
}

#[test]
fn a_smashed_stack_does_not_give_endless_findings() {
    let protected = Build::program("faults").flags(&["-fstack-protector-all"]).finish();
    assert!(all_findings(&protected, &["smash"]).contains(&"abort copy_name".to_owned()));
    let campaign = Campaign::default();
    let unprotected = Build::program("faults").flags(&["-fno-stack-protector"]).finish();
    campaign.fuzz("--runs 20000").target(unprotected).arg("smash").exits(1);
    assert!(campaign.findings().len() <= 8, "{:#?}", campaign.findings());
}

#[test]
fn an_id_is_the_same_on_a_rebuilt_program() {
    let rebuilt = Build::program("faults").flags(&["-O0", "-g", "-no-pie"]).finish();
    assert_eq!(find(&compile("faults"), "segv")["id"], find(&rebuilt, "segv")["id"]);
}

#[test]
fn a_stripped_program_has_findings_by_module_and_offset() {
    let found = all_findings(&Build::program("faults").flags(&["-s"]).finish(), &["two"]);
    assert!(
        found.len() == 2 && found[0].starts_with("abort faults+0x") && found[1].starts_with("segv faults+0x"),
        "{found:?}"
    );
}

#[test]
fn handlers_in_a_shared_library_are_covered_and_named() {
    let library = Build::program("faults").flags(&["-shared", "-fPIC", "-Dmain=library_main"]).finish();
    let program = Build::program("library_main").flags(&[library.to_str().unwrap()]).finish();
    let campaign = Campaign::default();
    campaign.fuzz("--runs 5000").target(program).arg("segv").exits(1);
    assert_eq!(campaign.only_finding()["function"], "write_null");
    assert!(campaign.files("queue").len() > 1);
}

#[test]
fn a_rust_panic_is_a_finding_even_when_it_is_caught() {
    let found = all_findings(&Build::source("harness/programs/panics.rs").finish(), &[]);
    assert_eq!(found, ["panic panics::on_look_up", "panic panics::on_share"]);
}

#[test]
fn panics_of_a_stripped_program_are_told_apart() {
    for strategy in ["-Cpanic=unwind", "-Cpanic=abort"] {
        let program = Build::source("harness/programs/panics.rs").flags(&["-Cstrip=symbols", strategy]).finish();
        let found = all_findings(&program, &[]);
        assert!(found.len() == 2 && found.iter().all(|finding| finding.starts_with("panic ")), "{strategy}: {found:?}");
    }
}

#[test]
fn a_rejection_is_no_finding() {
    for how in ["exit", "hang-up", "terminate"] {
        let campaign = Campaign::default();
        campaign.fuzz("--runs 5000").target(compile("faults")).arg(how).exits(0);
        let summary = campaign.summary();
        assert_eq!((&summary["findings"], &summary["restarts"]), (&json!([]), &json!(0)), "{how}");
    }
}

#[test]
fn a_seed_that_crashes_is_a_finding() {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 0").target(compile("faults")).args(["segv", "stream", "5000"]).exits(1);
    assert_eq!(campaign.only_finding()["function"], "write_null");
}

#[test]
fn a_known_finding_does_not_fail_the_campaign() {
    let first = Campaign::default();
    first.find("").target(compile("faults")).arg("segv").exits(1);
    let (finding, list) = (first.only_finding(), first.beside("known.txt"));
    std::fs::write(&list, format!("# open\r\n{}\r\n", finding["id"].as_str().unwrap())).unwrap();
    for known in [first.folder(), first.file_of(&finding), list] {
        let again = Campaign::default();
        again.fuzz("--runs 3000 --stop-on-finding --known").arg(known).target(compile("faults")).arg("segv").exits(0);
        assert_eq!((&again.only_finding()["known"], &again.summary()["executions"]), (&json!(true), &json!(3000)));
    }
    Campaign::default().find("--known").arg(first.folder()).target(compile("faults")).arg("abort").exits(1);
}
