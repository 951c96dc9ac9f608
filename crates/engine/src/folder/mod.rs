//! The campaign folder, laid out as AFL++'s: each job has an instance in it, a folder under the job's name.

mod afl;
mod history;
mod overview;
mod reach;
mod summary;

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

pub use history::{Moment, history};
use ipcsnap_message::SequenceFile;
pub use overview::{Overview, overall_summary};
pub use reach::{Reach, ReachedFile};
pub use summary::{Job, MessageType, Progress, Summary};

use crate::files::{files_at, read_file, write_file};
use crate::{Error, Finding, Result};

/// The campaign's, and each instance's own.
pub const SUMMARY: &str = "summary.json";
pub const DEFAULT_NAME: &str = "default";
/// AFL++'s tools know an instance by this file, and we know ours by its first line.
const SETUP: &str = "fuzzer_setup";
const SETUP_HEADING: &str = "# ipcsnap campaign\n";
const PLOT: &str = "plot_data";
const REACH: &str = "coverage.json";
const REPORTS: &str = "reports";
const CLAIMS: &str = ".claims";

#[derive(Clone, Copy)]
pub enum Shelf {
    Queue,
    Crashes,
    Hangs,
}

impl Shelf {
    const ALL: [Self; 3] = [Self::Queue, Self::Crashes, Self::Hangs];

    fn path(self, instance: &str) -> String {
        format!("{instance}/{}", ["queue", "crashes", "hangs"][self as usize])
    }
}

/// A file on a shelf.
pub struct Stored {
    pub id: usize,
    /// Within the campaign folder.
    pub name: String,
}

impl Stored {
    /// The job that it was taken from.
    pub fn source(&self) -> Option<&str> {
        self.name.split(',').find_map(|part| part.strip_prefix("sync:"))
    }
}

/// One job's view of the campaign folder.
pub struct Folder {
    root: PathBuf,
    name: String,
    next_ids: [usize; 3],
    _lock: Lock,
}

/// The kernel lets go of it however the process ends.
pub struct Lock(File);

impl Lock {
    /// `None` if another holds it.
    fn take(path: &Path, file: std::io::Result<File>) -> Result<Option<Self>> {
        let file = file.map_err(Error::file("open", path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::file("lock", path)(cause)),
        }
    }

    fn of_instance(path: PathBuf) -> Result<Self> {
        Self::take(&path, File::open(&path))?.ok_or(Error::Locked(path))
    }
}

impl Drop for Lock {
    /// Closing is not enough while a launch that another job has just forked holds a copy.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Folder {
    /// Says early, and without making anything, whether [`Folder::open`] would refuse.
    pub fn check(root: &Path, name: &str) -> Result<()> {
        match root.read_dir().map(holds_only_unborn_instances) {
            Ok(is_free) if !is_free && !is_campaign(root) => Err(Error::Occupied(root.to_owned())),
            Ok(_) if is_instance(root, name) => Lock::of_instance(root.join(name)).map(drop),
            Ok(_) if root.join(name).exists() && !is_unborn_instance(&root.join(name)) && !is_instance(root, name) => {
                Err(Error::Occupied(root.join(name)))
            }
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::file("keep a campaign in", root)(cause))
            }
            _ => Ok(()),
        }
    }

    /// Makes the instance or takes it up again, and holds it against other jobs.
    pub fn open(root: &Path, name: &str, command_line: &str) -> Result<Self> {
        Self::check(root, name)?;
        let make = |path: &str| fs::create_dir_all(root.join(path)).map_err(Error::file("make a campaign in", root));
        make(name)?;
        let lock = Lock::of_instance(root.join(name))?;
        let mut folder = Self { root: root.to_owned(), name: name.to_owned(), next_ids: [0; 3], _lock: lock };
        write_file(&folder.own(SETUP), format!("{SETUP_HEADING}# command line:\n{command_line}\n").as_bytes())?;
        make(CLAIMS)?;
        for shelf in Shelf::ALL {
            make(&shelf.path(name))?;
            folder.next_ids[shelf as usize] = folder.stored(shelf)?.last().map_or(0, |last| last.id + 1);
        }
        Ok(folder)
    }

    fn own(&self, file: &str) -> PathBuf {
        self.root.join(&self.name).join(file)
    }

    pub fn stored(&self, shelf: Shelf) -> Result<Vec<Stored>> {
        stored(&self.root, &self.name, shelf)
    }

    /// The right to look into the fault with this id; `None` while another job has it.
    pub fn claim(&self, id: &str) -> Result<Option<Lock>> {
        let path = self.root.join(CLAIMS).join(plain(id));
        Lock::take(&path, File::options().append(true).create(true).open(&path))
    }

    /// A summary may come from another machine, so a finding counts only if its file is on a shelf here.
    pub fn findings_of_peers(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for peer in instances(&self.root).iter().filter(|&peer| *peer != self.name) {
            let Some(Ok(summary)) = summary_of(&self.root, peer) else { continue };
            let files = if summary.findings.is_empty() { Vec::new() } else { faults(&self.root, peer) };
            findings.extend(summary.findings.into_iter().filter(|it| files.iter().any(|file| file.name == it.file)));
        }
        findings
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The summary that an earlier campaign left. The files on the shelves make up for a damaged one.
    pub fn earlier_summary(&self) -> Summary {
        let summary = summary_of(&self.root, &self.name).unwrap_or_else(|| Ok(Summary::default()));
        summary.unwrap_or_else(|error| {
            tracing::warn!("{:?} is damaged ({error}), so its counts start again", self.own(SUMMARY));
            Summary::default()
        })
    }

    /// `label` is the rest of the file's name, such as `sig:11,src:000002`.
    pub fn store(&mut self, shelf: Shelf, label: &str, file: &SequenceFile) -> Result<Stored> {
        let id = self.next_ids[shelf as usize];
        let name = format!("{}/id:{id:06},{label}", shelf.path(&self.name));
        self.replace(&name, file)?;
        self.next_ids[shelf as usize] += 1;
        Ok(Stored { id, name })
    }

    pub fn replace(&self, name: &str, file: &SequenceFile) -> Result<()> {
        write_file(&self.root.join(name), &file.to_bytes())
    }

    /// Moves a file that proved to be no finding to `unreproduced/`.
    pub fn set_aside(&mut self, shelf: Shelf, file: &Stored, new_name: &str) -> Result<PathBuf> {
        let aside = self.own("unreproduced");
        let moved = aside.join(new_name);
        (fs::create_dir_all(&aside).and_then(|()| fs::rename(self.root.join(&file.name), &moved)))
            .map_err(Error::file("write", &moved))?;
        self.free_number(shelf, file);
        Ok(moved)
    }

    /// Removes a file that proved to show a bug which has one already.
    pub fn discard(&mut self, shelf: Shelf, file: &Stored) -> Result<()> {
        let path = self.root.join(&file.name);
        fs::remove_file(&path).map_err(Error::file("remove", &path))?;
        self.free_number(shelf, file);
        Ok(())
    }

    fn free_number(&mut self, shelf: Shelf, file: &Stored) {
        if self.next_ids[shelf as usize] == file.id + 1 {
            self.next_ids[shelf as usize] = file.id;
        }
    }

    /// The name, within the campaign folder, of a file for people to read about a finding.
    pub fn report_name(&self, id: &str, ending: &str) -> String {
        format!("{}/{REPORTS}/{}{ending}", self.name, plain(id))
    }

    pub fn write_report(&self, name: &str, text: &str) -> Result<()> {
        fs::create_dir_all(self.own(REPORTS)).map_err(Error::file("write", &self.own(REPORTS)))?;
        write_file(&self.root.join(name), text.as_bytes())
    }

    pub fn publish_reach(&self, reach: &Reach) -> Result<()> {
        write_file(&self.own(REACH), &serde_json::to_vec(reach).expect("it has only strings for keys"))
    }

    pub fn publish(&self, summary: &Summary, with_plot_point: bool) -> Result<()> {
        write_summary(&self.own(SUMMARY), summary)?;
        // `afl-whatsup` divides by both.
        if summary.queue > 0 && summary.executions > 0 {
            write_file(&self.own("fuzzer_stats"), afl::stats(summary).as_bytes())?;
        }
        let path = self.own(PLOT);
        let append = || {
            let mut plot = File::options().append(true).create(true).open(&path)?;
            let heading = if plot.metadata()?.len() == 0 { afl::PLOT_HEADING } else { "" };
            plot.write_all(format!("{heading}{}", afl::plot_point(summary)).as_bytes())
        };
        if with_plot_point { append().map_err(Error::file("write", &path)) } else { Ok(()) }
    }
}

fn write_summary(path: &Path, summary: &Summary) -> Result<()> {
    let json = serde_json::to_string_pretty(summary).expect("a summary has only strings for keys");
    write_file(path, (json + "\n").as_bytes())
}

fn summary_of(root: &Path, instance: &str) -> Option<serde_json::Result<Summary>> {
    Some(serde_json::from_slice(&read_file(&root.join(instance).join(SUMMARY)).ok()?))
}

/// What each job has reached, the latest first.
pub fn reaches(root: &Path) -> Vec<Reach> {
    let mut paths = Vec::from_iter(instances(root).into_iter().map(|name| root.join(name).join(REACH)));
    paths.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok()));
    let read = |path: &PathBuf| {
        let reach = serde_json::from_slice(&read_file(path).ok()?);
        reach.inspect_err(|error| tracing::warn!("{path:?} is damaged ({error}), so it is passed over")).ok()
    };
    paths.iter().filter_map(read).collect()
}

pub fn is_campaign(root: &Path) -> bool {
    !instances(root).is_empty()
}

fn is_instance(root: &Path, name: &str) -> bool {
    read_file(&root.join(name).join(SETUP)).is_ok_and(|setup| setup.starts_with(SETUP_HEADING.as_bytes()))
}

/// A job is making it at this moment, or was killed as it did.
fn is_unborn_instance(path: &Path) -> bool {
    let is_temporary = |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".tmp");
    path.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_temporary)))
}

fn holds_only_unborn_instances(mut entries: fs::ReadDir) -> bool {
    entries.all(|entry| entry.is_ok_and(|entry| is_unborn_instance(&entry.path())))
}

/// The names of the jobs that have run in the folder, in order.
pub fn instances(root: &Path) -> Vec<String> {
    let folders = root.read_dir().into_iter().flatten().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names = Vec::from_iter(names.filter(|name| *name == plain(name) && is_instance(root, name)));
    names.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    names
}

/// In the order of their ids.
pub fn stored(root: &Path, instance: &str, shelf: Shelf) -> Result<Vec<Stored>> {
    let shelf = shelf.path(instance);
    let describe = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        let id: u32 = name.strip_prefix("id:")?.split(',').next()?.parse().ok()?;
        Some(Stored { id: id as usize, name: format!("{shelf}/{name}") })
    };
    let mut files: Vec<_> = files_at(&root.join(&shelf))?.into_iter().filter_map(describe).collect();
    files.sort_by_key(|file| file.id);
    Ok(files)
}

/// The files of a campaign's findings, or all the files in any other folder.
pub fn finding_files(root: &Path) -> Result<Vec<PathBuf>> {
    if !is_campaign(root) {
        let files = files_at(root)?;
        return if files.is_empty() { Err(Error::NoSequence(root.to_owned())) } else { Ok(files) };
    }
    Ok(instances(root).iter().flat_map(|name| faults(root, name)).map(|file| root.join(file.name)).collect())
}

/// The crashes and hangs of one job.
pub fn faults(root: &Path, instance: &str) -> Vec<Stored> {
    [Shelf::Crashes, Shelf::Hangs].into_iter().flat_map(|shelf| stored(root, instance, shelf)).flatten().collect()
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Text that is safe in a file's name, and in a value of `fuzzer_stats`, which `afl-whatsup` runs as shell.
pub fn plain(text: &str) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() || "._-".contains(letter) { letter } else { '_' };
    text.chars().take(64).map(safe).collect()
}
