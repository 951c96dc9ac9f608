//! The page's findings.

use maud::{Markup, html};

use super::Described;
use crate::wording::{counted, headline, standing};

/// With more findings than this, each is folded until it is asked for.
const MOST_UNFOLDED: usize = 3;

pub fn section(findings: &[Described]) -> Markup {
    html! {
        h2 #findings { "Findings" }
        @if findings.is_empty() { p { "None." } }
        @for described in findings { (finding(described, findings.len() <= MOST_UNFOLDED)) }
    }
}

fn finding(Described { finding, conversation, replay }: &Described, unfolded: bool) -> Markup {
    html! {
        details.finding id=(finding.id) open[unfolded && finding.is_open()] {
            summary {
                @if !finding.severity.is_empty() {
                    span class={ "severity " (finding.severity) } { (finding.severity) } " "
                }
                strong { (headline(&finding.kind, finding.function.as_deref())) }
                span.quiet { " " code { (finding.id) } ", " (standing(finding)) }
            }
            p {
                "First seen after " (format!("{:.1}", finding.seconds)) " s, and in " (counted(finding.count, "run")) "."
                @if !finding.impact.is_empty() { " Impact: " (finding.impact) "." }
                @if !finding.detail.is_empty() { " Seen: " (finding.detail) "." }
            }
            @if !finding.frames.is_empty() {
                h3 { "Stack" }
                pre { @for (depth, frame) in finding.frames.iter().enumerate() { "#" (depth) " " (frame) "\n" } }
            }
            @if !finding.output.is_empty() {
                h3 { "Last output" }
                pre { (finding.output.join("\n")) }
            }
            h3 { "Conversation" }
            pre { (conversation) }
            h3 { "Replay it with" }
            pre.command { (replay) }
        }
    }
}
