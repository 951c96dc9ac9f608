//! Hit counts from SanitizerCoverage, and the commands that build with it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use ipcsnap_engine::{Coverage, Launcher, Reset, Setup, read_sequence};
use ipcsnap_snapshot::{Block, Snapshot};

use crate::support::in_process::{Subject, target, usable_trackers};
use crate::support::{Build, Campaign, Run, ipcsnap, repository, require, scratch};

const BINARY: &str = env!("CARGO_BIN_EXE_ipcsnap");
const GUARDS: &str = "-fsanitize-coverage=trace-pc-guard";
const COUNTERS: &str = "-fsanitize-coverage=inline-8bit-counters";
const TRACE_PC: &str = "-fsanitize-coverage=trace-pc";
/// Messages with that many wheels right.
const RIGHT: [&str; 4] = ["00000000", "5a000000", "5ac30000", "5ac31e00"];

fn source(name: &str) -> PathBuf {
    repository(&format!("harness/programs/{name}.c"))
}

/// The host, with the lock linked in.
fn whole(compiler: &str, flags: &[&str]) -> PathBuf {
    Build::program("wheels_host").compiler(compiler).flags(&[source("wheels").to_str().unwrap()]).flags(flags).finish()
}

fn plain_host() -> PathBuf {
    Build::program("wheels_host").finish()
}

fn cc(compiler: &str) -> Run {
    let mut run = ipcsnap(["cc", "-Wall", "-Werror"]);
    run.0.env("IPCSNAP_CC", compiler);
    run
}

struct Lock {
    launcher: Launcher,
    snapshot: Snapshot,
}

impl Lock {
    fn new<S: AsRef<OsStr>>(command: impl IntoIterator<Item = S>, tracker: Reset) -> Self {
        let launcher = Subject::record(Setup { target: target(command), tracker, ..Setup::default() }).launcher;
        Self { snapshot: launcher.snapshot().unwrap(), launcher }
    }

    fn program(&self, wheels_right: &[usize]) -> Vec<u8> {
        let sends = String::from_iter(wheels_right.iter().map(|&count| format!("send 00000000 {}\n", RIGHT[count])));
        let (folder, heading) = (scratch(), "ipcsnap sequence 1\nchannel \"any\"\nprotocol bytes\n");
        std::fs::write(folder.path().join("text"), format!("{heading}{sends}")).unwrap();
        self.launcher.program_of(&read_sequence(&folder.path().join("text")).unwrap().sequence)
    }

    fn trace(&mut self, wheels_right: &[usize]) -> Vec<Block> {
        self.snapshot.trace(&self.program(wheels_right)).unwrap().blocks
    }

    fn cover(&mut self, wheels_right: &[usize]) {
        let blocks = self.trace(wheels_right);
        self.snapshot.cover(&blocks);
    }

    /// What is new in an ordinary run.
    fn news(&mut self, wheels_right: &[usize]) -> Vec<Block> {
        self.snapshot.clear_batch();
        assert!(self.snapshot.push(&self.program(wheels_right)));
        self.snapshot.play_batch().unwrap().map(|notable| notable.new_blocks).unwrap_or_default()
    }

    /// Each further wheel is news until it is covered, however high the totals are, and a run leaves nothing for the next.
    #[track_caller]
    fn assert_counts(mut self, label: &str) {
        self.cover(&[0]);
        self.cover(&[1]);
        self.cover(&[1; 200]);
        for right in [2, 3] {
            assert_eq!(self.news(&[right - 1]), [], "{label}");
            let news = self.news(&[right]);
            assert!(!news.is_empty() && news.iter().all(|block| block.is_count()), "{label}: {news:?}");
            assert_eq!(self.news(&[right]), news, "{label}");
            let trace = self.trace(&[right]);
            assert!(news.iter().all(|block| trace.contains(block)), "{label}");
            self.snapshot.cover(&trace);
            assert_eq!(self.news(&[right]), [], "{label}");
        }
        let trace = self.trace(&[1, 2]);
        self.snapshot.audit().unwrap();
        self.snapshot = self.launcher.snapshot().unwrap();
        assert_eq!(self.trace(&[1, 2]), trace, "{label}, on another launch");
    }

    /// A run after a prefix has the news that the whole sequence has, each time, and after the prefix is dropped.
    #[track_caller]
    fn assert_prefix_is_the_base(mut self, label: &str) {
        self.cover(&[1, 0]);
        let (whole, shorter, alone) = (self.news(&[3, 2, 3]), self.news(&[3, 2]), self.news(&[3]));
        assert!(whole != shorter && shorter != alone && !alone.is_empty(), "{label}");
        assert!(self.snapshot.hold_prefix(&self.program(&[3, 2])).unwrap(), "{label}");
        for _ in 0..50 {
            assert_eq!(self.news(&[3]), whole, "{label}");
        }
        self.snapshot.drop_prefix();
        assert_eq!(self.news(&[3]), alone, "{label}");
    }
}

fn assert_counts<S: AsRef<OsStr>>(label: &str, command: impl IntoIterator<Item = S>) {
    Lock::new(command, Reset::Auto).assert_counts(label);
}

fn assert_counts_in_library(host: &Path, when: &str, library: &Path) {
    assert_counts(&format!("{when} {}", library.display()), [host, Path::new(when), library]);
}

#[test]
fn builds_with_the_users_own_flags_are_counted() {
    // The callbacks are a bare `ret`, large enough for a near jump, and large enough for a far one.
    for body in ["", "calls[0] = 0", "calls[0]++; calls[1]++"] {
        assert_counts(body, [whole("gcc", &[TRACE_PC, &format!("-DCALLBACK={body}")])]);
    }
    if require("clang") {
        for flags in [&[GUARDS][..], &[GUARDS, "-s", "-no-pie"], &[COUNTERS, "-fsanitize=address"]] {
            assert_counts(&flags.join(" "), [whole("clang", flags)]);
        }
    }
}

#[test]
fn a_library_that_calls_back_into_its_host_is_counted_whenever_it_is_loaded() {
    if !require("clang") {
        return;
    }
    let hosts = [
        ("clang", GUARDS, Build::program("wheels_host").compiler("clang").flags(&[GUARDS])),
        ("gcc", TRACE_PC, Build::program("wheels_host").flags(&["-DCALLBACK=calls[0]++", "-rdynamic"])),
    ];
    for (compiler, flag, host) in hosts {
        let library = Build::program("wheels").compiler(compiler).flags(&[flag, "-shared", "-fPIC"]).finish();
        let host = host.finish();
        for when in ["early", "late", "brief"] {
            assert_counts_in_library(&host, when, &library);
        }
    }
}

#[test]
fn a_stripped_library_from_cc_is_counted_in_a_stock_host_and_after_a_prefix() {
    for compiler in ["gcc", "clang"].into_iter().filter(|compiler| require(compiler)) {
        let folder = scratch();
        let library = folder.path().join(compiler);
        cc(compiler).args(["-O2", "-s", "-shared", "-fPIC", "-o"]).arg(&library).arg(source("wheels")).exits(0);
        for when in ["early", "late", "brief"] {
            assert_counts_in_library(&plain_host(), when, &library);
            Lock::new([&plain_host(), Path::new(when), &library], Reset::Auto).assert_prefix_is_the_base(when);
        }
    }
}

#[test]
fn a_huge_map_is_counted_with_each_tracker() {
    if require("clang") {
        let program = whole("clang", &[COUNTERS, "-DIDLE_COUNTERS=8000000"]);
        for tracker in usable_trackers() {
            Lock::new([&program], tracker).assert_counts(&tracker.to_string());
        }
        Lock::new([&program], Reset::Auto).assert_prefix_is_the_base("a huge map");
    }
}

#[test]
fn a_program_from_cc_runs_on_its_own_and_a_campaign_opens_its_lock() {
    for compiler in ["gcc", "clang"].into_iter().filter(|compiler| require(compiler)) {
        let (campaign, blind) = (Campaign::default(), Campaign::default());
        let program = campaign.beside("lock");
        cc(compiler).args(["-O2", "-o"]).arg(&program).args(["wheels_host", "wheels"].map(source)).exits(0);
        Run(Command::new(&program)).exits(0);

        campaign.fuzz("--coverage sancov --stop-on-finding --runs 2000000").target(&program).exits(1);
        let summary = campaign.summary();
        assert_eq!((&summary["coverage"], &campaign.only_finding()["kind"]), (&"sancov".into(), &"abort".into()));
        assert_eq!(summary["stability"], 100.0);
        blind.fuzz("--coverage breakpoints --runs 0").target(&program).exits(0);
        assert_eq!(blind.summary()["coverage"], "breakpoints");
        assert!(summary["edges"].as_u64() <= summary["blocks"].as_u64());
    }
}

#[test]
fn stock_builds_and_those_of_afl_have_blocks_only() {
    let afl = require("afl-clang-fast").then(|| whole("afl-clang-fast", &[]));
    for program in afl.into_iter().chain([whole("gcc", &[])]) {
        let blocks = Lock::new([&program], Reset::Auto).trace(&[2]);
        assert!(!blocks.is_empty() && !blocks.iter().any(|block| block.is_count()));
        let campaign = Campaign::default();
        campaign.fuzz("--runs 500").target(&program).exits(0);
        assert_eq!(campaign.summary()["coverage"], Coverage::Breakpoints.to_string());
        Campaign::default().fuzz("--runs 500 --coverage sancov").target(&program).exits(2).says("ipcsnap cc");
    }
}

#[test]
fn cc_is_the_compiler_under_configure_cmake_and_meson() {
    let systems = [
        (
            "autoconf",
            "gcc",
            "cp -r $0 $0/../programs . && cd project && autoconf && cd .. && project/configure && make",
        ),
        ("cmake", "clang", "cmake -DCMAKE_BUILD_TYPE=Release $0 && make"),
        ("meson", "clang", "meson setup . $0 && ninja"),
        ("meson", "gcc", "meson setup -Db_lto=true -Dbuildtype=release . $0 && ninja"),
    ];
    for (_, compiler, script) in systems.into_iter().filter(|case| require(case.0) && require(case.1)) {
        let folder = scratch();
        let mut build = Command::new("sh");
        build.current_dir(folder.path()).args(["-c", script]).arg(repository("harness/project"));
        build.env("CC", format!("{BINARY} cc")).env("CXX", format!("{BINARY} c++"));
        build.env("IPCSNAP_CC", compiler).env("IPCSNAP_CXX", compiler.replace("gcc", "g").to_owned() + "++");
        Run(build).exits(0);
        let [host, library] = ["wheels_host", "libwheels.so"].map(|name| folder.path().join(name));
        Run(Command::new(&host)).arg("early").arg(&library).exits(0);
        assert_counts_in_library(&host, "early", &library);
    }
}

#[test]
fn cargo_builds_again_with_coverage_and_keeps_the_projects_flags() {
    let folder = scratch();
    Run(Command::new("cp")).arg("-r").arg(repository("harness/project/.")).arg(folder.path()).exits(0);
    std::fs::create_dir(folder.path().join(".cargo")).unwrap();
    std::fs::write(folder.path().join(".cargo/config.toml"), "build.rustflags = ['-Clink-arg=-Wl,-Map=map']").unwrap();
    let build = |mut run: Run| {
        run.0.current_dir(folder.path()).env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        run.args(["build", "--offline", "--release", "--target-dir", "target"]).exits(0)
    };
    build(Run(Command::new("cargo")));
    std::fs::remove_file(folder.path().join("map")).unwrap();
    build(ipcsnap(["cargo"]));
    assert!(folder.path().join("map").exists());
    assert!(!build(ipcsnap(["cargo"])).stderr.contains("Compiling"));
    assert_counts_in_library(&plain_host(), "early", &folder.path().join("target/release/libwheels.so"));
}

#[test]
fn cc_passes_on_the_compilers_verdict_and_explains_a_wrong_one() {
    cc("gcc").arg("--version").exits(0).says("Free Software Foundation");
    cc("gcc").arg("no-such-file.c").exits(1).says("no-such-file.c");
    cc("no-such-compiler").arg(source("wheels")).exits(2).says("set IPCSNAP_CC");
    cc(&format!("{BINARY} cc")).arg(source("wheels")).exits(2).says("runs ipcsnap again");
}
