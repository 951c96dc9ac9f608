//! The comparisons. Each prints one table.

use std::ffi::OsString;
use std::fs;

use anyhow::Result;

use crate::afl;
use crate::ipcsnap::{self, Cycle, fork_time};
use crate::rig::{Campaign, Rig};

const HEAP_MIB: u32 = 256;
const FORK_SERVER: &str = "AFL++, deferred fork server";

const BUS_CONFIGURATION: &str = "<busconfig><type>session</type><listen>unix:tmpdir=/tmp</listen><auth>EXTERNAL</auth>\
    <policy context='default'><allow send_destination='*'/><allow receive_sender='*'/><allow own='*'/></policy></busconfig>";
const BUS_CLIENT: &str =
    "dbus-send --bus=unix:path={tmp}/bus --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames";

pub fn kv(rig: &Rig) -> Result<()> {
    let broker = rig.compile("gcc", &["-O1"], "kv/broker.c")?;
    print_heading("kv broker", "heap");
    let mut rates = Vec::new();
    for heap in [0, HEAP_MIB] {
        let target = ["--".into(), broker.clone().into(), heap.to_string().into()];
        let (ours, label) = (ipcsnap::fuzz(rig, rig.seconds, &target)?.campaign(), format!("+{heap} MiB"));
        print_row(&label, "ipcsnap", &ours, &ours);
        print_row(&label, FORK_SERVER, &afl::fuzz_kv(rig, &["-O2"], heap)?, &ours);
        print_row(&label, "AFL++, persistent mode", &afl::fuzz_kv(rig, &["-O2", "-DPERSISTENT"], heap)?, &ours);
        rates.push(ours.runs_per_second);
    }
    println!("\nWith {HEAP_MIB} MiB of heap ipcsnap keeps {:.0}% of its rate.", 100.0 * rates[1] / rates[0]);
    Ok(())
}

pub fn asan(rig: &Rig) -> Result<()> {
    let flags = ["-O2", "-fsanitize=address"];
    let theirs = afl::fuzz_kv(rig, &flags, 0)?;
    print_heading("kv broker with AddressSanitizer", "compiler");
    for compiler in ["clang", "gcc"] {
        let target = ["--".into(), rig.compile(compiler, &flags, "kv/broker.c")?.into()];
        let ours = ipcsnap::fuzz(rig, rig.seconds, &target)?.campaign();
        print_row(compiler, "ipcsnap", &ours, &ours);
        print_row("afl-clang-fast", FORK_SERVER, &theirs, &ours);
    }
    Ok(())
}

fn print_heading(title: &str, label: &str) {
    println!("\n{title}\n\n| {label} | fuzzer | runs/s | messages a run | stability | ipcsnap's runs | its messages |");
    println!("|---|---|---|---|---|---|---|");
}

fn print_row(label: &str, fuzzer: &str, theirs: &Campaign, ours: &Campaign) {
    let Campaign { runs_per_second, messages_per_run, stability } = theirs;
    let runs = ours.runs_per_second / runs_per_second;
    let messages = runs * ours.messages_per_run / messages_per_run;
    println!(
        "| {label} | {fuzzer} | {runs_per_second:.0} | {messages_per_run:.1} | {stability:.1}% \
         | {runs:.1}× | {messages:.1}× |"
    );
}

pub fn dbus(rig: &Rig) -> Result<()> {
    let configuration = rig.new_folder()?.join("bus.conf");
    fs::write(&configuration, BUS_CONFIGURATION)?;
    let daemon = ["dbus-daemon", "--nofork", "--nosyslog", "--address=unix:path={tmp}/bus", "--config-file"];
    let mut target: Vec<OsString> = ["--client", BUS_CLIENT, "--"].into_iter().chain(daemon).map(Into::into).collect();
    target.push(configuration.into());

    let cycles = ipcsnap::bench_reset(rig, &target)?;
    print_cycles("dbus-daemon, one run of the recorded conversation", &cycles)?;
    let forking = 1e6 / fork_time(&cycles, "recorded")?;
    println!("\ndbus-daemon, fuzzed; forking for each run gives {forking:.0} runs/s\n");
    println!("| seconds | tracker | runs/s | against forking | messages a run | blocks | stability | restarts |");
    println!("|---|---|---|---|---|---|---|---|");
    // The short campaign shows how far coverage has grown by the end of the long one.
    for seconds in [1, rig.seconds] {
        let summary = ipcsnap::fuzz(rig, seconds, &target)?;
        let Campaign { runs_per_second, messages_per_run, stability } = summary.campaign();
        println!(
            "| {seconds} | {} | {runs_per_second:.0} | {:.1}× | {messages_per_run:.1} | {} | {stability:.1}% | {} |",
            summary.tracker,
            runs_per_second / forking,
            summary.edges,
            summary.restarts
        );
    }
    Ok(())
}

pub fn live(rig: &Rig) -> Result<()> {
    let pair = rig.compile("gcc", &["-O1"], "programs/echo.c")?;
    let fuzz = |options: &[&str]| {
        let target: Vec<OsString> = options.iter().map(Into::into).chain([pair.clone().into()]).collect();
        ipcsnap::fuzz(rig, rig.seconds, &target).map(|summary| summary.campaign())
    };
    let (frozen, live) = (fuzz(&["--"])?, fuzz(&["--live", "--"])?);
    println!("\necho pair\n\n| sender | runs/s | messages a run | stability | against frozen |\n|---|---|---|---|---|");
    for (sender, Campaign { runs_per_second, messages_per_run, stability }) in [("frozen", &frozen), ("live", &live)] {
        let ratio = runs_per_second / frozen.runs_per_second;
        println!("| {sender} | {runs_per_second:.0} | {messages_per_run:.1} | {stability:.1}% | {ratio:.2}× |");
    }
    Ok(())
}

pub fn reset(rig: &Rig) -> Result<()> {
    let cycles = ipcsnap::bench_reset(rig, &["--size", "64", "--dirty", "100"].map(Into::into))?;
    print_cycles("Dirtying and resetting 100 pages of 64 MiB", &cycles)
}

fn print_cycles(title: &str, cycles: &[Cycle]) -> Result<()> {
    println!("\n{title}\n\n| method | pages | median µs | 99th percentile µs | against fork |\n|---|---|---|---|---|");
    for Cycle { method, pattern, p50_us, p99_us, .. } in cycles {
        println!("| {method} | {pattern} | {p50_us:.1} | {p99_us:.1} | {:.1}× |", fork_time(cycles, pattern)? / p50_us);
    }
    Ok(())
}
