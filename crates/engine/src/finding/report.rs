//! The page of plain text that goes with a finding to whoever fixes it.

use std::fmt::{self, Display, Formatter};

use ipcsnap_snapshot::escape;

use super::Finding;

pub struct Report<'a> {
    pub finding: &'a Finding,
    pub target: &'a str,
    /// What follows the file in a line that replays it.
    pub replay_options: &'a str,
    /// The sequence as text.
    pub sequence: &'a str,
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Finding { id, kind, function, severity, impact, detail, frames, output, text, .. } = self.finding;
        let place = function.as_ref().map_or(String::new(), |function| format!(" in {}", escape(function)));
        writeln!(out, "{}: {kind}{place} ({id})\n", escape(self.target))?;
        if !detail.is_empty() {
            writeln!(out, "What happens: {}.", escape(detail))?;
        }
        writeln!(out, "Severity, as a guess: {severity} ({impact}).")?;
        writeln!(
            out,
            "{}",
            match self.finding {
                Finding { confirmed: true, .. } => "It happens on a new launch, with the real kernel and real threads.",
                Finding { needs_order: true, .. } =>
                    "It needs the order of threads that the sequence carries, which a native run did not take.",
                _ => "It happens from a snapshot, and did not in a native run.",
            }
        )?;
        let numbered = Vec::from_iter(frames.iter().enumerate().map(|(depth, frame)| format!("#{depth} {frame}")));
        section(out, "Stack", numbered.iter().map(String::as_str))?;
        section(out, "Last output", output.iter().map(String::as_str))?;
        let file = text.rsplit('/').next().unwrap_or(text);
        writeln!(out, "\nReplay it from this folder; add --native or --gdb after `replay` for a native run:\n")?;
        writeln!(out, "    ipcsnap replay {file} {}", self.replay_options)?;
        // A description may be long, and the text's own file has it.
        let steps = self.sequence.lines().skip_while(|line| !line.is_empty()).take_while(|line| *line != "description");
        section(out, "Sequence", steps.filter(|line| !line.is_empty()))
    }
}

fn section<'a>(out: &mut Formatter, heading: &str, lines: impl Iterator<Item = &'a str>) -> fmt::Result {
    let mut lines = lines.peekable();
    if lines.peek().is_some() {
        writeln!(out, "\n{heading}:\n")?;
    }
    lines.try_for_each(|line| writeln!(out, "    {}", escape(line)))
}
