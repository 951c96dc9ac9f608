//! The bug suite is sound: each bug is there, in the broker and under AFL++'s harness, and the seed misses it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use crate::support::{Build, repository, require, scratch};

const SIGFPE: i32 = 8;
const SIGSEGV: i32 = 11;
/// A race is not won every time.
const ATTEMPTS: usize = 2000;

/// The name of each broker in the suite's table, and the signal that its bug raises.
fn bugs() -> Vec<(String, i32)> {
    let readme = std::fs::read_to_string(repository("harness/suite/README.md")).unwrap();
    let rows = readme.lines().map(|line| line.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect::<Vec<_>>());
    rows.filter_map(|cells| match cells[..] {
        [_, name, _, _, "segv", _, _] => Some((name.to_owned(), SIGSEGV)),
        [_, name, _, _, "arithmetic", _, _] => Some((name.to_owned(), SIGFPE)),
        _ => None,
    })
    .collect()
}

fn build(name: &str) -> Build {
    Build::source(&format!("harness/suite/{name}.c"))
}

fn run_pair(name: &str, flags: &[&str]) -> Output {
    Command::new(build(name).flags(flags).finish()).output().unwrap()
}

#[test]
fn the_table_lists_every_broker() {
    let files = repository("harness/suite").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut sources: Vec<_> = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".c")?.to_owned())).collect();
    let mut listed: Vec<_> = bugs().into_iter().map(|(name, _)| name).collect();
    sources.sort();
    listed.sort();
    assert_eq!(sources, listed);
    assert!(listed.len() >= 12);
}

#[test]
fn each_trigger_crashes_the_broker_and_the_harness_and_no_seed_does() {
    let (has_afl, folder) = (require("afl-clang-fast"), scratch());
    for (name, signal) in bugs() {
        let ordinary = run_pair(&name, &["-DTRANSCRIPT"]);
        assert!(ordinary.status.success(), "{name}: {ordinary:?}");
        let triggered = run_pair(&name, &["-DTRANSCRIPT", "-DTRIGGER"]);
        assert_eq!(triggered.status.signal(), Some(signal), "{name}");
        if !has_afl {
            continue;
        }
        let harness = build(&name).compiler("afl-clang-fast").flags(&["-O2", "-DAFL_HARNESS"]).finish();
        let input = folder.path().join(&name);
        std::fs::write(&input, ordinary.stdout).unwrap();
        assert_eq!(signal_on(&harness, &input), None, "{name}");
        std::fs::write(&input, triggered.stdout).unwrap();
        assert_eq!((0..ATTEMPTS).find_map(|_| signal_on(&harness, &input)), Some(signal), "{name}");
    }
}

fn signal_on(harness: &Path, input: &Path) -> Option<i32> {
    Command::new(harness).stdin(std::fs::File::open(input).unwrap()).status().unwrap().signal()
}
