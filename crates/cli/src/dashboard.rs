//! What is shown of a running campaign on a terminal.

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::Duration;

use indicatif::{FormattedDuration, HumanCount};
use ipcsnap_engine::{Finding, Summary};

use crate::terminal::table;
use crate::wording::{counted, headline, percentage};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LABEL_WIDTH: usize = 10;
const WIDEST_CHART: usize = 90;
const WIDEST_NAME: usize = 40;
/// Past this many points every second one is dropped, so that the charts always span the whole campaign.
const MOST_POINTS: usize = 512;

#[derive(Default)]
pub struct Dashboard {
    /// The time, the rate and the coverage.
    points: Vec<(f64, f64, f64)>,
}

impl Dashboard {
    /// There are fewer lines than `rows`, or the terminal would scroll them.
    pub fn draw(&mut self, summary: &Summary, rows: usize, columns: usize) -> Vec<String> {
        self.remember(summary);
        let width = columns.saturating_sub(LABEL_WIDTH + 1);
        let chart = |value: fn(&(f64, f64, f64)) -> f64, from_zero| {
            sparkline(&Vec::from_iter(self.points.iter().map(value)), width.min(WIDEST_CHART), from_zero)
        };
        let sections = [
            ("fuzzing", vec![overview(summary)]),
            ("runs", vec![rate(summary), chart(|point| point.1, true)]),
            ("coverage", vec![coverage(summary), chart(|point| point.2, false)]),
            ("findings", findings(&summary.findings)),
            ("stalled", summary.diagnosis.iter().flat_map(|remark| wrap(remark, width)).collect()),
            ("refused", wrap(&refused(summary), width)),
            ("messages", messages(summary)),
        ];
        let mut lines = vec![String::new()];
        for (label, section) in fit(sections.into(), rows.saturating_sub(2)) {
            let labels = [label].into_iter().chain(std::iter::repeat(""));
            lines.extend(labels.zip(section).map(|(label, line)| format!("{label:LABEL_WIDTH$}{line}")));
        }
        lines
    }

    fn remember(&mut self, summary: &Summary) {
        let spacing = match self.points[..] {
            [(first, ..), .., (last, ..)] => (last - first) / MOST_POINTS as f64 * 2.0,
            _ => 0.0,
        };
        if self.points.last().is_none_or(|last| summary.seconds > last.0 + spacing) {
            self.points.push((summary.seconds, summary.progress.recent_execs_per_sec, summary.edges as f64));
        }
        if self.points.len() > MOST_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
        }
    }
}

/// Deals the rows out a line at a time, so that long lists give way before anything else does.
fn fit(sections: Vec<(&str, Vec<String>)>, rows: usize) -> Vec<(&str, Vec<String>)> {
    let mut granted = vec![0; sections.len()];
    let mut wanting = VecDeque::from_iter((0..sections.len()).filter(|&index| !sections[index].1.is_empty()));
    for _ in 0..rows {
        let Some(index) = wanting.pop_front() else { break };
        granted[index] += 1;
        wanting.extend((granted[index] < sections[index].1.len()).then_some(index));
    }
    let cut = |((label, mut lines), granted): ((_, Vec<String>), usize)| {
        let hidden = lines.split_off(granted).len();
        if let [_, _, .., last] = &mut lines[..]
            && hidden > 0
        {
            *last = format!("... and {} more", hidden + 1);
        }
        (label, lines)
    };
    sections.into_iter().zip(granted).map(cut).collect()
}

fn overview(summary: &Summary) -> String {
    let running = Vec::from_iter(summary.jobs.iter().filter(|job| job.running));
    let pinned = running.iter().filter(|job| job.core.is_some()).count();
    let time = FormattedDuration(Duration::from_secs(summary.seconds as u64));
    let jobs = counted(running.len(), "job");
    format!("{} for {time}, {jobs} ({pinned} pinned), protocol {}", summary.target, summary.protocol)
}

fn rate(summary: &Summary) -> String {
    let mut line = format!(
        "{}/s, {} in all, {:.1} messages a run",
        HumanCount(summary.progress.recent_execs_per_sec as u64),
        HumanCount(summary.executions),
        summary.messages as f64 / summary.executions.max(1) as f64
    );
    if summary.restarts > 0 {
        let _ = write!(line, ", {}", counted(summary.restarts, "restart"));
    }
    line
}

fn coverage(summary: &Summary) -> String {
    let last_find = match summary.progress.last_find {
        0 => "no find yet".into(),
        moment => format!("last find {} s ago", summary.progress.updated.saturating_sub(moment)),
    };
    let (edges, queued) = (counted(summary.edges, "block"), HumanCount(summary.queue as u64));
    format!("{edges}, {queued} queued, {}% stable, {last_find}", summary.stability.floor())
}

fn findings(findings: &[Finding]) -> Vec<String> {
    let line = |finding: &Finding| {
        let headline = headline(&finding.kind, finding.function.as_deref());
        format!("{} {headline} ({}; {})", finding.id, crate::wording::standing(finding), counted(finding.count, "run"))
    };
    if findings.is_empty() { vec!["none".into()] } else { findings.iter().rev().map(line).collect() }
}

pub fn refused(summary: &Summary) -> String {
    Vec::from_iter(summary.refused.iter().map(|(call, &count)| format!("{call} ({})", HumanCount(count)))).join(", ")
}

fn messages(summary: &Summary) -> Vec<String> {
    let mut rows = vec![["type", "sampled", "accepted", "answered"].map(String::from)];
    rows.extend(summary.message_types.iter().map(|tally| {
        let name = tally.name.chars().take(WIDEST_NAME).collect();
        let share = |count| percentage(count, tally.sent);
        [name, HumanCount(tally.sent).to_string(), share(tally.accepted), share(tally.answered)]
    }));
    if rows.len() == 1 { Vec::new() } else { table(&rows).lines().map(Into::into).collect() }
}

fn sparkline(values: &[f64], width: usize, from_zero: bool) -> String {
    let high = values.iter().copied().fold(0.0, f64::max);
    let low = values.iter().copied().fold(if from_zero { 0.0 } else { high }, f64::min);
    let bar = |value: f64| BARS[(((value - low) / (high - low) * 7.0).round() as usize).min(7)];
    let width = width.min(values.len());
    (1..=width).map(|column| bar(values[column * values.len() / width - 1])).collect()
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use ipcsnap_engine::MessageType;

    use super::*;

    #[test]
    fn long_lists_give_way_on_a_small_terminal() {
        let tally = |number| MessageType { name: format!("type {number}"), sent: 8, accepted: 2, answered: 0 };
        let summary = Summary {
            message_types: (0..100).map(tally).collect(),
            findings: vec![Finding { kind: "segv".into(), ..Finding::default() }; 30],
            diagnosis: vec!["nearly every message is rejected".into()],
            ..Summary::default()
        };
        let lines = Dashboard::default().draw(&summary, 24, 80);
        assert_eq!(lines.len(), 23);
        for expected in ["segv", "is rejected", "25%", "more"] {
            assert!(lines.iter().any(|line| line.contains(expected)), "{expected} in {lines:#?}");
        }
        assert_eq!(Dashboard::default().draw(&summary, 0, 0).len(), 1);
    }

    #[test]
    fn a_chart_spans_a_long_campaign_in_bounded_memory() {
        let mut dashboard = Dashboard::default();
        for step in 0..100_000 {
            dashboard.remember(&Summary { seconds: step as f64 / 5.0, edges: step, ..Summary::default() });
        }
        assert!(dashboard.points.len() <= MOST_POINTS);
        let chart = sparkline(&Vec::from_iter(dashboard.points.iter().map(|point| point.2)), 70, false);
        assert!(chart.starts_with('▁') && chart.ends_with('█') && chart.chars().is_sorted(), "{chart}");
    }
}
