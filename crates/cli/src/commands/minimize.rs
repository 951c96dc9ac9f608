//! `ipcsnap minimize`.

use std::path::PathBuf;

use anyhow::Result;
use ipcsnap_engine::{Minimized, read_file, write_file};
use serde_json::json;

use super::{Status, counted, headline};
use crate::target::TargetOptions;
use crate::terminal::{self, Output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A finding, or the text of one
    file: PathBuf,
    /// Where the smaller sequence goes; it is text if FILE is, or if this name ends in .txt
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn run(arguments: Arguments, output: Output) -> Result<Status> {
    let setup = arguments.target.resolve()?.setup()?;
    let folder = arguments.output.parent().filter(|folder| !folder.as_os_str().is_empty());
    anyhow::ensure!(
        !arguments.output.is_dir() && folder.is_none_or(|folder| folder.is_dir()),
        "{:?} cannot be written; give `-o` the name of a file in a folder that exists",
        arguments.output
    );
    terminal::set_status("minimizing");
    let Minimized { fault, original, file, confirmed } = ipcsnap_engine::minimize(&setup, &arguments.file)?;
    let is_text = arguments.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt"))
        || str::from_utf8(&read_file(&arguments.file)?).is_ok();
    write_file(&arguments.output, &if is_text { file.to_text().into() } else { file.to_bytes() })?;

    let sizes = [&original, &file].map(|file| (file.sequence.sends().count(), file.sequence.size()));
    let [before, after] =
        sizes.map(|(messages, bytes)| format!("{} of {}", counted(messages, "message"), counted(bytes, "byte")));
    let standing = if confirmed { "confirmed natively" } else { "from the snapshot only" };
    let text = format!(
        "{} ({standing}): from {before} to {after}, in {}",
        headline(&fault.kind.to_string(), fault.function()),
        arguments.output.display()
    );
    let [before, after] = sizes.map(|(messages, bytes)| json!({ "messages": messages, "bytes": bytes }));
    let value = json!({
        "outcome": fault.kind.to_string(), "function": fault.function(), "id": fault.id(), "confirmed": confirmed,
        "before": before, "after": after, "file": arguments.output.to_string_lossy(),
    });
    output.result(&value, &text)?;
    Ok(Status::Clean)
}
