//! The built-in protocols on unmodified programs, which each test starts and records for itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipcsnap_engine::{Coverage, Setup, Target, describe_end, read_sequence};
use toml::Table;

use crate::support::in_process::{Subject, sized, target};
use crate::support::{Campaign, ipcsnap, repository, require};

fn config(program: &str) -> PathBuf {
    repository(&format!("harness/{program}.toml"))
}

fn has_dbus() -> bool {
    require("dbus-daemon") && require("dbus-send")
}

fn has_weston() -> bool {
    require("weston") && require("wayland-info")
}

/// The program of a config, as the engine takes it.
fn stock_target(program: &str) -> Target {
    let table: Table = fs::read_to_string(config(program)).unwrap().parse().unwrap();
    let text = |key| table.get(key).map(|value| value.as_str().unwrap().to_owned());
    let variables = table.get("env").into_iter().flat_map(|list| list.as_array().unwrap());
    let env = variables.map(|one| one.as_str().unwrap().split_once('=').unwrap()).map(|(a, b)| (a.into(), b.into()));
    Target {
        client: text("client"),
        setup: text("setup"),
        env: env.collect(),
        ..target(text("command").unwrap().split(' '))
    }
}

fn messages(file: &Path) -> serde_json::Value {
    ipcsnap(["show", "--json"]).arg(file).exits(0).json()["messages"].take()
}

/// The built-in is chosen, reads every message and reply, and its decoded text encodes to the recorded bytes.
fn round_trips(program: &str, options: &[&str], protocol: &str, decoded: &str) {
    let folder = Campaign::default();
    let (recording, edited) = (folder.beside("recording"), folder.beside("text"));
    let record = ipcsnap(["record", "--json", "--startup-timeout", "60", "-o"]).arg(&recording);
    assert_eq!(record.args(options).arg("--config").arg(config(program)).exits(0).json()["protocol"], protocol);
    let fit = ipcsnap(["protocol", "check", "--json", protocol]).arg(&recording).exits(0).json();
    assert!(fit["replies"].as_u64() > Some(0) && fit["mismatches"] == serde_json::json!([]), "{fit:#}");

    let shown = ipcsnap(["show"]).arg(&recording).exits(0);
    shown.says(decoded);
    // A message that would not encode to its own bytes is shown as bytes, with no name before a brace.
    let lines: Vec<_> = shown.stdout.lines().collect();
    for pair in lines.windows(2).filter(|pair| pair[0].starts_with("send")) {
        assert!(pair[1].split_whitespace().nth(1).is_some_and(|word| word.starts_with('{')), "{pair:?}");
    }
    fs::write(&edited, format!("\u{feff}{}", shown.stdout.replace('\n', "\r\n"))).unwrap();
    assert_eq!(messages(&edited), messages(&recording));
}

#[test]
fn a_recording_of_dbus_daemon_round_trips() {
    let client = "dbus-send --bus=unix:path={tmp}/bus --print-reply --dest=org.freedesktop.DBus / org.example.Any.Take \
        byte:1 int16:-2 uint64:3 double:0.5 boolean:true objpath:/a array:int64:4,5 dict:string:int32:k,6 variant:string:v";
    if has_dbus() {
        round_trips("dbus-daemon", &["--client", client], "dbus", "Any_Take");
    }
}

#[test]
fn a_recording_of_weston_round_trips() {
    if has_weston() && require("weston-simple-shm") {
        round_trips("weston", &[], "wayland", "bind_wl_output {");
        round_trips("weston", &["--client", "timeout 3 weston-simple-shm"], "wayland", "wl_shm_create_pool {");
    }
}

#[test]
fn a_recording_of_tmux_round_trips() {
    if require("tmux") {
        round_trips("tmux", &[], "imsg", "name: \"set-buffer\"");
    }
}

#[test]
fn a_recording_of_sshd_round_trips() {
    if require("ssh") && require("/usr/sbin/sshd") {
        round_trips("sshd", &[], "openssh-monitor", "key_allowed {");
    }
}

#[test]
fn a_recording_of_ssh_agent_round_trips() {
    if require("ssh-agent") {
        round_trips("ssh-agent", &[], "ssh-agent", "add {");
    }
}

#[test]
fn each_stock_program_is_fuzzed_stably_from_its_config_alone() {
    let programs = [
        ("dbus-daemon", "dbus-send", 400),
        ("sshd", "/usr/sbin/sshd", 200),
        ("tmux", "tmux", 400),
        ("weston", "wayland-info", 200),
        ("ssh-agent", "ssh-agent", 400),
    ];
    for (program, _, runs) in programs.into_iter().filter(|program| require(program.1)) {
        let campaign = Campaign::default();
        let fuzz = |runs| {
            let options = format!("--startup-timeout 60 --timeout 200 --runs {runs} --config");
            let outcome = campaign.fuzz(&options).arg(config(program)).finish();
            assert!(matches!(outcome.status, Some(0 | 1)), "{outcome}");
            campaign.summary()
        };
        let (seeds, summary) = (fuzz(0), fuzz(runs));
        assert!(summary["edges"].as_u64() > seeds["edges"].as_u64(), "{summary:#}");
        assert!(summary["stability"].as_f64() >= Some(99.0) && summary["restarts"] == 0, "{summary:#}");
        // After a login sshd's monitor is done with the channel, and waits for the sender to exit.
        let is_expected = |gap: &String| program == "sshd" && gap == "waiting for a frozen process";
        assert!(summary["refused"].as_object().unwrap().keys().all(is_expected), "{summary:#}");
    }
}

/// Both receivers hang up on a message that they find invalid. That one and all after it count as failures.
fn generated_messages_pass_validation(program: &str) {
    let subject =
        Subject::record(Setup { target: stock_target(program), coverage: Coverage::None, ..Setup::default() });
    let mut snapshot = subject.launcher.snapshot().unwrap();
    // Valid requests can send weston into an endless loop.
    snapshot.set_timeout(Duration::from_secs(1));
    let (mut passed, mut all, mut reasons) = (0, 0, Vec::new());
    for sequence in subject.generated().take(sized(300, 20_000)) {
        let report = snapshot.run(&subject.launcher.program_of(&sequence)).unwrap();
        let is_rejected = describe_end(&report.end) != "waits for more";
        let has_wrong_types = |reply: &&Vec<u8>| String::from_utf8_lossy(reply).contains("has wrong args");
        let refused = usize::from(is_rejected) + report.replies.iter().filter(has_wrong_types).count();
        passed += (report.messages_read as usize).saturating_sub(refused);
        all += sequence.sends().count();
        let last = report.replies.iter().rfind(|reply| !reply.is_empty()).filter(|_| is_rejected);
        reasons.extend(
            last.map(|reply| String::from_utf8_lossy(reply).replace(|c: char| !c.is_ascii_graphic() && c != ' ', "")),
        );
    }
    println!("{program}: {passed} of {all} generated messages passed; the last replies before a hang-up: {reasons:#?}");
    assert!(passed * 10 >= all * 9, "{passed} of {all} passed");
}

#[test]
fn nine_in_ten_generated_messages_pass_the_validation_of_dbus_daemon() {
    if has_dbus() {
        generated_messages_pass_validation("dbus-daemon");
    }
}

#[test]
fn nine_in_ten_generated_messages_pass_the_validation_of_weston() {
    if has_weston() {
        generated_messages_pass_validation("weston");
    }
}

#[test]
fn a_campaign_starts_after_the_handshake_and_calls_every_method_of_the_bus() {
    if !has_dbus() {
        return;
    }
    let campaign = Campaign::default();
    campaign.fuzz("--runs 12000 --config").arg(config("dbus-daemon")).exits(0);
    let summary = campaign.summary();
    assert_eq!((&summary["protocol"], &summary["after"]), (&"dbus".into(), &5.into()));

    // The bus says which methods it has, in answer to a sequence that is written from nothing.
    let question = campaign.beside("question");
    let heading = format!("ipcsnap sequence 1\nchannel {}\nafter 5\nprotocol dbus\n", summary["channel"]);
    fs::write(&question, heading + "send Introspectable_Introspect { serial: 2 }\n").unwrap();
    let replay = ipcsnap(["replay", "--json"]).arg(&question).arg("--config").arg(config("dbus-daemon")).exits(0);
    let answer = hex::decode(replay.json()["replies"][0].as_str().unwrap()).unwrap();
    let answer = String::from_utf8_lossy(&answer);
    let methods: BTreeSet<_> =
        answer.split("<method name=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(methods.contains("RequestName"), "{answer}");

    let queue = campaign.files("queue").into_iter().map(|file| read_sequence(&file).unwrap().to_text());
    let queue: String = queue.collect();
    let missed: Vec<_> = methods.iter().filter(|method| !queue.contains(&format!("_{method} {{"))).collect();
    assert!(missed.is_empty(), "no entry of the queue calls {missed:?}");
}

#[test]
fn a_daemon_with_no_client_is_fuzzed_from_its_protocol_alone() {
    let cases = [
        ("dbus-daemon", "{tmp}/bus", "dbus", "DBus_RequestName {"),
        ("weston", "{tmp}/w0", "wayland", "bind_wl_compositor {"),
    ];
    for (program, socket, protocol, expected) in cases.into_iter().filter(|case| require(case.0)) {
        let campaign = Campaign::default();
        let fuzz = campaign.fuzz("--runs 500 --timeout 200").args(["--connect", socket, "--protocol", protocol]);
        let outcome = fuzz.arg("--config").arg(config(program)).finish();
        assert!(matches!(outcome.status, Some(0 | 1)), "{outcome}");
        let texts: Vec<_> = campaign.files("queue").iter().map(|file| read_sequence(file).unwrap().to_text()).collect();
        assert!(texts.len() > 20 && texts.iter().any(|text| text.contains(expected)), "{outcome}");
    }
}
