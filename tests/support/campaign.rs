//! A campaign in a folder of its own.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Outcome, Run, ipcsnap, scratch, summary};

pub struct Campaign(tempfile::TempDir);

impl Default for Campaign {
    fn default() -> Self {
        Self(scratch())
    }
}

impl Campaign {
    pub fn folder(&self) -> PathBuf {
        self.beside("out")
    }

    /// A path for the test's own files.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `ipcsnap fuzz` with a fixed seed, and `options` split at spaces.
    pub fn fuzz(&self, options: &str) -> Run {
        let seed = if options.contains("--seed") { "" } else { "--seed 1" };
        ipcsnap(["fuzz", "-o"]).arg(self.folder()).args(seed.split_whitespace().chain(options.split_whitespace()))
    }

    /// Fuzzes until the first finding, and for long enough that a test's planted bug is sure to be it.
    pub fn find(&self, options: &str) -> Run {
        self.fuzz(&format!("--stop-on-finding --runs 300000 {options}"))
    }

    pub fn summary(&self) -> Value {
        summary(self.folder())
    }

    pub fn findings(&self) -> Vec<Value> {
        self.summary()["findings"].as_array().expect("a list of findings").clone()
    }

    /// Fails the test unless there is just one, and it is confirmed.
    #[track_caller]
    pub fn only_finding(&self) -> Value {
        let findings = self.findings();
        assert!(findings.len() == 1 && findings[0]["confirmed"] == true, "{findings:#?}");
        findings[0].clone()
    }

    pub fn file_of(&self, finding: &Value) -> PathBuf {
        self.folder().join(finding["file"].as_str().expect("a file name"))
    }

    /// The files of `queue`, `crashes` or `hangs`, in order.
    pub fn files(&self, shelf: &str) -> Vec<PathBuf> {
        let entries = self.folder().join("default").join(shelf).read_dir().expect("the shelf");
        let mut files: Vec<_> = entries.map(|entry| entry.expect("an entry").path()).collect();
        files.sort();
        files
    }

    /// Starts `run`, and returns once it is mutating.
    pub fn start(&self, mut run: Run) -> Background {
        let child = Background(run.0.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("the command starts"));
        wait_until("the campaign runs", || self.folder().join("default/fuzzer_stats").exists());
        child
    }
}

/// A process that is ended with the test, however that ends.
pub struct Background(pub Child);

impl Background {
    /// Sends a signal, named as for `kill`, and returns the exit status.
    pub fn end_with(&mut self, signal: &str) -> Option<i32> {
        Run(Command::new("sh")).args(["-c", &format!("kill -{signal} {}", self.0.id())]).exits(0);
        wait_until("it ends", || self.0.try_wait().expect("its status").is_some());
        self.0.wait().expect("its status").code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The replay line that a campaign printed last, as a shell runs it when it is pasted.
#[track_caller]
pub fn pasted_replay(outcome: &Outcome) -> Run {
    let line = outcome.stdout.rsplit_once("replay it with:\n").and_then(|(_, rest)| rest.lines().next());
    Run(Command::new("sh")).args(["-c", line.unwrap_or_else(|| panic!("no replay line in {outcome}"))])
}
