//! The words that a campaign starts with: the user's, and those in the target's files.

use std::path::PathBuf;

use ipcsnap_message::{Dictionary, WordSource};

use crate::files::files_at;
use crate::{Error, Result, read_file};

/// Of each of the target's files so many pieces of this size are read, spread evenly.
const PIECES: usize = 64;
const PIECE_BYTES: usize = 4096;

/// As for AFL++, each path is a dictionary, or a folder with one word in each file.
pub fn read_dictionaries(paths: &[PathBuf]) -> Result<Dictionary> {
    let mut dictionary = Dictionary::default();
    for given in paths {
        for path in if given.is_dir() { files_at(given)? } else { vec![given.clone()] } {
            let content = read_file(&path)?;
            let is_word = given.is_dir() && path.extension().is_none_or(|extension| extension != "dict");
            let added = if is_word {
                dictionary.add_given(&content)
            } else {
                dictionary.read(&content).map_err(|error| error.to_string())
            };
            added.map_err(|cause| Error::BadDictionary { path, cause })?;
        }
    }
    Ok(dictionary)
}

pub fn learn_constants(dictionary: &mut Dictionary, sections: &[&[u8]]) {
    for section in sections {
        let pieces = section.chunks(PIECE_BYTES).step_by(section.len().div_ceil(PIECES * PIECE_BYTES).max(1));
        pieces.for_each(|piece| dictionary.add_words_in(WordSource::Binary, piece));
    }
}
