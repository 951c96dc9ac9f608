//! `ipcsnap demo`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ipcsnap_engine::{Summary, Until};
use serde::Serialize;

use super::{Status, fuzz};
use crate::target::{TargetOptions, seconds};
use crate::terminal::Output;

/// As the first argument, it makes this binary the demo broker.
pub const BROKER: &str = "demo-broker";

#[derive(clap::Args)]
pub struct Arguments {
    /// The campaign folder [default: a new temporary one, which is kept]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Give up after this much fuzzing time
    #[arg(long, value_name = "N", value_parser = seconds, default_value = "120")]
    seconds: Duration,
    /// Repeats a demo exactly [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Accept the risk where the machine allows no containment
    #[arg(long)]
    no_contain: bool,
}

#[derive(Serialize)]
struct Demo<'a> {
    folder: &'a str,
    replay: &'a str,
    #[serde(flatten)]
    summary: &'a Summary,
}

pub fn run(Arguments { output: folder, seconds, seed, no_contain }: Arguments, output: Output) -> Result<Status> {
    let folder = match folder {
        Some(folder) => folder,
        None => tempfile::TempDir::with_prefix("ipcsnap-demo-")
            .context("could not make a folder; give one with `-o`")?
            .keep(),
    };
    let target = TargetOptions { command: super::bundled([BROKER.into()])?, no_contain, ..TargetOptions::default() };
    let arguments =
        fuzz::Arguments { output: folder.clone(), seconds: Some(seconds), seed, target, ..Default::default() };
    let summary = fuzz::campaign(arguments, Until::ConfirmedFinding, output)?;
    let finding = summary.findings.iter().rfind(|finding| finding.confirmed && !finding.fixed).with_context(|| {
        format!(
            "the demo stopped after {:.0} s with no confirmed finding; give it longer with `--seconds`",
            summary.seconds
        )
    })?;
    let replay = crate::shell::replay_line(&folder, finding, &summary);
    let demo = Demo { folder: &folder.to_string_lossy(), replay: &replay, summary: &summary };
    output.result(&demo, &fuzz::closing_words(&summary, &folder))?;
    Ok(Status::Clean)
}
