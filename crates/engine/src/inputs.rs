//! The user's own seeds: sequence files, their text, and raw bytes.

use std::path::PathBuf;

use ipcsnap_message::{Protocol, Seed, SequenceFile, Transfer};

use crate::files::{files_at, parse_sequence, read_file};
use crate::{Error, Result};

pub struct Input {
    name: String,
    content: Content,
}

enum Content {
    Sequences(Vec<Seed>),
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
                let SequenceFile { sequence, replies, others, .. } = parse_sequence(&path, &bytes)?;
                Content::Sequences([Seed { sequence, replies }].into_iter().chain(others).collect())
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

    pub fn into_seeds(self, protocol: &Protocol) -> impl Iterator<Item = NamedSeed> {
        let seeds = match self.content {
            Content::Sequences(seeds) => seeds,
            Content::Raw(conversation) => protocol.seeds(&conversation, 0),
        };
        seeds.into_iter().map(move |seed| NamedSeed { name: self.name.clone(), seed })
    }
}
