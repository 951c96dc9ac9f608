//! How soon each fuzzer finds the bugs of `harness/suite`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::rig::{Crash, Rig, choose, harness};
use crate::{afl, ipcsnap};

/// For every build: AFL++'s harness is optimized, so the brokers are too.
const FLAGS: [&str; 2] = ["-O2", "-pthread"];

#[derive(clap::Args)]
#[command(next_help_heading = "For the case `suite`")]
pub struct Choice {
    /// The brokers of harness/suite [default: all]
    #[arg(long, value_delimiter = ',')]
    bugs: Vec<String>,
    /// Who fuzzes which build [default: all]
    #[arg(long, value_delimiter = ',')]
    sides: Vec<Side>,
    /// One campaign for each
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4,5")]
    seeds: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Side {
    /// ipcsnap, on a build by gcc
    Stock,
    /// ipcsnap, on a build by `ipcsnap cc` with clang
    Instrumented,
    /// AFL++ with CmpLog, on the harness
    Afl,
}

impl Side {
    fn name(self) -> &'static str {
        match self {
            Self::Stock => "ipcsnap, stock",
            Self::Instrumented => "ipcsnap, instrumented",
            Self::Afl => "AFL++ with CmpLog",
        }
    }
}

/// The campaigns of one side on one bug.
struct Score {
    finds: usize,
    /// A miss counts as endless, so this is endless unless most campaigns found the bug.
    median: Crash,
}

pub fn run(rig: &Rig, choice: &Choice) -> Result<()> {
    let sides = if choice.sides.is_empty() { Side::value_variants() } else { &choice.sides };
    let bugs = choose(&harness("suite"), ".c", &choice.bugs)?;
    println!("\nThe bug suite: medians of {} campaigns, each to its first crash\n", choice.seeds.len());
    println!("| bug | fuzzer | finds | by its own clock, s | by the wall, s |\n|---|---|---|---|---|");
    let mut columns: Vec<Vec<Score>> = sides.iter().map(|_| Vec::new()).collect();
    for bug in &bugs {
        for (&side, column) in sides.iter().zip(&mut columns) {
            let score = score(&campaigns(rig, bug, side, &choice.seeds)?);
            let [own, wall] = [score.median.own_clock, score.median.wall].map(figure);
            println!("| {bug} | {} | {}/{} | {own} | {wall} |", side.name(), score.finds, choice.seeds.len());
            column.push(score);
        }
    }
    print_totals(sides, &columns);
    Ok(())
}

fn campaigns(rig: &Rig, bug: &str, side: Side, seeds: &[u64]) -> Result<Vec<Option<Crash>>> {
    let source = format!("suite/{bug}.c");
    let fuzz = |broker: PathBuf| seeds.iter().map(|&seed| ipcsnap::first_crash(rig, &broker, seed)).collect();
    match side {
        Side::Stock => fuzz(rig.compile("gcc", &FLAGS, &source)?),
        Side::Instrumented => {
            fuzz(rig.compile_by(Command::new(ipcsnap::BINARY).arg("cc").env("IPCSNAP_CC", "clang"), &FLAGS, &source)?)
        }
        Side::Afl => {
            let harness = afl::SuiteHarness::build(rig, &FLAGS, &source)?;
            seeds.iter().map(|&seed| harness.first_crash(rig, seed)).collect()
        }
    }
}

fn score(campaigns: &[Option<Crash>]) -> Score {
    let by = |clock: fn(Crash) -> f64| median(campaigns.iter().map(|crash| crash.map_or(f64::INFINITY, clock)));
    Score {
        finds: campaigns.iter().flatten().count(),
        median: Crash { own_clock: by(|crash| crash.own_clock), wall: by(|crash| crash.wall) },
    }
}

fn print_totals(sides: &[Side], columns: &[Vec<Score>]) {
    let theirs = sides.iter().position(|&side| side == Side::Afl).map_or(&[][..], |index| &columns[index]);
    println!("\nA bug is found when most campaigns find it. Ratios are medians over the bugs that both find.\n");
    println!("| fuzzer | bugs found | found by both | its time over AFL++'s, by own clocks | by the wall |");
    println!("|---|---|---|---|---|");
    for (side, column) in sides.iter().zip(columns) {
        let found = column.iter().filter(|score| score.median.wall.is_finite()).count();
        let pairs = column.iter().zip(theirs).map(|(ours, theirs)| (ours.median, theirs.median));
        let both: Vec<_> = pairs.filter(|(ours, theirs)| (ours.wall + theirs.wall).is_finite()).collect();
        let own = figure(median(both.iter().map(|(ours, theirs)| ours.own_clock / theirs.own_clock)));
        let wall = figure(median(both.iter().map(|(ours, theirs)| ours.wall / theirs.wall)));
        println!("| {} | {found}/{} | {} | {own} | {wall} |", side.name(), column.len(), both.len());
    }
}

/// Endless if there are no values.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::INFINITY,
        count => f64::midpoint(values[(count - 1) / 2], values[count / 2]),
    }
}

fn figure(value: f64) -> String {
    if value.is_finite() { format!("{value:.3}") } else { "-".to_owned() }
}
