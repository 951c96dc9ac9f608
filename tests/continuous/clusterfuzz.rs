//! `bundle`, and its launcher under ClusterFuzz's own engine.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Build, Run, bus, compile, ipcsnap, repository, require, scratch, skip};

/// A bundle that has been moved, and whose target is gone from where it was.
struct Bundle(tempfile::TempDir);

impl Bundle {
    fn of(program: &Path, arguments: &[&str]) -> Self {
        let (bundle, build) = (Self(scratch()), scratch());
        fs::copy(program, build.path().join("broker")).unwrap();
        let mut make = ipcsnap(["bundle", "-o", "out"]).target("./broker").args(arguments);
        make.0.current_dir(build.path());
        make.exits(0).says("out/broker_fuzzer");
        fs::rename(build.path().join("out"), bundle.path("it's moved")).unwrap();
        bundle
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn folder(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name)).unwrap();
        self.path(name)
    }

    fn launcher(&self, flags: &str) -> Run {
        let mut launcher = Command::new(self.path("it's moved/broker_fuzzer"));
        launcher.current_dir(self.0.path());
        Run(launcher).args(flags.split_whitespace())
    }

    /// ClusterFuzz would look for its cloud, so it gets no network.
    fn drive(&self, python: &OsStr, job: &str, arguments: &[&dyn AsRef<OsStr>]) -> Value {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--net"]).arg(python).env("TMPDIR", self.folder("tmp"));
        let script = Run(unshare).arg(repository("tests/support/drive_clusterfuzz.py"));
        script.arg(self.path("it's moved")).arg(job).args(arguments).exits(0).json()
    }
}

fn python() -> Option<std::ffi::OsString> {
    let python = std::env::var_os("IPCSNAP_CLUSTERFUZZ_PYTHON");
    if python.is_none() {
        skip("IPCSNAP_CLUSTERFUZZ_PYTHON does not name a Python that has the `clusterfuzz` package");
    }
    python.filter(|_| require("unshare"))
}

fn count(folder: &Path) -> usize {
    folder.read_dir().unwrap().count()
}

#[test]
fn clusterfuzz_fuzzes_reproduces_and_minimizes_a_crash() {
    let Some(python) = python() else { return };
    let bundle = Bundle::of(&Build::program("faults").flags(&["-g"]).finish(), &["segv"]);
    let fuzzed = bundle.drive(&python, "fuzz", &[&bundle.folder("corpus"), &bundle.folder("crashes"), &"200"]);
    let crash = PathBuf::from(fuzzed["crashes"][0].as_str().unwrap_or_else(|| panic!("{fuzzed:#}")));
    assert!(crash.starts_with(bundle.path("crashes")));
    assert_eq!([&fuzzed["stats"]["crash_count"], &fuzzed["stats"]["startup_crash_count"]], [1, 0], "{fuzzed:#}");

    let small = bundle.path("small");
    assert_eq!(bundle.drive(&python, "minimize", &[&crash, &small])["status"], 0);
    let reproduced = bundle.drive(&python, "reproduce", &[&small]);
    assert_eq!(reproduced["status"], 77);
    for seen in [fuzzed, reproduced] {
        let expected = [&json!("Null-dereference WRITE"), &json!(["write_null", "on_resize"])];
        assert_eq!([&seen["type"], &seen["state"]], expected, "{seen:#}");
    }
}

#[test]
fn clusterfuzz_grows_a_corpus_and_minimizes_it() {
    let Some(python) = python() else { return };
    let bundle = Bundle::of(&Build::source("harness/kv/broker.c").finish(), &[]);
    let corpus = bundle.folder("corpus");
    fs::write(corpus.join("junk"), "no sequence").unwrap();
    let fuzzed = bundle.drive(&python, "fuzz", &[&corpus, &bundle.folder("crashes"), &"1"]);
    assert_eq!(fuzzed["crashes"], json!([]), "{fuzzed:#}");
    assert!(fuzzed["stats"]["number_of_executed_units"].as_u64() > Some(0) && count(&corpus) > 1, "{fuzzed:#}");
    assert_eq!(fuzzed["stats"]["new_units_added"], count(&corpus) - 1);

    let (more, merged) = (bundle.folder("more"), bundle.folder("merged"));
    bundle.launcher("-runs=3000 -seed=5 more").exits(0);
    let merge = bundle.drive(&python, "merge", &[&merged, &corpus, &more]);
    assert!(merge["stats"]["edge_coverage"].as_u64() > Some(50), "{merge:#}");
    assert!((2..count(&corpus) + count(&more) - 1).contains(&count(&merged)), "{merge:#}");
}

#[test]
fn clusterfuzzs_stack_parser_gets_the_type_and_state_of_each_kind() {
    let Some(python) = python().filter(|_| require("clang")) else { return };
    let (plain, sanitized) = (compile("faults"), Build::sanitized("faults", "clang", "address"));
    let stripped = Build::program("faults").flags(&["-s"]).finish();
    for (program, how, kind, top) in [
        (&plain, "abort", "Abrt", "give_up"),
        (&plain, "divide", "Floating-point-exception", "divide"),
        (&plain, "recurse", "Stack-overflow", ""),
        (&plain, "spin", "Timeout", ""),
        (&plain, "hoard", "Out-of-memory", ""),
        (&stripped, "segv", "Null-dereference WRITE", "broker_at_"),
        (&sanitized, "use-freed", "Heap-use-after-free\nREAD 1", "use_freed"),
    ] {
        let bundle = Bundle::of(program, &[how]);
        let crash = bundle.path("crash");
        ipcsnap(["record", "-o"]).arg(&crash).target(program).args(["none", "stream", "5000"]).exits(0);
        let seen = bundle.drive(&python, "reproduce", &[&crash]);
        assert_eq!([&seen["status"], &seen["type"]], [&json!(77), &json!(kind)], "{seen:#}");
        assert!(seen["state"][0].as_str().unwrap_or_default().starts_with(top), "{seen:#}");
    }
}

#[test]
fn a_launcher_takes_up_a_corpus_and_hands_back_only_what_is_new() {
    let bundle = Bundle::of(&Build::source("harness/kv/broker.c").finish(), &[]);
    let (first, second) = (bundle.folder("first"), bundle.folder("second"));
    let done = |flags: &str| {
        let log = bundle.launcher(flags).exits(0).stderr;
        log.split_once("DONE cov: ").unwrap().1.split(' ').next().unwrap().to_owned()
    };
    assert_eq!(done("-runs=3000 -seed=1 -use_value_profile=1 first"), done("-runs=0 second first"));
    assert!(count(&first) > 5 && count(&second) == 1);
}

#[test]
fn a_launcher_names_its_artifacts_and_its_mistakes_as_libfuzzer_does() {
    let bundle = Bundle::of(&compile("faults"), &["hoard"]);
    bundle.launcher("-rss_limit_mb=256 -artifact_prefix=found-").exits(77).says("Test unit written to found-oom-");
    fs::write(bundle.path("empty"), "").unwrap();
    bundle.launcher("-runs=100 empty").exits(0).says("Executed empty");
    bundle.launcher("-runs=many").exits(1).says("`-runs` takes a whole number");
    bundle.launcher("missing").exits(1).says("is not a folder");
    bundle.launcher("-merge=1").exits(1).says("takes OUT");
}

#[test]
fn a_bundle_brings_the_targets_libraries_and_the_files_that_it_names() {
    let (build, elsewhere) = (scratch(), scratch());
    let library =
        Build::program("faults").flags(&["-shared", "-fPIC", "-Dmain=library_main", "-Wl,-soname,libfaults.so"]);
    let library = library.finish();
    let program = Build::program("library_main").flags(&[library.to_str().unwrap()]).finish();
    let [broker, marker] = ["broker", "a marker"].map(|name| build.path().join(name));
    fs::copy(program, &broker).unwrap();
    fs::copy(library, build.path().join("libfaults.so")).unwrap();
    fs::write(&marker, "").unwrap();
    let make = |setup: &str| {
        let bundle = ipcsnap(["bundle", "--name=x", "-o"]).arg(elsewhere.path()).arg("--setup").arg(setup).arg("--env");
        bundle.arg(format!("LD_LIBRARY_PATH={}", build.path().display())).target(&broker).arg("segv")
    };
    make("false").exits(2).says("does not run from the bundle");
    assert_eq!(count(elsewhere.path()), 0);
    make("true").exits(0);
    make(&format!("test -f '{}'", marker.display())).exits(0).says("libfaults.so");
    drop(build);
    let mut launcher = Command::new(elsewhere.path().join("x_fuzzer"));
    launcher.current_dir(elsewhere.path());
    Run(launcher).exits(77).says("in write_null");

    fs::write(elsewhere.path().join("x_fuzzer"), "mine").unwrap();
    ipcsnap(["bundle", "--name=x", "-o"]).arg(elsewhere.path()).target(compile("faults")).exits(2).says("left alone");
}

#[test]
fn an_installed_daemon_and_its_client_are_bundled() {
    let Some(daemon) = bus::daemon() else { return };
    let folder = scratch();
    let made = ipcsnap(["bundle", "--client", bus::CLIENT, "-o"]).arg(folder.path()).arg("--").args(daemon).exits(0);
    made.says("/dbus-send").says("/libdbus-1.so").says("bus.conf");
    assert!(!made.stdout.contains("/libc.so"));
    Run(Command::new(folder.path().join("dbus-daemon_fuzzer"))).arg("-runs=200").exits(0).says("Done 200 runs");
}
