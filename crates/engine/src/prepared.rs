//! A sequence file that is ready to be played by itself, and judged as its campaign judged it.

use std::path::Path;

use ipcsnap_message::{Sequence, SequenceFile};
use ipcsnap_snapshot::{Report, record};

use crate::oracle::{Inquiry, Oracle};
use crate::stage::Stage;
use crate::{Error, Fault, Kind, Launcher, Result, Scene, Setup, Target, read_sequence, translate};

pub struct Prepared {
    pub file: SequenceFile,
    pub scene: Scene,
    pub launcher: Launcher,
    setup: Setup,
}

pub struct Played {
    pub report: Report,
    pub fault: Option<Fault>,
}

impl Prepared {
    /// The oracle that the file names is on, whatever `setup` says.
    pub fn new(setup: &Setup, path: &Path) -> Result<Self> {
        let (file, mut setup) = (read_sequence(path)?, setup.clone());
        setup.oracles.include(&file.oracle).map_err(|cause| Error::BadSequence { path: path.into(), cause })?;
        let scene = Scene::to_play(&setup, path, &file)?;
        let mut launcher = Launcher::new(&setup, &scene);
        launcher.oracles = launcher.oracles.presuming().into();
        Ok(Self { launcher, file, scene, setup })
    }

    pub fn play(&mut self, natively: bool) -> Result<Played> {
        let launcher = self.launcher.clone();
        let (mut stage, sequence) = (Stage::new(&launcher, natively)?, &self.file.sequence);
        let (report, mut faults) =
            stage.examine(sequence, Inquiry::ALL)?.expect("only a campaign's target may be lost");
        // It takes further launches to learn what is usual, so that waits until it matters.
        if faults.iter().any(|fault| matches!(fault.kind, Kind::Oracle(Oracle::PathEscape | Oracle::CommandInjection)))
        {
            self.launcher.oracles = launcher.oracles.taught(&mut stage, &self.recorded()?)?.into();
            faults = self.launcher.oracles.judge(&mut stage, sequence, &report, Inquiry::ALL)?;
        }
        let fault = faults.into_iter().min_by_key(|fault| fault.oracle() != self.file.oracle);
        Ok(Played { report, fault })
    }

    /// What the sender says on the file's channel, from its boundary on.
    fn recorded(&self) -> Result<Vec<Sequence>> {
        let Scene { role, after, launch_seed, protocol, .. } = &self.scene;
        let recording = record(&Target { seed: *launch_seed, ..self.setup.target.clone() }, &self.setup.selection)?;
        let conversations = recording
            .channels
            .iter()
            .filter(|channel| channel.role == *role)
            .flat_map(|channel| &channel.conversations);
        let seeds =
            conversations.flat_map(|conversation| protocol.seeds(&translate::conversation(conversation), *after));
        Ok(seeds.map(|seed| seed.sequence).collect())
    }
}
