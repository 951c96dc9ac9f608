//! `ipcsnap bench`.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use ipcsnap_engine::{Bench, Timing};
use serde::Serialize;

use super::Status;
use crate::bench_pair::{self, Memory, PAGE};
use crate::target::TargetOptions;
use crate::terminal::{self, Output, table};

const PAGES_PER_MIB: u64 = (1 << 20) / PAGE as u64;
/// The memory itself, the snapshot's copy, and room for what forking adds.
const MEMORY_FACTOR: u64 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Time one cycle of dirtying and resetting, by each method
    Reset(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The memory that the bundled target holds
    #[arg(long, value_name = "MiB", default_value_t = 64, value_parser = value_parser!(u64).range(1..=1 << 20))]
    #[arg(conflicts_with_all = ["command", "config"])]
    size: u64,
    /// How many of its pages a cycle changes
    #[arg(long, value_name = "PAGES", default_value_t = 100, conflicts_with_all = ["command", "config"])]
    dirty: u64,
    #[command(flatten)]
    target: TargetOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Pattern {
    Same,
    Random,
    Recorded,
}

impl Pattern {
    fn name(self) -> &'static str {
        ["same", "random", "recorded"][self as usize]
    }

    /// The seed that chooses the pages of a cycle.
    fn seed(self, cycle: u64) -> u64 {
        if self == Self::Random { cycle } else { 0 }
    }
}

#[derive(Clone, Copy, Serialize)]
struct Load {
    size_mib: u64,
    threads: usize,
    dirty_pages: u64,
    pattern: Pattern,
}

#[derive(Serialize)]
struct Row {
    method: String,
    #[serde(flatten)]
    load: Load,
    p50_us: f64,
    p99_us: f64,
    reset_us: Option<f64>,
    cycles: usize,
}

impl Row {
    fn new(method: impl ToString, load: Load, Timing { p50, p99, cycles, reset }: Timing) -> Self {
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1000.0;
        Self {
            method: method.to_string(),
            load,
            p50_us: microseconds(p50),
            p99_us: microseconds(p99),
            reset_us: reset.map(microseconds),
            cycles,
        }
    }
}

pub fn run(Command::Reset(Arguments { size, dirty, target }): Command, output: Output) -> Result<Status> {
    let is_bundled = target.command.is_empty() && target.config.is_none();
    let rows = if is_bundled { time_bundled(size, dirty, target)? } else { time_recorded(&target.resolve()?)? };
    output.result(&rows, &text(&rows))?;
    Ok(Status::Clean)
}

fn time_bundled(size_mib: u64, dirty_pages: u64, target: TargetOptions) -> Result<Vec<Row>> {
    let (pages, needed) = (size_mib * PAGES_PER_MIB, size_mib * MEMORY_FACTOR);
    ensure!(dirty_pages <= pages, "`--dirty {dirty_pages}` is more than the {pages} pages of `--size {size_mib}`");
    let available = ipcsnap_engine::available_mib().unwrap_or(u64::MAX);
    ensure!(
        needed <= available,
        "`--size {size_mib}` needs {needed} MiB and {available} are available; give a smaller one"
    );
    let command = super::bundled([bench_pair::PARENT.into(), pages.to_string(), dirty_pages.to_string()])?;
    let bench = Bench::new(&TargetOptions { command, ..target }.setup()?)?;
    let mut rows = Vec::new();
    for pattern in [Pattern::Same, Pattern::Random] {
        let load = Load { size_mib, threads: 1, dirty_pages, pattern };
        for method in bench.methods() {
            terminal::set_status(&format!("timing {method} on {} pages", pattern.name()));
            let timing = bench.subject(method)?.time_messages(|cycle| pattern.seed(cycle).to_le_bytes().into())?;
            rows.push(Row::new(method, load, timing));
        }
        rows.push(time_memcpy(load));
    }
    Ok(rows)
}

/// All rows share the load that the first tracker saw: forking keeps no count of pages.
fn time_recorded(target: &TargetOptions) -> Result<Vec<Row>> {
    let bench = Bench::new(&target.setup()?)?;
    let mut rows: Vec<Row> = Vec::new();
    for method in bench.methods() {
        terminal::set_status(&format!("timing {method}"));
        let mut subject = bench.subject(method)?;
        let size_mib = subject.size_mib().unwrap_or(0);
        let timing = subject.time_recording()?;
        let seen =
            Load { size_mib, threads: subject.threads(), dirty_pages: subject.hot_pages(), pattern: Pattern::Recorded };
        rows.push(Row::new(method, rows.first().map_or(seen, |first| first.load), timing));
    }
    rows.push(time_memcpy(rows[0].load));
    Ok(rows)
}

/// The floor: change the pages and copy them back, knowing which they are.
fn time_memcpy(load: Load) -> Row {
    let (dirty, pages) = (load.dirty_pages as usize, (load.size_mib * PAGES_PER_MIB).max(load.dirty_pages) as usize);
    let (mut memory, mut saved) = (Memory::new(pages), Memory::new(pages));
    let mut cycles = 1..;
    let mut time_cycle = |cycle| {
        let (seed, start) = (load.pattern.seed(cycle), Instant::now());
        memory.dirty(dirty, seed);
        memory.choose(dirty, seed).for_each(|index| memory.page(index).copy_from_slice(saved.page(index)));
        start.elapsed()
    };
    let Ok(timing) =
        Timing::measure::<Infallible>(|count| Ok(cycles.by_ref().take(count).map(&mut time_cycle).collect()));
    Row::new("memcpy", load, timing)
}

fn text(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let fork = rows.iter().find(|other| other.method == "fork" && other.load.pattern == row.load.pattern);
        let against_fork = fork.map_or(String::new(), |fork| format!("{:.1}x", fork.p50_us / row.p50_us));
        let [p50, p99] = [row.p50_us, row.p99_us].map(|time| format!("{time:>10.1}"));
        [row.method.clone(), row.load.pattern.name().into(), p50, p99, format!("{against_fork:>12}")]
    };
    let heading = ["method", "pattern", "    p50 µs", "    p99 µs", "against fork"].map(str::to_owned);
    let Load { size_mib, dirty_pages, .. } = rows[0].load;
    let lines: Vec<_> = [heading].into_iter().chain(rows.iter().map(cells)).collect();
    format!("one cycle of dirtying {dirty_pages} pages of {size_mib} MiB and resetting them\n{}", table(&lines))
}
