//! `doctor` and `bench`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{compile, ipcsnap};

/// The methods that were timed on `pattern`.
fn methods<'a>(rows: &'a Value, pattern: &str) -> BTreeSet<&'a str> {
    let timed = rows.as_array().unwrap().iter().filter(|row| row["pattern"] == pattern);
    let timed = timed.inspect(|row| assert!(row["p50_us"].as_f64().unwrap() <= row["p99_us"].as_f64().unwrap()));
    timed.map(|row| row["method"].as_str().unwrap()).collect()
}

#[test]
fn doctor_names_the_tracker_that_a_campaign_uses() {
    let doctor = ipcsnap(["doctor", "--json"]).exits(0).json();
    let campaign = crate::support::Campaign::default();
    campaign.fuzz("--runs 1").target(compile("faults")).exits(0);
    assert_eq!(doctor["tracker"], campaign.summary()["tracker"]);
    ipcsnap(["doctor"]).exits(0).says("can fuzz");
}

#[test]
fn bench_times_each_method_on_both_patterns() {
    let rows = ipcsnap(["bench", "reset", "--json", "--size", "4", "--dirty", "10"]).exits(0).json();
    assert!(methods(&rows, "same").is_superset(&["copy", "fork", "memcpy"].into()), "{rows:#}");
    assert_eq!(methods(&rows, "same"), methods(&rows, "random"));
    assert!(rows.as_array().unwrap().iter().all(|row| row["size_mib"] == 4 && row["dirty_pages"] == 10));
    ipcsnap(["bench", "reset", "--size", "1", "--dirty", "257"]).exits(2).says("256 pages");
}

#[test]
fn bench_times_a_targets_recorded_conversation() {
    let rows = ipcsnap(["bench", "reset", "--json", "--tracker", "copy"]).target(compile("faults")).exits(0).json();
    assert_eq!(methods(&rows, "recorded"), ["copy", "fork", "memcpy"].into());
}
