//! Fuzzing every night: regression tests, SARIF, `distill`, rebuilds, and a config in the repository.

mod clusterfuzz;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, Run, compile, ipcsnap, repository, require, scratch};

fn files_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// By test case: the name and type of what it holds, or nothing if it passed.
fn verdicts(junit: &Path) -> Vec<String> {
    let text = fs::read_to_string(junit).unwrap();
    let document = roxmltree::Document::parse(&text).unwrap();
    let verdict = |case: roxmltree::Node| {
        let describe = |it: roxmltree::Node| format!("{} {}", it.tag_name().name(), it.attribute("type").unwrap_or(""));
        case.first_element_child().map(describe).unwrap_or_default()
    };
    document.descendants().filter(|node| node.has_tag_name("testcase")).map(verdict).collect()
}

#[test]
fn a_regression_test_tells_open_from_known_fixed_and_stale() {
    let campaign = Campaign::default();
    campaign.find("").target(compile("faults")).arg("abort").exits(1);
    let (folder, junit) = (campaign.beside("regressions"), campaign.beside("junit.xml"));
    fs::create_dir(&folder).unwrap();
    fs::copy(campaign.file_of(&campaign.only_finding()), folder.join("<&\">")).unwrap();
    let replay = || ipcsnap(["replay", "--junit"]).arg(&junit).arg(&folder);

    replay().target(compile("faults")).arg("abort").exits(1).says("1 reproduced");
    assert_eq!(verdicts(&junit), ["failure abort"]);
    for known in [campaign.folder(), folder.clone()] {
        replay().arg("--known").arg(known).target(compile("faults")).arg("abort").exits(0).says("1 known");
        assert_eq!(verdicts(&junit), ["skipped "]);
    }
    replay().arg("--known").arg(campaign.folder()).target(compile("faults")).arg("segv").exits(1);
    replay().target(compile("faults")).arg("exit").exits(0).says("1 fixed");
    assert_eq!(verdicts(&junit), [""]);
    fs::write(folder.join("notes"), "no sequence").unwrap();
    replay().target(Build::program("faults").flags(&["-DVERSION=2"]).finish()).arg("abort").exits(2);
    assert_eq!(verdicts(&junit), ["error stale", "error error"]);
}

#[test]
fn junit_stays_xml_whatever_the_target_prints() {
    let (campaign, program) = (Campaign::default(), compile("handler_table"));
    campaign.find("").target(&program).exits(1);
    let junit = campaign.beside("junit.xml");
    ipcsnap(["replay", "--junit"]).arg(&junit).arg(campaign.folder()).target(program).exits(1);
    assert_eq!(verdicts(&junit), ["failure abort"]);
    assert!(fs::read_to_string(junit).unwrap().contains("&lt;script&gt;"));
}

#[test]
fn sarif_places_a_finding_in_the_repository_until_it_is_fixed() {
    let (campaign, program) = (Campaign::default(), Build::program("faults").flags(&["-g"]).finish());
    let results = |options: &str, how: &str, status| {
        let mut fuzz = campaign.fuzz(options).target(&program).arg(how);
        fuzz.0.current_dir(repository(""));
        fuzz.exits(status);
        let log: Value = serde_json::from_slice(&fs::read(campaign.folder().join("findings.sarif")).unwrap()).unwrap();
        log["runs"][0]["results"].clone()
    };
    let found = &results("--stop-on-finding", "segv", 1)[0];
    let place = &found["locations"][0]["physicalLocation"];
    assert_eq!([&found["ruleId"], &place["artifactLocation"]["uri"]], ["segv", "harness/programs/faults.c"]);
    let source = fs::read_to_string(repository("harness/programs/faults.c")).unwrap();
    assert!(
        source.lines().nth(place["region"]["startLine"].as_u64().unwrap() as usize - 1).unwrap().contains("write_null")
    );
    assert_eq!(found["partialFingerprints"]["ipcsnapId/v1"], campaign.only_finding()["id"]);

    let known = &results(&format!("--runs 0 --known {}", campaign.folder().display()), "segv", 0)[0];
    assert_eq!((&found["suppressions"], &known["suppressions"][0]["kind"]), (&json!([]), &json!("external")));
    assert_eq!(results("--runs 0", "none", 0), json!([]));
}

#[test]
fn distill_keeps_the_coverage_with_no_sequence_to_spare() {
    let (campaign, broker) = (Campaign::default(), Build::source("harness/kv/broker.c").finish());
    let summary = campaign.fuzz("--runs 3000 --json").target(&broker).exits(0).json();
    let distill = |from: &Path, to: &Path| ipcsnap(["distill", "--json"]).arg(from).arg("-o").arg(to);
    let edges = |folder: &Path| distill(folder, scratch().path()).target(&broker).exits(0).json()["edges"].as_u64();
    assert_eq!(edges(&campaign.folder()), summary["edges"].as_u64());
    // A job that has not seen the first reaches much the same by other sequences.
    let other = Campaign::default();
    other.fuzz("--runs 3000 --name other").target(&broker).exits(0);
    fs::rename(other.folder().join("other"), campaign.folder().join("other")).unwrap();
    let corpus = campaign.beside("corpus");
    let distilled = distill(&campaign.folder(), &corpus).target(&broker).exits(0).json();
    let (kept, all) = (files_in(&corpus), distilled["edges"].as_u64());
    assert!(kept.len() > 3 && distilled["sequences"].as_u64() > Some(kept.len() as u64 + 3), "{distilled:#}");
    assert_eq!(edges(&corpus), all);
    let aside = campaign.beside("aside");
    for file in &kept {
        fs::rename(file, &aside).unwrap();
        assert!(edges(&corpus) < all, "{file:?} is to spare");
        fs::rename(&aside, file).unwrap();
    }

    distill(&campaign.folder(), &corpus).target(&broker).exits(2).says("--add");
    assert_eq!(distill(&campaign.folder(), &corpus).arg("--add").target(&broker).exits(0).json()["kept"], json!([]));
    fs::remove_file(&kept[0]).unwrap();
    distill(&campaign.folder(), &corpus).arg("--add").target(&broker).exits(0);
    assert_eq!(edges(&corpus), all);
}

#[test]
fn distill_leaves_out_findings_and_what_is_no_sequence() {
    let campaign = Campaign::default();
    campaign.find("").target(compile("faults")).arg("segv").exits(1);
    let junk = campaign.beside("junk");
    fs::create_dir(&junk).unwrap();
    let distill = |from: &[PathBuf], to: &str| {
        ipcsnap(["distill"]).args(from).arg("-o").arg(campaign.beside(to)).target(compile("faults")).arg("segv")
    };
    distill(std::slice::from_ref(&junk), "none").exits(2).says("there is no sequence");
    fs::write(junk.join("notes"), "no sequence").unwrap();
    distill(std::slice::from_ref(&junk), "none").exits(2).says("is a usable sequence");
    assert!(!campaign.beside("none").exists());
    let all = [campaign.folder(), campaign.folder().join("default/crashes"), junk];
    distill(&all, "corpus").exits(1).says("segv in write_null").says("notes");
    ipcsnap(["replay"]).arg(campaign.beside("corpus")).target(compile("faults")).arg("segv").exits(0);
}

#[test]
fn a_campaign_resumes_on_a_program_whose_every_address_has_changed() {
    let campaign = Campaign::default();
    campaign.fuzz("--runs 3000").target(compile("faults")).arg("segv").exits(1);
    let (finding, queue) = (campaign.only_finding(), campaign.files("queue"));
    let rebuilt = Build::program("faults").flags(&["-O0", "-g", "-no-pie"]).finish();
    let summary = campaign.fuzz("--runs 3000 --json").target(rebuilt).arg("segv").exits(1).says("resuming").json();
    assert_eq!([&campaign.only_finding()["id"], &summary["stability"]], [&finding["id"], &json!(100.0)]);
    assert!(campaign.files("queue").starts_with(&queue) && summary["queue"].as_u64() >= Some(queue.len() as u64));
}

#[test]
fn a_config_finds_the_files_beside_it_from_any_folder() {
    let campaign = Campaign::default();
    let project = campaign.beside("it's a $project");
    fs::create_dir(&project).unwrap();
    fs::copy(compile("faults"), project.join("broker")).unwrap();
    let config = project.join("ipcsnap.toml");
    fs::write(&config, "command = '{here}/broker segv'\nsetup = 'test -x {here}/broker -a -x \"{here}/broker\"'")
        .unwrap();
    campaign.find("--config").arg(config).exits(1);
    assert_eq!(campaign.only_finding()["function"], "write_null");
}

#[test]
fn the_workflow_in_the_docs_passes_actionlint_and_its_commands_run() {
    let page = fs::read_to_string(repository("docs/continuous.md")).unwrap();
    let workflow = page.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    let project = scratch();
    fs::write(project.path().join("fuzz.yml"), workflow).unwrap();
    if require("actionlint") {
        Run(Command::new("actionlint")).arg(project.path().join("fuzz.yml")).exits(0);
    }

    let fuzz = project.path().join("fuzz");
    fs::create_dir_all(fuzz.join("regressions")).unwrap();
    fs::write(fuzz.join("broker.toml"), format!("command = [{:?}]", compile("faults"))).unwrap();
    fs::write(fuzz.join("known.txt"), "# none\n").unwrap();
    ipcsnap(["record", "-o"]).arg(fuzz.join("regressions/hello")).target(compile("faults")).exits(0);
    let commands = Vec::from_iter(workflow.lines().filter_map(|line| line.split_once("run: ipcsnap ")));
    assert_eq!(commands.len(), 3);
    for (_, command) in commands {
        let command = command.replace("--seconds 1800", "--runs 100").replace("\"$(nproc)\"", "2");
        let mut run = ipcsnap(command.split(' '));
        run.0.current_dir(project.path());
        run.exits(0);
    }
    for made in ["junit.xml", "campaign/report.html", "campaign/findings.sarif", "coverage.info"] {
        assert!(project.path().join(made).is_file() && workflow.contains(made), "{made}");
    }
}
