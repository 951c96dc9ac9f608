//! Replays as a JUnit test suite.

use std::time::Duration;

use maud::html;

use crate::terminal::escape;

pub struct Case {
    pub name: String,
    pub time: Duration,
    pub verdict: Verdict,
}

pub enum Verdict {
    Passed,
    /// The bug is still there.
    Failure(Trouble),
    /// The replay proves nothing.
    Error(Trouble),
    /// The bug is still there, and known.
    Skipped(Trouble),
}

pub struct Trouble {
    pub kind: String,
    pub message: String,
    pub details: String,
}

pub fn render(suite: &str, cases: &[Case]) -> String {
    let count = |is_so: fn(&Verdict) -> bool| cases.iter().filter(|case| is_so(&case.verdict)).count();
    let seconds = |time: Duration| format!("{:.3}", time.as_secs_f64());
    let xml = html! {
        testsuites {
            testsuite name=(suite) tests=(cases.len()) time=(seconds(cases.iter().map(|case| case.time).sum()))
                failures=(count(|it| matches!(it, Verdict::Failure(_))))
                errors=(count(|it| matches!(it, Verdict::Error(_))))
                skipped=(count(|it| matches!(it, Verdict::Skipped(_))))
            {
                @for case in cases {
                    "\n"
                    testcase classname=(suite) name=(case.name) time=(seconds(case.time)) {
                        @match &case.verdict {
                            Verdict::Passed => {}
                            Verdict::Failure(it) => { failure type=(it.kind) message=(it.message) { (it.details) } }
                            Verdict::Error(it) => { error type=(it.kind) message=(it.message) { (it.details) } }
                            Verdict::Skipped(it) => { skipped message=(it.message) {} }
                        }
                    }
                }
            }
        }
    };
    // XML 1.0 has no way to hold control characters, or these two.
    let xml = escape(&xml.into_string()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{xml}\n")
}
