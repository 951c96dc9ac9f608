//! More jobs, and more sequences.

use std::ffi::OsString;
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use ipcsnap_engine::{corpus_files, read_sequence};
use ipcsnap_message::{Mutator, Seed, SequenceFile};
use serde_json::Value;

use crate::ipcsnap::BINARY;
use crate::rig::{Rig, harness};

const SEQUENCES: usize = 10_000;
const SEEDS: [&str; 3] = ["1", "2", "3"];

fn targets(rig: &Rig) -> Result<[(&'static str, Vec<OsString>); 2]> {
    Ok([
        ("kv", vec!["--".into(), rig.compile("gcc", &["-O1", "-g"], "kv/broker.c")?.into()]),
        ("dbus-daemon", vec!["--config".into(), harness("dbus-daemon.toml").into()]),
    ])
}

/// What it prints with `--json`, and how many seconds it takes. A finding is no error.
fn timed(command: &mut Command, target: &[OsString]) -> Result<(Value, f64)> {
    let start = Instant::now();
    let ended = command.arg("--json").args(target).output()?;
    ensure!(matches!(ended.status.code(), Some(0 | 1)), "{command:?}:\n{}", String::from_utf8_lossy(&ended.stderr));
    Ok((serde_json::from_slice(&ended.stdout)?, start.elapsed().as_secs_f64()))
}

/// Here ipcsnap picks the cores.
pub fn jobs(rig: &Rig) -> Result<()> {
    ensure!(std::thread::available_parallelism()?.get() >= 2, "the `jobs` case needs two cores");
    println!("\nThe median of three campaigns, on cores of ipcsnap's choice\n");
    println!("| target | one job, not pinned, runs/s | one job | two jobs | two against one |\n|---|---|---|---|---|");
    for (name, target) in targets(rig)? {
        let rate = |jobs: &str| -> Result<f64> {
            let mut rates = Vec::new();
            for seed in SEEDS {
                let mut fuzz = Command::new(BINARY);
                fuzz.args(["fuzz", "--jobs", jobs, "--seed", seed, "--seconds", &rig.seconds.to_string(), "-o"]);
                rates.extend(timed(fuzz.arg(rig.new_folder()?), &target)?.0["execs_per_sec"].as_f64());
            }
            rates.sort_by(f64::total_cmp);
            Ok(rates[rates.len() / 2])
        };
        let unpinned = hold_every_core().and_then(|_held| rate("1"))?;
        let (one, two) = (rate("1")?, rate("2")?);
        println!("| {name} | {unpinned:.0} | {one:.0} | {two:.0} | {:.2}× |", two / one);
    }
    Ok(())
}

/// As other jobs would, so that the next finds none free.
fn hold_every_core() -> Result<Vec<UnixDatagram>> {
    let hold = |core| UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("ipcsnap-core-{core}"))?);
    Ok(ipcsnap_sys::process::allowed_cores()?.into_iter().flat_map(hold).collect())
}

pub fn corpus(rig: &Rig) -> Result<()> {
    println!("\n| target | sequences | kept | blocks | `distill`, s | `report`, s |\n|---|---|---|---|---|---|");
    for (name, target) in targets(rig)? {
        let campaign = rig.new_folder()?;
        timed(rig.pinned(BINARY).args(["fuzz", "--seconds", &rig.seconds.to_string(), "-o"]).arg(&campaign), &target)?;
        add_mutants(&campaign)?;
        // The campaign takes them up, so that the report is on all of them.
        timed(rig.pinned(BINARY).args(["fuzz", "--runs", "0", "-o"]).arg(&campaign), &target)?;
        let mut distill = rig.pinned(BINARY);
        let (distilled, distilling) =
            timed(distill.arg("distill").arg(&campaign).arg("-o").arg(rig.new_folder()?), &target)?;
        let reporting = timed(rig.pinned(BINARY).arg("report").arg(&campaign), &[])?.1;
        let (kept, Value::Number(all)) = (distilled["kept"].as_array().map_or(0, Vec::len), &distilled["sequences"])
        else {
            anyhow::bail!("`distill` printed no count");
        };
        println!("| {name} | {all} | {kept} | {} | {distilling:.2} | {reporting:.2} |", distilled["edges"]);
    }
    Ok(())
}

/// Gives the campaign another job, whose queue holds mutants of the first's.
fn add_mutants(campaign: &Path) -> Result<()> {
    let parents = corpus_files(campaign)?.iter().map(|path| read_sequence(path)).collect::<Result<Vec<_>, _>>()?;
    let first = &parents[0];
    let seeds = [Seed { sequence: first.sequence.clone(), replies: first.replies.clone() }];
    let mut mutator = Mutator::new(&first.protocol, &seeds, 1);
    let queue = campaign.join("bulk/queue");
    fs::create_dir_all(&queue)?;
    fs::copy(campaign.join("default/fuzzer_setup"), campaign.join("bulk/fuzzer_setup"))?;
    for number in 0..SEQUENCES {
        let (parent, donor) = (&parents[number % parents.len()], &parents[number * 7 % parents.len()]);
        let mut mutant = SequenceFile { replies: Vec::new(), ..parent.clone() };
        mutator.mutate(&parent.sequence, &donor.sequence, &mut mutant.sequence);
        fs::write(queue.join(format!("id:{number:06}")), mutant.to_bytes())?;
    }
    Ok(())
}
