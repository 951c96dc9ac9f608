//! The options that say what is a finding and what is not. They are part of `TARGET`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use ipcsnap_engine::{Choice, Oracle, Rule, Stops};

#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Findings", about = None, long_about = None)]
pub struct JudgingOptions {
    /// More kinds of finding; `none` turns off those that are on by default
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = oracle_names())]
    pub oracle: Vec<String>,
    /// A regular expression that must never match a reply or the target's output
    #[arg(long, value_name = "PATTERN")]
    pub forbid: Vec<Rule>,
    /// A function in which the receiver stops on purpose: such runs are counted, not reported
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub stop_function: Vec<String>,
    /// Text that the receiver prints when it stops on purpose
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub stop_message: Vec<String>,
    /// A global variable that the receiver points at its reason before it crashes on purpose
    #[arg(long, value_name = "SYMBOL", value_parser = NonEmptyStringValueParser::new())]
    pub stop_variable: Vec<String>,
}

fn oracle_names() -> PossibleValuesParser {
    Oracle::ALL.map(Oracle::name).into_iter().chain(["all", "none"]).collect::<Vec<_>>().into()
}

impl JudgingOptions {
    /// Oracles that are named here take the place of the file's; the rest add to it.
    pub fn over(self, base: Self) -> Self {
        Self {
            oracle: if self.oracle.is_empty() { base.oracle } else { self.oracle },
            forbid: [base.forbid, self.forbid].concat(),
            stop_function: [base.stop_function, self.stop_function].concat(),
            stop_message: [base.stop_message, self.stop_message].concat(),
            stop_variable: [base.stop_variable, self.stop_variable].concat(),
        }
    }

    pub fn choice(&self) -> Result<Choice> {
        let says = |word: &str| self.oracle.iter().any(|name| name.eq_ignore_ascii_case(word));
        ensure!(
            !says(Oracle::Rule.name()) || !self.forbid.is_empty(),
            "`--oracle rule` has no rule; give one with `--forbid PATTERN`"
        );
        Ok(Choice {
            named: Oracle::ALL.into_iter().filter(|oracle| says("all") || says(oracle.name())).collect(),
            has_defaults: !says("none"),
            rules: self.forbid.clone(),
            stops: Stops {
                functions: self.stop_function.clone(),
                messages: self.stop_message.clone(),
                variables: self.stop_variable.clone(),
            },
        })
    }

    /// Each option with its value.
    pub fn words(&self) -> Vec<(&'static str, OsString)> {
        let patterns = Vec::from_iter(self.forbid.iter().map(Rule::to_string));
        let options = [
            ("--oracle", &self.oracle),
            ("--forbid", &patterns),
            ("--stop-function", &self.stop_function),
            ("--stop-message", &self.stop_message),
            ("--stop-variable", &self.stop_variable),
        ];
        options.into_iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value.into()))).collect()
    }
}
