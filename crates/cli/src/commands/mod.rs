//! One module to a command: each parses its arguments, calls the engine, and prints.

pub mod bench;
pub mod demo;
pub mod doctor;
pub mod fuzz;
pub mod protocol;
pub mod record;
pub mod replay;
pub mod show;

use std::ffi::OsString;

use anyhow::Context;

/// The exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Clean = 0,
    Finding = 1,
    Failed = 2,
}

const SHOWN_FRAMES: usize = 16;

/// `segv in on_resize`.
fn headline(kind: &str, function: Option<&str>) -> String {
    function.map_or(kind.to_owned(), |function| format!("{kind} in {function}"))
}

/// The stack, and the target's last output. Each entry takes one line, whatever the target put in it.
fn evidence(frames: &[String], output: &[String]) -> String {
    let numbered = frames.iter().take(SHOWN_FRAMES).enumerate();
    let mut lines: Vec<_> = numbered.map(|(depth, frame)| format!("#{depth} {}", frame.replace('\n', " "))).collect();
    lines.extend((frames.len() > SHOWN_FRAMES).then(|| "...".into()));
    lines.extend(output.iter().map(|line| format!("| {line}")));
    lines.iter().map(|line| format!("    {line}\n")).collect()
}

/// `1 finding`, `2 findings`.
fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", indicatif::HumanCount(count)),
    }
}

/// The command that runs one of the targets in this binary.
fn bundled(words: impl IntoIterator<Item = String>) -> anyhow::Result<Vec<OsString>> {
    let program = std::env::current_exe().context("could not find this program's own file")?;
    Ok([program.into()].into_iter().chain(words.into_iter().map(OsString::from)).collect())
}
