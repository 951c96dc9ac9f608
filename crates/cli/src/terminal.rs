//! All printing: results on standard output, and notes and the status line on standard error.

use std::collections::HashSet;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

/// Hidden unless standard error is a terminal.
static STATUS_LINE: LazyLock<ProgressBar> = LazyLock::new(|| {
    ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg}").expect("a valid template"))
});

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// A command's result: `value` under `--json`, and otherwise `text`.
    pub fn result(self, value: &impl Serialize, text: &str) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(value)? } else { escape(text) })
    }

    /// Part of the result, as soon as it is known. Under `--json` standard output is kept for the one value.
    pub fn part(self, text: &str) {
        if self.json || print(&escape(text)).is_err() {
            note(text);
        }
    }

    pub fn failure(self, message: &str) {
        if self.json {
            let _ = self.result(&serde_json::json!({ "error": message }), "");
        }
    }
}

/// A reader that has gone away has had all that it wants.
fn print(text: &str) -> Result<()> {
    match STATUS_LINE.suspend(|| writeln!(io::stdout(), "{}", text.trim_end_matches('\n'))) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("could not write to standard output"),
    }
}

pub fn note(text: &str) {
    let _ = STATUS_LINE.suspend(|| writeln!(io::stderr(), "{}", escape(text)));
}

pub fn has_status_line() -> bool {
    !STATUS_LINE.is_hidden()
}

pub fn set_status(text: &str) {
    set_status_lines(&[text.to_owned()]);
}

/// Each takes one row, whatever the target put in it.
pub fn set_status_lines(lines: &[String]) {
    let width = size().1.saturating_sub(1);
    let row = |line: &String| console::truncate_str(&escape(line).replace(['\n', '\t'], " "), width, "").into_owned();
    STATUS_LINE.set_message(Vec::from_iter(lines.iter().map(row)).join("\n"));
}

/// Rows and columns.
pub fn size() -> (usize, usize) {
    let (rows, columns) = console::Term::stderr().size();
    (rows.into(), columns.into())
}

pub fn clear_status() {
    STATUS_LINE.finish_and_clear();
}

/// Whether a terminal would act on it, or reorder the text around it.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unprintable(letter) && !matches!(letter, '\n' | '\t') {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Columns are as wide as their widest cell.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Prints the libraries' warnings as notes. `IPCSNAP_LOG=debug` prints more.
pub fn show_warnings() {
    let level = std::env::var("IPCSNAP_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::WARN);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(level).with(Notes::default()));
}

/// The warnings that have been printed. Every job gives the same ones.
#[derive(Default)]
struct Notes(Mutex<HashSet<String>>);

impl<S: Subscriber> Layer<S> for Notes {
    fn on_event(&self, event: &Event, _: layer::Context<S>) {
        let mut line = match *event.metadata().level() {
            tracing::Level::WARN => "warning:".to_owned(),
            other => other.as_str().to_lowercase() + ":",
        };
        event.record(&mut |field: &tracing::field::Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        let is_warning = *event.metadata().level() == tracing::Level::WARN;
        if !is_warning || self.0.lock().is_ok_and(|mut printed| printed.insert(line.clone())) {
            note(&line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_stay_text() {
        assert_eq!(escape("é\x1b[2J\r\u{9b}\u{202e}\n"), "é\\u{1b}[2J\\r\\u{9b}\\u{202e}\n");
    }
}
