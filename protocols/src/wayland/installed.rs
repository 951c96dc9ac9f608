//! The protocol XML that is installed on this machine.

use std::path::{Path, PathBuf};

use super::interface::Interfaces;
use crate::xml;

const USUAL_DATA_FOLDERS: &str = "/usr/local/share:/usr/share";
/// Packages that ship protocols have one of these in the name of their folder.
const PACKAGES: [&str; 3] = ["wayland", "weston", "wlr-protocols"];
const DEEPEST: usize = 3;

/// A file that cannot be read as a protocol is not one.
pub fn add_to(interfaces: &mut Interfaces) {
    let folders = std::env::var("XDG_DATA_DIRS").ok().filter(|folders| !folders.is_empty());
    let is_package = |path: &PathBuf| {
        path.file_name().is_some_and(|name| PACKAGES.iter().any(|package| name.to_string_lossy().contains(package)))
    };
    for folder in folders.as_deref().unwrap_or(USUAL_DATA_FOLDERS).split(':') {
        entries(folder.as_ref()).into_iter().filter(is_package).for_each(|path| add(&path, 0, interfaces));
    }
}

fn add(path: &Path, depth: usize, interfaces: &mut Interfaces) {
    if path.extension().is_some_and(|extension| extension == "xml") && path.is_file() {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let _ = xml::parse(&text).and_then(|document| interfaces.add_xml(document.root_element()));
    } else if depth <= DEEPEST {
        entries(path).iter().for_each(|inner| add(inner, depth + 1, interfaces));
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
