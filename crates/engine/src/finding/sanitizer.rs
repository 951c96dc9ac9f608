//! Reads what a sanitizer printed.

use ipcsnap_snapshot::Frame;

/// The sanitizer's name for the first error that it reported. Leak reports, which come at exit, have none.
pub fn error_name(output: &str) -> Option<&str> {
    // The summary has the name in one word where the first line has a phrase, as for a double free.
    let named_in = |marker| {
        let name = |line| word_after(after(after(line, marker)?, "Sanitizer: ")?);
        output.lines().find_map(name)
    };
    let undefined = || output.lines().any(is_undefined_behavior).then_some("undefined-behavior");
    named_in("SUMMARY: ").or_else(|| named_in("==ERROR: ")).or_else(undefined)
}

fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker).map(|(_, rest)| rest)
}

fn word_after(text: &str) -> Option<&str> {
    let word = text.split([' ', ':']).next()?;
    let is_name = (3..=48).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    (is_name && word != "detected").then_some(word)
}

/// `FILE:LINE:COLUMN: runtime error: …`.
fn is_undefined_behavior(line: &str) -> bool {
    line.split_once(": runtime error: ").is_some_and(|(place, _)| place.ends_with(|last: char| last.is_ascii_digit()))
}

/// `stack` from the call that led into the sanitizer. Linked statically, its helpers look like the target's own code.
pub fn from_entry(stack: &[Frame]) -> &[Frame] {
    let is_entry = |name: &str| ["__ubsan_handle_", "__asan_report_"].iter().any(|prefix| name.starts_with(prefix));
    &stack[stack.iter().rposition(|frame| frame.function.as_deref().is_some_and(is_entry)).unwrap_or(0)..]
}

/// The first stack in the report, for a process that has since exited or gone on.
pub fn reported_stack(output: &str) -> Vec<Frame> {
    let lines = output.lines().map(str::trim).skip_while(|line| !line.starts_with("#0 0x"));
    lines.map_while(frame).collect()
}

/// Where UBSan says the error is, which is all that it says unless asked for stacks.
pub fn reported_place(output: &str) -> Option<&str> {
    Some(output.lines().find(|line| is_undefined_behavior(line))?.split_once(": runtime error: ")?.0)
}

/// `#1 0x4011 in FUNCTION FILE:LINE`, `#1 0x4011 in FUNCTION (MODULE+0x11)` or `#1 0x4011 (MODULE+0x11)`.
fn frame(line: &str) -> Option<Frame> {
    let line = line.strip_prefix('#')?.split(" (BuildId: ").next()?;
    let (head, place) = line.rsplit_once(' ')?;
    let function = after(head, " in ").map(|function| function.trim().to_owned());
    let runtime = ["__", "_start"].iter().any(|prefix| function.as_ref().is_some_and(|name| name.starts_with(prefix)))
        || ["libsanitizer", "compiler-rt", "/libc.so", "san.so", "sysdeps/", "csu/", "nptl/"]
            .iter()
            .any(|part| place.contains(part));
    let mut frame = Frame { function, runtime, ..Frame::default() };
    if let Some((module, offset)) = place.trim_matches(['(', ')']).rsplit_once("+0x") {
        frame.module = module.rsplit('/').next()?.to_owned();
        frame.offset = u64::from_str_radix(offset, 16).ok()?;
        frame.function_offset = frame.offset;
    } else {
        let mut parts = place.split(':');
        (frame.file, frame.line) = (parts.next().map(str::to_owned), parts.next().and_then(|line| line.parse().ok()));
    }
    Some(frame)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOUBLE_FREE: &str = "\
==7==ERROR: AddressSanitizer: attempting double-free on 0x602000000010 in thread T0:
    #0 0x7f3a in __interceptor_free ../../src/libsanitizer/asan/asan_malloc_linux.cpp:52
    #1 0x55d1 in Table::drop(int, char) /src/broker.cc:12:5
    #2 0x55e0  (/bin/broker+0x11e0) (BuildId: 0a1b)

freed by thread T0 here:
    #0 0x7f3a in other /src/broker.cc:1
SUMMARY: AddressSanitizer: double-free ../asan_malloc_linux.cpp:52 in __interceptor_free
";

    #[test]
    fn the_summary_names_the_error() {
        assert_eq!(error_name(DOUBLE_FREE), Some("double-free"));
        assert_eq!(error_name("==7==ERROR: AddressSanitizer: heap-buffer-overflow on"), Some("heap-buffer-overflow"));
        assert_eq!(error_name("a.c:3:9: runtime error: shift exponent 40 is too large"), Some("undefined-behavior"));
    }

    #[test]
    fn leaks_and_ordinary_logs_are_no_errors() {
        let leak = "==7==ERROR: LeakSanitizer: detected memory leaks\nSUMMARY: AddressSanitizer: 7 byte(s) leaked";
        assert_eq!(error_name(leak), None);
        assert_eq!(error_name("script: runtime error: no such name"), None);
    }

    #[test]
    fn only_the_first_stack_is_read() {
        let stack = reported_stack(DOUBLE_FREE);
        assert_eq!(stack.iter().map(|frame| frame.runtime).collect::<Vec<_>>(), [true, false, false]);
        assert_eq!((stack[1].function.as_deref(), stack[1].line), (Some("Table::drop(int, char)"), Some(12)));
        assert_eq!((&*stack[2].module, stack[2].offset, &stack[2].function), ("broker", 0x11e0, &None));
    }
}
