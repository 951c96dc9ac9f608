//! What the user says about a target, and the point in its life at which sequences are played.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ipcsnap_message::{Protocol, Scope, Seed, Sequence, SequenceFile};
use ipcsnap_protocols::Wanted;
use ipcsnap_snapshot::{
    Boundary, Coverage, Landmark, Limits, Options, Report, Reset, Role, Selection, Snapshot, Target, Vigil,
    debug_native, replay_native,
};

use crate::files::parse_sequence_like;
use crate::live::{self, Script};
use crate::oracle::{Choice, Oracles};
use crate::{Error, Fault, Result, boundary, read_file, translate};

/// When a run is a hang, unless the user or slow seeds say otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Setup {
    pub target: Target,
    pub selection: Selection,
    /// `None` is the protocol's handshake.
    pub after: Option<u32>,
    /// In the place of `after`.
    pub landmark: Option<Landmark>,
    pub protocol: Wanted,
    pub scope: Scope,
    pub tracker: Reset,
    pub coverage: Coverage,
    /// The sender runs too.
    pub live: bool,
    pub timeout: Option<Duration>,
    pub memory_mib: u64,
    pub oracles: Choice,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            target: Target::default(),
            selection: Selection::default(),
            after: None,
            landmark: None,
            protocol: Wanted::Automatic,
            scope: Scope::default(),
            tracker: Reset::Auto,
            coverage: Coverage::Auto,
            live: false,
            timeout: None,
            memory_mib: 2048,
            oracles: Choice::default(),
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
    /// What a live sender is expected to write from there.
    pub script: Option<Arc<Script>>,
}

impl Scene {
    pub(crate) fn of_file(file: &SequenceFile) -> ipcsnap_snapshot::Result<Self> {
        let SequenceFile { after, launch_seed, .. } = *file;
        Ok(Self { role: file.channel.parse()?, after, launch_seed, protocol: file.protocol.clone(), script: None })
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
            oracle: String::new(),
        }
    }

    /// The sequence in a file that was made at this scene, if perhaps under another protocol.
    pub(crate) fn read(&self, path: &Path) -> Result<Sequence> {
        let file = parse_sequence_like(path, &read_file(path)?, Some(&self.protocol))?;
        let unfit = |cause| Error::BadSequence { path: path.to_owned(), cause };
        let theirs = Self::of_file(&file).map_err(|cause| unfit(cause.to_string()))?;
        if !theirs.is_at(self) {
            return Err(unfit(format!("it was made for {theirs}, not {self}")));
        }
        let mut seed = Seed { sequence: file.sequence, replies: file.replies };
        if file.protocol != self.protocol {
            self.protocol.adopt(&mut seed);
        }
        Ok(seed.sequence)
    }

    pub(crate) fn is_at(&self, other: &Self) -> bool {
        (&self.role, self.after) == (&other.role, other.after)
    }
}

impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}`", self.role)?;
        if self.role.landmark().is_some() { Ok(()) } else { write!(f, " after {} message(s)", self.after) }
    }
}

/// Brings a target to a scene, any number of times.
#[derive(Clone)]
pub struct Launcher {
    target: Target,
    boundary: Boundary,
    script: Option<Arc<Script>>,
    pub options: Options,
    pub(crate) oracles: Arc<Oracles>,
}

impl Launcher {
    pub fn new(setup: &Setup, scene: &Scene) -> Self {
        Self {
            target: Target { seed: scene.launch_seed, ..setup.target.clone() },
            boundary: boundary::of(scene),
            script: scene.script.clone(),
            oracles: Oracles::new(&setup.oracles, scene).into(),
            options: Options {
                reset: setup.tracker,
                coverage: setup.coverage,
                live: setup.live,
                limits: setup.limits(),
            },
        }
    }

    /// The same, but a request to stop lets its launches finish.
    pub fn uninterruptible(&self) -> Self {
        Self { target: Target { stop: Arc::default(), ..self.target.clone() }, ..self.clone() }
    }

    /// Replaces what `out` holds, so that one buffer serves every run.
    pub(crate) fn write_program(&self, sequence: &Sequence, out: &mut Vec<u8>) {
        match &self.script {
            Some(script) => script.write_program(sequence, out),
            None => translate::write_program(sequence, out),
        }
    }

    pub fn program_of(&self, sequence: &Sequence) -> Vec<u8> {
        let mut program = Vec::new();
        self.write_program(sequence, &mut program);
        program
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.target.stop.load(Ordering::Relaxed)
    }

    pub(crate) fn without_coverage(&self) -> Self {
        Self { options: Options { coverage: Coverage::None, ..self.options.clone() }, ..self.clone() }
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = Snapshot::take(&self.target, &self.boundary, &self.options)?;
        self.brief(&mut snapshot).and(Ok(snapshot))
    }

    /// Tells the agent what the oracles want to know.
    pub(crate) fn brief(&self, snapshot: &mut Snapshot) -> Result<()> {
        let vigil = self.oracles.vigil(|| snapshot.areas())?;
        Ok(snapshot.keep_vigil(&vigil)?)
    }

    /// Plays `sequence` from a snapshot that has seen no other run.
    pub fn play_fresh(&self, sequence: &Sequence) -> Result<Report> {
        Ok(self.without_coverage().snapshot()?.run(&self.program_of(sequence))?)
    }

    pub fn play_natively(&self, sequence: &Sequence) -> Result<Report> {
        self.natively(sequence, &self.oracles.vigil(Vec::new)?)
    }

    pub(crate) fn weigh_natively(&self, sequence: &Sequence) -> Result<Report> {
        self.natively(sequence, &Vigil { held: true, ..self.oracles.vigil(Vec::new)? })
    }

    fn natively(&self, sequence: &Sequence, vigil: &Vigil) -> Result<Report> {
        Ok(replay_native(&self.target, &self.boundary, &self.native_program(sequence)?, &self.options.limits, vigil)?)
    }

    /// Plays natively as far as `fault`, and runs gdb on the receiver there.
    pub(crate) fn debug(&self, sequence: &Sequence, fault: &Fault) -> Result<()> {
        let (program, vigil) = (self.native_program(sequence)?, self.oracles.vigil(Vec::new)?);
        // In gdb, Ctrl-C is not meant for us.
        let target = self.uninterruptible().target;
        Ok(debug_native(&target, &self.boundary, &program, &self.options.limits, &vigil, fault.frames.clone())?)
    }

    /// A live sender does not run natively: the receiver is sent what it got from one under the agent.
    fn native_program(&self, sequence: &Sequence) -> Result<Vec<u8>> {
        let as_sent =
            self.options.live.then(|| self.play_fresh(sequence).map(|report| live::as_sent(sequence, report.sent)));
        let mut program = Vec::new();
        translate::write_program(as_sent.transpose()?.as_ref().unwrap_or(sequence), &mut program);
        Ok(program)
    }
}
