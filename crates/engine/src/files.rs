//! Reading and writing files so that nothing is read without bound or left half-written.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ipcsnap_message::{MAX_FILE_BYTES, Protocol, SequenceFile};

use crate::{Error, Result};

/// Refuses a file larger than a sequence file may be, having read no more than that.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = || {
        if File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Ok(())
    };
    read().map_err(Error::file("read", path))?;
    Ok(bytes)
}

pub fn read_sequence(path: &Path) -> Result<SequenceFile> {
    parse_sequence(path, &read_file(path)?)
}

pub(crate) fn parse_sequence(path: &Path, bytes: &[u8]) -> Result<SequenceFile> {
    parse_sequence_like(path, bytes, None)
}

pub(crate) fn parse_sequence_like(path: &Path, bytes: &[u8], likely: Option<&Protocol>) -> Result<SequenceFile> {
    SequenceFile::load_like(bytes, ipcsnap_protocols::registry, likely)
        .map_err(|cause| Error::BadSequence { path: path.to_owned(), cause: cause.to_string() })
}

/// `path` itself, or the files in it that are not hidden, in the order of their names.
pub(crate) fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).map_err(Error::file("list", path))? {
        let entry = entry.map_err(Error::file("list", path))?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && is_file(&entry) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// The listing says so for all but links.
fn is_file(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_symlink() && entry.path().is_file())
}

/// Writes under a hidden name and renames, so that `path` is always whole.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        // A rename would put a file in the place of a device, a pipe or a link.
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return fs::write(path, bytes);
        }
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::file("write", path))
}
