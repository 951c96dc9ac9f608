//! The summary as `afl-whatsup` and `afl-plot` read it.

use std::fmt::Display;

use super::{Moment, Summary, plain};
use crate::Kind;

pub const PLOT_HEADING: &str = "# relative_time, cycles_done, cur_item, corpus_count, pending_total, pending_favs, \
    map_size, saved_crashes, saved_hangs, max_depth, execs_per_sec, total_execs, edges_found\n";

pub fn stats(summary: &Summary) -> String {
    let (progress, (crashes, hangs)) = (&summary.progress, crashes_and_hangs(summary));
    let rows: &[(&str, &dyn Display)] = &[
        ("start_time", &progress.started),
        ("last_update", &progress.updated),
        ("run_time", &(summary.seconds as u64)),
        ("fuzzer_pid", &std::process::id()),
        ("cycles_done", &progress.cycles),
        ("cycles_wo_finds", &progress.cycles_without_finds),
        ("execs_done", &summary.executions),
        ("execs_per_sec", &format!("{:.2}", summary.execs_per_sec)),
        ("execs_ps_last_min", &format!("{:.2}", progress.recent_execs_per_sec)),
        ("corpus_count", &summary.queue),
        ("max_depth", &progress.max_depth),
        ("cur_item", &progress.current_entry),
        ("pending_favs", &progress.pending),
        ("pending_total", &progress.pending),
        ("stability", &format!("{:.2}%", summary.stability)),
        ("bitmap_cvg", &coverage(summary)),
        ("saved_crashes", &crashes),
        ("saved_hangs", &hangs),
        ("last_find", &progress.last_find),
        ("last_crash", &progress.last_crash),
        ("last_hang", &progress.last_hang),
        ("exec_timeout", &summary.timeout_ms),
        ("edges_found", &summary.edges),
        ("total_edges", &summary.blocks),
        ("afl_banner", &plain(&summary.target)),
        ("afl_version", &concat!("ipcsnap-", env!("CARGO_PKG_VERSION"))),
    ];
    rows.iter().map(|(key, value)| format!("{key:<18}: {value}\n")).collect()
}

pub fn plot_point(summary: &Summary) -> String {
    let (progress, (crashes, hangs)) = (&summary.progress, crashes_and_hangs(summary));
    let columns: [&dyn Display; 13] = [
        &(summary.seconds as u64),
        &progress.cycles,
        &progress.current_entry,
        &summary.queue,
        &progress.pending,
        &progress.pending,
        &coverage(summary),
        &crashes,
        &hangs,
        &progress.max_depth,
        &format!("{:.2}", progress.recent_execs_per_sec),
        &summary.executions,
        &summary.edges,
    ];
    columns.map(ToString::to_string).join(", ") + "\n"
}

pub fn read_plot_point(line: &str) -> Option<Moment> {
    let [seconds, .., rate, _, edges] = <[&str; 13]>::try_from(Vec::from_iter(line.split(',').map(str::trim))).ok()?;
    let execs_per_sec = rate.parse().ok().filter(|rate: &f64| rate.is_finite())?;
    Some(Moment { seconds: seconds.parse().ok()?, execs_per_sec, edges: edges.parse().ok()? })
}

fn coverage(summary: &Summary) -> String {
    format!("{:.2}%", 100.0 * summary.edges as f64 / summary.blocks.max(1) as f64)
}

fn crashes_and_hangs(summary: &Summary) -> (usize, usize) {
    // AFL++'s tools add up the instances, so each counts only its own files.
    let is_own = |file: &str| summary.jobs.iter().any(|job| file.split('/').next() == Some(&job.name));
    let own = summary.findings.iter().filter(|finding| is_own(&finding.file));
    let hangs = own.clone().filter(|finding| finding.kind == Kind::Hang.to_string()).count();
    (own.count() - hangs, hangs)
}
