//! Each oracle finds its broker's bug with no hint, and is silent on the mended twin.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Build, Campaign, Run, ipcsnap, require};

const SOCKET: &str = "{tmp}/socket";

/// A broker of `harness/oracles`, as it is launched.
struct Broker<'a> {
    name: &'a str,
    flags: &'a [&'a str],
    options: Vec<String>,
    arguments: &'a [&'a str],
}

fn broker<'a>(name: &'a str, arguments: &'a [&'a str]) -> Broker<'a> {
    Broker { name, flags: &[], options: Vec::new(), arguments }
}

impl Broker<'_> {
    fn build(&self, is_fixed: bool) -> PathBuf {
        let build = Build::source(&format!("harness/oracles/{}.c", self.name)).flags(self.flags);
        build.flags(if is_fixed { &["-DFIXED"] } else { &[] }).finish()
    }

    fn with_client(self) -> Self {
        let client = format!("{} call {SOCKET}", shell_words::quote(self.build(true).to_str().unwrap()));
        Self { options: vec!["--client".into(), client], ..self }
    }

    fn launched_by(&self, run: Run, is_fixed: bool) -> Run {
        run.args(&self.options).target(self.build(is_fixed)).args(self.arguments)
    }

    /// The one finding of a campaign. Its file reproduces it with no option, natively too, and not on the twin.
    #[track_caller]
    fn finds(&self, options: &str, kind: &str) -> Value {
        let campaign = Campaign::default();
        self.launched_by(campaign.find(options), false).exits(1);
        let finding = campaign.only_finding();
        assert_eq!(finding["kind"], kind, "{finding:#}");
        let text = campaign.folder().join(finding["text"].as_str().unwrap());
        let replayed = self.launched_by(ipcsnap(["replay", "--json"]).arg(&text), false).exits(1).json();
        assert_eq!([&replayed["outcome"], &replayed["id"]], [&finding["kind"], &finding["id"]]);
        self.launched_by(ipcsnap(["replay", "--native"]).arg(campaign.file_of(&finding)), true).exits(0);
        finding
    }

    #[track_caller]
    fn twin_is_silent(&self, options: &str) {
        let campaign = Campaign::default();
        self.launched_by(campaign.fuzz(&format!("--oracle all {options}")), true).exits(0);
        assert_eq!(campaign.summary()["restarts"], 0);
    }
}

#[test]
fn a_path_escapes_by_dots_by_being_absolute_or_by_a_link() {
    for (way, told) in [
        ("dots", "`..`"),
        ("absolute", "an absolute path"),
        ("link", "a symbolic link"),
        ("planted", "a symbolic link"),
    ] {
        let finding = broker("files", &[way, "{tmp}"]).finds("", "path-escape");
        assert_eq!([&finding["function"], &finding["severity"]], ["on_read", "high"]);
        assert!(finding["detail"].as_str().unwrap().contains(told), "{finding:#}");
    }
    broker("files", &["dots", "{tmp}"]).twin_is_silent("--runs 40000");
}

#[test]
fn text_reaches_a_shell_or_names_a_program() {
    for way in ["bare", "quoted"] {
        assert_eq!(broker("commands", &[way]).finds("", "command-injection")["function"], "on_notify");
    }
    let finding = broker("commands", &["program"]).finds("--oracle command-injection", "command-injection");
    assert_eq!(finding["function"], "on_view");
    broker("commands", &["bare"]).twin_is_silent("--runs 6000");
}

#[test]
fn a_reply_carries_an_address() {
    for form in ["integer", "text"] {
        let finding = broker("addresses", &[form]).finds("--oracle address-leak", "address-leak");
        assert!(finding["stack"].as_array().unwrap().contains(&json!("on_describe")), "{finding:#}");
    }
    broker("addresses", &["integer"]).twin_is_silent("--runs 40000");
}

#[test]
fn descriptors_and_memory_outlast_the_sender() {
    for (what, kind) in [("descriptor", "descriptor-leak"), ("memory", "memory-leak")] {
        broker("leaks", &[what, SOCKET]).with_client().finds("--oracle all", kind);
        broker("leaks", &[what]).finds("--oracle all", kind);
    }
    broker("leaks", &["memory", SOCKET]).with_client().twin_is_silent("--runs 12000");
    broker("leaks", &["memory"]).twin_is_silent("--runs 12000");
}

#[test]
fn a_leak_shows_under_a_sanitizers_allocator_too() {
    let with_shadow = Broker { flags: &["-fsanitize=address"], ..broker("leaks", &["memory"]) };
    let without = Broker { flags: &["-fsanitize=leak"], ..broker("leaks", &["memory", SOCKET]) }.with_client();
    for sanitized in [with_shadow, without] {
        sanitized.finds("--oracle memory-leak", "memory-leak");
        sanitized.twin_is_silent("--runs 500");
    }
}

#[test]
fn shared_memory_changes_after_it_is_checked() {
    for (way, kind, function) in [
        ("shrink", "bus", None),
        ("handed-out", "bus", Some("on_draw")),
        ("change", "segv", Some("on_draw")),
        ("between", "bus", Some("on_attach")),
    ] {
        let arguments = [way];
        let shared = broker("shared", &arguments);
        let finding = shared.finds("--oracle shared-memory", kind);
        assert!(function.is_none_or(|function| finding["function"] == function), "{finding:#}");
        shared.twin_is_silent("--runs 10000");
    }
}

#[test]
fn a_forbidden_pattern_shows_in_a_reply_or_in_the_log() {
    for (place, told) in [("reply", "reply 1 holds \"key-314159\""), ("log", "the output holds \"key-314159\"")] {
        let finding = broker("secrets", &[place]).finds("--forbid key-[0-9]{6}", "rule");
        assert!(finding["detail"].as_str().unwrap().starts_with(told), "{finding:#}");
    }
    broker("secrets", &["log"]).twin_is_silent("--runs 10000 --forbid key-[0-9]{6}");
}

#[test]
fn a_default_oracle_is_on_only_where_the_recording_bears_it_out() {
    let oracles = |broker: Broker, options: &str| {
        let campaign = Campaign::default();
        broker.launched_by(campaign.fuzz(&format!("--runs 0 {options}")), true).exits(0);
        campaign.summary()["oracles"].clone()
    };
    assert_eq!(oracles(broker("secrets", &[]), ""), json!([]));
    assert_eq!(oracles(broker("files", &["dots", "{tmp}"]), ""), json!(["path-escape"]));
    assert_eq!(oracles(broker("commands", &[]), ""), json!(["command-injection"]));
    assert_eq!(oracles(broker("shared", &[]), ""), json!(["shared-memory"]));
    assert_eq!(oracles(broker("commands", &[]), "--oracle none,Memory-Leak"), json!(["memory-leak"]));
}

#[test]
fn a_bad_oracle_or_pattern_is_refused_with_its_cause() {
    for (option, cause) in
        [("--oracle=paths", "path-escape"), ("--oracle=rule", "--forbid"), ("--forbid=a(", "unclosed group")]
    {
        Campaign::default().fuzz(option).target("true").exits(2).says(cause);
    }
}

#[test]
fn gdb_opens_at_the_call_that_an_oracle_minds() {
    if !require("gdb") {
        return;
    }
    let (campaign, files) = (Campaign::default(), broker("files", &["dots", "{tmp}"]));
    files.launched_by(campaign.find(""), false).exits(1);
    let debugged = ipcsnap(["replay", "--gdb"]).arg(campaign.file_of(&campaign.only_finding()));
    files.launched_by(debugged, false).exits(1).says(" in on_read ()");
}
