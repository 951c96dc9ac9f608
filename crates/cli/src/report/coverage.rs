//! The page's tables of coverage.

use indicatif::HumanCount;
use ipcsnap_engine::{CampaignCoverage, FunctionCoverage, Lead};
use maud::{Markup, html};

use crate::wording::{counted, percentage};

/// A browser is slow on more. The JSON and the LCOV have all.
const MOST_ROWS: usize = 3000;
const SHOWN_TYPES: usize = 4;

pub fn sections(coverage: &CampaignCoverage) -> Markup {
    html! {
        h2 #messages { "Messages" }
        (message_types(coverage))
        h2 #missed { "Handlers never reached" }
        (missed(coverage))
        h2 #functions { "Functions" }
        (modules(coverage))
        (functions(coverage))
    }
}

pub fn number(count: u64) -> Markup {
    html! { td.number { (HumanCount(count)) } }
}

pub fn share(part: usize, whole: usize) -> Markup {
    html! { (HumanCount(part as u64)) " of " (HumanCount(whole as u64)) meter value=(part) max=(whole.max(1)) {} }
}

fn message_types(coverage: &CampaignCoverage) -> Markup {
    html! {
        p.quiet {
            "Blocks count for the type that reached them first. The rest is from a sample of the runs: a message is "
            "accepted if the receiver read it all and went on, even if its answer was an error."
        }
        .rows { table {
            tr { th { "type" } @for name in ["blocks", "sampled", "accepted", "answered"] { th.number { (name) } } }
            @for row in coverage.message_types.iter().take(MOST_ROWS) {
                tr {
                    td { code { (row.name) } } (number(row.blocks as u64)) (number(row.sent))
                    @for count in [row.accepted, row.answered] { td.number { (percentage(count, row.sent)) } }
                }
            }
        } }
    }
}

fn missed(coverage: &CampaignCoverage) -> Markup {
    let missed = coverage.missed();
    html! {
        @if missed.is_empty() { p { "Reached code leads to no function that was not reached." } } @else {
            p.quiet { "Functions that reached code calls, or lists beside a reached one, and that no run entered." }
            .rows { table {
                tr { th { "function" } th.number { "blocks" } th { "the way to it" } th { "source" } }
                @for function in missed.iter().take(MOST_ROWS) {
                    tr {
                        td { code { (function.name) } } (number(function.blocks as u64))
                        td { @match &function.missed {
                            Some(Lead::ListedWith(other)) => { "in a table with " code { (other) } }
                            Some(Lead::CalledBy(caller)) => { "from " code { (caller) } }
                            None => {}
                        } }
                        (source(function))
                    }
                }
            } }
            (left_out(missed.len()))
        }
    }
}

fn modules(coverage: &CampaignCoverage) -> Markup {
    html! {
        @if coverage.modules.is_empty() { p { "The campaign has noted no coverage." } } @else {
            .rows { table {
                tr { th { "file" } th.number { "functions reached" } th.number { "blocks reached" } }
                @for module in &coverage.modules {
                    @let entered = module.functions.iter().filter(|function| function.reached > 0).count();
                    tr {
                        td { code { (module.path) } }
                        @if let Some(blocks) = module.blocks {
                            td.number { (share(entered, module.functions.len())) }
                            td.number { (share(module.reached, blocks)) }
                        } @else {
                            td.number { "rebuilt or removed since" } (number(module.reached as u64))
                        }
                    }
                }
            } }
        }
    }
}

fn functions(coverage: &CampaignCoverage) -> Markup {
    let mut reached = Vec::from_iter(coverage.functions().filter(|function| function.reached > 0));
    reached.sort_by_key(|function| std::cmp::Reverse(function.blocks - function.reached));
    html! {
        @if !reached.is_empty() {
            p.quiet { "Those that were reached, with the most blocks left first. What ran before the snapshot does not count." }
            .rows { table {
                tr { th { "function" } th.number { "blocks reached" } th { "first by" } th { "source" } }
                @for function in reached.iter().take(MOST_ROWS) {
                    @let types = Vec::from_iter(function.message_types.iter().take(SHOWN_TYPES).map(String::as_str));
                    tr {
                        td { code { (function.name) } }
                        td.number { (share(function.reached, function.blocks)) }
                        td { (types.join(", ")) @if function.message_types.len() > SHOWN_TYPES { ", ..." } }
                        (source(function))
                    }
                }
            } }
            (left_out(reached.len()))
        }
    }
}

fn source(function: &FunctionCoverage) -> Markup {
    html! {
        td.quiet title=[&function.file] {
            @if let Some(name) = function.file.as_ref().and_then(|file| file.rsplit('/').next()) {
                (name) @if let Some(line) = function.line { ":" (line) }
            }
        }
    }
}

fn left_out(rows: usize) -> Markup {
    html! {
        @if rows > MOST_ROWS { p.quiet { (counted(rows - MOST_ROWS, "more row")) " are in " code { "report --json" } "." } }
    }
}
