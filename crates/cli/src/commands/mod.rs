//! One module to a command: each parses its arguments, calls the engine, and prints.

pub mod bench;
pub mod bundle;
pub mod compile;
pub mod demo;
pub mod distill;
pub mod doctor;
pub mod fuzz;
pub mod minimize;
pub mod protocol;
pub mod record;
pub mod replay;
pub mod report;
pub mod show;

use std::ffi::OsString;

use anyhow::Context;

use crate::wording::{counted, headline};

/// The exit status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Clean = 0,
    Finding = 1,
    Failed = 2,
}

const SHOWN_FRAMES: usize = 16;

/// How bad a finding may be, and what an oracle saw.
fn assessment(severity: &str, impact: &str, detail: &str) -> String {
    format!("    severity: {severity} ({impact}){}{detail}\n", if detail.is_empty() { "" } else { "\n    " })
}

/// The stack, and the target's last output. Each entry takes one line, whatever the target put in it.
fn evidence(frames: &[String], output: &[String]) -> String {
    let numbered = frames.iter().take(SHOWN_FRAMES).enumerate();
    let mut lines: Vec<_> = numbered.map(|(depth, frame)| format!("#{depth} {}", frame.replace('\n', " "))).collect();
    lines.extend((frames.len() > SHOWN_FRAMES).then(|| "...".into()));
    lines.extend(output.iter().map(|line| format!("| {line}")));
    lines.iter().map(|line| format!("    {line}\n")).collect()
}

/// The command that runs one of the targets in this binary.
fn bundled(words: impl IntoIterator<Item = String>) -> anyhow::Result<Vec<OsString>> {
    let program = std::env::current_exe().context("could not find this program's own file")?;
    Ok([program.into()].into_iter().chain(words.into_iter().map(OsString::from)).collect())
}
