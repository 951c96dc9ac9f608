//! `ipcsnap replay`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ipcsnap_engine::{KnownBugs, Outcome, Replay, describe_end, write_file};
use serde_json::{Value, json};

use super::{Status, assessment, counted, evidence, headline};
use crate::report::junit;
use crate::target::TargetOptions;
use crate::terminal::{self, Output};

const SHOWN_REPLY_BYTES: usize = 48;

#[derive(clap::Args)]
pub struct Arguments {
    /// A sequence file or its text, a campaign folder, or a folder of sequence files
    #[arg(value_name = "FILE|DIR")]
    path: PathBuf,
    /// Play on the real kernel, with no snapshot and no agent
    #[arg(long)]
    native: bool,
    /// Play natively, and open gdb on the receiver at the fault
    #[arg(long, conflicts_with_all = ["native", "json"])]
    gdb: bool,
    /// Findings that do not count: a campaign folder, sequence files, or a list of ids
    #[arg(long, value_name = "PATH")]
    known: Vec<PathBuf>,
    /// Write the outcomes as a JUnit test suite too
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    target: TargetOptions,
}

/// A file that was played, or could not be.
struct Played {
    path: PathBuf,
    replay: ipcsnap_engine::Result<Replay>,
    is_known: bool,
    time: Duration,
}

pub fn run(Arguments { path, native, gdb, known, junit, target }: Arguments, output: Output) -> Result<Status> {
    let (setup, mut known) = (target.resolve()?.setup()?, KnownBugs::read(&known)?);
    terminal::set_status("launching the target");
    let is_folder = path.is_dir();
    ensure!(!gdb || !is_folder, "`--gdb` takes one sequence file, and {path:?} is a folder");
    let mut all = Vec::new();
    for path in if is_folder { ipcsnap_engine::finding_files(&path)? } else { vec![path.clone()] } {
        let start = Instant::now();
        let replay = match ipcsnap_engine::replay(&setup, &path, native || gdb) {
            // A file that cannot be read does not keep the others from being played.
            Err(error) if !is_folder || matches!(error, ipcsnap_engine::Error::Target(_)) => return Err(error.into()),
            replay => replay,
        };
        let is_known = match &replay {
            Ok(Replay { outcome: Outcome::Fault(fault), .. }) => known.cover(&setup, &path, fault)?,
            _ => false,
        };
        let played = Played { path, replay, is_known, time: start.elapsed() };
        if is_folder {
            output.part(&format!("{}: {}", played.path.display(), played.verdict()));
        }
        all.push(played);
    }
    if let Some(file) = junit {
        let cases = Vec::from_iter(all.iter().map(|played| played.case(&path)));
        write_file(&file, junit::render(&format!("ipcsnap replay {}", path.display()), &cases).as_bytes())?;
    }
    match &all[..] {
        [played @ Played { replay: Ok(replay), .. }] if !is_folder => {
            let replies = (1..).zip(&replay.replies).filter(|(_, reply)| !reply.is_empty()).map(reply_line);
            let text = format!("{}{}\n{}", String::from_iter(replies), played.verdict(), played.evidence());
            output.result(&played.value(), &text)?;
            if let (true, Outcome::Fault(fault)) = (gdb, &replay.outcome) {
                terminal::clear_status();
                ipcsnap_engine::debug(&setup, &path, fault)?;
            }
        }
        _ => output.result(&Vec::from_iter(all.iter().map(Played::value)), &totals(&all))?,
    }
    let is_among = |status: &Status| all.iter().any(|played| played.status() == *status);
    Ok([Status::Finding, Status::Failed].into_iter().find(is_among).unwrap_or(Status::Clean))
}

fn totals(all: &[Played]) -> String {
    let known = all.iter().filter(|played| played.is_known).count();
    let [clean, found, failed] = [Status::Clean, Status::Finding, Status::Failed]
        .map(|status| all.iter().filter(|played| played.status() == status).count());
    let (sequences, ok) = (counted(all.len(), "sequence"), clean - known);
    format!("{sequences}: {found} reproduced, {known} known, {ok} fixed or ok, {failed} stale or unreadable")
}

impl Played {
    fn outcome(&self) -> Option<&Outcome> {
        self.replay.as_ref().ok().map(|replay| &replay.outcome)
    }

    fn status(&self) -> Status {
        match self.outcome() {
            Some(Outcome::Fault(_)) if !self.is_known => Status::Finding,
            Some(Outcome::Stale(_)) | None => Status::Failed,
            Some(_) => Status::Clean,
        }
    }

    fn verdict(&self) -> String {
        self.replay.as_ref().map_or_else(ToString::to_string, verdict) + if self.is_known { " (known)" } else { "" }
    }

    fn evidence(&self) -> String {
        let Some(Outcome::Fault(fault)) = self.outcome() else { return String::new() };
        assessment(fault.impact.severity, fault.impact.name, &fault.detail)
            + &evidence(&fault.listing(), &fault.last_words())
    }

    fn value(&self) -> Value {
        let mut value =
            self.replay.as_ref().map_or_else(|error| json!({ "outcome": "error", "error": error.to_string() }), value);
        (value["file"], value["known"]) = (self.path.to_string_lossy().into(), self.is_known.into());
        value
    }

    fn case(&self, given: &Path) -> junit::Case {
        let kind = self.value()["outcome"].as_str().unwrap_or_default().to_owned();
        let trouble = junit::Trouble { kind, message: self.verdict(), details: self.evidence() };
        let verdict = match self.status() {
            Status::Clean if self.is_known => junit::Verdict::Skipped(trouble),
            Status::Clean => junit::Verdict::Passed,
            Status::Finding => junit::Verdict::Failure(trouble),
            Status::Failed => junit::Verdict::Error(trouble),
        };
        let name = self.path.strip_prefix(given).ok().filter(|_| self.path != given).unwrap_or(&self.path);
        junit::Case { name: name.to_string_lossy().into(), time: self.time, verdict }
    }
}

fn verdict(replay: &Replay) -> String {
    match &replay.outcome {
        Outcome::Ok(end) => {
            let sent = counted(replay.replies.len(), "message");
            format!("ok: the receiver reads {} of {sent} and {}", replay.messages_read, describe_end(end))
        }
        Outcome::Fault(fault) => headline(&fault.kind.to_string(), fault.function()),
        Outcome::Stale(why) => {
            format!("stale: {why}. This replay proves nothing; fuzz again, or edit what `show` prints")
        }
    }
}

fn value(replay: &Replay) -> Value {
    let replies: Vec<_> = replay.replies.iter().map(hex::encode).collect();
    let mut value = match &replay.outcome {
        Outcome::Ok(end) => json!({ "outcome": "ok", "function": null, "receiver": describe_end(end) }),
        Outcome::Stale(why) => json!({ "outcome": "stale", "function": null, "reason": why }),
        Outcome::Fault(fault) => json!({
            "outcome": fault.kind.to_string(), "function": fault.function(), "stack": fault.functions, "id": fault.id(),
            "severity": fault.impact.severity, "impact": fault.impact.name, "detail": fault.detail,
        }),
    };
    (value["replies"], value["messages_read"]) = (replies.into(), replay.messages_read.into());
    value
}

fn reply_line((number, reply): (usize, &Vec<u8>)) -> String {
    let shown = &reply[..reply.len().min(SHOWN_REPLY_BYTES)];
    let rest =
        if shown.len() < reply.len() { format!(" ... {} in all", counted(reply.len(), "byte")) } else { String::new() };
    format!("reply {number}: \"{}\"{rest}\n", shown.escape_ascii())
}
