//! What to launch, and in which surroundings.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// `{tmp}` in any word, line, value or path stands for a folder that is private to each launch.
#[derive(Clone, Debug)]
pub struct Target {
    pub command: Vec<OsString>,
    /// A shell line, started once the command listens. It is the sender.
    pub client: Option<String>,
    /// For a daemon with no client: the socket to speak to. A path, `@abstract` or `127.0.0.1:PORT`.
    pub connect: Option<String>,
    /// Sockets that the command inherits, already listening, as from systemd. Written like `connect`.
    pub listen: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: Option<PathBuf>,
    /// A shell line that runs to its end before the command starts.
    pub setup: Option<String>,
    /// The user that `client` or `connect` speaks as.
    pub sender_uid: Option<u32>,
    /// False accepts a launch with no containment, on a machine that allows none.
    pub contain: bool,
    /// Seeds all the randomness that the kernel gives the target.
    pub seed: u64,
    /// How long the target may take to send its first message, and to reach the boundary from there.
    pub startup_timeout: Duration,
    /// The program that is run as the sandbox's init. It must call [`run_helper_if_asked`](crate::run_helper_if_asked).
    pub helper: PathBuf,
    /// Once set, a launch in progress ends with [`Error::Interrupted`](crate::Error::Interrupted).
    pub stop: Arc<AtomicBool>,
}

impl Default for Target {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            client: None,
            connect: None,
            listen: Vec::new(),
            env: Vec::new(),
            cwd: None,
            setup: None,
            sender_uid: None,
            contain: true,
            seed: 0,
            startup_timeout: Duration::from_secs(10),
            helper: "/proc/self/exe".into(),
            stop: Arc::default(),
        }
    }
}

impl Target {
    /// Whether ipcsnap starts the sender.
    pub(crate) fn has_client(&self) -> bool {
        self.client.is_some() || self.connect.is_some()
    }
}
