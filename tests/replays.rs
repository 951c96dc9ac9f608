//! `record`, `show` and `replay`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{Build, Campaign, Run, compile, ipcsnap, scratch};

const BOTH_WAYS: [&[&str]; 2] = [&[], &["--native"]];

fn replay(path: &Path, way: &[&str]) -> Run {
    ipcsnap(["replay", "--json"]).arg(path).args(way)
}

fn crashed() -> (Campaign, PathBuf) {
    let campaign = Campaign::default();
    campaign.find("").target(compile("faults")).arg("segv").exits(1);
    let file = campaign.file_of(&campaign.only_finding());
    (campaign, file)
}

#[test]
fn a_recording_and_its_text_replay_with_the_recorded_replies() {
    let folder = scratch();
    let [file, text] = ["recording", "text"].map(|name| folder.path().join(name));
    let recorded = ipcsnap(["record", "--json", "-o"]).arg(&file).target(compile("faults")).exits(0).json();
    let chosen = &recorded["channels"][recorded["chosen"].as_u64().unwrap() as usize];
    assert_eq!(
        (&recorded["messages"], &chosen["transport"], &chosen["bytes"]),
        (&json!(4), &json!("stream"), &json!(70))
    );
    let shown = ipcsnap(["show"]).arg(&file).exits(0).stdout;
    fs::write(&text, format!("\u{feff}{}", shown.replace('\n', "\r\n"))).unwrap();
    let answers = [1, 2, 2, 3].map(|kind| format!("04000000040000000{kind}000000"));
    for (path, way) in [&file, &text].into_iter().flat_map(|path| BOTH_WAYS.map(|way| (path, way))) {
        let replayed = replay(path, way).target(compile("faults")).exits(0).json();
        assert_eq!((&replayed["outcome"], &replayed["replies"]), (&json!("ok"), &json!(answers)));
    }
}

#[test]
fn a_finding_replays_on_a_rebuilt_program() {
    let (_campaign, file) = crashed();
    let rebuilt = Build::program("faults").flags(&["-O0", "-g", "-no-pie"]).finish();
    for way in BOTH_WAYS {
        let replayed = replay(&file, way).target(&rebuilt).arg("segv").exits(1).json();
        assert_eq!([&replayed["outcome"], &replayed["function"]], ["segv", "write_null"]);
    }
}

#[test]
fn a_fix_is_ok_and_a_changed_handshake_is_stale() {
    let (_campaign, file) = crashed();
    let next_version = Build::program("faults").flags(&["-DVERSION=2"]).finish();
    for way in BOTH_WAYS {
        assert_eq!(replay(&file, way).target(compile("faults")).arg("exit").exits(0).json()["outcome"], "ok");
        assert_eq!(replay(&file, way).target(&next_version).arg("segv").exits(2).json()["outcome"], "stale");
    }
}

#[test]
fn a_campaign_folder_replays_its_findings() {
    let (campaign, file) = crashed();
    let replayed = replay(&campaign.folder(), &[]).target(compile("faults")).arg("segv").exits(1).json();
    assert_eq!((replayed.as_array().unwrap().len(), &replayed[0]["file"]), (1, &json!(file)));
    assert_eq!(replay(&campaign.folder(), &[]).target(compile("faults")).exits(0).json()[0]["outcome"], "ok");
}
