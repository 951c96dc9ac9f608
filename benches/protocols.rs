//! What knowing the protocol gains over byte mutation, and what it costs.

use std::ffi::OsString;

use anyhow::Result;

use crate::ipcsnap::{BINARY, Summary, fuzz_past_findings};
use crate::rig::{Rig, harness};

pub fn built_ins(rig: &Rig) -> Result<()> {
    println!("\nBlocks beyond those of the seed, median of three\n");
    println!("| program | built-in | its blocks | those of `bytes` | ratio |\n|---|---|---|---|---|");
    for (program, built_in) in [("dbus-daemon", "dbus"), ("weston", "wayland")] {
        let config = harness(&format!("{program}.toml"));
        let target = ["--config".into(), config.into()];
        let gain = |protocol| {
            let seed = fuzz_past_findings(rig, &["--protocol", protocol, "--runs", "0"], &target)?.edges;
            median(rig, protocol, &target, |summary| summary.edges as f64 - seed as f64)
        };
        let (ours, bytes) = (gain(built_in)?, gain("bytes")?);
        println!("| {program} | {built_in} | {ours:.0} | {bytes:.0} | {:.2}× |", ours / bytes);
    }
    Ok(())
}

pub fn description(rig: &Rig) -> Result<()> {
    let target = ["--", BINARY, "demo-broker"].map(Into::into);
    let rate = |summary: &Summary| summary.campaign().runs_per_second * summary.campaign().messages_per_run;
    let (ours, bytes) = (median(rig, "demo-broker", &target, rate)?, median(rig, "bytes", &target, rate)?);
    println!("\nMessages a second that the demo broker reads, median of three\n");
    println!(
        "| its description | `bytes` | ratio |\n|---|---|---|\n| {ours:.0} | {bytes:.0} | {:.0}% |",
        100.0 * ours / bytes
    );
    Ok(())
}

fn median(rig: &Rig, protocol: &str, target: &[OsString], figure: impl Fn(&Summary) -> f64) -> Result<f64> {
    let mut figures = Vec::new();
    for seed in ["1", "2", "3"] {
        let options = ["--protocol", protocol, "--seed", seed, "--seconds", &rig.seconds.to_string()];
        figures.push(figure(&fuzz_past_findings(rig, &options, target)?));
    }
    figures.sort_by(f64::total_cmp);
    Ok(figures[1])
}
