//! A run that went wrong, reduced to what identifies the bug.

use std::sync::Arc;

use ipcsnap_snapshot::{End, Frame, Report};

use super::{Impact, Kind, sanitizer, stack};
use crate::oracle::Oracle;

/// How many of the target's own functions, from the innermost, make up an id.
const IDENTIFYING_FRAMES: usize = 3;
/// A function with such a name only passes on a failure, so it is its caller that tells one from another.
const WRAPPERS: [&str; 7] = ["abort", "assert", "die", "fail", "fatal", "panic", "bug"];
const OUTPUT_LINES: usize = 12;
const OUTPUT_COLUMNS: usize = 240;

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    /// The target's own functions, innermost first.
    pub functions: Vec<String>,
    pub impact: Impact,
    /// What an oracle saw. It holds the target's text: escape it.
    pub detail: String,
    pub(crate) frames: Arc<[Frame]>,
    pub(crate) signal: i32,
    pub address: u64,
    /// The stack is damaged, so even the first function may be wherever a wild return landed.
    pub(crate) is_wild: bool,
    /// What identifies it where its stack does not: the source line that the target named, or an oracle's word.
    place: Option<String>,
    output: String,
}

impl Fault {
    pub fn of(report: &Report) -> Option<Self> {
        let output = String::from_utf8_lossy(&report.output);
        let kind = Kind::of(&report.end, &output)?;
        let (signal, address, frames) = match &report.end {
            End::Killed { signal, address, stack, .. } => (*signal, *address, stack.clone()),
            End::Panic { stack } | End::Hang { stack } | End::Deadlock { stack } | End::OutOfMemory { stack } => {
                (libc::SIGABRT, 0, stack.clone())
            }
            End::Idle | End::HungUp | End::Exited(_) | End::Stopped { .. } => {
                (libc::SIGABRT, 0, sanitizer::reported_stack(&output).into())
            }
        };
        let is_sanitized = matches!(kind, Kind::Sanitizer(_));
        let frames = if is_sanitized { sanitizer::from_entry(&frames).into() } else { frames };
        let cycle = if kind == Kind::StackOverflow { stack::cycle(&frames) } else { Vec::new() };
        let mut functions = if cycle.is_empty() { stack::functions(&frames) } else { cycle };
        let mut impact = Impact::of(&kind, &report.end, &output);
        let is_broken = matches!(report.end, End::Killed { .. }) && !is_sanitized && stack::is_broken(&frames);
        let is_wild = is_broken && impact != Impact::STACK_SMASH && kind != Kind::StackOverflow;
        if is_wild || impact == Impact::STACK_SMASH {
            functions.truncate(1);
            impact = Impact::STACK_SMASH;
        }
        let is_named = frames.iter().find(|frame| !frame.runtime).is_some_and(|frame| frame.function.is_some());
        let place = match kind {
            Kind::Panic if !is_named => panic_place(&output),
            Kind::Sanitizer(_) if frames.is_empty() => sanitizer::reported_place(&output),
            _ => None,
        };
        let (place, detail, output) = (place.map(str::to_owned), String::new(), output.into());
        Some(Self { kind, functions, impact, detail, frames, signal, address, is_wild, place, output })
    }

    pub(crate) fn by_oracle(
        oracle: Oracle,
        impact: Impact,
        detail: String,
        stack: &Arc<[Frame]>,
        report: &Report,
    ) -> Self {
        Self {
            kind: Kind::Oracle(oracle),
            functions: stack::functions(stack),
            impact,
            detail,
            frames: stack.clone(),
            signal: 0,
            address: 0,
            is_wild: false,
            place: None,
            output: String::from_utf8_lossy(&report.output).into(),
        }
    }

    pub(crate) fn known_by(self, word: String) -> Self {
        Self { place: Some(word), ..self }
    }

    /// As a sequence file names it, for a replay to ask the same one.
    pub(crate) fn oracle(&self) -> String {
        match (&self.kind, &self.place) {
            (Kind::Oracle(Oracle::Rule), Some(pattern)) => format!("{}:{pattern}", self.kind),
            (Kind::Oracle(oracle), _) => oracle.to_string(),
            _ => String::new(),
        }
    }

    pub fn function(&self) -> Option<&str> {
        self.functions.first().or(self.place.as_ref().filter(|_| !self.kind.is_oracle())).map(String::as_str)
    }

    /// Made of names, not addresses, so that it is the same on a rebuilt program.
    pub fn id(&self) -> String {
        // One overrun may meet the stack protector, a bad return or the end of the stack.
        let kind = if self.impact == Impact::STACK_SMASH { self.impact.name.into() } else { self.kind.to_string() };
        let names = if self.place.is_some() { self.place.as_slice() } else { &self.functions };
        let names = names.iter().take(IDENTIFYING_FRAMES).map(String::as_str);
        short_hash(
            [kind.as_str()]
                .into_iter()
                .chain(names)
                .chain(assertion(&self.output).filter(|_| self.kind == Kind::Abort)),
        )
    }

    /// Where in its function it is, on this build. It is empty where that says nothing of which bug it is.
    pub(crate) fn site(&self) -> String {
        let is_vague = matches!(self.kind, Kind::Hang | Kind::Deadlock | Kind::StackOverflow | Kind::OutOfMemory);
        if is_vague || self.place.is_some() || [Impact::STACK_SMASH, Impact::CORRUPT_HEAP].contains(&self.impact) {
            return String::new();
        }
        let line = |frame: &Frame| Some(format!("{}:{}", frame.file.as_ref()?.rsplit('/').next()?, frame.line?));
        let of_frame = |frame: &Frame| line(frame).unwrap_or_else(|| format!("{}+{:#x}", frame.module, frame.offset));
        let named = panic_place(&self.output).filter(|_| self.kind == Kind::Panic).map(str::to_owned);
        named.or_else(|| self.site_frame().map(of_frame)).unwrap_or_default()
    }

    fn site_frame(&self) -> Option<&Frame> {
        let is_wrapper = |frame: &Frame| {
            let name = frame.function.as_deref().unwrap_or_default().to_ascii_lowercase();
            name.split(|letter: char| !letter.is_ascii_alphabetic()).any(|word| WRAPPERS.contains(&word))
        };
        self.frames.iter().filter(|frame| !frame.runtime).take(IDENTIFYING_FRAMES).find(|frame| !is_wrapper(frame))
    }

    /// Whether a fault at another site is for that reason another bug. A bad pointer may be used at many.
    pub(crate) fn is_pinpointed(&self) -> bool {
        let is_a_check = matches!(self.kind, Kind::Abort | Kind::Panic | Kind::IllegalInstruction | Kind::Arithmetic);
        is_a_check || self.impact.is_null() && self.site_frame().is_some_and(|frame| frame.line.is_some())
    }

    pub(crate) fn is_same_bug(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Hang, Kind::Hang) => stack::is_same_loop(&self.functions, &other.functions),
            _ => self.id() == other.id() && self.site() == other.site() && (self.is_wild || !other.is_wild),
        }
    }

    /// Corrupt memory may show in another way, or at another place, when the addresses differ.
    pub(crate) fn is_borne_out_by(&self, other: &Self) -> bool {
        let is_memory = |fault: &Self| !matches!(fault.kind, Kind::Hang | Kind::Oracle(_));
        self.kind == other.kind || is_memory(self) && is_memory(other) && self.function() == other.function()
    }

    /// Keeps the functions that another sample of the same hang is in too: the loop is in the innermost.
    pub(crate) fn narrow_to(&mut self, sample: &Self) {
        if sample.functions.iter().any(|name| self.functions.contains(name)) {
            self.functions.retain(|name| sample.functions.contains(name));
        }
    }

    /// The stack for people to read: the target's own frames, under the runtime's function that it called last.
    pub fn listing(&self) -> Vec<String> {
        let Some(first) = self.frames.iter().position(|frame| !frame.runtime) else {
            return self.frames.iter().map(ToString::to_string).collect();
        };
        let own = self.frames[first..].iter().filter(|frame| !frame.runtime);
        self.frames[..first].last().into_iter().chain(own).map(ToString::to_string).collect()
    }

    /// The head of a sanitizer's report, or else the last lines. They are the target's text: escape them.
    pub fn last_words(&self) -> Vec<String> {
        let lines: Vec<&str> = self.output.lines().filter(|line| !line.trim().is_empty()).collect();
        let report = lines.iter().position(|line| line.contains("==ERROR: "));
        let shown = lines[report.unwrap_or(lines.len().saturating_sub(OUTPUT_LINES))..].iter().take(OUTPUT_LINES);
        shown.map(|line| line.chars().take(OUTPUT_COLUMNS).collect()).collect()
    }
}

pub(super) fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    format!("{:08x}", crc32fast::hash(Vec::from_iter(parts).join("\n").as_bytes()))
}

/// What failed, as glibc or musl words it.
fn assertion(output: &str) -> Option<&str> {
    let line = output.lines().last()?;
    let glibc = || line.split_once(": Assertion `")?.1.strip_suffix("' failed.");
    glibc().or_else(|| Some(line.strip_prefix("Assertion failed: ")?.rsplit_once(" (")?.0))
}

/// `FILE:LINE` from `panicked at FILE:LINE:COLUMN:`, or from the older `panicked at 'WHY', FILE:LINE:COLUMN`.
fn panic_place(output: &str) -> Option<&str> {
    let line = output.split_once("panicked at ")?.1.lines().next()?;
    let place = line.rsplit("', ").next()?.trim_end_matches(':');
    Some(place.rsplit_once(':')?.0)
}

#[cfg(test)]
mod tests {
    use libc::{SIGABRT, SIGILL, SIGKILL, SIGPIPE, SIGSEGV, SIGTERM};

    use super::*;

    const STACK_POINTER: u64 = 0x7ffc_0000_0000;

    /// A name in brackets is the runtime's, and a number is a function in a stripped file.
    fn frames(names: &str) -> Arc<[Frame]> {
        let frame = |name: &str| match name.parse() {
            Ok(function_offset) => Frame { module: "broker".into(), function_offset, ..Frame::default() },
            Err(_) => Frame { function: Some(name.into()), runtime: name.starts_with('['), ..Frame::default() },
        };
        names.split_whitespace().map(frame).collect()
    }

    fn ended(end: End, output: &str) -> Option<Fault> {
        Fault::of(&Report {
            end,
            replies: Vec::new(),
            sent: Vec::new(),
            messages_read: 1,
            output: output.into(),
            observed: Default::default(),
        })
    }

    fn killed(signal: i32, address: u64, names: &str, output: &str) -> Option<Fault> {
        ended(
            End::Killed {
                signal,
                code: 1,
                address,
                access: Default::default(),
                stack_pointer: STACK_POINTER,
                stack: frames(names),
            },
            output,
        )
    }

    fn segv(names: &str) -> Fault {
        killed(SIGSEGV, 0, names, "").unwrap()
    }

    #[test]
    fn exits_and_polite_signals_are_rejections() {
        assert!(ended(End::Exited(255), "fatal: bad request").is_none());
        assert!(ended(End::HungUp, "").is_none());
        assert!([SIGTERM, SIGKILL, SIGPIPE].into_iter().all(|signal| killed(signal, 0, "main", "").is_none()));
    }

    #[test]
    fn last_words_say_why_rust_aborted() {
        let kind = |signal, output| killed(signal, 0, "f main [start]", output).unwrap().kind;
        assert_eq!(kind(SIGABRT, "memory allocation of 99 bytes failed"), Kind::OutOfMemory);
        assert_eq!(kind(SIGABRT, "thread 'main' has overflowed its stack"), Kind::StackOverflow);
        assert_eq!(kind(SIGILL, "thread 'main' panicked at src/a.rs:1:1:"), Kind::Panic);
        assert_eq!(kind(SIGILL, ""), Kind::IllegalInstruction);
    }

    #[test]
    fn a_sanitizer_that_exits_is_still_a_finding() {
        let report = "==1==ERROR: AddressSanitizer: heap-use-after-free on\n    #0 0x1 in on_use /a.c:3\n";
        let fault = ended(End::Exited(1), report).unwrap();
        assert_eq!((&*fault.kind.to_string(), fault.function()), ("heap-use-after-free", Some("on_use")));
    }

    #[test]
    fn runtime_frames_and_recursion_do_not_change_the_id() {
        let id = segv("copy parse main [start]").id();
        assert_eq!(segv("[memcpy] copy parse parse parse main [start]").id(), id);
        assert_ne!(segv("copy print main [start]").id(), id);
    }

    #[test]
    fn a_recursion_has_one_id_wherever_the_stack_runs_out() {
        let overflow =
            |top: &str| killed(SIGSEGV, STACK_POINTER - 8, &(top.to_owned() + &"b a ".repeat(20)), "").unwrap();
        assert_eq!(overflow("").kind, Kind::StackOverflow);
        assert_eq!([overflow("a ").id(), overflow("leaf a ").id()], [overflow("").id(), overflow("").id()]);
    }

    #[test]
    fn an_overrun_to_the_top_of_the_stack_is_no_overflow() {
        assert_eq!(killed(SIGSEGV, STACK_POINTER + 0x3000, "[memcpy] f", "").unwrap().kind, Kind::Segv);
    }

    #[test]
    fn garbage_below_a_smashed_frame_does_not_change_the_id() {
        assert_eq!(segv("on_name stray").id(), segv("on_name").id());
        let smashed = |names| killed(SIGABRT, 0, names, "*** stack smashing detected ***").unwrap().id();
        assert_eq!(smashed("[abort] on_name stray main [start]"), smashed("[abort] on_name"));
    }

    #[test]
    fn a_stripped_panic_is_known_by_its_line() {
        let panic = |names, output| ended(End::Panic { stack: frames(names) }, output).unwrap().id();
        let id = panic("16 32", "thread 'a' panicked at src/a.rs:7:5:\nindex 3");
        assert_eq!(panic("48 64", "thread 'a' panicked at 'index 9', src/a.rs:7:5"), id);
        assert_ne!(panic("16 32", "thread 'a' panicked at src/a.rs:8:5:\nindex 3"), id);
    }

    #[test]
    fn samples_of_a_hang_narrow_to_its_loop() {
        let sample = |names| ended(End::Hang { stack: frames(names) }, "").unwrap();
        let mut hang = sample("hash spin main");
        hang.narrow_to(&sample("next spin main"));
        assert_eq!(hang.function(), Some("spin"));
        assert!(hang.is_same_bug(&sample("other spin main")) && !hang.is_same_bug(&sample("wait main")));
    }
}
