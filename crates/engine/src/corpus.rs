//! A corpus: a plain folder of sequence files, each named after its content as libFuzzer names them.

use std::path::{Path, PathBuf};

use crate::files::files_at;
use crate::folder::{Shelf, instances, is_campaign, stored};
use crate::{Error, Result, read_file, write_file};

/// The queues of a campaign, or all the files in any other folder.
pub fn corpus_files(root: &Path) -> Result<Vec<PathBuf>> {
    if !is_campaign(root) {
        return files_at(root);
    }
    let queues = instances(root).into_iter().flat_map(|name| stored(root, &name, Shelf::Queue));
    Ok(queues.flatten().map(|file| root.join(file.name)).collect())
}

pub fn content_name(bytes: &[u8]) -> String {
    sha1_smol::Sha1::from(bytes).digest().to_string()
}

/// Makes the folder if need be.
pub fn add_to_corpus(corpus: &Path, files: &[PathBuf]) -> Result<()> {
    std::fs::create_dir_all(corpus).map_err(Error::file("make", corpus))?;
    for file in files {
        let bytes = read_file(file)?;
        write_file(&corpus.join(content_name(&bytes)), &bytes)?;
    }
    Ok(())
}
