//! What a bundle's launcher runs: libFuzzer's jobs, with its flags, lines and exit statuses.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipcsnap_engine::{
    DEFAULT_TIMEOUT, Error, Event, Finding, Outcome, Settings, Summary, Until, add_to_corpus, content_name,
    corpus_files, read_file, write_file,
};

use super::flags::Flags;
use super::{CONFIG, SEEDS, crash};
use crate::commands::{distill, fuzz};
use crate::target::TargetOptions;
use crate::terminal::{self, note};

/// As the first argument, it makes this binary a launcher. The bundle's folder of files is the second.
pub const WORD: &str = "libfuzzer";
/// Finds are handed over this often, so that little is lost if the launcher is killed.
const HANDOVER_INTERVAL: Duration = Duration::from_secs(10);
const HELP: &str = "\
Usage: LAUNCHER [-max_total_time=N] [-runs=N] [-seed=N] [-fork=N] [-dict=FILE] [-artifact_prefix=P] [NEW [CORPUS...]]
       LAUNCHER FILE...
       LAUNCHER -merge=1 OUT CORPUS...
       LAUNCHER -minimize_crash=1 [-exact_artifact_path=FILE] FILE";

#[derive(Clone, Copy)]
enum Exit {
    Clean = 0,
    /// ClusterFuzz logs this one as a failure of the engine.
    Failed = 1,
    Interrupted = 72,
    Crash = 77,
}

pub fn main(words: &[OsString]) -> ExitCode {
    terminal::show_warnings();
    let exit = launch(words).unwrap_or_else(|error| {
        note(&format!("ipcsnap: {error:#}"));
        if error.downcast_ref().is_some_and(Error::is_interruption) { Exit::Interrupted } else { Exit::Failed }
    });
    ExitCode::from(exit as u8)
}

fn launch(words: &[OsString]) -> Result<Exit> {
    let (files, words) = words.split_first().context("this is for the launcher that `ipcsnap bundle` writes")?;
    let (files, flags) = (Path::new(files), Flags::parse(words));
    if flags.is_on("help")? {
        note(HELP);
        return Ok(Exit::Clean);
    }
    if !flags.unused().is_empty() {
        note(&format!("INFO: these flags mean nothing here: {}", flags.unused().join(", ")));
    }
    let mut target = TargetOptions { config: Some(files.join(CONFIG)), ..TargetOptions::default() }.resolve()?;
    target.memory = target.memory.or(flags.positive("rss_limit_mb")?.map(|mib| mib.min(1 << 27)));
    // A hang is played several times over before it is reported, so `-timeout` may only shorten the timeout.
    let asked = flags.positive("timeout")?.map(|seconds| seconds.saturating_mul(1000));
    let own = target.timeout.unwrap_or(DEFAULT_TIMEOUT.as_millis() as u64);
    target.timeout = asked.filter(|&asked| asked < own).or(target.timeout);

    if flags.is_on("merge")? {
        merge(&target, &flags)
    } else if flags.is_on("minimize_crash")? || flags.is_on("cleanse_crash")? {
        minimize(&target, &flags)
    } else if !flags.paths.is_empty() && flags.paths.iter().all(|path| path.is_file()) {
        reproduce(&target, &flags)
    } else {
        fuzz(target, &flags, &files.join(SEEDS))
    }
}

fn require_folders(paths: &[PathBuf]) -> Result<()> {
    paths.iter().try_for_each(|path| {
        ensure!(path.is_dir(), "{path:?} is not a folder; give either folders of sequences, or files to reproduce");
        Ok(())
    })
}

fn fuzz(target: TargetOptions, flags: &Flags, seeds: &Path) -> Result<Exit> {
    require_folders(&flags.paths)?;
    let scratch = tempfile::TempDir::with_prefix("ipcsnap-").context("could not make a folder; set TMPDIR")?;
    let arguments = fuzz::Arguments {
        output: scratch.path().join("campaign"),
        seconds: flags.positive("max_total_time")?.map(Duration::from_secs),
        runs: flags.count("runs")?,
        seed: flags.positive("seed")?,
        jobs: flags.positive("fork")?.map(|jobs| jobs.min(fuzz::MAX_JOBS as u64) as u16),
        input: Vec::from_iter(seeds.is_dir().then(|| seeds.to_owned())),
        dictionary: Vec::from_iter(flags.path("dict")),
        target,
        ..Default::default()
    };
    let settings = Settings { corpora: flags.paths.clone(), ..arguments.settings(Until::ConfirmedFinding)? };
    let mut handover = Handover { campaign: &settings.folder, corpus: flags.paths.first(), done: HashSet::new() };
    let mut last_handover = Instant::now();
    let summary = ipcsnap_engine::fuzz(&settings, &mut |event| match event {
        Event::Started { summary, .. } => {
            note(&format!("INFO: Seed: {}\nINFO: Loaded 1 modules ({} blocks)", summary.seed, summary.blocks));
            note(&progress(summary, "INITED"));
        }
        Event::Status(summary) if last_handover.elapsed() >= HANDOVER_INTERVAL => {
            last_handover = Instant::now();
            note(&progress(summary, "pulse"));
            handover.go_on().unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        _ => {}
    })?;
    note(&progress(&summary, "DONE"));
    summary.diagnosis.iter().for_each(|remark| tracing::warn!("coverage has stalled: {remark}"));
    // One that the kernel does not bear out is not filed, unless that is for want of its order of threads.
    let finding = summary.findings.iter().filter(|it| it.confirmed || it.needs_order).max_by_key(|it| it.confirmed);
    if let Some(finding) = finding {
        note(&crash::report(finding));
        save_artifact(flags, crash::artifact_kind(finding), &read_file(&settings.folder.join(&finding.file))?)?;
    } else {
        note(&format!("Done {} runs in {:.0} second(s)", summary.executions, summary.seconds));
    }
    handover.go_on()?;
    if flags.is_on("print_final_stats")? {
        note(&format!("stat::number_of_executed_units: {}", summary.executions));
        note(&format!("stat::average_exec_per_sec: {:.0}", summary.execs_per_sec));
        note(&format!("stat::new_units_added: {}", handover.done.len()));
    }
    Ok(if finding.is_some() { Exit::Crash } else { Exit::Clean })
}

fn progress(summary: &Summary, stage: &str) -> String {
    let Summary { executions, edges, queue, execs_per_sec, .. } = summary;
    format!("#{executions}\t{stage} cov: {edges} ft: {edges} corp: {queue} exec/s: {execs_per_sec:.0}")
}

/// Copies the campaign's own finds to the first corpus.
struct Handover<'a> {
    campaign: &'a Path,
    corpus: Option<&'a PathBuf>,
    done: HashSet<PathBuf>,
}

impl Handover<'_> {
    fn go_on(&mut self) -> ipcsnap_engine::Result<()> {
        let mut finds = corpus_files(self.campaign)?;
        let is_taken = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(",sync:"));
        finds.retain(|path| !is_taken(path) && !self.done.contains(path));
        self.corpus.map_or(Ok(()), |corpus| add_to_corpus(corpus, &finds))?;
        self.done.extend(finds);
        Ok(())
    }
}

fn save_artifact(flags: &Flags, kind: &str, bytes: &[u8]) -> Result<()> {
    let path = flags.path("exact_artifact_path").unwrap_or_else(|| {
        let mut path = flags.path("artifact_prefix").unwrap_or("./".into()).into_os_string();
        path.push(format!("{kind}-{}", content_name(bytes)));
        path.into()
    });
    write_file(&path, bytes)?;
    note(&format!("Test unit written to {}", path.display()));
    Ok(())
}

/// A run from a snapshot is the same each time, so `-runs` is of no use.
fn reproduce(target: &TargetOptions, flags: &Flags) -> Result<Exit> {
    let setup = target.setup()?;
    for path in &flags.paths {
        note(&format!("Running: {}", path.display()));
        match ipcsnap_engine::replay(&setup, path, false).map(|replay| replay.outcome) {
            Ok(Outcome::Fault(fault)) => {
                note(&crash::report(&Finding::of(&fault)));
                return Ok(Exit::Crash);
            }
            Ok(Outcome::Stale(why)) => tracing::warn!("this replay is stale, and proves nothing: {why}"),
            Ok(_) => {}
            // ClusterFuzz tries a build with an empty file, and may cut up a test case byte by byte.
            Err(error @ Error::BadSequence { .. }) => tracing::warn!("{error}"),
            Err(error) => return Err(error.into()),
        }
        note(&format!("Executed {}", path.display()));
    }
    Ok(Exit::Clean)
}

fn merge(target: &TargetOptions, flags: &Flags) -> Result<Exit> {
    let [corpus, others @ ..] = &flags.paths[..] else {
        bail!("`-merge=1` takes OUT and the folders to merge into it")
    };
    require_folders(&flags.paths)?;
    let candidates = others.iter().map(|folder| corpus_files(folder)).collect::<Result<Vec<_>, _>>()?.concat();
    let distilled = ipcsnap_engine::distill(&target.setup()?, &corpus_files(corpus)?, &candidates)?;
    distill::tell_of_left_out(&distilled);
    add_to_corpus(corpus, &distilled.kept)?;
    let (files, edges) = (distilled.kept.len(), distilled.edges);
    note(&format!("MERGE-OUTER: {files} new files with {edges} new features added; {edges} new coverage edges"));
    Ok(Exit::Clean)
}

/// To minimize also clears the bytes that do not matter, which is what cleansing asks for.
fn minimize(target: &TargetOptions, flags: &Flags) -> Result<Exit> {
    let [path] = &flags.paths[..] else { bail!("give the one file to minimize") };
    let minimized = ipcsnap_engine::minimize(&target.setup()?, path)?;
    note(&crash::report(&Finding::of(&minimized.fault)));
    save_artifact(flags, "minimized-from", &minimized.file.to_bytes())?;
    Ok(Exit::Clean)
}
