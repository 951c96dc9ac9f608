//! Each kind of program is fuzzed from its snapshot to a finding that a native run confirms.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, Run, compile, guest, repository, require};

const SOCKET: &str = "{tmp}/socket";

/// `arguments` are options and the target. The campaign goes on past its one finding, and nothing else may go amiss.
#[track_caller]
fn finds<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>, kind: &str, function: &str) {
    let campaign = Campaign::default();
    let outcome = campaign.fuzz(if guest::is_inside() { "--runs 200" } else { "--runs 3000" }).args(arguments).exits(1);
    let (finding, summary) = (campaign.only_finding(), campaign.summary());
    assert_eq!([&finding["kind"], &finding["function"]], [kind, function], "{outcome}");
    let health = ["restarts", "stability", "refused"].map(|key| summary[key].clone());
    assert_eq!(health, [json!(0), json!(100.0), json!({})], "{outcome}");
    assert!(finding["file"].as_str().is_some_and(|file| file.contains("src:")), "the seed is harmless: {outcome}");
}

fn text(path: PathBuf) -> String {
    path.into_os_string().into_string().expect("a path in UTF-8")
}

/// A program whose second message, or a later one, is checked as it arrives.
fn planted(name: &str) -> String {
    text(Build::program(name).flags(&["-DPLANTED"]).finish())
}

#[test]
fn static_and_fixed_address_programs() {
    for flag in ["-static", "-static-pie", "-no-pie"] {
        let program = text(Build::program("faults").flags(&[flag]).finish());
        finds(["--", &program, "segv"], "segv", "write_null");
        finds(["--", &program, "abort"], "abort", "give_up");
    }
}

#[test]
fn programs_on_musl() {
    for flag in ["-static", "-pie"].into_iter().filter(|_| require("musl-gcc")) {
        let program = text(Build::program("faults").compiler("musl-gcc").flags(&[flag]).finish());
        finds(["--", &program, "segv"], "segv", "write_null");
        finds(["--", &program, "abort"], "abort", "give_up");
    }
}

#[test]
fn a_stripped_program_with_no_unwind_tables_has_its_whole_stack() {
    let (campaign, program) = (Campaign::default(), Build::program("faults"));
    campaign.find("").target(program.flags(&["-s", "-fno-asynchronous-unwind-tables"]).finish()).arg("abort").exits(1);
    let finding = campaign.only_finding();
    assert_eq!(
        finding["stack"].as_array().unwrap().len(),
        ["give_up", "on_resize", "main", "_start"].len(),
        "{finding:#}"
    );
}

#[test]
fn a_cpp_program_that_throws_and_catches() {
    for flag in ["-pie", "-static"].into_iter().filter(|_| require("g++")) {
        let program = text(Build::source("harness/programs/exceptions.cc").compiler("g++").flags(&[flag]).finish());
        finds(["--", &program], "abort", "window::report_rejection(unsigned long)");
    }
}

#[test]
fn a_panic_that_tokio_catches_on_either_runtime() {
    let build = ["build", "--quiet", "--package=tokio-broker", "--message-format=json", "--manifest-path"];
    let built = Run(Command::new(env!("CARGO"))).args(build).arg(repository("Cargo.toml")).exits(0);
    let mut artifacts = built.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect("JSON"));
    let broker = artifacts.find_map(|artifact| Some(artifact["executable"].as_str()?.to_owned())).expect("a program");
    let client = format!("{} call {SOCKET}", shell_words::quote(&broker));
    for runtime in ["current-thread", "multi-thread"] {
        finds(["--client", &client, "--", &broker, runtime, SOCKET], "panic", "tokio_broker::look_up");
    }
}

#[test]
fn a_program_that_a_shell_script_starts() {
    let folder = crate::support::scratch();
    for (name, line) in [("replaces", r#"exec "$@""#), ("waits", r#"cd "$(dirname "$1")" && "$@" 2>&1 | cat"#)] {
        let script = folder.path().join(name);
        std::fs::write(&script, format!("#!/bin/sh\n{line}\n")).unwrap();
        std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        finds(["--", &text(script), &text(compile("faults")), "segv"], "segv", "write_null");
    }
}

#[test]
fn a_program_that_reads_through_stdio() {
    finds(["--", &text(compile("reads_lines"))], "segv", "check_size");
}

#[test]
fn a_program_that_locks_itself_down() {
    for mode in ["strict", "filter"] {
        finds(["--", &planted("hardened"), mode], "segv", "check_size");
    }
}

#[test]
fn a_program_whose_work_is_done_in_fault_handlers() {
    finds(["--", &text(compile("works_by_signals"))], "segv", "check_size");
}

#[test]
fn a_daemon_that_detaches_or_forks_for_each_connection() {
    let client = format!("{} call stream {SOCKET}", shell_words::quote(&text(compile("daemon"))));
    for mode in ["detach", "fork"] {
        finds(["--client", &client, "--", &planted("daemon"), mode, "stream", SOCKET], "segv", "check_size");
    }
}

#[test]
fn a_handler_that_forks_or_spawns() {
    for how in ["worker", "fork", "vfork", "spawn", "system", "popen"] {
        finds(["--", &text(compile("delegates")), how], "segv", "check_size");
    }
}

#[test]
fn a_timer_that_fires_after_minutes() {
    finds(["--", &text(compile("expires"))], "segv", "check_size");
}
