//! `ipcsnap replay`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ipcsnap_engine::{Outcome, Replay, Setup, describe_end};
use serde_json::{Value, json};

use super::{Status, counted, evidence, headline};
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
    #[command(flatten)]
    target: TargetOptions,
}

pub fn run(Arguments { path, native, target }: Arguments, output: Output) -> Result<Status> {
    let setup = target.resolve()?.setup()?;
    terminal::set_status("launching the target");
    if path.is_dir() {
        return replay_folder(&setup, &path, native, output);
    }
    let replay = ipcsnap_engine::replay(&setup, &path, native)?;
    let mut text: String = (1..).zip(&replay.replies).filter(|(_, reply)| !reply.is_empty()).map(reply_line).collect();
    text += &format!("{}\n", verdict(&replay));
    if let Outcome::Fault(fault) = &replay.outcome {
        text += &evidence(&fault.listing(), &fault.last_words());
    }
    output.result(&value(&replay), &text)?;
    Ok(status(&replay))
}

/// A file that cannot be read does not keep the others from being played.
fn replay_folder(setup: &Setup, folder: &Path, native: bool, output: Output) -> Result<Status> {
    let (mut values, mut statuses) = (Vec::new(), Vec::new());
    for path in ipcsnap_engine::finding_files(folder)? {
        let (mut value, text, status) = match ipcsnap_engine::replay(setup, &path, native) {
            Ok(replay) => (value(&replay), verdict(&replay), status(&replay)),
            Err(error @ ipcsnap_engine::Error::Target(_)) => return Err(error.into()),
            Err(error) => {
                (json!({ "outcome": "error", "error": error.to_string() }), error.to_string(), Status::Failed)
            }
        };
        output.part(&format!("{}: {text}", path.display()));
        value["file"] = path.to_string_lossy().into();
        values.push(value);
        statuses.push(status);
    }
    let [clean, found, failed] = [Status::Clean, Status::Finding, Status::Failed]
        .map(|kind| statuses.iter().filter(|&&status| status == kind).count());
    let text =
        format!("{}: {found} reproduced, {clean} ok, {failed} stale or unreadable", counted(values.len(), "sequence"));
    output.result(&values, &text)?;
    Ok([Status::Finding, Status::Failed].into_iter().find(|status| statuses.contains(status)).unwrap_or(Status::Clean))
}

fn status(replay: &Replay) -> Status {
    match replay.outcome {
        Outcome::Ok(_) => Status::Clean,
        Outcome::Fault(_) => Status::Finding,
        Outcome::Stale(_) => Status::Failed,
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
