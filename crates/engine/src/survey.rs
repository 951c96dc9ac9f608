//! Records a target and learns from it: the channel, the protocol and the seeds.

use ipcsnap_message::{Protocol, Seed, SequenceFile, Transfer};
use ipcsnap_snapshot::{Channel, Recording, record};

use crate::live::Script;
use crate::setup::{Scene, Setup};
use crate::{Error, Result, translate};

pub struct Survey {
    pub recording: Recording,
    pub scene: Scene,
    pub seeds: Vec<Seed>,
}

impl Survey {
    pub fn take(setup: &Setup) -> Result<Self> {
        Self::with_samples(setup, &[])
    }

    /// `samples` are the user's raw inputs. They stand in for the recording where no sender spoke.
    pub(crate) fn with_samples(setup: &Setup, samples: &[Vec<Transfer>]) -> Result<Self> {
        let recording = record(&setup.target, &setup.selection)?;
        let channel = &recording.channels[recording.chosen];
        let conversations: Vec<_> = channel.conversations.iter().map(|each| translate::conversation(each)).collect();
        let spoke = conversations.iter().flatten().any(|transfer| transfer.from_sender);
        let transport = translate::transport(channel);
        let protocol = if setup.infer {
            Protocol::infer(if spoke { &conversations } else { samples }, transport)
        } else {
            Protocol::bytes(transport)
        };
        let after = setup.after;
        let seeds: Vec<_> = conversations.iter().flat_map(|each| protocol.seeds(each, after)).collect();
        if seeds.is_empty() && after > 0 {
            let count = conversations.iter().map(|each| protocol.count(each)).max().unwrap_or(0);
            return Err(Error::NothingAfter { after, count });
        }
        let script = seeds.first().filter(|_| setup.live).map(|seed| Script::of(&seed.sequence).into());
        let scene = Scene { role: channel.role.clone(), after, launch_seed: setup.target.seed, protocol, script };
        Ok(Self { recording, scene, seeds })
    }

    pub fn channel(&self) -> &Channel {
        &self.recording.channels[self.recording.chosen]
    }

    /// The recording as one file: the first seed is the sequence that it replays.
    pub fn file(&self) -> SequenceFile {
        let mut seeds = self.seeds.iter().cloned();
        let Seed { sequence, replies } = seeds.next().unwrap_or_default();
        let handshake = u32::from(sequence.sends().count() > 1);
        SequenceFile { handshake, others: seeds.collect(), ..self.scene.file(sequence, replies) }
    }
}
