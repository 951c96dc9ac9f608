//! Records a target and learns from it: the channel, the protocol and the seeds.

use ipcsnap_message::{Protocol, Seed, SequenceFile, Transfer};
use ipcsnap_snapshot::{Channel, Recording, record};

use crate::live::Script;
use crate::setup::{Launcher, Scene, Setup};
use crate::{Error, Result, translate};

pub struct Survey {
    pub recording: Recording,
    /// Those of the chosen channel.
    pub conversations: Vec<Vec<Transfer>>,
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
        let evidence = if spoke { &conversations } else { samples };
        let protocol = setup.protocol.protocol(evidence, transport).map_err(Error::BadProtocol)?;
        let mut scene =
            Scene { role: channel.role.clone(), after: 0, launch_seed: setup.target.seed, protocol, script: None };
        if !spoke && setup.protocol.learns_from_greeting() {
            scene.protocol =
                setup.protocol.protocol(&greeting(setup, &scene)?, transport).map_err(Error::BadProtocol)?;
        }
        let protocol = &mut scene.protocol;
        warn_of_misfits(protocol, &conversations);

        // The boundary lies before a message, so a sender that only shakes hands is held before its last.
        let first = conversations.first().map_or(&[][..], Vec::as_slice);
        let (handshake, count) = (protocol.handshake(first), protocol.count(first) as u32);
        let after = setup.after.unwrap_or(handshake.min(count.saturating_sub(1)));
        protocol.start_after(first, after);
        let skipped = |each| if after > 0 && after == handshake { protocol.handshake(each) } else { after };
        let seeds: Vec<_> = conversations.iter().flat_map(|each| protocol.seeds(each, skipped(each))).collect();
        if seeds.is_empty() && after > 0 {
            let count = conversations.iter().map(|each| protocol.count(each)).max().unwrap_or(0);
            return Err(Error::NothingAfter { after, count });
        }
        scene.after = after;
        scene.script = seeds.first().filter(|_| setup.live).map(|seed| Script::of(&seed.sequence).into());
        Ok(Self { recording, conversations, scene, seeds })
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

/// The protocol's handshake, played on a launch of its own, with the receiver's answers.
fn greeting(setup: &Setup, scene: &Scene) -> Result<Vec<Vec<Transfer>>> {
    let mut file = scene.file(scene.protocol.opening(0).unwrap_or_default().sequence, Vec::new());
    file.sequence.steps.truncate(scene.protocol.handshake(&file.conversations()[0]) as usize);
    file.replies = Launcher::new(setup, scene).play_natively(&file.sequence)?.replies;
    Ok(file.conversations())
}

fn warn_of_misfits(protocol: &Protocol, conversations: &[Vec<Transfer>]) {
    let misfits = conversations.iter().flat_map(|conversation| protocol.fit(conversation).misfits);
    let misfits: Vec<_> = misfits.filter(|misfit| !misfit.is_reply).collect();
    if let Some(first) = misfits.first() {
        tracing::warn!(
            "{} recorded message(s) do not fit the protocol {}, and are kept as bytes; the first is {first}",
            misfits.len(),
            protocol.name()
        );
    }
}
