//! The user's own seeds: sequence files, their text, and raw bytes.

use std::path::PathBuf;

use ipcsnap_message::{Seed, SequenceFile, Transfer};

use crate::files::{files_at, parse_sequence, read_file};
use crate::{Error, Result, Scene};

pub struct Input {
    name: String,
    content: Content,
}

enum Content {
    Sequences(Box<SequenceFile>),
    /// All that a sender wrote, as one write.
    Raw(Vec<Transfer>),
}

pub struct NamedSeed {
    pub name: String,
    pub seed: Seed,
}

pub fn read_inputs(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for given in paths {
        let before = inputs.len();
        for path in files_at(given)? {
            let bytes = read_file(&path)?;
            let content = if SequenceFile::recognises(&bytes) {
                Content::Sequences(parse_sequence(&path, &bytes)?.into())
            } else if bytes.is_empty() {
                continue;
            } else {
                Content::Raw(vec![Transfer { from_sender: true, bytes, ..Transfer::default() }])
            };
            inputs.push(Input { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), content });
        }
        if inputs.len() == before {
            return Err(Error::NoInput(given.clone()));
        }
    }
    Ok(inputs)
}

impl Input {
    pub fn raw(&self) -> Option<Vec<Transfer>> {
        if let Content::Raw(conversation) = &self.content { Some(conversation.clone()) } else { None }
    }

    /// An input that opens with the handshake loses it where that lies before the boundary.
    pub fn into_seeds(self, scene: &Scene) -> impl Iterator<Item = NamedSeed> {
        let protocol = &scene.protocol;
        let past = |conversation: &[Transfer]| if scene.after > 0 { protocol.handshake(conversation) } else { 0 };
        let cut = |conversation: &Vec<Transfer>| protocol.seeds(conversation, past(conversation));
        let seeds = match self.content {
            Content::Raw(conversation) => cut(&conversation),
            Content::Sequences(file) if file.after == 0 && file.conversations().iter().all(|each| past(each) > 0) => {
                file.conversations().iter().flat_map(cut).collect()
            }
            Content::Sequences(file) => {
                let SequenceFile { sequence, replies, others, protocol: theirs, .. } = *file;
                let mut seeds: Vec<_> = [Seed { sequence, replies }].into_iter().chain(others).collect();
                seeds.iter_mut().filter(|_| theirs != *protocol).for_each(|seed| protocol.adopt(seed));
                seeds
            }
        };
        seeds.into_iter().map(move |seed| NamedSeed { name: self.name.clone(), seed })
    }
}
