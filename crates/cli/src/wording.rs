//! Phrases that the terminal and the reports share.

use ipcsnap_engine::Finding;

/// `segv in on_resize`.
pub fn headline(kind: &str, function: Option<&str>) -> String {
    function.map_or(kind.to_owned(), |function| format!("{kind} in {function}"))
}

/// `confirmed natively, known`.
pub fn standing(finding: &Finding) -> String {
    let standing = match finding {
        Finding { fixed: true, .. } => "no longer happens",
        Finding { confirmed: true, .. } => "confirmed natively",
        Finding { needs_order: true, .. } => "from the snapshot only: it needs an order of threads",
        _ => "from the snapshot only",
    };
    standing.to_owned() + if finding.known { ", known" } else { "" }
}

/// `1 finding`, `2 findings`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", indicatif::HumanCount(count)),
    }
}

/// Only none is 0%, and only all is 100%.
pub fn percentage(part: u64, whole: u64) -> String {
    match (part, whole) {
        (_, 0) => "-".into(),
        (0, _) => "0%".into(),
        _ => format!("{}%", (u128::from(part) * 100 / u128::from(whole)).max(1)),
    }
}
