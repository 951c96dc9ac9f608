use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and the next step. Text from the target is already escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The target could not be started, or did not do what a launch needs.
    #[error("{0}")]
    Launch(String),
    /// The target ran, but the conversation never came to the boundary.
    #[error("{0}")]
    NoBoundary(String),
    #[error("{0:?} does not name a channel; `ipcsnap record` lists them, as in `command.1 stream 1 to command`")]
    BadRole(String),
    /// The target is gone or damaged: take a new snapshot.
    #[error("the target was lost: {0}")]
    Lost(String),
    #[error("interrupted")]
    Interrupted,
    #[error("could not {action}: {cause}; `ipcsnap doctor` shows what this machine allows")]
    System { action: &'static str, cause: io::Error },
}

/// Says what was being done when a system call failed.
pub(crate) trait Doing<T> {
    /// `action` completes "could not ...".
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::System { action, cause: cause.into() })
    }
}
