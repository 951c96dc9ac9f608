//! A snapshot-based IPC fuzzer for Linux.

mod bench_pair;
mod clusterfuzz;
mod commands;
mod compile;
mod config;
mod dashboard;
mod here;
mod judging;
mod paths;
mod report;
mod shell;
mod stack_line;
mod target;
mod terminal;
mod wording;

use std::ffi::OsString;
use std::process::{ExitCode, Termination};

use clap::{Parser, Subcommand};
use clusterfuzz::launcher;
use commands::{Status, bench, bundle, demo, distill, doctor, fuzz, minimize, protocol, record, replay, show};
use compile::Language;
use terminal::Output;

/// Fuzzes the messages that one process sends another, from a snapshot of the unmodified receiver.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 nothing found, 1 a finding, 2 could not do the job.")]
struct Arguments {
    /// Print one JSON value on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fuzz the bundled broker until a first confirmed finding
    Demo(demo::Arguments),
    /// Show what this machine allows, what is used instead, and how to fix it
    Doctor,
    /// List a target's channels and save the conversation on one
    Record(record::Arguments),
    /// Fuzz a target, or resume its campaign
    Fuzz(fuzz::Arguments),
    /// Play a sequence, or all the findings of a campaign
    Replay(replay::Arguments),
    /// Print a sequence as text that can be edited and replayed
    Show(show::Arguments),
    /// Make a finding's sequence as small as it can be
    Minimize(minimize::Arguments),
    /// Keep a set of sequences with the coverage of them all, and none to spare
    Distill(distill::Arguments),
    /// Write a campaign's findings and coverage as one page
    Report(commands::report::Arguments),
    /// Write a target as a relocatable bundle that ClusterFuzz runs as it does a libFuzzer binary
    Bundle(bundle::Arguments),
    /// List, check, infer and import the protocols that messages are read by
    #[command(subcommand)]
    Protocol(protocol::Command),
    /// Measure what a run costs
    #[command(subcommand)]
    Bench(bench::Command),
    /// Run the C compiler ($IPCSNAP_CC, or cc) so that the result has hit counts
    Cc(commands::compile::Arguments),
    /// Run the C++ compiler ($IPCSNAP_CXX, or c++) so that the result has hit counts
    #[command(name = "c++")]
    Cxx(commands::compile::Arguments),
    /// Run cargo so that the result has hit counts
    Cargo(commands::compile::Arguments),
}

fn main() -> ExitCode {
    ipcsnap_engine::run_helper_if_asked();
    let words: Vec<OsString> = std::env::args_os().collect();
    // The bundled targets are this binary again, so that installing it is all that they need.
    match words.get(1).and_then(|word| word.to_str()) {
        Some(demo::BROKER) => {
            ipcsnap_demo_broker::main();
            ExitCode::SUCCESS
        }
        Some(launcher::WORD) => launcher::main(&words[2..]),
        Some(bench_pair::PARENT) => bench_pair::parent(&words[2..]).report(),
        Some(bench_pair::CHILD) => bench_pair::child().report(),
        _ if words.get(1).is_some_and(|word| compile::is_asked_for_rustc(word)) => {
            compile::rustc(&words[1..]).map(compile::exit_as).report()
        }
        _ => ExitCode::from(run(&words) as u8),
    }
}

fn run(words: &[OsString]) -> Status {
    let Arguments { json, command } = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error, words),
    };
    terminal::show_warnings();
    let output = Output { json };
    let outcome = match command {
        Command::Demo(arguments) => demo::run(arguments, output),
        Command::Doctor => doctor::run(output),
        Command::Record(arguments) => record::run(arguments, output),
        Command::Fuzz(arguments) => fuzz::run(arguments, output),
        Command::Replay(arguments) => replay::run(arguments, output),
        Command::Minimize(arguments) => minimize::run(arguments, output),
        Command::Show(arguments) => show::run(&arguments, output),
        Command::Distill(arguments) => distill::run(arguments, output),
        Command::Report(arguments) => commands::report::run(arguments, output),
        Command::Bundle(arguments) => bundle::run(arguments, output),
        Command::Protocol(command) => protocol::run(command, output),
        Command::Bench(command) => bench::run(command, output),
        Command::Cc(arguments) => commands::compile::c(arguments, Language::C),
        Command::Cxx(arguments) => commands::compile::c(arguments, Language::Cxx),
        Command::Cargo(arguments) => commands::compile::cargo(arguments),
    };
    terminal::clear_status();
    outcome.unwrap_or_else(|error| {
        terminal::note(&format!("error: {error:#}"));
        output.failure(&format!("{error:#}"));
        Status::Failed
    })
}

/// Clap reports `--help` and `--version` as errors too.
fn explain_usage(error: &clap::Error, words: &[OsString]) -> Status {
    let _ = error.print();
    if !error.use_stderr() {
        return Status::Clean;
    }
    let json = words.iter().take_while(|&word| word != "--").any(|word| word == "--json");
    Output { json }.failure(&config::first_paragraph(error));
    Status::Failed
}
