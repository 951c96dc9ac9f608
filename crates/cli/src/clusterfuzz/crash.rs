//! A finding in the words that ClusterFuzz's stack parser knows, which are those of libFuzzer and the sanitizers.

use ipcsnap_engine::Finding;

use crate::stack_line::{Place, StackLine};

/// The processor does not report an address that is not canonical, and 0 would be taken for a null pointer.
const NOT_CANONICAL: u64 = 1 << 63;

/// How the name of its file begins.
pub fn artifact_kind(finding: &Finding) -> &'static str {
    match finding.kind.as_str() {
        "hang" | "deadlock" => "timeout",
        "out-of-memory" => "oom",
        "memory-leak" => "leak",
        _ => "crash",
    }
}

pub fn report(finding: &Finding) -> String {
    // The first line of an assertion or of a sanitizer's report gives the type. Its frames would be counted twice.
    let is_frame = |line: &&String| line.trim_start().starts_with("#0 0x");
    let mut lines = Vec::from_iter(finding.output.iter().take_while(|line| !is_frame(line)).cloned());
    if !lines.iter().any(|line| line.contains("==ERROR: ") || line.contains(": runtime error: ")) {
        lines.push(heading(finding));
    }
    // With no frame, all the findings of a kind would be taken for one.
    let unplaced = finding.frames.is_empty().then(|| format!("{}_{}", finding.kind.replace('-', "_"), finding.id));
    lines.extend(finding.frames.iter().chain(&unplaced).enumerate().map(|(depth, line)| frame(depth, line)));
    lines.push(format!("\nSUMMARY: ipcsnap: {} {} {}", finding.kind, finding.id, finding.detail));
    lines.join("\n")
}

fn heading(finding: &Finding) -> String {
    let is_wild = !finding.impact.starts_with("null") && finding.kind == "segv";
    let address = if is_wild && finding.address == 0 { NOT_CANONICAL } else { finding.address };
    let signal = |name: &str| format!("==1==ERROR: AddressSanitizer: {name} on unknown address {address:#014x}");
    match finding.kind.as_str() {
        "segv" => {
            let access = match finding.impact.rsplit(' ').next() {
                Some("read") => "READ",
                Some("write") => "WRITE",
                _ => "UNKNOWN",
            };
            format!("{}\n==1==The signal is caused by a {access} memory access.", signal("SEGV"))
        }
        "bus" => signal("BUS"),
        "abort" | "panic" => signal("ABRT"),
        "arithmetic" => signal("FPE"),
        "illegal-instruction" => signal("ILL"),
        "hang" | "deadlock" => "==1== ERROR: libFuzzer: timeout".into(),
        "out-of-memory" => "==1== ERROR: libFuzzer: out-of-memory (malloc)".into(),
        "memory-leak" => "==1==ERROR: LeakSanitizer: detected memory leaks\n\nDirect leak of memory:".into(),
        "path-escape" => "===BUG DETECTED: Arbitrary file open===".into(),
        "command-injection" => "===BUG DETECTED: Shell injection===".into(),
        other => format!("==1==ERROR: AddressSanitizer: {other} on address {address:#014x}"),
    }
}

fn frame(depth: usize, line: &str) -> String {
    let StackLine { function, place } = StackLine::parse(line);
    let (offset, stand_in, place) = match place {
        Place::Source { file, line } => (0, format!("line_{line}"), format!("{}:{line}", file.replace(' ', "_"))),
        Place::Module { name, offset } => (offset, format!("{name}_at_{offset:x}"), format!("({name}+{offset:#x})")),
        Place::Unknown => (0, String::new(), String::new()),
    };
    format!("    #{depth} {offset:#x} in {} {place}", function.unwrap_or(&stand_in).replace('\n', " "))
}
