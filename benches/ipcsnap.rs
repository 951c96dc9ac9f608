//! The `ipcsnap` binary, as a script would use it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::rig::{Campaign, Crash, Rig, output};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ipcsnap");

/// `summary.json`.
#[derive(Deserialize)]
pub struct Summary {
    executions: u64,
    messages: u64,
    execs_per_sec: f64,
    stability: f64,
    pub edges: u64,
    pub restarts: u64,
    pub tracker: String,
    pub refused: BTreeMap<String, u64>,
    pub findings: Vec<Finding>,
}

#[derive(Deserialize)]
pub struct Finding {
    kind: String,
    file: PathBuf,
    seconds: f64,
}

impl Summary {
    pub fn campaign(&self) -> Campaign {
        Campaign {
            runs_per_second: self.execs_per_sec,
            messages_per_run: self.messages as f64 / self.executions as f64,
            stability: self.stability,
        }
    }
}

/// A row of `bench reset`.
#[derive(Deserialize)]
pub struct Cycle {
    pub method: String,
    pub pattern: String,
    pub p50_us: f64,
    pub p99_us: f64,
    pub reset_us: Option<f64>,
    pub threads: u64,
    pub size_mib: u64,
}

/// A finding is an error: none of these targets should have one.
pub fn fuzz(rig: &Rig, seconds: u32, target: &[OsString]) -> Result<Summary> {
    let folder = rig.new_folder()?.join("campaign");
    let mut fuzz = rig.pinned(BINARY);
    output(fuzz.args(["fuzz", "--seed", "1", "--seconds", &seconds.to_string(), "-o"]).arg(&folder).args(target))?;
    Ok(serde_json::from_slice(&fs::read(folder.join("summary.json"))?)?)
}

/// For targets that do have bugs, so that a finding is no error.
pub fn fuzz_past_findings(rig: &Rig, options: &[&str], target: &[OsString]) -> Result<Summary> {
    fuzz_into(rig, &rig.new_folder()?.join("campaign"), options, target)
}

/// A finding that is no crash is an error: the suite has none.
pub fn first_crash(rig: &Rig, broker: &Path, seed: u64) -> Result<Option<Crash>> {
    let folder = rig.new_folder()?.join("campaign");
    let options = ["--stop-on-finding", "--seed", &seed.to_string(), "--seconds", &rig.seconds.to_string()];
    let started = SystemTime::now();
    let summary = fuzz_into(rig, &folder, &options, &["--".into(), broker.into()])?;
    let Some(Finding { kind, file, seconds }) = summary.findings.first() else { return Ok(None) };
    ensure!(["segv", "arithmetic"].contains(&kind.as_str()), "{} has no bug of the kind {kind}", broker.display());
    Crash::new(*seconds, started, &folder.join(file)).map(Some)
}

fn fuzz_into(rig: &Rig, folder: &Path, options: &[&str], target: &[OsString]) -> Result<Summary> {
    let mut fuzz = rig.pinned(BINARY);
    fuzz.args(["fuzz", "--json", "-o"]).arg(folder).args(options).args(target);
    let ended = fuzz.output()?;
    ensure!(matches!(ended.status.code(), Some(0 | 1)), "{fuzz:?} failed:\n{}", String::from_utf8_lossy(&ended.stderr));
    Ok(serde_json::from_slice(&ended.stdout)?)
}

pub fn bench_reset(rig: &Rig, arguments: &[OsString]) -> Result<Vec<Cycle>> {
    Ok(serde_json::from_slice(&output(rig.pinned(BINARY).args(["bench", "reset", "--json"]).args(arguments))?)?)
}

/// The median time of a cycle by `fork`, in microseconds.
pub fn fork_time(cycles: &[Cycle], pattern: &str) -> Result<f64> {
    let fork = cycles.iter().find(|cycle| cycle.method == "fork" && cycle.pattern == pattern);
    Ok(fork.with_context(|| format!("`bench reset` printed no row for fork with pattern {pattern}"))?.p50_us)
}
