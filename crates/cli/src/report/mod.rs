//! A campaign for people and for other tools: a page, JSON, LCOV, SARIF and JUnit.

mod chart;
mod coverage;
mod findings;
pub mod junit;
pub mod lcov;
pub mod page;
pub mod sarif;
mod sources;

use std::path::Path;

use anyhow::Result;
use ipcsnap_engine::{CampaignCoverage, Finding, Moment, Summary};
use serde::Serialize;

use crate::shell;

#[derive(Serialize)]
pub struct Report {
    /// Its findings are moved to the list below.
    pub summary: Summary,
    pub findings: Vec<Described>,
    pub history: Vec<Moment>,
    pub coverage: CampaignCoverage,
}

#[derive(Serialize)]
pub struct Described {
    #[serde(flatten)]
    pub finding: Finding,
    /// As `show` prints it, or why it cannot be shown.
    pub conversation: String,
    pub replay: String,
}

impl Report {
    pub fn of(folder: &Path) -> Result<Self> {
        let mut summary = ipcsnap_engine::overall_summary(folder)?;
        let describe = |finding: Finding| Described {
            conversation: conversation(&folder.join(&finding.file)),
            replay: shell::replay_line(folder, &finding, &summary),
            finding,
        };
        let mut findings = Vec::from_iter(summary.findings.iter().cloned().map(describe));
        findings.sort_by_key(|Described { finding, .. }| (!finding.is_open(), !finding.confirmed, urgency(finding)));
        summary.findings.clear();
        Ok(Self {
            findings,
            history: ipcsnap_engine::history(folder),
            coverage: CampaignCoverage::of(folder, &summary),
            summary,
        })
    }
}

fn urgency(finding: &Finding) -> usize {
    ["high", "medium"].iter().take_while(|&&severity| severity != finding.severity).count()
}

/// Without the heading and the description, which are the same for every finding and may be far longer.
fn conversation(path: &Path) -> String {
    let text = ipcsnap_engine::read_sequence(path).map_or_else(|error| error.to_string(), |file| file.to_text());
    let steps = text.split_once("\n\n").map_or(text.as_str(), |(_, steps)| steps);
    steps.split("\ndescription\n").next().unwrap_or_default().to_owned()
}
