//! What the end-to-end tests share.

pub mod bus;
mod campaign;
mod compile;
pub mod guest;
pub mod in_process;
mod run;

use std::path::{Path, PathBuf};

pub use campaign::{Background, Campaign, pasted_replay, wait_until};
pub use compile::{Build, compile};
pub use run::{Outcome, Run, ipcsnap};

/// A file or folder of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A folder that is removed when dropped. Its path is short enough to hold sockets.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("ipcsnap-test-").tempdir().expect("a temporary folder")
}

/// Whether `program` is installed: `if !require("clang") { return; }`.
#[must_use]
pub fn require(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if !found {
        skip(&format!("`{program}` is not installed"));
    }
    found
}

/// Says why a test is about to return early. Under `CI=true` that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}, and CI may not skip a test");
    eprintln!("skipped: {reason}");
}

/// The `summary.json` of a campaign folder.
pub fn summary(campaign: impl AsRef<Path>) -> serde_json::Value {
    let text = std::fs::read(campaign.as_ref().join("summary.json")).expect("the campaign has a summary");
    serde_json::from_slice(&text).expect("the summary is JSON")
}
