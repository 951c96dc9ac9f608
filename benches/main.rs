//! Measures ipcsnap through its command line, against its peers, in one run on one core.

mod afl;
mod cases;
mod ipcsnap;
mod prefix;
mod programs;
mod protocols;
mod rig;
mod scale;
mod suite;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::rig::Rig;

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// A small C broker, against AFL++ on the same handlers
    Kv,
    /// The same with AddressSanitizer
    Asan,
    /// Stock dbus-daemon, against forking it for each run
    Dbus,
    /// An echo pair with the sender running too, against the default mode
    Live,
    /// The reset alone, against fork
    Reset,
    /// The built-ins for dbus-daemon and weston, against byte mutation, in blocks
    BuiltIns,
    /// The demo broker's description, against byte mutation, in messages a second
    Description,
    /// The time to each bug of the suite, against AFL++ with CmpLog
    Suite,
    /// Stock programs, against forking each for each run
    Programs,
    /// Prefix snapshots, against playing the same runs whole
    Prefix,
    /// Two jobs against one
    Jobs,
    /// `distill` and `report` on 10,000 sequences
    Corpus,
}

#[derive(Parser)]
#[command(name = "cargo bench --bench compare --")]
struct Arguments {
    /// The cases to run [default: all]
    cases: Vec<Case>,
    /// How long each campaign fuzzes [default: 10, 60 for `suite`, 300 for `programs`]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// The core that everything runs on [default: the last]
    #[arg(long)]
    core: Option<u32>,
    /// Given by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten)]
    suite: suite::Choice,
    #[command(flatten)]
    programs: programs::Choice,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if !arguments.bench {
        return Ok(());
    }
    for case in if arguments.cases.is_empty() { Case::value_variants() } else { &arguments.cases } {
        let usual_seconds = match case {
            Case::Suite => 60,
            Case::Programs => 300,
            _ => 10,
        };
        let rig = Rig::new(arguments.core, arguments.seconds.unwrap_or(usual_seconds))?;
        println!("\n{rig}");
        match case {
            Case::Kv => cases::kv(&rig)?,
            Case::Asan => cases::asan(&rig)?,
            Case::Dbus => cases::dbus(&rig)?,
            Case::Live => cases::live(&rig)?,
            Case::Reset => cases::reset(&rig)?,
            Case::BuiltIns => protocols::built_ins(&rig)?,
            Case::Description => protocols::description(&rig)?,
            Case::Prefix => prefix::run(&rig)?,
            Case::Jobs => scale::jobs(&rig)?,
            Case::Corpus => scale::corpus(&rig)?,
            Case::Suite => suite::run(&rig, &arguments.suite)?,
            Case::Programs => programs::run(&rig, &arguments.programs)?,
        }
    }
    Ok(())
}
