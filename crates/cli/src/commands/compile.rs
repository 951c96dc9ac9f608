//! `ipcsnap cc`, `c++` and `cargo`.

use std::ffi::OsString;

use crate::compile::{self, Language};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// Passed on as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn c(arguments: Arguments, language: Language) -> anyhow::Result<super::Status> {
    compile::exit_as(compile::c(language, &arguments.arguments)?)
}

pub fn cargo(arguments: Arguments) -> anyhow::Result<super::Status> {
    compile::exit_as(compile::cargo(&arguments.arguments)?)
}
