//! One summary over all the jobs in a campaign folder.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use super::{SUMMARY, Summary, instances, summary_of, unix_time, write_summary};
use crate::{Error, Finding, Result};

/// A job of another process that has said nothing for this many seconds is no longer running.
const SILENCE: u64 = 30;

pub struct Overview {
    root: PathBuf,
    seed: u64,
    /// The jobs of this process by name, each with what it said last.
    own: Vec<(String, Option<Summary>)>,
    /// Those of other processes, and of earlier campaigns, as they were when last published.
    others: Vec<Summary>,
}

impl Overview {
    pub fn new(root: &Path, names: impl Iterator<Item = String>, seed: u64) -> Self {
        Self { root: root.to_owned(), seed, own: names.map(|name| (name, None)).collect(), others: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.own.iter().all(|(_, summary)| summary.is_none())
    }

    pub fn update(&mut self, job: usize, summary: Summary) {
        self.own[job].1 = Some(summary);
    }

    pub fn summary(&self) -> Summary {
        let own = Vec::from_iter(self.own.iter().filter_map(|(_, summary)| summary.as_ref()));
        Summary { seed: self.seed, ..merge(&own, &self.others) }
    }

    pub fn publish(&mut self) -> Result<Summary> {
        // Or the last word might be that of a process which read the others before they ended.
        let turn = File::open(&self.root).ok().filter(|root| root.lock().is_ok());
        let is_own = |name: &String| self.own.iter().any(|(own, summary)| own == name && summary.is_some());
        self.others = summaries(&self.root, instances(&self.root).iter().filter(|name| !is_own(name)));
        let summary = self.summary();
        let written = write_summary(&self.root.join(SUMMARY), &summary);
        turn.inspect(|root| drop(root.unlock()));
        written.and(Ok(summary))
    }
}

/// Of a folder in which this process runs no job.
pub fn overall_summary(root: &Path) -> Result<Summary> {
    let all = summaries(root, instances(root).iter());
    let latest = all.iter().map(|summary| summary.progress.started).max();
    let latest = latest.ok_or_else(|| Error::NotACampaign(root.to_owned()))?;
    // Jobs that ended before the latest began may have run another build.
    let (current, earlier): (Vec<_>, _) = all.into_iter().partition(|summary| summary.progress.updated >= latest);
    Ok(merge(&Vec::from_iter(&current), &earlier))
}

fn summaries<'a>(root: &Path, names: impl Iterator<Item = &'a String>) -> Vec<Summary> {
    let mut summaries = Vec::from_iter(names.filter_map(|name| summary_of(root, name)?.ok()));
    // A summary may come from another machine, and `report` shows the files that it names.
    let is_within = |file: &str| Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
    summaries.iter_mut().for_each(|summary| summary.findings.retain(|finding| is_within(&finding.file)));
    for summary in summaries.iter_mut().filter(|summary| unix_time().abs_diff(summary.progress.updated) > SILENCE) {
        summary.jobs.iter_mut().for_each(|job| job.running = false);
    }
    summaries
}

/// Counts add up over all jobs. What depends on the build, or on `--known`, is as the `current` ones have it.
fn merge(current: &[&Summary], others: &[Summary]) -> Summary {
    let all = || current.iter().copied().chain(others);
    let sum = |count: fn(&Summary) -> u64| all().map(count).fold(0, u64::saturating_add);
    let latest = |moment: fn(&Summary) -> u64| all().map(moment).max().unwrap_or(0);
    let furthest = current.iter().rev().max_by_key(|summary| summary.edges);
    let mut merged = furthest.copied().cloned().unwrap_or_default();
    merged.seconds = all().map(|summary| summary.seconds).fold(0.0, f64::max);
    merged.executions = sum(|summary| summary.executions);
    merged.messages = sum(|summary| summary.messages);
    merged.prefix_executions = sum(|summary| summary.prefix_executions);
    merged.restarts = sum(|summary| summary.restarts);
    merged.execs_per_sec = Summary::rate(merged.executions, merged.seconds);
    merged.stability = current.iter().map(|summary| summary.stability).fold(100.0, f64::min);
    merged.jobs = all().flat_map(|summary| summary.jobs.clone()).collect();
    merged.progress.recent_execs_per_sec =
        merged.jobs.iter().filter(|job| job.running).fold(0.0, |rate, job| rate + job.recent_execs_per_sec);
    merged.progress.updated = latest(|summary| summary.progress.updated);
    merged.progress.last_find = latest(|summary| summary.progress.last_find);
    merged.progress.last_crash = latest(|summary| summary.progress.last_crash);
    merged.progress.last_hang = latest(|summary| summary.progress.last_hang);
    merged.refused.clear();
    merged.stops.clear();
    merged.message_types.clear();
    merged.findings.clear();
    for (index, summary) in all().enumerate() {
        merged.count_reasons(summary);
        merged.count_messages(&summary.message_types);
        summary.findings.iter().for_each(|finding| add(&mut merged.findings, finding, index < current.len()));
    }
    merged
}

fn add(findings: &mut Vec<Finding>, new: &Finding, is_current: bool) {
    let Some(kept) = findings.iter_mut().find(|kept| kept.is_same_bug(new)) else { return findings.push(new.clone()) };
    let (count, known) = (kept.count.saturating_add(new.count), kept.known);
    let fixed = kept.fixed && (new.fixed || !is_current);
    // Two jobs that could not see each other have a file each. Every process must name the same one.
    let rank = |finding: &Finding| (!finding.confirmed, finding.seconds, finding.file.clone());
    let best = if rank(new) < rank(kept) { new } else { &*kept };
    *kept = Finding { count, known, fixed, ..best.clone() };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(executions: u64, finding: Finding) -> Summary {
        Summary { executions, seconds: 2.0, findings: vec![finding], ..Summary::default() }
    }

    fn found(file: &str) -> Finding {
        Finding { id: "3fa1c2d9".into(), file: file.into(), count: 3, ..Finding::default() }
    }

    #[test]
    fn one_bug_that_two_jobs_found_is_one_finding_with_the_confirmed_file() {
        let merged = merge(&[&job(10, found("a"))], &[job(30, Finding { confirmed: true, ..found("b") })]);
        assert_eq!((merged.executions, merged.execs_per_sec, merged.findings.len()), (40, 20.0, 1));
        assert_eq!((&*merged.findings[0].file, merged.findings[0].count), ("b", 6));
    }

    #[test]
    fn only_a_job_on_the_present_build_keeps_a_finding_open() {
        let (fixed, open) = (job(1, Finding { fixed: true, ..found("a") }), job(1, found("a")));
        assert!(!merge(&[&fixed, &open], &[]).findings[0].fixed);
        assert!(merge(&[&fixed], &[open]).findings[0].fixed);
    }
}
