//! Builds with AddressSanitizer and UBSan, by gcc and clang.

use serde_json::json;

use crate::support::{Build, Campaign, guest, require};

/// Fuzzes on past the first report, so that the reset after one is tested too.
fn reports_are_findings(compiler: &str, sanitizer: &str, bugs: &[[&str; 3]]) {
    if !require(compiler) {
        return;
    }
    let program = Build::sanitized("faults", compiler, sanitizer);
    let runs = if guest::is_inside() { 200 } else { 600 };
    for [how, kind, function] in bugs {
        let campaign = Campaign::default();
        let options = format!("--runs {runs} --timeout 10000 --startup-timeout 60");
        let outcome = campaign.fuzz(&options).target(&program).arg(how).exits(1);
        let (finding, summary) = (campaign.only_finding(), campaign.summary());
        assert_eq!([&finding["kind"], &finding["function"]], [kind, function], "{outcome}");
        assert!(finding["count"].as_u64() > Some(1), "{finding:#}");
        assert_eq!([&summary["restarts"], &summary["stability"]], [&json!(0), &json!(100.0)], "{outcome}");
    }
}

const MEMORY_BUGS: [[&str; 3]; 4] = [
    ["overflow", "heap-buffer-overflow", "overflow_heap"],
    ["use-freed", "heap-use-after-free", "use_freed"],
    ["smash", "stack-buffer-overflow", "copy_name"],
    ["segv", "segv", "write_null"],
];
const UNDEFINED: [[&str; 3]; 1] = [["shift", "undefined-behavior", "shift"]];

#[test]
fn address_sanitizer_of_gcc() {
    reports_are_findings("gcc", "address", &MEMORY_BUGS[..if guest::is_inside() { 1 } else { MEMORY_BUGS.len() }]);
}

#[test]
fn address_sanitizer_of_clang() {
    reports_are_findings("clang", "address", &MEMORY_BUGS);
}

#[test]
fn undefined_behavior_sanitizer_of_either_compiler() {
    reports_are_findings("gcc", "undefined", &UNDEFINED);
    reports_are_findings("clang", "undefined", &UNDEFINED);
}

#[test]
fn both_sanitizers_in_one_build() {
    for compiler in ["gcc", "clang"] {
        reports_are_findings(compiler, "address,undefined", &[MEMORY_BUGS[0], UNDEFINED[0]]);
    }
}
