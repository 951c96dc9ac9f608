//! The table of system calls, against the kernel's numbers and against its page in the docs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ipcsnap_agent::world::table::{ROWS, Treatment};
use syscalls::Sysno;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/system-calls.md");
/// The page is prose down to this line.
const MARK: &str = "<!-- The rest is made from crates/agent/src/world/table.rs. -->\n";
const REWRITE_VARIABLE: &str = "IPCSNAP_REWRITE_DOCS";
const WIDTH: usize = 120;

#[test]
fn each_row_has_the_kernels_number_for_its_name() {
    for row in ROWS {
        assert_eq!(Sysno::new(row.number as usize).map(|call| call.name()), Some(row.name));
    }
}

#[test]
fn no_call_has_two_rows() {
    assert_eq!(ROWS.iter().map(|row| row.number).collect::<BTreeSet<_>>().len(), ROWS.len());
}

fn paragraph(names: &[String]) -> String {
    let mut lines = vec![String::new()];
    for word in (names.join(", ") + ".").split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() <= WIDTH => *line += &format!("{word} "),
            _ => lines.push(format!("{word} ")),
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn section(title: &str, treatment: Treatment) -> String {
    let mut by_gap: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
    for row in ROWS.iter().filter(|row| row.treatment == treatment) {
        by_gap.entry(row.gap).or_default().push(format!("`{}`", row.name));
    }
    by_gap.values_mut().for_each(|names| names.sort());
    let mut text = format!("\n## {title}\n");
    if let Some(names) = by_gap.remove(&None) {
        write!(text, "\n{}", paragraph(&names)).unwrap();
    }
    if !by_gap.is_empty() {
        text += "\n| Call | How it differs from the kernel |\n|---|---|\n";
    }
    for (names, gap) in by_gap.iter().filter_map(|(gap, names)| Some((names, (*gap)?))).collect::<BTreeMap<_, _>>() {
        writeln!(text, "| {} | {gap} |", names.join(", ")).unwrap();
    }
    text
}

#[test]
fn the_page_in_the_docs_is_up_to_date() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARK).expect("the page has its mark");
    let sections = [
        section("Modelled", Treatment::Modelled),
        section("Journalled", Treatment::Journalled),
        section("Passed through", Treatment::PassedThrough),
        section("Accepted", Treatment::Accepted),
    ];
    let wanted = [prose, MARK, &sections.concat()].concat();
    if std::env::var_os(REWRITE_VARIABLE).is_some() {
        std::fs::write(PAGE, wanted).unwrap();
    } else {
        assert!(page == wanted, "docs/system-calls.md is out of date; run this test again with {REWRITE_VARIABLE}=1");
    }
}
