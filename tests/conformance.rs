//! The agent's model of the kernel against the kernel: the programs of `harness/conformance` see the same under both.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use ipcsnap_agent::world::table::{ROWS, Treatment};

use crate::support::{Build, ipcsnap, scratch};

const SETTINGS: &str = r#"ipcsnap sequence 1
channel "command.1 seqpacket 1 to command"
after 0
launch-seed 0
protocol bytes
transport packets descriptors
framing writes
"#;
/// How many lines are shown before the first that differs.
const CONTEXT: usize = 12;
/// Names a range of seeds, such as `100..2000`, for a longer search.
const SEEDS_VARIABLE: &str = "IPCSNAP_CONFORMANCE_SEEDS";

fn source(topic: &str) -> String {
    format!("harness/conformance/{topic}.c")
}

/// The lines that the program replies with. An hour passes after each message, so that its waits end.
fn transcript(program: &Path, messages: &[String], way: &[&str]) -> Vec<String> {
    let folder = scratch();
    let sequence = folder.path().join("sequence");
    let steps: String = messages.iter().map(|message| format!("send \"{message}\"\nadvance 1 h\n")).collect();
    std::fs::write(&sequence, SETTINGS.to_owned() + &steps).unwrap();
    let replay = ipcsnap(["replay", "--json", "--timeout", "60000"]).arg(&sequence).args(way);
    let outcome = replay.target(program).arg("{tmp}").finish();
    let report = outcome.json();
    let replies = report["replies"].as_array().unwrap_or_else(|| panic!("{outcome}"));
    let bytes: Vec<u8> = replies.iter().flat_map(|reply| hex::decode(reply.as_str().unwrap()).unwrap()).collect();
    let end = format!("0 outcome {}, receiver {}, stack {}", report["outcome"], report["receiver"], report["stack"]);
    String::from_utf8_lossy(&bytes).lines().map(str::to_owned).chain([end]).collect()
}

/// Plays the messages both ways, and returns the transcript that they agree on.
fn compare(topic: &str, program: &Path, messages: &[String]) -> Vec<String> {
    let [kernel, model] = [&["--native"][..], &[]].map(|way| transcript(program, messages, way));
    let agreed = kernel.iter().zip(&model).take_while(|(kernel, model)| kernel == model).count();
    let finished = kernel[..agreed].iter().filter(|line| line.starts_with("0 end of")).count();
    assert!(
        kernel == model && finished == messages.len(),
        "in {:?} of {}; each line starts with its line number there\n{}\nkernel: {:?}\nmodel:  {:?}",
        messages.get(finished),
        source(topic),
        kernel[agreed.saturating_sub(CONTEXT)..agreed].join("\n"),
        kernel.get(agreed),
        model.get(agreed),
    );
    kernel
}

fn compare_every_case(topic: &str) -> Vec<String> {
    let program = Build::source(&source(topic)).finish();
    let listing = String::from_utf8(Command::new(&program).output().unwrap().stdout).unwrap();
    let cases: Vec<String> = listing.lines().map(str::to_owned).collect();
    assert!(!cases.is_empty(), "{topic} lists no case");
    compare(topic, &program, &cases)
}

/// A test for each program, whose transcript is kept for the test of the table.
macro_rules! topics {
    ($($topic:ident),* $(,)?) => {
        $(mod $topic {
            use super::*;

            pub fn transcript() -> &'static [String] {
                static KEPT: OnceLock<Vec<String>> = OnceLock::new();
                KEPT.get_or_init(|| compare_every_case(stringify!($topic)))
            }

            #[test]
            fn the_model_answers_as_the_kernel_does() {
                transcript();
            }
        })*

        const TRANSCRIPTS: &[fn() -> &'static [String]] = &[$($topic::transcript),*];
    };
}

topics! {
    adopted_files, adopted_threads, control, descriptors, files, folders, identity, internet, mappings, pipes, polling,
    processes, signals, threads, time, unix_sockets,
}

#[test]
fn every_call_that_does_something_is_compared() {
    let lines = TRANSCRIPTS.iter().flat_map(|transcript| transcript());
    let made: BTreeSet<&str> = lines.filter_map(|line| Some(line.split_once(' ')?.1.split_once('(')?.0)).collect();
    let rows = ROWS.iter().filter(|row| row.treatment != Treatment::Accepted);
    let missing: Vec<&str> = rows.map(|row| row.name).filter(|name| !made.contains(name)).collect();
    assert!(missing.is_empty(), "no program in harness/conformance notes a call of {missing:?}");
}

fn compare_random_calls(case: &str) {
    const SEEDS_IN_A_LAUNCH: usize = 12;
    let range = std::env::var(SEEDS_VARIABLE).unwrap_or(format!("0..{SEEDS_IN_A_LAUNCH}"));
    let bounds = range.split_once("..").and_then(|(first, end)| Some(first.parse::<u32>().ok()?..end.parse().ok()?));
    let seeds = bounds.unwrap_or_else(|| panic!("{SEEDS_VARIABLE} is {range:?}, and should be like 100..2000"));
    let program = Build::source(&source("random")).finish();
    for messages in seeds.map(|seed| format!("{case} {seed}")).collect::<Vec<_>>().chunks(SEEDS_IN_A_LAUNCH) {
        compare("random", &program, messages);
    }
}

#[test]
fn random_calls_on_files_and_folders_agree() {
    compare_random_calls("files");
}

#[test]
fn random_calls_on_pipes_and_socket_pairs_agree() {
    compare_random_calls("streams");
}

#[test]
fn random_calls_on_named_sockets_agree() {
    compare_random_calls("connections");
}
