//! The files that a process of the launch has mapped.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ipcsnap_image::{Mapping, Modules};
use ipcsnap_sys::{Pid, procfs};

/// `init` is the sandbox's, whose root the names in `maps` start from.
pub(crate) fn of(tid: Pid, init: Pid) -> io::Result<Modules> {
    let mapping = |map: procfs::Map| Mapping {
        start: map.start,
        end: map.end,
        offset: map.offset,
        executable: map.executable,
        name: map.name.to_string_lossy().into_owned(),
        file: map.executable.then(|| open_from_outside(&map.name, init)).flatten(),
    };
    Ok(Modules::new(&procfs::maps(tid)?.into_iter().map(mapping).collect::<Vec<_>>()))
}

/// The paths of those that hold code.
pub(crate) fn files(tid: Pid, init: Pid) -> Vec<PathBuf> {
    let code = procfs::maps(tid).unwrap_or_default().into_iter().filter(|map| map.executable);
    code.filter_map(|map| open_from_outside(&map.name, init)).collect()
}

/// The user's own file if the launch has not changed it, since its debug information lies near it.
fn open_from_outside(name: &Path, init: Pid) -> Option<PathBuf> {
    let inside = procfs::path(init, "root").join(name.strip_prefix("/").ok()?);
    let version = |path: &Path| path.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
    Some(if Some(version(&inside)?) == version(name) { name.into() } else { inside })
}
