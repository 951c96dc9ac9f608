//! Finds the debug information that was split off a file, in the places where gdb looks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::elf::Elf;

/// More folders to look in, as in `PATH`.
const FOLDERS_VARIABLE: &str = "IPCSNAP_DEBUG_DIRS";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// One that belongs to another build is passed over.
pub fn find(elf: &Elf, path: &Path) -> Option<(PathBuf, Elf)> {
    let given = std::env::var_os(FOLDERS_VARIABLE).unwrap_or_default();
    let given = std::env::split_paths(&given).filter(|folder| !folder.as_os_str().is_empty());
    let roots: Vec<PathBuf> = given.chain([SYSTEM_FOLDER.into()]).collect();
    let mut candidates = Vec::new();
    if let Some(id) = &elf.build_id
        && let Some((first, rest)) = id.split_at_checked(2)
    {
        candidates.extend(roots.iter().map(|root| root.join(format!(".build-id/{first}/{rest}.debug"))));
        candidates.extend(debuginfod_cache().map(|cache| cache.join(id).join("debuginfo")));
    }
    let link = elf.object()?.gnu_debuglink().ok().flatten();
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirrored = roots.iter().map(|root| root.join(folder.strip_prefix("/").unwrap_or(folder)));
        let folders = [folder.to_owned(), folder.join(".debug")].into_iter().chain(mirrored).chain(roots.clone());
        candidates.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    let belongs = |debug: &Elf| match (&elf.build_id, link) {
        (Some(_), _) => debug.build_id == elf.build_id,
        (None, link) => link.is_some_and(|(_, checksum)| crc32fast::hash(debug.bytes()) == checksum),
    };
    let open = |path: PathBuf| {
        let debug = path.is_file().then(|| Elf::open(&path))??;
        ((debug.has_dwarf || debug.has_symtab && !elf.has_symtab) && belongs(&debug)).then_some((path, debug))
    };
    candidates.into_iter().find_map(open)
}

/// What gdb or `debuginfod-find` has fetched. Nothing is fetched here.
fn debuginfod_cache() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))
}
