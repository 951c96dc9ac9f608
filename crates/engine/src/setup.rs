//! What the user says about a target, and the point in its life at which sequences are played.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ipcsnap_message::{Protocol, Sequence, SequenceFile};
use ipcsnap_snapshot::{Boundary, Limits, Options, Report, Reset, Role, Selection, Snapshot, Target, replay_native};

use crate::{Result, translate};

/// When a run is a hang, unless the user or slow seeds say otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Setup {
    pub target: Target,
    pub selection: Selection,
    pub after: u32,
    /// False reads each write as a message with no structure.
    pub infer: bool,
    pub tracker: Reset,
    pub breakpoints: bool,
    pub timeout: Option<Duration>,
    pub memory_mib: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            target: Target::default(),
            selection: Selection::default(),
            after: 0,
            infer: true,
            tracker: Reset::Auto,
            breakpoints: true,
            timeout: None,
            memory_mib: 2048,
        }
    }
}

impl Setup {
    pub(crate) fn limits(&self) -> Limits {
        Limits { timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT), memory_mib: self.memory_mib }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.target.stop.load(Ordering::Relaxed)
    }
}

/// The channel and the boundary on it: all that a sequence file needs to be played on another launch.
#[derive(Clone, Debug)]
pub struct Scene {
    pub role: Role,
    pub after: u32,
    pub launch_seed: u64,
    pub protocol: Protocol,
}

impl Scene {
    pub(crate) fn of_file(file: &SequenceFile) -> ipcsnap_snapshot::Result<Self> {
        let SequenceFile { after, launch_seed, .. } = *file;
        Ok(Self { role: file.channel.parse()?, after, launch_seed, protocol: file.protocol.clone() })
    }

    pub(crate) fn file(&self, sequence: Sequence, replies: Vec<Vec<u8>>) -> SequenceFile {
        SequenceFile {
            channel: self.role.to_string(),
            after: self.after,
            launch_seed: self.launch_seed,
            protocol: self.protocol.clone(),
            sequence,
            replies,
            handshake: 0,
            others: Vec::new(),
        }
    }

    pub(crate) fn is_at(&self, other: &Self) -> bool {
        (&self.role, self.after) == (&other.role, other.after)
    }
}

impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` after {} message(s)", self.role, self.after)
    }
}

/// Brings a target to a scene, any number of times.
#[derive(Clone)]
pub struct Launcher {
    target: Target,
    boundary: Boundary,
    pub options: Options,
}

impl Launcher {
    pub fn new(setup: &Setup, scene: &Scene) -> Self {
        let (protocol, after) = (scene.protocol.clone(), scene.after);
        let cut = Arc::new(move |so_far: &[_]| protocol.boundary(&translate::conversation(so_far), after));
        Self {
            target: Target { seed: scene.launch_seed, ..setup.target.clone() },
            boundary: Boundary { role: scene.role.clone(), cut },
            options: Options { reset: setup.tracker, breakpoints: setup.breakpoints, limits: setup.limits() },
        }
    }

    /// The same, but a request to stop lets its launches finish.
    pub fn uninterruptible(&self) -> Self {
        Self { target: Target { stop: Arc::default(), ..self.target.clone() }, ..self.clone() }
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::take(&self.target, &self.boundary, &self.options)?)
    }

    /// Plays `sequence` from a snapshot that has seen no other run.
    pub fn play_fresh(&self, sequence: &Sequence) -> Result<Report> {
        let options = Options { breakpoints: false, ..self.options.clone() };
        Ok(Snapshot::take(&self.target, &self.boundary, &options)?.run(&translate::program_of(sequence))?)
    }

    pub fn play_natively(&self, sequence: &Sequence) -> Result<Report> {
        Ok(replay_native(&self.target, &self.boundary, &translate::program_of(sequence), &self.options.limits)?)
    }
}
