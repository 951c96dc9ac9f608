//! Findings as SARIF 2.1.0, which code scanning services read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ipcsnap_engine::{Finding, Summary};
use serde_json::{Value, json};

use crate::paths::absolute;
use crate::stack_line::{Place, StackLine};
use crate::wording::{headline, standing};

/// In the campaign folder.
pub const FILE: &str = "findings.sarif";

/// One that no longer happens is left out, which closes its alert.
pub fn render(summary: &Summary, folder: &Path) -> String {
    let findings = Vec::from_iter(summary.findings.iter().filter(|finding| !finding.fixed));
    let kinds = BTreeSet::from_iter(findings.iter().map(|finding| &finding.kind));
    let rule = |kind: &String| {
        let text = format!("A sequence of messages leads the receiver to: {kind}");
        json!({ "id": kind, "shortDescription": { "text": kind }, "fullDescription": { "text": text },
            "help": { "text": "Run the line in the message to replay it." }, "properties": { "tags": ["security"] } })
    };
    let root = source_root();
    let results = findings.iter().map(|finding| result(finding, summary, folder, &root));
    let driver = json!({
        "name": "ipcsnap", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(kinds.into_iter().map(rule)),
    });
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "results": Vec::from_iter(results) }],
    });
    format!("{log:#}\n")
}

fn result(finding: &Finding, summary: &Summary, folder: &Path, root: &Path) -> Value {
    let frames = Vec::from_iter(finding.frames.iter().map(|line| StackLine::parse(line)));
    let in_source = |frame: &StackLine| match frame.place {
        Place::Source { file, line } => Some((absolute(Path::new(file)), line)),
        Place::Module { .. } | Place::Unknown => None,
    };
    // An alert needs a place, and is of most use at one in the repository.
    let mut places = frames.iter().filter_map(in_source);
    let place = places.clone().find(|(file, _)| file.starts_with(root)).or_else(|| places.next());
    let place = place.unwrap_or_else(|| (absolute(&folder.join(&finding.file)), 1));
    let stack = frames.iter().zip(&finding.frames).map(|(frame, text)| {
        let mut location = in_source(frame).map_or(json!({}), |place| location(place, root));
        location["message"] = message(text);
        json!({ "location": location })
    });
    let remarks = [&finding.impact, &finding.detail].into_iter().filter(|remark| !remark.is_empty());
    let text = format!(
        "{} ({}{}). Replay it with: {}",
        headline(&finding.kind, finding.function.as_deref()),
        String::from_iter(remarks.map(|remark| format!("{remark}; "))),
        standing(finding),
        crate::shell::replay_line(folder, finding, summary)
    );
    json!({
        "ruleId": finding.kind,
        "level": if finding.confirmed && finding.severity != "low" { "error" } else { "warning" },
        "message": message(&text),
        "locations": [location(place, root)],
        "stacks": [{ "frames": Vec::from_iter(stack) }],
        "partialFingerprints": { "ipcsnapId/v1": finding.id },
        "suppressions": Vec::from_iter(finding.known.then(|| json!({ "kind": "external", "justification": "--known" }))),
        "properties": { "severity": finding.severity, "confirmed": finding.confirmed, "sequence": finding.file },
    })
}

/// Brackets would make a link, and braces a placeholder.
fn message(text: &str) -> Value {
    let text = crate::terminal::escape(text).replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}

fn location((file, line): (PathBuf, u32), root: &Path) -> Value {
    let (scheme, path) = file.strip_prefix(root).map_or(("file://", &*file), |within| ("", within));
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let uri = scheme.to_owned() + &String::from_iter(path.as_os_str().as_encoded_bytes().iter().map(encode));
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line.max(1) } } })
}

/// The repository that the current folder is in, or else that folder.
fn source_root() -> PathBuf {
    let here = absolute(Path::new("."));
    here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here).to_owned()
}
