//! Building with SanitizerCoverage, through the user's own compilers.

mod compiler;
mod job;
mod runtime;
mod rust;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use compiler::Compiler;
pub use compiler::Language;
use job::Job;
use runtime::Runtime;
pub use rust::{cargo, is_asked_for_rustc, rustc};

/// Given the driver's own flag, clang would also link a sanitizer's runtime, which takes over fatal signals.
const FOR_CLANG: [&str; 4] =
    ["-Xclang", "-fsanitize-coverage-type=3", "-Xclang", "-fsanitize-coverage-inline-8bit-counters"];
/// It goes to every step, as with `-flto` the code is made by the one that links.
const FOR_GCC: &str = "-fsanitize-coverage=trace-pc";

pub fn c(language: Language, arguments: &[OsString]) -> Result<ExitStatus> {
    let (compiler, job) = (Compiler::chosen(language)?, Job::of(arguments));
    let mut command = compiler.command();
    if job.is_for_another_machine || !job.compiles && !job.links {
        return run(command.args(arguments));
    }
    if !compiler.is_clang()? {
        command.arg(FOR_GCC);
    } else if job.compiles {
        command.args(FOR_CLANG);
    }
    let runtime = job.links.then(|| Runtime::get(&compiler)).transpose()?;
    // First, so that it does not matter what state the arguments leave the linker in.
    command.args(runtime.iter().flat_map(|runtime| ["-Xlinker".as_ref(), runtime.path().as_os_str()]));
    run(command.args(arguments))
}

fn run(command: &mut Command) -> Result<ExitStatus> {
    command.status().with_context(|| format!("cannot run `{}`", command.get_program().display()))
}

/// Ends as a shell would report that the tool had.
pub fn exit_as(status: ExitStatus) -> ! {
    std::process::exit(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
}
