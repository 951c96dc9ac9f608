//! The files that a target needs, copied under one folder at their own paths.
//!
//! So relative paths and `$ORIGIN` lead where they did, and an absolute path needs only a prefix.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::here::HERE;
use crate::paths::absolute;

/// In the bundle's folder of files.
const ROOT: &str = "root";
/// What an argument names in these belongs to the machine that it runs on.
const OF_THE_MACHINE: [&str; 6] = ["/dev", "/etc", "/proc", "/run", "/sys", "/var/run"];
/// These go only with the dynamic loader of the machine.
const C_LIBRARY: &str = "ld-linux-x86-64 libc libm libmvec libdl librt libpthread libresolv libutil libanl";
/// What may stand round a path in a word or a shell line.
const SEPARATORS: &[char] = &[' ', '\t', '\n', '\'', '"', '=', ':', ',', ';', '<', '>', '(', ')', '|', '&'];
const MOST_FILES: usize = 100_000;

pub struct Mirror {
    /// Where the target starts, which relative paths count from.
    cwd: PathBuf,
    /// The target's own, by which its libraries are found.
    library_path: Option<OsString>,
    pub files: BTreeSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
    pub library_folders: Vec<PathBuf>,
}

impl Mirror {
    pub fn new(cwd: &Path, library_path: Option<OsString>) -> Self {
        let (files, folders) = Default::default();
        Self { cwd: absolute(cwd), library_path, files, folders, library_folders: Vec::new() }
    }

    /// How the bundle's config names the copy of `path`.
    pub fn place_of(path: &Path) -> String {
        format!("{HERE}/{ROOT}{}", absolute(path).display())
    }

    /// A file, or a folder with all that is in it.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let path = absolute(path);
        if !path.metadata().with_context(|| format!("could not read {path:?}"))?.is_dir() {
            return if path.is_file() { self.add_file(path) } else { Ok(()) };
        }
        for entry in path.read_dir().with_context(|| format!("could not list {path:?}"))? {
            let entry = entry?.path();
            // A link to a folder may lead in a circle.
            if entry.is_file() || entry.is_dir() && !entry.is_symlink() {
                self.add(&entry)?;
            }
        }
        self.folders.insert(path);
        Ok(())
    }

    /// Adds each file that `text` names. Folders are too often just places to write to.
    pub fn add_named_in(&mut self, text: &str) -> Result<()> {
        let words = shell_words::split(text).unwrap_or_default();
        let values = words.iter().filter_map(|word| Some(word.split_once('=')?.1));
        for name in text.split(SEPARATORS).chain([text]).chain(words.iter().map(String::as_str)).chain(values) {
            let path = absolute(&self.cwd.join(name));
            if path.is_file() && !OF_THE_MACHINE.iter().any(|folder| path.starts_with(folder)) {
                self.add_file(path)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) -> Result<()> {
        ensure!(self.files.len() < MOST_FILES, "a bundle holds {MOST_FILES} files at most; give `--with` less");
        if self.files.insert(path.clone()) {
            for library in self.libraries_of(&path)? {
                let folder = library.parent().unwrap_or(&library).to_owned();
                self.library_folders.extend(Some(folder).filter(|it| !self.library_folders.contains(it)));
                self.files.insert(library);
            }
        }
        Ok(())
    }

    fn libraries_of(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut magic = [0; 4];
        let read = fs::File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic));
        if read.is_err() || magic != *b"\x7fELF" {
            return Ok(Vec::new());
        }
        let mut ldd = Command::new("ldd");
        ldd.arg(path).current_dir(&self.cwd).envs(self.library_path.iter().map(|path| ("LD_LIBRARY_PATH", path)));
        let listing = ldd.output().context("could not run `ldd`, which finds the libraries; install it")?.stdout;
        let library = |line: &str| {
            let (name, place) = line.trim().split_once(" => ")?;
            let is_of_the_machine = C_LIBRARY.split(' ').any(|own| name.split(".so").next() == Some(own));
            Some(absolute(&self.cwd.join(place.rsplit_once(" (0x")?.0))).filter(|_| !is_of_the_machine)
        };
        Ok(String::from_utf8_lossy(&listing).lines().filter_map(library).collect())
    }

    /// Makes each absolute path in `text` name the copy, if there is one.
    pub fn relocate(&self, text: &str) -> String {
        let is_copied = |rest: &str| {
            let mut ends = rest.match_indices(SEPARATORS).map(|(end, _)| end).chain([rest.len()]);
            ends.any(|end| {
                let path = absolute(Path::new(&rest[..end]));
                self.files.contains(&path) || self.folders.contains(&path)
            })
        };
        let mut moved = String::new();
        for (at, letter) in text.char_indices() {
            if letter == '/' && (at == 0 || text[..at].ends_with(SEPARATORS)) && is_copied(&text[at..]) {
                moved += &format!("{HERE}/{ROOT}");
            }
            moved.push(letter);
        }
        moved
    }

    /// Links become the files that they lead to.
    pub fn write(&self, bundle_files: &Path) -> Result<()> {
        let copy_of = |path: &Path| bundle_files.join(ROOT).join(path.strip_prefix("/").unwrap_or(path));
        for folder in self.folders.iter().chain([&self.cwd]).map(|folder| copy_of(folder)) {
            // Archives drop empty folders.
            fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(".keep"), ""))?;
        }
        for file in &self.files {
            let copy = copy_of(file);
            fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
            fs::copy(file, &copy).with_context(|| format!("could not copy {file:?}"))?;
        }
        Ok(())
    }
}
