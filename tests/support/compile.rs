//! Builds the programs of the harness, once for each source and set of flags.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::repository;

/// `harness/programs/NAME.c`, built by `gcc -O1`.
pub fn compile(name: &str) -> PathBuf {
    Build::program(name).finish()
}

#[derive(Hash)]
pub struct Build {
    source: PathBuf,
    compiler: String,
    flags: Vec<String>,
}

impl Build {
    /// `harness/programs/NAME.c`.
    pub fn program(name: &str) -> Self {
        Self::source(&format!("harness/programs/{name}.c"))
    }

    /// Any C or Rust source file of the repository.
    pub fn source(path: &str) -> Self {
        let (compiler, flags): (_, &[_]) = match path.ends_with(".rs") {
            true => ("rustc", &["-Dwarnings", "-O", "--edition=2024"]),
            false => ("gcc", &["-Wall", "-Werror", "-O1", "-pthread"]),
        };
        Self { source: repository(path), compiler: compiler.into(), flags: Vec::new() }.flags(flags)
    }

    /// `harness/programs/NAME.c`, built with `-fsanitize=SANITIZERS`.
    pub fn sanitized(name: &str, compiler: &str, sanitizers: &str) -> PathBuf {
        Self::program(name).compiler(compiler).flags(&[&format!("-fsanitize={sanitizers}")]).finish()
    }

    pub fn compiler(mut self, compiler: &str) -> Self {
        self.compiler = compiler.into();
        self
    }

    /// Flags come after the source and the defaults, so they may name libraries or another `-O`.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// The path of the output, which is named after the source.
    pub fn finish(self) -> PathBuf {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("build-{:016x}", self.fingerprint()));
        let output = folder.join(self.source.file_stem().expect("a file name"));
        std::fs::create_dir_all(&folder).expect("a folder for the build");
        // Tests run in parallel, and one must not replace a file that another has launched.
        let lock = std::fs::File::create(folder.join("lock")).expect("a lock file");
        lock.lock().expect("the lock");
        if !output.exists() {
            let partial = folder.join("partial");
            let compiler = Command::new(&self.compiler)
                .arg("-o")
                .args([&partial, &self.source])
                .args(&self.flags)
                .output()
                .unwrap_or_else(|error| panic!("cannot run {}: {error}", self.compiler));
            assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stderr));
            std::fs::rename(partial, &output).expect("the output");
        }
        output
    }

    /// Covers the settings, the source, and the headers beside it.
    fn fingerprint(&self) -> u64 {
        let siblings = self.source.parent().expect("a folder").read_dir().expect("the source's folder");
        let mut inputs: Vec<PathBuf> = siblings.map(|entry| entry.expect("an entry").path()).collect();
        inputs.retain(|path| path.extension().is_some_and(|extension| extension == "h"));
        inputs.sort();
        inputs.push(self.source.clone());
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for input in inputs {
            std::fs::read(&input).unwrap_or_else(|error| panic!("{}: {error}", input.display())).hash(&mut hasher);
        }
        hasher.finish()
    }
}
