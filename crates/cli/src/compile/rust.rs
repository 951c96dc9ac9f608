//! Cargo runs this program as the wrapper of rustc. `RUSTFLAGS` would put the project's own flags out of force.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};

use super::compiler::{Compiler, Language};
use super::run;
use super::runtime::Runtime;

/// Set under `ipcsnap cargo`, to the user's own wrapper or to nothing.
const INNER_WRAPPER: &str = "IPCSNAP_RUSTC_WRAPPER";
const FLAGS: [&str; 3] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
];

pub fn cargo(arguments: &[OsString]) -> Result<ExitStatus> {
    let program = std::env::current_exe().context("could not find this program's own file")?;
    let inner = [INNER_WRAPPER, "RUSTC_WRAPPER"].into_iter().find_map(std::env::var_os).unwrap_or_default();
    run(Command::new("cargo").args(arguments).env("RUSTC_WRAPPER", program).env(INNER_WRAPPER, inner))
}

/// Whether cargo has run this program with `first` as its first argument. A build script may run it too.
pub fn is_asked_for_rustc(first: &OsStr) -> bool {
    let is_rustc = Path::new(first).file_name().is_some_and(|name| name.to_string_lossy().starts_with("rustc"));
    std::env::var_os(INNER_WRAPPER).is_some() && (is_rustc || Path::new(first).is_absolute())
}

/// `words` are rustc and its arguments.
pub fn rustc(words: &[OsString]) -> Result<ExitStatus> {
    let mut all =
        std::env::var_os(INNER_WRAPPER).filter(|wrapper| !wrapper.is_empty()).into_iter().chain(words.to_vec());
    let mut command = Command::new(all.next().context("no compiler was named")?);
    command.args(all);
    let words = Vec::from_iter(words.iter().map(|word| word.to_string_lossy()));
    let values = |option| words.windows(2).filter(move |pair| pair[0] == option).map(|pair| &*pair[1]);

    if words.iter().any(|word| word == "-vV") {
        // Cargo builds again when this answer changes, so it never mixes these builds with plain ones.
        let status = run(&mut command)?;
        println!("ipcsnap: {}", FLAGS.join(" "));
        return Ok(status);
    }
    if values("--target").any(|target| !target.starts_with("x86_64") || !target.contains("linux")) {
        return run(&mut command);
    }
    let runs_at_build_time = values("--crate-name").any(|name| name.starts_with("build_script_"))
        || values("--crate-type").any(|kind| kind == "proc-macro");
    if !runs_at_build_time && !words.iter().any(|word| word.contains("sancov-module")) {
        command.args(FLAGS);
    }
    // What runs at build time may use a crate that is instrumented.
    let links =
        values("--crate-type").any(|kind| !["lib", "rlib"].contains(&kind)) || values("--crate-type").count() == 0;
    let runtime = links.then(|| Runtime::get(&Compiler::chosen(Language::C)?)).transpose()?;
    if let Some(runtime) = &runtime {
        command.arg(OsString::from_iter(["-Clink-arg=".as_ref(), runtime.path().as_os_str()]));
    }
    run(&mut command)
}
