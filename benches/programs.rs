//! Campaigns on the stock programs that `harness/` has a config for.

use std::ffi::OsString;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::ipcsnap::{bench_reset, fork_time, fuzz_past_findings};
use crate::rig::{Rig, choose, harness};

#[derive(clap::Args)]
#[command(next_help_heading = "For the case `programs`")]
pub struct Choice {
    /// The configs of harness/, without `.toml` [default: all]
    #[arg(long, value_delimiter = ',')]
    programs: Vec<String>,
}

pub fn run(rig: &Rig, choice: &Choice) -> Result<()> {
    let programs = choose(&harness(""), ".toml", &choice.programs)?;
    println!(
        "\n| program | threads | MiB | start-up, s | runs/s | against forking | reset, µs | blocks, seeds to end \
         | stability | restarts | findings | refused |\n{}|",
        "|---".repeat(12)
    );
    programs.iter().try_for_each(|program| print_row(rig, program))
}

fn print_row(rig: &Rig, program: &str) -> Result<()> {
    let target: [OsString; 2] = ["--config".into(), harness(&format!("{program}.toml")).into()];
    let started = Instant::now();
    let seeds = fuzz_past_findings(rig, &["--runs", "0"], &target)?;
    let start_up = started.elapsed().as_secs_f64();

    let cycles = bench_reset(rig, &[&["--tracker".into(), seeds.tracker.into()], &target[..]].concat())?;
    let (ours, forking) = (cycles.first().context("no timing")?, 1e6 / fork_time(&cycles, "recorded")?);
    let summary = fuzz_past_findings(rig, &["--seed", "1", "--seconds", &rig.seconds.to_string()], &target)?;
    let campaign = summary.campaign();
    println!(
        "| {program} | {} | {} | {start_up:.1} | {:.0} | {:.1}× | {:.1} | {} to {} | {:.1}% | {} | {} | {} |",
        ours.threads,
        ours.size_mib,
        campaign.runs_per_second,
        campaign.runs_per_second / forking,
        ours.reset_us.context("no time for the reset")?,
        seeds.edges,
        summary.edges,
        campaign.stability,
        summary.restarts,
        summary.findings.len(),
        Vec::from_iter(summary.refused.into_keys()).join(", "),
    );
    Ok(())
}
