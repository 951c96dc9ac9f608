//! The page. It has no script and loads nothing, and all that is put into it is escaped.

use std::time::Duration;

use indicatif::{FormattedDuration, HumanCount};
use ipcsnap_engine::Summary;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::chart;
use super::{Report, coverage, findings, sources};
use crate::terminal::escape;
use crate::wording::counted;

pub fn render(report: &Report) -> String {
    let Report { summary, history, .. } = report;
    let found = Vec::from_iter(report.findings.iter().map(|it| (it.finding.seconds, it.finding.id.as_str())));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "ipcsnap: " (summary.target) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (heading(report))
                (obstacles(summary))
                (findings::section(&report.findings))
                h2 #time { "Over time" }
                .charts {
                    (chart("Coverage of the queue", history.iter().map(|it| (it.seconds, it.edges as f64)).collect(), &found))
                    (chart("Runs a second", history.iter().map(|it| (it.seconds, it.execs_per_sec)).collect(), &[]))
                }
                (coverage::sections(&report.coverage))
                (sources::section(&report.coverage))
                (jobs(summary))
            }
        }
    };
    // Control characters are as misleading in a browser as on a terminal.
    escape(&page.into_string())
}

fn heading(Report { summary, findings, coverage, .. }: &Report) -> Markup {
    let reached: usize = coverage.modules.iter().map(|module| module.reached).sum();
    let open = findings.iter().filter(|it| it.finding.is_open()).count();
    let figures = [
        ("open findings", open.to_string()),
        ("fuzzing time", FormattedDuration(Duration::from_secs(summary.seconds as u64)).to_string()),
        ("runs", HumanCount(summary.executions).to_string()),
        ("runs a second", HumanCount(summary.execs_per_sec as u64).to_string()),
        ("blocks reached", HumanCount(reached as u64).to_string()),
        ("stable", format!("{}%", summary.stability.floor())),
    ];
    let sections = [
        ("findings", "Findings"),
        ("time", "Over time"),
        ("messages", "Messages"),
        ("missed", "Never reached"),
        ("functions", "Functions"),
        ("lines", "Source lines"),
    ];
    html! {
        h1 { (summary.target) }
        p.quiet {
            "Fuzzed by ipcsnap on " code { (summary.channel) } " after " (counted(summary.after, "message"))
            ". Protocol: " (summary.protocol) ". Coverage: " (summary.coverage) ". Seed: " (summary.seed) "."
        }
        dl.figures { @for (name, value) in figures { div { dt { (name) } dd { (value) } } } }
        nav { @for (id, name) in sections { a href={ "#" (id) } { (name) } } }
    }
}

fn obstacles(summary: &Summary) -> Markup {
    html! {
        @for remark in &summary.diagnosis { p.warning { "Coverage has stalled: " (remark) "." } }
        @if !summary.refused.is_empty() {
            p.warning { "Refused, so that code behind them is not reached: " (crate::dashboard::refused(summary)) "." }
        }
    }
}

fn jobs(summary: &Summary) -> Markup {
    html! {
        @if summary.jobs.len() > 1 {
            h2 { "Jobs" }
            table {
                tr { th { "name" } th.number { "runs" } th.number { "blocks" } }
                @for job in &summary.jobs {
                    tr { td { (job.name) } (coverage::number(job.executions)) (coverage::number(job.edges as u64)) }
                }
            }
        }
    }
}
