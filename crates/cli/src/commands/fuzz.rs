//! `ipcsnap fuzz`.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::HumanCount;
use ipcsnap_engine::{DEFAULT_NAME, Event, Finding, Settings, Summary, Until, write_file};

use super::{Status, assessment, counted, evidence, headline};
use crate::dashboard::{self, Dashboard};
use crate::report::sarif;
use crate::shell;
use crate::target::{TargetOptions, seconds};
use crate::terminal::{self, Output};
use crate::wording::standing;

/// Where there is no terminal for the dashboard.
const PLAIN_STATUS_INTERVAL: Duration = Duration::from_secs(5);

pub const MAX_JOBS: i64 = 1024;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// The campaign folder; one that exists is resumed
    #[arg(short, long, value_name = "DIR")]
    pub output: PathBuf,
    /// Stop after this much fuzzing time
    #[arg(long, value_name = "N", value_parser = seconds)]
    pub seconds: Option<Duration>,
    /// Stop after this many mutated runs, over all jobs
    #[arg(long, value_name = "N")]
    pub runs: Option<u64>,
    /// With --runs, repeats a campaign exactly [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many jobs fuzz side by side, each with a core and a snapshot of its own [default: 1]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_JOBS))]
    pub jobs: Option<u16>,
    /// For processes or machines that share one campaign folder: this one's name in it [default: default]
    #[arg(long, value_name = "NAME", value_parser = job_name)]
    pub name: Option<String>,
    /// More seeds: sequence files, their text or raw bytes, or a folder of them
    #[arg(short, long, value_name = "PATH")]
    pub input: Vec<PathBuf>,
    /// Words to put into messages: a dictionary in AFL's format, or a folder with a word in each file
    #[arg(short = 'x', long, value_name = "DICT")]
    pub dictionary: Vec<PathBuf>,
    /// Play every run whole, also where many share a long prefix
    #[arg(long)]
    pub no_prefix_snapshots: bool,
    /// Findings that do not count: a campaign folder, sequence files, or a list of ids
    #[arg(long, value_name = "PATH")]
    pub known: Vec<PathBuf>,
    /// Stop at the first new finding that is not --known
    #[arg(long)]
    pub stop_on_finding: bool,
    #[command(flatten)]
    pub target: TargetOptions,
}

fn job_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    // AFL++'s tools take a folder that holds `queue` for one instance.
    let is_fit = is_plain && (1..=48).contains(&text.len()) && text != "queue";
    is_fit.then(|| text.to_owned()).ok_or("expected up to 48 letters, digits, `-` and `_`, other than \"queue\"")
}

impl Arguments {
    pub fn settings(self, until: Until) -> Result<Settings> {
        let target = self.target.resolve()?;
        Ok(Settings {
            setup: target.setup()?,
            folder: self.output,
            name: self.name.unwrap_or(DEFAULT_NAME.into()),
            jobs: self.jobs.map_or(1, usize::from),
            seed: self.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32),
            time: self.seconds,
            runs: self.runs,
            until,
            inputs: self.input,
            corpora: Vec::new(),
            known: self.known,
            dictionaries: self.dictionary,
            prefixes: !self.no_prefix_snapshots,
            replay_options: shell::line(target.replay_words()),
            command_line: shell::line(std::env::args_os()),
        })
    }
}

pub fn run(arguments: Arguments, output: Output) -> Result<Status> {
    let (folder, until) =
        (arguments.output.clone(), if arguments.stop_on_finding { Until::Finding } else { Until::Limit });
    let summary = campaign(arguments, until, output)?;
    output.result(&summary, &closing_words(&summary, &folder))?;
    Ok(if summary.findings.iter().any(Finding::is_open) { Status::Finding } else { Status::Clean })
}

/// Runs a campaign, and prints its progress and its findings as they come.
pub fn campaign(arguments: Arguments, until: Until, output: Output) -> Result<Summary> {
    let settings = arguments.settings(until)?;
    terminal::set_status("recording the target and taking its snapshot");
    let (mut last_plain_status, mut dashboard) = (Instant::now(), Dashboard::default());
    let summary = ipcsnap_engine::fuzz(&settings, &mut |event| match event {
        Event::Started { summary, scene, resumed } => {
            terminal::set_status("playing the seeds");
            let Summary { target, tracker, coverage, blocks, seed, .. } = summary;
            let (verb, blocks) = (if resumed { "resuming" } else { "fuzzing" }, counted(*blocks, "block"));
            terminal::note(&format!("{verb} {target} on {scene}\nprotocol: {}", scene.protocol));
            terminal::note(&format!("tracker: {tracker}; coverage: {coverage} ({blocks}); seed: {seed}"));
        }
        Event::Status(summary) if terminal::has_status_line() => {
            let (rows, columns) = terminal::size();
            terminal::set_status_lines(&dashboard.draw(summary, rows, columns));
        }
        Event::Status(summary) => {
            summary.diagnosis.iter().for_each(|remark| tracing::warn!("coverage has stalled: {remark}"));
            if last_plain_status.elapsed() >= PLAIN_STATUS_INTERVAL {
                last_plain_status = Instant::now();
                terminal::note(&status_line(summary));
            }
        }
        Event::Finding { finding, summary } => {
            let replay = shell::replay_line(&settings.folder, finding, summary);
            let evidence = assessment(&finding.severity, &finding.impact, &finding.detail)
                + &evidence(&finding.frames, &finding.output);
            let report = settings.folder.join(&finding.report);
            output.part(&format!(
                "finding {}\n{evidence}  its report: {}\n  replay it with:\n    {replay}",
                describe(finding),
                report.display()
            ));
        }
    });
    terminal::clear_status();
    let summary = summary?;
    write_file(&settings.folder.join(sarif::FILE), sarif::render(&summary, &settings.folder).as_bytes())?;
    Ok(summary)
}

fn describe(finding: &Finding) -> String {
    format!("{}: {} ({})", finding.id, headline(&finding.kind, finding.function.as_deref()), standing(finding))
}

fn status_line(summary: &Summary) -> String {
    format!("{:.0} s: {}", summary.seconds, counts(summary, summary.progress.recent_execs_per_sec))
}

fn counts(summary: &Summary, rate: f64) -> String {
    let mut parts = vec![
        format!("{} ({}/s)", counted(summary.executions, "run"), HumanCount(rate as u64)),
        counted(summary.findings.len(), "finding"),
        counted(summary.edges, "block"),
        format!("{} queued", HumanCount(summary.queue as u64)),
        format!("{}% stable", summary.stability.floor()),
    ];
    parts.extend((summary.restarts > 0).then(|| counted(summary.restarts, "restart")));
    parts.join(", ")
}

pub fn closing_words(summary: &Summary, folder: &Path) -> String {
    let mut lines = vec![format!("stopped after {:.1} s: {}", summary.seconds, counts(summary, summary.execs_per_sec))];
    lines.extend(summary.findings.iter().map(|finding| format!("  {}", describe(finding))));
    lines.extend(
        summary
            .stops
            .iter()
            .map(|(reason, &count)| format!("stopped on purpose: {reason} ({})", counted(count, "run"))),
    );
    lines.extend((!summary.refused.is_empty()).then(|| format!("refused: {}", dashboard::refused(summary))));
    lines.extend(summary.diagnosis.iter().map(|remark| format!("coverage has stalled: {remark}")));
    lines.push(format!("the campaign is in {}", folder.display()));
    lines.join("\n")
}
