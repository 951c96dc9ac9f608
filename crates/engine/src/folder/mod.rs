//! The campaign folder, laid out as AFL++'s.

mod afl;
mod summary;

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use ipcsnap_message::SequenceFile;
pub use summary::{Progress, Summary};

use crate::files::{files_at, read_file, write_file};
use crate::{Error, Result};

pub const SUMMARY: &str = "summary.json";
const INSTANCE: &str = "default";
/// AFL++'s tools know an instance by this file, and we know ours by its first line.
const SETUP: &str = "default/fuzzer_setup";
const SETUP_HEADING: &str = "# ipcsnap campaign\n";
const PLOT: &str = "default/plot_data";

#[derive(Clone, Copy)]
pub enum Shelf {
    Queue,
    Crashes,
    Hangs,
}

impl Shelf {
    const ALL: [Self; 3] = [Self::Queue, Self::Crashes, Self::Hangs];

    fn path(self) -> &'static str {
        ["default/queue", "default/crashes", "default/hangs"][self as usize]
    }
}

/// A file on a shelf.
pub struct Stored {
    pub id: usize,
    /// Within the campaign folder.
    pub name: String,
}

pub struct Folder {
    root: PathBuf,
    next_ids: [usize; 3],
    _lock: File,
}

impl Folder {
    /// Says early, and without making anything, whether [`Folder::open`] would refuse.
    pub fn check(root: &Path) -> Result<()> {
        if is_campaign(root) {
            return lock(root).map(drop);
        }
        // A campaign that was killed as it began has left an empty instance.
        let is_leftover = |path: &Path| path.ends_with(INSTANCE) && path.read_dir().is_ok_and(|all| all.count() == 0);
        match root.read_dir() {
            Ok(mut entries) => match entries.all(|entry| entry.is_ok_and(|entry| is_leftover(&entry.path()))) {
                true => Ok(()),
                false => Err(Error::Occupied(root.to_owned())),
            },
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(Error::file("keep a campaign in", root)(cause)),
        }
    }

    /// Makes the folder or takes it up again, and holds it against other campaigns.
    pub fn open(root: &Path, command_line: &str) -> Result<Self> {
        Self::check(root)?;
        let make = |path: &str| fs::create_dir_all(root.join(path)).map_err(Error::file("make a campaign in", root));
        make(INSTANCE)?;
        let mut folder = Self { root: root.to_owned(), next_ids: [0; 3], _lock: lock(root)? };
        write_file(&root.join(SETUP), format!("{SETUP_HEADING}# command line:\n{command_line}\n").as_bytes())?;
        for shelf in Shelf::ALL {
            make(shelf.path())?;
            folder.next_ids[shelf as usize] = stored(root, shelf)?.last().map_or(0, |last| last.id + 1);
        }
        Ok(folder)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The summary that an earlier campaign left. The files on the shelves make up for a damaged one.
    pub fn earlier_summary(&self) -> Summary {
        let path = self.root.join(SUMMARY);
        let Ok(bytes) = read_file(&path) else { return Summary::default() };
        serde_json::from_slice(&bytes).unwrap_or_else(|error| {
            tracing::warn!("{path:?} is damaged ({error}), so its counts start again");
            Summary::default()
        })
    }

    /// `label` is the rest of the file's name, such as `sig:11,src:000002`.
    pub fn store(&mut self, shelf: Shelf, label: &str, file: &SequenceFile) -> Result<Stored> {
        let id = self.next_ids[shelf as usize];
        let name = format!("{}/id:{id:06},{label}", shelf.path());
        self.replace(&name, file)?;
        self.next_ids[shelf as usize] += 1;
        Ok(Stored { id, name })
    }

    pub fn replace(&self, name: &str, file: &SequenceFile) -> Result<()> {
        write_file(&self.root.join(name), &file.to_bytes())
    }

    /// Moves a file that proved to be no finding to `unreproduced/`. If it was the last, its number is free again.
    pub fn set_aside(&mut self, shelf: Shelf, file: &Stored, new_name: &str) -> Result<PathBuf> {
        let aside = self.root.join(INSTANCE).join("unreproduced");
        let moved = aside.join(new_name);
        (fs::create_dir_all(&aside).and_then(|()| fs::rename(self.root.join(&file.name), &moved)))
            .map_err(Error::file("write", &moved))?;
        if self.next_ids[shelf as usize] == file.id + 1 {
            self.next_ids[shelf as usize] = file.id;
        }
        Ok(moved)
    }

    pub fn publish(&self, summary: &Summary, with_plot_point: bool) -> Result<()> {
        let json = serde_json::to_string_pretty(summary).expect("a summary has only strings for keys");
        write_file(&self.root.join(SUMMARY), (json + "\n").as_bytes())?;
        // `afl-whatsup` divides by both.
        if summary.queue == 0 || summary.executions == 0 {
            return Ok(());
        }
        write_file(&self.root.join("default/fuzzer_stats"), afl::stats(summary).as_bytes())?;
        let path = self.root.join(PLOT);
        let append = || {
            let mut plot = File::options().append(true).create(true).open(&path)?;
            let heading = if plot.metadata()?.len() == 0 { afl::PLOT_HEADING } else { "" };
            plot.write_all(format!("{heading}{}", afl::plot_point(summary)).as_bytes())
        };
        if with_plot_point { append().map_err(Error::file("write", &path)) } else { Ok(()) }
    }
}

fn is_campaign(root: &Path) -> bool {
    read_file(&root.join(SETUP)).is_ok_and(|setup| setup.starts_with(SETUP_HEADING.as_bytes()))
}

/// The kernel lets go of it however the process ends.
fn lock(root: &Path) -> Result<File> {
    let instance = File::open(root.join(INSTANCE)).map_err(Error::file("open", root))?;
    match instance.try_lock() {
        Ok(()) => Ok(instance),
        Err(TryLockError::WouldBlock) => Err(Error::Locked(root.to_owned())),
        Err(TryLockError::Error(cause)) => Err(Error::file("lock", root)(cause)),
    }
}

/// In the order of their ids.
pub fn stored(root: &Path, shelf: Shelf) -> Result<Vec<Stored>> {
    let describe = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        let id: u32 = name.strip_prefix("id:")?.split(',').next()?.parse().ok()?;
        Some(Stored { id: id as usize, name: format!("{}/{name}", shelf.path()) })
    };
    let mut files: Vec<_> = files_at(&root.join(shelf.path()))?.into_iter().filter_map(describe).collect();
    files.sort_by_key(|file| file.id);
    Ok(files)
}

/// The files of a campaign's findings, or all the files in any other folder.
pub fn finding_files(root: &Path) -> Result<Vec<PathBuf>> {
    if !is_campaign(root) {
        let files = files_at(root)?;
        return if files.is_empty() { Err(Error::NotACampaign(root.to_owned())) } else { Ok(files) };
    }
    let files = stored(root, Shelf::Crashes)?.into_iter().chain(stored(root, Shelf::Hangs)?);
    Ok(files.map(|file| root.join(file.name)).collect())
}

/// Text that is safe in a file's name, and in a value of `fuzzer_stats`, which `afl-whatsup` runs as shell.
pub fn plain(text: &str) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() || "._-".contains(letter) { letter } else { '_' };
    text.chars().take(64).map(safe).collect()
}
