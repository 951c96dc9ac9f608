//! Records a target and learns from it: the channel, the protocol and the seeds.

use std::time::Duration;

use ipcsnap_message::{Protocol, Seed, SequenceFile, Transfer};
use ipcsnap_snapshot::{Channel, Landmark, Recording, record, record_past};

use crate::live::Script;
use crate::setup::{Launcher, Scene, Setup};
use crate::{Error, Result, boundary, translate};

/// The boundary for a protocol whose messages mean nothing until the launch has settled.
const SETTLED: Landmark = Landmark::Silence(Duration::from_secs(1));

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
        let recording = match &setup.landmark {
            None => record(&setup.target, &setup.selection)?,
            Some(landmark) => {
                record_past(&setup.target, &setup.selection, landmark, &|channel| reaches(setup, channel, landmark))?
            }
        };
        let channel = &recording.channels[recording.chosen];
        let conversations = conversations_of(channel);
        let spoke = conversations.iter().flatten().any(|transfer| transfer.from_sender);
        let transport = translate::transport(channel);
        let evidence = if spoke { &conversations } else { samples };
        let protocol = setup.protocol.protocol_of(&channel.files, evidence, transport).map_err(Error::BadProtocol)?;
        let mut scene =
            Scene { role: channel.role.clone(), after: 0, launch_seed: setup.target.seed, protocol, script: None };
        if !spoke && setup.protocol.learns_from_greeting() {
            scene.protocol =
                setup.protocol.protocol(&greeting(setup, &scene)?, transport).map_err(Error::BadProtocol)?;
        }
        let is_unsettled = scene.protocol.is_portable() && setup.after.is_none();
        let mut seeds = match setup.landmark.clone().or(is_unsettled.then_some(SETTLED)) {
            Some(landmark) => {
                let seeds = seeds_at(&landmark, &mut scene.protocol, &conversations);
                scene.role = scene.role.at(landmark, setup.selection.sender.as_deref());
                seeds
            }
            None => seeds_after(setup.after, &mut scene, &conversations)?,
        };
        scene.protocol.narrow(&setup.scope, &mut seeds).map_err(Error::BadProtocol)?;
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

fn conversations_of(channel: &Channel) -> Vec<Vec<Transfer>> {
    channel.conversations.iter().map(|each| translate::conversation(each)).collect()
}

fn reaches(setup: &Setup, channel: &Channel, landmark: &Landmark) -> bool {
    let conversations = conversations_of(channel);
    let protocol = setup.protocol.protocol_of(&channel.files, &conversations, translate::transport(channel));
    protocol
        .is_ok_and(|protocol| conversations.iter().any(|each| boundary::position(&protocol, each, landmark).is_some()))
}

fn seeds_at(landmark: &Landmark, protocol: &mut Protocol, conversations: &[Vec<Transfer>]) -> Vec<Seed> {
    let reaching = conversations.iter().filter_map(|each| Some((each, boundary::position(protocol, each, landmark)?)));
    let reaching: Vec<_> = reaching.collect();
    let Some(&(first, after)) = reaching.first() else { return Vec::new() };
    protocol.learn(first, after).unwrap_or_else(|| {
        warn_of_misfits(protocol, conversations);
        protocol.start_after(first, after);
        let seeds: Vec<_> = reaching.iter().flat_map(|&(each, after)| protocol.seeds(each, after)).collect();
        // A sender that has fallen silent for good can only be imitated by what it said before.
        if seeds.is_empty() { protocol.seeds(first, protocol.handshake(first)) } else { seeds }
    })
}

/// Sets the scene's boundary.
fn seeds_after(after: Option<u32>, scene: &mut Scene, conversations: &[Vec<Transfer>]) -> Result<Vec<Seed>> {
    let protocol = &mut scene.protocol;
    // The boundary lies before a message, so a sender that only shakes hands is held before its last.
    let first = conversations.first().map_or(&[][..], Vec::as_slice);
    let (handshake, count) = (protocol.handshake(first), protocol.count(first) as u32);
    let after = after.unwrap_or(handshake.min(count.saturating_sub(1)));
    scene.after = after;
    let seeds = protocol.learn(first, after).filter(|_| after < count).unwrap_or_else(|| {
        warn_of_misfits(protocol, conversations);
        protocol.start_after(first, after);
        let skipped = |each| if after > 0 && after == handshake { protocol.handshake(each) } else { after };
        conversations.iter().flat_map(|each| protocol.seeds(each, skipped(each))).collect()
    });
    if seeds.is_empty() && after > 0 {
        let count = conversations.iter().map(|each| protocol.count(each)).max().unwrap_or(0);
        return Err(Error::NothingAfter { after, count });
    }
    Ok(seeds)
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
