//! AFL++ on the handlers of the key/value broker.

use std::fs;
use std::process::Command;

use anyhow::{Result, bail};

use crate::rig::{Campaign, Rig, field, output};

/// With `-DPERSISTENT` among the flags it runs in persistent mode, and else with a deferred fork server.
pub fn fuzz_kv(rig: &Rig, flags: &[&str], heap_mib: u32) -> Result<Campaign> {
    let harness = rig.compile("afl-clang-fast", flags, "kv/afl.c")?;
    let (seeds, folder) = (rig.new_folder()?, rig.new_folder()?);
    fs::write(seeds.join("conversation"), output(Command::new(&harness).arg("--seed"))?)?;
    let counts = harness.with_file_name("counts");

    let mut fuzz = rig.pinned("afl-fuzz");
    for setting in ["AFL_NO_UI", "AFL_NO_AFFINITY", "AFL_SKIP_CPUFREQ", "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES"] {
        fuzz.env(setting, "1");
    }
    fuzz.args(["-s", "1", "-V", &rig.seconds.to_string(), "-i"]).arg(seeds).arg("-o").arg(&folder);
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
