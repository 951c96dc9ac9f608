//! A campaign's course over time, from the `plot_data` of all its jobs.

use std::path::Path;

use serde::Serialize;

use super::{PLOT, afl, instances};

/// More than a chart can show.
const MOST_POINTS: u64 = 400;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Moment {
    /// Of fuzzing.
    pub seconds: u64,
    pub execs_per_sec: f64,
    pub edges: u64,
}

/// Each job's time counts from its own start. Rates add up while jobs last, and coverage is that of the furthest.
pub fn history(root: &Path) -> Vec<Moment> {
    let read = |name: String| std::fs::read_to_string(root.join(name).join(PLOT)).unwrap_or_default();
    let mut jobs: Vec<Vec<Moment>> =
        instances(root).into_iter().map(|name| read(name).lines().filter_map(afl::read_plot_point).collect()).collect();
    jobs.iter_mut().for_each(|moments| moments.sort_by_key(|moment| moment.seconds));
    let Some(end) = jobs.iter().filter_map(|moments| Some(moments.last()?.seconds)).max() else { return Vec::new() };
    let at = |seconds: u64| {
        let mut total = Moment { seconds, ..Moment::default() };
        for moments in &jobs {
            let so_far = moments.partition_point(|it| it.seconds <= seconds);
            let Some(latest) = moments[..so_far].last() else { continue };
            total.edges = total.edges.max(latest.edges);
            // Jobs that stop together may differ by a second.
            if moments.last().is_some_and(|last| last.seconds.saturating_add(1) >= seconds) {
                // A start has a point before its first run, which says nothing of the rate.
                let around = moments[..so_far].iter().rev().chain(&moments[so_far..]);
                total.execs_per_sec += around.map(|it| it.execs_per_sec).find(|&rate| rate > 0.0).unwrap_or(0.0);
            }
        }
        total
    };
    (0..end).step_by(end.div_ceil(MOST_POINTS).max(1) as usize).chain([end]).map(at).collect()
}
