//! `report`: the page, its JSON, and LCOV.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, Run, compile, ipcsnap, repository, require, scratch};

const SOURCE: &str = "harness/programs/handler_table.c";

fn build(flags: &[&str]) -> PathBuf {
    Build::source(SOURCE).flags(flags).finish()
}

fn fuzzed(program: &Path, options: &str) -> Campaign {
    let campaign = Campaign::default();
    campaign.fuzz(&format!("--runs 4000 {options}")).target(program).exits(1);
    campaign
}

fn report(campaign: &Campaign) -> Run {
    ipcsnap(["report"]).arg(campaign.folder())
}

fn function<'a>(report: &'a Value, name: &str) -> &'a Value {
    let functions = report["coverage"]["modules"][0]["functions"].as_array().unwrap();
    functions.iter().find(|function| function["name"] == name).unwrap_or_else(|| panic!("{name} in {functions:#?}"))
}

fn line_of(text: &str) -> usize {
    1 + fs::read_to_string(repository(SOURCE)).unwrap().lines().position(|line| line.contains(text)).unwrap()
}

#[test]
fn coverage_is_told_by_message_type_and_function_with_the_handlers_never_reached() {
    for flags in [&["-g"][..], &["-no-pie", "-O0"]] {
        let report = report(&fuzzed(&build(flags), "--jobs 2")).arg("--json").exits(0).json();
        assert_eq!(function(&report, "on_greet")["message_types"], json!(["type 1"]));
        assert_eq!(function(&report, "on_resize")["message_types"], json!(["type 2"]));
        assert_eq!(function(&report, "wipe")["missed"], json!({ "called_by": "on_resize" }));
        assert_eq!(function(&report, "on_admin")["missed"], json!({ "listed_with": "on_greet" }));
        // It is not reached either, but only the code before the snapshot leads to it.
        assert_eq!(
            [&function(&report, "sender")["reached"], &function(&report, "sender")["missed"]],
            [&json!(0), &json!(null)]
        );
        assert_eq!(report["history"].as_array().unwrap().last().unwrap()["edges"], report["summary"]["edges"]);
    }
}

#[test]
fn a_finding_comes_with_its_conversation_and_a_line_that_replays_it() {
    let campaign = fuzzed(&build(&["-g"]), "");
    let finding = &report(&campaign).arg("--json").exits(0).json()["findings"][0];
    assert!(finding["conversation"].as_str().unwrap().contains("type(u32le, 2)"), "{finding:#}");
    Run(Command::new("sh")).args(["-c", finding["replay"].as_str().unwrap()]).exits(1).says("abort in on_resize");
}

#[test]
fn the_page_loads_nothing_and_keeps_the_targets_bytes_as_text() {
    let folder = scratch();
    let program = folder.path().join("<img src=x>");
    fs::copy(build(&["-g"]), &program).unwrap();
    let campaign = fuzzed(&program, "");
    report(&campaign).exits(0).says("1 finding");
    let page = fs::read_to_string(campaign.folder().join("report.html")).unwrap();
    for shown in
        ["abort in on_resize", "&lt;script&gt;alert(", "\\u{1b}[31m", "&lt;img src=x&gt;", "<polyline", "on_admin"]
    {
        assert!(page.contains(shown), "{shown}");
    }
    assert!(page.contains("<span class=\"miss\">    sink = 0; // never reached"));
    for absent in ["<script", "<img", "<link", "\x1b", "url(", "href=\"http"] {
        assert!(!page.contains(absent), "{absent}");
    }
}

#[test]
fn lcov_has_the_lines_and_functions_and_genhtml_reads_it() {
    let campaign = fuzzed(&build(&["-g"]), "");
    let tracefile = campaign.beside("coverage.info");
    report(&campaign).arg("--lcov").arg(&tracefile).exits(0);
    let text = fs::read_to_string(&tracefile).unwrap();
    let record = text.split("end_of_record").find(|record| record.contains("handler_table.c\n")).unwrap();
    let lines = [("// reached", 1), ("// never reached", 0), ("abort();", 1)];
    for (marker, count) in lines {
        assert!(record.contains(&format!("\nDA:{},{count}\n", line_of(marker))), "{marker} in {record}");
    }
    assert!(record.contains("\nFNDA:1,on_greet\n") && record.contains("\nFNDA:0,on_admin\n"), "{record}");
    if require("genhtml") {
        Run(Command::new("genhtml")).arg("-o").arg(campaign.beside("html")).arg(tracefile).exits(0).says("functions");
    }
}

#[test]
fn coverage_of_one_build_is_not_read_against_another() {
    let folder = scratch();
    let program = folder.path().join("broker");
    fs::copy(build(&["-g"]), &program).unwrap();
    let campaign = fuzzed(&program, "");
    fs::copy(build(&["-no-pie", "-O0"]), &program).unwrap();
    let stale = report(&campaign).arg("--json").exits(0);
    assert_eq!(stale.says("has been rebuilt").json()["coverage"]["modules"][0]["functions"], json!([]));
    campaign.fuzz("--runs 0").target(&program).exits(1);
    assert_ne!(function(&report(&campaign).arg("--json").exits(0).json(), "on_resize")["reached"], 0);
}

#[test]
fn a_damaged_campaign_still_gets_its_report_and_another_folder_is_refused() {
    let campaign = Campaign::default();
    campaign.find("").target(compile("faults")).arg("segv").exits(1);
    for file in [campaign.file_of(&campaign.only_finding()), campaign.folder().join("default/coverage.json")] {
        fs::write(file, "{").unwrap();
    }
    fs::write(campaign.folder().join("default/plot_data"), "1, 2\n\n9999999999999999999,,,,,,,,,,NaN,,1\n").unwrap();
    report(&campaign).exits(0).says("coverage.json\" is damaged").says("1 finding");
    let other = scratch();
    ipcsnap(["report"]).arg(other.path()).exits(2).says("is not an ipcsnap campaign");
    assert_eq!(other.path().read_dir().unwrap().count(), 0);
}
