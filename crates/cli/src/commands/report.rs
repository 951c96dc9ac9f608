//! `ipcsnap report`.

use std::path::PathBuf;

use anyhow::Result;
use ipcsnap_engine::write_file;

use super::Status;
use crate::report::{Report, lcov, page};
use crate::terminal::Output;
use crate::wording::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// A campaign folder, also one in which a campaign is running
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where the page goes [default: DIR/report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the coverage of functions and source lines to an LCOV tracefile too
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<Status> {
    let report = Report::of(&arguments.folder)?;
    let coverage = &report.coverage;
    for module in coverage.modules.iter().filter(|module| module.blocks.is_none() && module.reached > 0) {
        tracing::warn!(
            "{:?} has been rebuilt or removed, so its functions and lines are left out; `fuzz --runs 0` on the \
             campaign measures the present build",
            module.path
        );
    }
    let path = arguments.output.unwrap_or_else(|| arguments.folder.join("report.html"));
    write_file(&path, page::render(&report).as_bytes())?;
    if let Some(path) = &arguments.lcov {
        write_file(path, lcov::render(coverage).as_bytes())?;
        if coverage.lines.is_empty() {
            tracing::warn!("{path:?} has no lines, as the target has no line tables; build it with `-g`");
        }
    }
    let reached = counted(coverage.functions().filter(|function| function.reached > 0).count(), "function");
    let (findings, missed) = (counted(report.findings.len(), "finding"), coverage.missed().len());
    let text = format!(
        "{findings}; {reached} reached, which lead to {missed} never reached\nthe report is {}",
        path.display()
    );
    output.result(&report, &text)?;
    Ok(Status::Clean)
}
