//! Prefix snapshots, against playing the same runs whole.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::ipcsnap::BINARY;
use crate::rig::Rig;

const RUNS_PER_SECOND: u32 = 20_000;

pub fn run(rig: &Rig) -> Result<()> {
    let broker = rig.compile("gcc", &["-O2", "-pthread"], "suite/prefix.c")?;
    let runs = (rig.seconds * RUNS_PER_SECOND).to_string();
    println!("\nThe suite's broker with a prefix of 50 messages: the same {runs} runs either way\n");
    println!("| seed | runs that share a prefix | their time whole, s | from a snapshot, s | ratio | the campaign's |");
    println!("|---|---|---|---|---|---|");
    for seed in ["1", "2", "3"] {
        let fuzz = |options: &[&str]| -> Result<Value> {
            let mut fuzz = rig.pinned(BINARY);
            fuzz.args(["fuzz", "--json", "--seed", seed, "--runs", &runs, "-o"]).arg(rig.new_folder()?);
            Ok(serde_json::from_slice(&fuzz.args(options).arg("--").arg(&broker).output()?.stdout)?)
        };
        let (whole, layered) = (fuzz(&["--no-prefix-snapshots"])?, fuzz(&[])?);
        ensure!(whole["queue"] == layered["queue"], "the campaigns differ: {whole} and {layered}");
        let both =
            |key: &str| whole[key].as_f64().zip(layered[key].as_f64()).with_context(|| format!("no {key}: {whole}"));
        let ((slow, fast), (all_slow, all_fast)) = (both("prefix_seconds")?, both("seconds")?);
        let shared = &layered["prefix_executions"];
        println!("| {seed} | {shared} | {slow:.2} | {fast:.2} | {:.1}× | {:.1}× |", slow / fast, all_slow / all_fast);
    }
    Ok(())
}
