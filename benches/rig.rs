//! What all measurements share: a core, a duration and a scratch folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Rig {
    pub seconds: u32,
    core: u32,
    processor: String,
    kernel: String,
    scratch: TempDir,
}

/// How a campaign went, whichever fuzzer ran it.
pub struct Campaign {
    pub runs_per_second: f64,
    pub messages_per_run: f64,
    pub stability: f64,
}

/// When a campaign first crashed, in seconds.
#[derive(Clone, Copy)]
pub struct Crash {
    /// As the fuzzer reports it.
    pub own_clock: f64,
    /// From the start of the command to the last write of the crash's file.
    pub wall: f64,
}

impl Crash {
    pub fn new(own_clock: f64, started: SystemTime, file: &Path) -> Result<Self> {
        Ok(Self { own_clock, wall: file.metadata()?.modified()?.duration_since(started)?.as_secs_f64() })
    }
}

impl Rig {
    pub fn new(core: Option<u32>, seconds: u32) -> Result<Self> {
        let allowed = field(&fs::read_to_string("/proc/self/status")?, "Cpus_allowed_list")?.to_owned();
        let last = allowed.rsplit([',', '-']).next().unwrap_or_default().parse()?;
        Ok(Self {
            seconds,
            core: core.unwrap_or(last),
            processor: field(&fs::read_to_string("/proc/cpuinfo")?, "model name")?.to_owned(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
            scratch: TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?,
        })
    }

    /// A command that runs, with all that it starts, on the rig's core.
    pub fn pinned(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("taskset");
        command.args(["-c", &self.core.to_string()]).arg(program);
        command
    }

    pub fn new_folder(&self) -> Result<PathBuf> {
        Ok(TempDir::new_in(&self.scratch)?.keep())
    }

    /// Builds a C file of `harness/`.
    pub fn compile(&self, compiler: &str, flags: &[&str], source: &str) -> Result<PathBuf> {
        self.compile_by(&mut Command::new(compiler), flags, source)
    }

    pub fn compile_by(&self, compiler: &mut Command, flags: &[&str], source: &str) -> Result<PathBuf> {
        let source = harness(source);
        let program = self.new_folder()?.join(source.file_stem().context("a source with no name")?);
        output(compiler.args(["-Wall", "-Werror"]).args(flags).arg(source).arg("-o").arg(&program))?;
        Ok(program)
    }
}

impl fmt::Display for Rig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, core {}, Linux {}, {} s a campaign", self.processor, self.core, self.kernel, self.seconds)
    }
}

/// A file or folder of `harness/`.
pub fn harness(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../harness").join(path)
}

/// The `wanted` ones, or else all, of the files in a folder that have a suffix; without it.
pub fn choose(folder: &Path, suffix: &str, wanted: &[String]) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        all.extend(entry?.file_name().to_string_lossy().strip_suffix(suffix).map(str::to_owned));
    }
    all.sort();
    for name in wanted {
        ensure!(all.contains(name), "there is no `{name}`; choose from {}", all.join(", "));
    }
    Ok(if wanted.is_empty() { all } else { wanted.to_vec() })
}

/// Runs a command that must succeed, for its standard output.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output =
        command.output().with_context(|| format!("cannot run {:?}; is it installed?", command.get_program()))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(output.stdout)
}

/// The value on the first line of the form `key : value`.
pub fn field<'a>(text: &'a str, key: &str) -> Result<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim())
        .with_context(|| format!("no `{key}` line"))
}
