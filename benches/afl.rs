//! AFL++ on the handlers of the key/value broker and of the bug suite.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::rig::{Campaign, Crash, Rig, field, output};

/// With `-DPERSISTENT` among the flags it runs in persistent mode, and else with a deferred fork server.
pub fn fuzz_kv(rig: &Rig, flags: &[&str], heap_mib: u32) -> Result<Campaign> {
    let harness = rig.compile("afl-clang-fast", flags, "kv/afl.c")?;
    let (seeds, folder) = (rig.new_folder()?, rig.new_folder()?);
    fs::write(seeds.join("conversation"), output(Command::new(&harness).arg("--seed"))?)?;
    let counts = harness.with_file_name("counts");

    let mut fuzz = afl_fuzz(rig, 1, &seeds, &folder);
    output(fuzz.arg("--").arg(harness).arg(heap_mib.to_string()).arg(&counts))?;

    let stats = fs::read_to_string(folder.join("default/fuzzer_stats"))?;
    let counts = fs::read(counts)?;
    let (&[runs, messages], []) = counts.as_chunks() else { bail!("the harness left no counts") };
    Ok(Campaign {
        runs_per_second: field(&stats, "execs_per_sec")?.parse()?,
        messages_per_run: u64::from_ne_bytes(messages) as f64 / u64::from_ne_bytes(runs) as f64,
        stability: field(&stats, "stability")?.trim_end_matches('%').parse()?,
    })
}

/// A broker of the suite, built for AFL++.
pub struct SuiteHarness {
    plain: PathBuf,
    cmplog: PathBuf,
    inputs: PathBuf,
}

impl SuiteHarness {
    pub fn build(rig: &Rig, flags: &[&str], source: &str) -> Result<Self> {
        let pair = rig.compile("gcc", &[flags, &["-DTRANSCRIPT"]].concat(), source)?;
        let inputs = rig.new_folder()?;
        fs::write(inputs.join("conversation"), output(&mut Command::new(pair))?)?;
        let flags = [flags, &["-DAFL_HARNESS"]].concat();
        let plain = rig.compile("afl-clang-fast", &flags, source)?;
        let cmplog = rig.compile_by(Command::new("afl-clang-fast").env("AFL_LLVM_CMPLOG", "1"), &flags, source)?;
        Ok(Self { plain, cmplog, inputs })
    }

    pub fn first_crash(&self, rig: &Rig, seed: u64) -> Result<Option<Crash>> {
        let folder = rig.new_folder()?;
        let mut fuzz = afl_fuzz(rig, seed, &self.inputs, &folder);
        fuzz.env("AFL_BENCH_UNTIL_CRASH", "1").arg("-c").arg(&self.cmplog).arg("--").arg(&self.plain);
        let started = SystemTime::now();
        output(&mut fuzz)?;
        for entry in fs::read_dir(folder.join("default/crashes"))? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_string_lossy().strip_prefix("id:000000,") {
                let time = name.split(',').find_map(|part| part.strip_prefix("time:"));
                let milliseconds: f64 = time.with_context(|| format!("no time in the name `{name}`"))?.parse()?;
                return Crash::new(milliseconds / 1000.0, started, &entry.path()).map(Some);
            }
        }
        Ok(None)
    }
}

fn afl_fuzz(rig: &Rig, seed: u64, inputs: &Path, folder: &Path) -> Command {
    let mut fuzz = rig.pinned("afl-fuzz");
    for setting in ["AFL_NO_UI", "AFL_NO_AFFINITY", "AFL_SKIP_CPUFREQ", "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES"] {
        fuzz.env(setting, "1");
    }
    fuzz.args(["-s", &seed.to_string(), "-V", &rig.seconds.to_string(), "-i"]).arg(inputs).arg("-o").arg(folder);
    fuzz
}
