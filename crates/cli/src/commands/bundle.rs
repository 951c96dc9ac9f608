//! `ipcsnap bundle`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::Status;
use crate::clusterfuzz::bundle::{self, Bundle, Plan};
use crate::target::TargetOptions;
use crate::terminal::{self, Output};
use crate::wording::counted;

const SHOWN_FILES: usize = 30;
const LONGEST_NAME: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that the launcher and its files go to; it may hold other bundles
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The launcher is NAME_fuzzer [default: the program's name]
    #[arg(long, value_name = "NAME", value_parser = name)]
    name: Option<String>,
    /// A file or folder that the target needs and that its options do not name
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,
    /// More seeds: as for `fuzz`, or a campaign folder
    #[arg(short, long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// A dictionary in AFL's format
    #[arg(short = 'x', long, value_name = "FILE")]
    dictionary: Option<PathBuf>,
    #[command(flatten)]
    target: TargetOptions,
}

fn is_allowed(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_".contains(letter)
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_suffix("_fuzzer").unwrap_or(text);
    let is_fit = (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_allowed);
    is_fit.then(|| name.to_owned()).ok_or("expected up to 100 letters, digits, `-` and `_`")
}

pub fn run(arguments: Arguments, output: Output) -> Result<Status> {
    let target = arguments.target.resolve()?;
    let program = Path::new(&target.command[0]).file_name().unwrap_or_default().to_string_lossy();
    let name = arguments.name.unwrap_or_else(|| program.replace(|letter| !is_allowed(letter), "_"));
    terminal::set_status("copying the target, and recording it from there");
    let Bundle { launcher, copied } = bundle::write(&Plan {
        folder: &arguments.output,
        name: &name,
        target: &target,
        with: &arguments.with,
        seeds: &arguments.input,
        dictionary: arguments.dictionary.as_deref(),
    })?;
    let copied = Vec::from_iter(copied.iter().map(|path| path.display().to_string()));
    let mut lines = vec![format!("the bundle holds {} of the target:", counted(copied.len(), "file"))];
    lines.extend(copied.iter().take(SHOWN_FILES).map(|path| format!("  {path}")));
    lines.extend((copied.len() > SHOWN_FILES).then(|| "  ...".into()));
    lines.push(format!("the launcher is {}", launcher.display()));
    output.result(&json!({ "launcher": launcher.to_string_lossy(), "files": copied }), &lines.join("\n"))?;
    Ok(Status::Clean)
}
