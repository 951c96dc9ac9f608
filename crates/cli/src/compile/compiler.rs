//! The C or C++ compiler that the user has chosen.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Set for the compiler, in case it leads back here.
const INSIDE: &str = "IPCSNAP_INSIDE_COMPILER";

#[derive(Clone, Copy)]
pub enum Language {
    C,
    Cxx,
}

pub struct Compiler {
    variable: &'static str,
    /// As in `ccache gcc`. There is one at least.
    words: Vec<String>,
}

impl Compiler {
    /// `CC` and `CXX` cannot say: under a build system they name this program.
    pub fn chosen(language: Language) -> Result<Self> {
        let (variable, usual) = match language {
            Language::C => ("IPCSNAP_CC", "cc"),
            Language::Cxx => ("IPCSNAP_CXX", "c++"),
        };
        ensure!(
            std::env::var_os(INSIDE).is_none(),
            "the compiler runs ipcsnap again; set {variable} to the path of a real one, such as /usr/bin/{usual}"
        );
        let line = std::env::var_os(variable).unwrap_or_default().to_string_lossy().into_owned();
        let words = shell_words::split(&line).with_context(|| format!("{variable}={line} is not a command"))?;
        Ok(Self { variable, words: if words.is_empty() { vec![usual.into()] } else { words } })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).env(INSIDE, "1");
        command
    }

    /// What it prints when it is given these arguments, with which it must succeed.
    pub fn output(&self, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<u8>> {
        let (name, variable) = (self.words.join(" "), self.variable);
        let output = arguments(&mut self.command()).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run `{name}`; set {variable} to gcc or clang"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{name}` fails; set {variable} to gcc or clang: {}", complaint.trim_end());
        Ok(output.stdout)
    }

    pub fn is_clang(&self) -> Result<bool> {
        let macros = self.output(|command| command.args(["-w", "-E", "-dM", "-x", "c", "-"]))?;
        Ok(String::from_utf8_lossy(&macros).contains("#define __clang__ "))
    }
}
