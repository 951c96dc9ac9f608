//! The table of built-ins.

use std::sync::Arc;

use ipcsnap_message::codec::{Codec, Format};
use ipcsnap_message::{Description, Protocol, Transfer, Transport};

use crate::dbus::{self, Dbus};
use crate::firefox::{self, Firefox};
use crate::lines::codec_name;
use crate::sampled::{Json, Protobuf, Sampled};
use crate::traffic::Traffic;
use crate::{tagged, wayland};

const MONITOR: &str = include_str!("../descriptions/openssh-monitor.ipc");
const SSH_AGENT: &str = include_str!("../descriptions/ssh-agent.ipc");
const DEMO_BROKER: &str = include_str!("../descriptions/demo-broker.ipc");
const BINCODE: &str = include_str!("../descriptions/bincode.ipc");
const BINCODE_VARINT: &str = include_str!("../descriptions/bincode-varint.ipc");
const POSTCARD: &str = include_str!("../descriptions/postcard.ipc");
/// What every varlink service answers.
const VARLINK: &str = r#"sample {"method":"org.varlink.service.GetInfo"}
sample {"method":"org.varlink.service.GetInterfaceDescription","parameters":{"interface":"org.varlink.service"}}
"#;
const JSON_RPC: &str = "sample {\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"a\",\"params\":{}}\n";

#[derive(Debug)]
pub struct BuiltIn {
    pub name: &'static str,
    pub summary: &'static str,
    /// `None` if nothing in a recording could tell it from another protocol.
    recognises: Option<fn(&Traffic) -> bool>,
    pub(crate) describe: fn(&Traffic) -> String,
}

/// In the order in which they are tried on a recording.
pub static BUILT_INS: [BuiltIn; 13] = [
    BuiltIn {
        name: dbus::NAME,
        summary: "D-Bus: the bus's own methods, and those that are recorded or imported",
        recognises: Some(dbus::recognises),
        describe: |traffic| dbus::describe(traffic, ""),
    },
    BuiltIn {
        name: wayland::NAME,
        summary: "Wayland: the core and common interfaces, and those whose XML is installed or imported",
        recognises: Some(wayland::recognises),
        describe: |traffic| wayland::describe(traffic, wayland::Interfaces::built_in()),
    },
    BuiltIn {
        name: firefox::NAME,
        summary: "what Firefox's children send to its parent process, with the names in its own library",
        recognises: Some(firefox::recognises),
        describe: firefox::describe,
    },
    BuiltIn {
        name: "imsg",
        summary: "OpenBSD's imsg, with the recorded types or with those of tmux",
        recognises: Some(tagged::is_imsg),
        describe: tagged::describe_imsg,
    },
    BuiltIn {
        name: "openssh-monitor",
        summary: "the requests of sshd's unprivileged child",
        recognises: Some(|traffic| fits(MONITOR, traffic)),
        describe: |_| MONITOR.into(),
    },
    BuiltIn {
        name: "ssh-agent",
        summary: "the requests to an SSH agent, with OpenSSH's constraints and extensions",
        recognises: Some(|traffic| fits(SSH_AGENT, traffic)),
        describe: |_| SSH_AGENT.into(),
    },
    BuiltIn {
        name: "demo-broker",
        summary: "the bundled broker's enums, in bincode",
        recognises: Some(|traffic| fits(DEMO_BROKER, traffic)),
        describe: |_| DEMO_BROKER.into(),
    },
    BuiltIn {
        name: "varlink",
        summary: "varlink: JSON calls that end with a NUL",
        recognises: Some(is_varlink),
        describe: |traffic| Sampled::<Json>::describe(traffic, "nul") + VARLINK,
    },
    BuiltIn {
        name: "json",
        summary: "JSON, such as JSON-RPC: in lines, in packets, or after a length",
        recognises: Some(Sampled::<Json>::recognises),
        describe: |traffic| {
            Sampled::<Json>::describe(traffic, "line") + if traffic.sent.is_empty() { JSON_RPC } else { "" }
        },
    },
    BuiltIn {
        name: "protobuf",
        summary: "the wire format of Protocol Buffers, with no schema: in packets, or after a length",
        recognises: Some(Sampled::<Protobuf>::recognises),
        describe: |traffic| Sampled::<Protobuf>::describe(traffic, "leb128"),
    },
    BuiltIn {
        name: "bincode",
        summary: "a Rust enum in bincode with fixed-width integers",
        recognises: None,
        describe: |traffic| tagged::describe_enum(traffic, BINCODE, Format::U32Le),
    },
    BuiltIn {
        name: "bincode-varint",
        summary: "a Rust enum in bincode 2's standard configuration",
        recognises: None,
        describe: |traffic| tagged::describe_enum(traffic, BINCODE_VARINT, Format::Bincode),
    },
    BuiltIn {
        name: "postcard",
        summary: "a Rust enum in postcard",
        recognises: None,
        describe: |traffic| tagged::describe_enum(traffic, POSTCARD, Format::Leb128),
    },
];

impl BuiltIn {
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_INS.iter().find(|known| known.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn matching(traffic: &Traffic) -> Option<&'static Self> {
        BUILT_INS.iter().find(|known| known.recognises.is_some_and(|recognises| recognises(traffic)))
    }

    pub fn is_automatic(&self) -> bool {
        self.recognises.is_some()
    }

    /// Its description or settings, with what it learns from these conversations.
    pub fn text(&self, conversations: &[Vec<Transfer>], transport: Transport) -> String {
        (self.describe)(&Traffic::new(conversations, transport))
    }
}

/// A few messages, answered, of which not one byte is left unexplained.
fn fits(description: &str, traffic: &Traffic) -> bool {
    let Ok(codec) = compile("", description) else { return false };
    let protocol = Protocol::spoken(codec, traffic.transport);
    let fits: Vec<_> = traffic.conversations.iter().map(|conversation| protocol.fit(conversation)).collect();
    fits.iter().all(|fit| fit.misfits.is_empty())
        && fits.iter().filter(|fit| fit.replies > 0).map(|fit| fit.messages).sum::<usize>() >= 3
}

fn is_varlink(traffic: &Traffic) -> bool {
    let is_calls = |stream: &Vec<u8>| {
        let text = String::from_utf8_lossy(stream);
        text.ends_with('\0')
            && !text.contains("\"jsonrpc\"")
            && text.split_terminator('\0').all(|call| call.contains("\"method\""))
    };
    traffic.sent.iter().all(is_calls) && Sampled::<Json>::recognises(traffic)
}

/// The text for `include "NAME"` where there is no such file: the types of a Rust serializer.
pub fn included(name: &str) -> Option<&'static str> {
    let all = [("bincode", BINCODE), ("bincode-varint", BINCODE_VARINT), ("postcard", POSTCARD)];
    all.into_iter().find(|(known, _)| *known == name).map(|(_, text)| text)
}

/// The Rust codec that `text` holds the settings of. `None` if it is a description.
pub(crate) fn rust_codec(name: &str, text: &str) -> Option<Result<Arc<dyn Codec>, String>> {
    fn shared(codec: impl Codec + 'static) -> Arc<dyn Codec> {
        Arc::new(codec)
    }
    Some(match codec_name(text)?.as_str() {
        dbus::NAME => Dbus::new(text).map(shared),
        firefox::NAME => Firefox::new(text).map(shared),
        "json" => Sampled::<Json>::new(name, text).map(shared),
        "protobuf" => Sampled::<Protobuf>::new(name, text).map(shared),
        _ => Err("expected `dbus`, `firefox`, `json` or `protobuf` after `codec`".into()),
    })
}

pub(crate) fn compile(name: &str, text: &str) -> Result<Arc<dyn Codec>, String> {
    let described = || Ok(Arc::new(Description::parse(name, text).map_err(|error| error.to_string())?) as _);
    rust_codec(name, text).unwrap_or_else(described)
}

/// For reading sequence files. One that only names a built-in gets it as it is with no recording.
pub fn registry(name: &str, source: &str) -> Option<Result<Arc<dyn Codec>, String>> {
    match BuiltIn::named(name).filter(|_| source.trim().is_empty()) {
        Some(known) => Some(compile(known.name, &known.text(&[], Transport::default()))),
        None => rust_codec(name, source),
    }
}
