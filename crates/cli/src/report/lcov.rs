//! Coverage as an LCOV tracefile. A count is 1 for what was reached, as breakpoints do not count.

use std::collections::{BTreeMap, HashMap};

use ipcsnap_engine::CampaignCoverage;

pub fn render(coverage: &CampaignCoverage) -> String {
    // A function in a header is in several modules, and a name may be in a record only once.
    let mut by_file = HashMap::<&str, BTreeMap<String, (u32, bool)>>::new();
    for function in coverage.functions() {
        if let (Some(file), Some(line)) = (&function.file, function.line) {
            // LCOV 1 ends a name at a comma.
            let name = one_line(&function.name).replace(',', ";");
            by_file.entry(file).or_default().entry(name).or_insert((line, false)).1 |= function.reached > 0;
        }
    }
    let mut out = vec!["TN:".to_owned()];
    for (path, lines) in &coverage.lines {
        let functions = by_file.remove(path.as_str()).unwrap_or_default();
        out.push(format!("SF:{}", one_line(path)));
        out.extend(functions.iter().map(|(name, (line, _))| format!("FN:{line},{name}")));
        out.extend(functions.iter().map(|(name, &(_, is_reached))| format!("FNDA:{},{name}", u8::from(is_reached))));
        out.push(format!("FNF:{}\nFNH:{}", functions.len(), functions.values().filter(|(_, hit)| *hit).count()));
        out.extend(lines.iter().map(|(line, &is_reached)| format!("DA:{line},{}", u8::from(is_reached))));
        out.push(format!("LF:{}\nLH:{}\nend_of_record", lines.len(), lines.values().filter(|&&hit| hit).count()));
    }
    out.join("\n") + "\n"
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, "?")
}
