//! Paths as other machines and tools are to see them.

use std::path::{Component, Path, PathBuf};

/// With no `..` left in it. Links are not followed, so a file keeps the name that it is used by.
pub fn absolute(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or(path.to_owned()).components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}
