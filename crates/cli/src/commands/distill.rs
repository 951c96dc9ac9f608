//! `ipcsnap distill`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ipcsnap_engine::{Distilled, add_to_corpus, corpus_files};
use serde_json::json;

use super::Status;
use crate::target::TargetOptions;
use crate::terminal::{self, Output};
use crate::wording::{counted, headline};

#[derive(clap::Args)]
pub struct Arguments {
    /// Campaign folders, or folders of sequence files
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// A new or empty folder for the sequences that are kept
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Let the output folder have sequences already, and add only what reaches more
    #[arg(long)]
    add: bool,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn run(Arguments { folders, output: corpus, add, target }: Arguments, output: Output) -> Result<Status> {
    let setup = target.resolve()?.setup()?;
    let mut candidates = Vec::new();
    for folder in &folders {
        ensure!(folder.is_dir(), "{folder:?} is not a folder; give a campaign, or a folder of sequence files");
        candidates.extend(corpus_files(folder)?);
    }
    ensure!(
        !candidates.is_empty(),
        "there is no sequence in {folders:?}; give a campaign, or a folder of sequence files"
    );
    let is_used = corpus.exists() && corpus.read_dir().map_or(true, |mut entries| entries.next().is_some());
    ensure!(
        !is_used || add && corpus.is_dir(),
        "{corpus:?} is not an empty folder, so it is left alone; give `-o` a new one, or add to a corpus with `--add`"
    );
    let already_kept = if is_used { corpus_files(&corpus)? } else { Vec::new() };

    terminal::set_status(&format!("playing {}", counted(candidates.len(), "sequence")));
    let distilled = ipcsnap_engine::distill(&setup, &already_kept, &candidates)?;
    tell_of_left_out(&distilled);
    ensure!(distilled.unreadable.len() < candidates.len(), "none of the files in {folders:?} is a usable sequence");
    add_to_corpus(&corpus, &distilled.kept)?;

    let Distilled { kept, edges, faulty, unreadable } = &distilled;
    let paths = |paths: &mut dyn Iterator<Item = &PathBuf>| Vec::from_iter(paths.map(|it| it.display().to_string()));
    let value = json!({
        "sequences": candidates.len(), "kept": paths(&mut kept.iter()), "edges": edges,
        "faulty": paths(&mut faulty.iter().map(|(path, _)| path)), "unreadable": unreadable.len(),
    });
    let (all, edges) =
        (counted(candidates.len(), "sequence"), counted(*edges, if is_used { "more block" } else { "block" }));
    output.result(&value, &format!("kept {} of {all}, which reach {edges}, in {}", kept.len(), corpus.display()))?;
    Ok(match (faulty.is_empty(), unreadable.is_empty()) {
        (false, _) => Status::Finding,
        (true, false) => Status::Failed,
        (true, true) => Status::Clean,
    })
}

pub fn tell_of_left_out(Distilled { faulty, unreadable, .. }: &Distilled) {
    for (path, fault) in faulty {
        tracing::warn!(
            "{path:?} is left out, as it gives a finding: {}",
            headline(&fault.kind.to_string(), fault.function())
        );
    }
    unreadable.iter().for_each(|error| tracing::warn!("{error}; it is left out"));
}
