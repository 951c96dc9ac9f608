//! Runs the binary and checks how it ended.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

/// Far more than any test needs: it only keeps a stuck one from holding up the suite.
const PATIENCE: Duration = Duration::from_secs(240);

/// `ipcsnap(["fuzz", "--runs", "100", "-o"]).arg(out).target(broker).exits(0)`.
pub fn ipcsnap<S: AsRef<OsStr>>(args: impl IntoIterator<Item = S>) -> Run {
    Run(Command::new(env!("CARGO_BIN_EXE_ipcsnap"))).args(args)
}

pub struct Run(pub Command);

impl Run {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.0.arg(arg);
        self
    }

    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.0.args(args);
        self
    }

    /// Appends `-- PROGRAM`; later arguments are the program's.
    pub fn target(self, program: impl AsRef<OsStr>) -> Self {
        self.arg("--").arg(program)
    }

    pub fn finish(self) -> Outcome {
        let command = format!("{:?}", self.0);
        let output = assert_cmd::Command::from_std(self.0).timeout(PATIENCE).output().expect("the command starts");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { command, status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs to the end, and fails the test unless that is the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Outcome {
        let outcome = self.finish();
        assert_eq!(outcome.status, Some(status), "{outcome}");
        outcome
    }
}

pub struct Outcome {
    command: String,
    /// `None` when a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Standard output, which must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Fails the test unless either stream holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?} from {self}");
        self
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\nstatus: {status:?}\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}
