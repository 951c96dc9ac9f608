use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and the next step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path:?} is no dictionary in AFL's format: {cause}")]
    BadDictionary { path: PathBuf, cause: String },
    #[error(transparent)]
    Target(#[from] ipcsnap_snapshot::Error),
    #[error("could not {action} {path:?}: {cause}")]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path:?} cannot be used as a sequence: {cause}")]
    BadSequence { path: PathBuf, cause: String },
    #[error("{path:?} cannot be used for `--known`: {cause}; give a campaign folder, findings, or one id to a line")]
    BadKnown { path: PathBuf, cause: String },
    #[error("the protocol {given:?} is neither a file nor one of: {names}, inferred, bytes")]
    UnknownProtocol { given: PathBuf, names: String },
    #[error("the patterns of `--forbid` cannot be used together: {0}; give fewer or simpler ones")]
    BadRules(String),
    #[error("{path:?} shows no finding on this target, which {how}; give the options that it was found with")]
    NoFault { path: PathBuf, how: String },
    #[error("the finding in {0:?} did not happen again from a fresh snapshot; try a longer `--timeout`")]
    Unsteady(PathBuf),
    #[error("{0}")]
    BadProtocol(String),
    #[error("{0:?} holds no input; give `-i` a file, or a folder with files in it")]
    NoInput(PathBuf),
    #[error("the sender wrote {count} message(s), so `--after {after}` leaves none to fuzz; give a smaller number")]
    NothingAfter { after: u32, count: usize },
    #[error(
        "nothing was recorded to start from; give a message with `-i`, a `--protocol`, or a sender with `--client`"
    )]
    NoSeeds,
    #[error("{0:?} is not empty and is not an ipcsnap campaign, so it is left alone; give `-o` a new folder")]
    Occupied(PathBuf),
    #[error("{0:?} is not an ipcsnap campaign; give the folder that `fuzz -o` made")]
    NotACampaign(PathBuf),
    #[error(
        "{0:?} is not an ipcsnap campaign and holds no file; give the folder that `fuzz -o` made, or sequence files"
    )]
    NoSequence(PathBuf),
    #[error("another campaign is running in {0:?}; stop it, or join it under another `--name`")]
    Locked(PathBuf),
    #[error("with `--coverage none` there is nothing to tell sequences apart by; leave it out")]
    NoCoverage,
    #[error("could not start a thread for job {job}: {cause}; give `--jobs` a smaller number")]
    NoThread { job: usize, cause: io::Error },
    #[error("the campaign in {folder:?} fuzzes {theirs}, not {ours}; use the same options, or give `-o` a new folder")]
    OtherCampaign { folder: PathBuf, theirs: String, ours: String },
    #[error(
        "the target was lost {times} times in quick succession, last because {cause}; \
         try `--tracker copy`, or a later snapshot with `--after`"
    )]
    KeepsGettingLost { times: u32, cause: String },
    #[error(
        "the recorded conversation does not run cleanly from the snapshot ({0}); `ipcsnap fuzz` reports it in full"
    )]
    FaultyRecording(String),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }

    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Target(ipcsnap_snapshot::Error::Interrupted))
    }
}
