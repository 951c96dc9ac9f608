//! Wayland: a description is written for the globals that the compositor announces, at the versions that it has.

mod installed;
mod interface;

use std::collections::{BTreeMap, BTreeSet};

pub use interface::Interfaces;
use interface::{Interface, Message, is_name};
use ipcsnap_message::codec::Format;

use crate::traffic::{Traffic, all_messages, messages};

pub const NAME: &str = "wayland";
const FRAME: &str = include_str!("../../descriptions/wayland-frame.ipc");
const DISPLAY: &str = "wl_display";
const REGISTRY: &str = "wl_registry";
const HEADER: usize = 8;

/// They come last, as they fit what the messages for each global do not.
const ANY_GLOBAL: &str = "
# wl_registry
message wl_registry_bind on wl_registry = 0 weight 0 { name: u32, interface: Text, version: u32, id: new Object }
event wl_registry_global on wl_registry = 0 { name: u32, interface: Text, version: u32 }
event wl_registry_global_remove on wl_registry = 1 { name: u32 }
";

/// What a client may bind.
struct Global {
    version: u32,
    /// The numbers that it was announced by. With none, each run takes one from its own replies.
    names: BTreeSet<u32>,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(Format::U32Le.read(bytes.get(4 * index..)?)?.0 as u32)
}

fn frame(bytes: &[u8]) -> Option<usize> {
    Some(word(bytes, 1)? as usize >> 16).filter(|size| *size >= HEADER && size.is_multiple_of(4))
}

/// The name, interface and version in a `wl_registry.global` event.
fn announcement(event: &[u8]) -> Option<(u32, &str, u32)> {
    let size = word(event, 3)? as usize;
    let interface = str::from_utf8(event.get(16..16 + size)?.strip_suffix(&[0])?).ok().filter(|name| is_name(name))?;
    let is_global = word(event, 1)? as u16 == 0 && event.len() == 20 + size.next_multiple_of(4);
    is_global.then_some((word(event, 2)?, interface, word(event, event.len() / 4 - 1)?.max(1)))
}

fn announced(traffic: &Traffic) -> BTreeMap<String, Global> {
    let asks_for_registry = |request: &&[u8]| (word(request, 0), word(request, 1)) == (Some(1), Some(12 << 16 | 1));
    let requests = traffic.sent.iter().flat_map(|stream| messages(stream, frame));
    let registries: BTreeSet<_> = requests.filter(asks_for_registry).map(|request| word(request, 2)).collect();
    let events = traffic.received.iter().flat_map(|stream| messages(stream, frame));
    let mut globals = BTreeMap::new();
    for (name, interface, version) in
        events.filter(|event| registries.contains(&word(event, 0))).filter_map(announcement)
    {
        globals.entry(interface.to_owned()).or_insert(Global { version, names: BTreeSet::new() }).names.insert(name);
    }
    globals
}

pub fn recognises(traffic: &Traffic) -> bool {
    all_messages(&traffic.sent, frame).is_some() && !announced(traffic).is_empty()
}

pub fn describe(traffic: &Traffic, mut interfaces: Interfaces) -> String {
    let mut globals = announced(traffic);
    let is_newer =
        |(name, global): (&String, &Global)| interfaces.0.get(name).is_none_or(|known| known.version < global.version);
    if globals.is_empty() {
        globals = possible_globals(&interfaces);
    } else if globals.iter().any(is_newer) {
        installed::add_to(&mut interfaces);
    }
    let reached = reachable(&interfaces, &globals);
    let mut kinds: BTreeSet<&str> = reached.keys().copied().collect();
    let mut text = String::new();
    for (name, version) in reached.iter().filter(|(name, _)| **name != REGISTRY) {
        text += &format!("\n# {name}\n");
        text.extend(globals.get(*name).map(|global| bind(name, global)));
        let Some(interface) = interfaces.0.get(*name) else { continue };
        text += &declarations(name, interface, *version);
        let types = interface.requests.iter().chain(&interface.events).flat_map(Message::types);
        kinds.extend(types.map(|(kind, _)| kind).filter(|kind| interfaces.0.contains_key(*kind)));
    }
    let declared = kinds.iter().filter(|kind| ![DISPLAY, "Object"].contains(kind));
    let resources: String = declared.map(|kind| format!("resource {kind} = Object\n")).collect();
    format!("{FRAME}\n{resources}{text}{ANY_GLOBAL}")
}

/// An interface that no message creates can only be bound.
fn possible_globals(interfaces: &Interfaces) -> BTreeMap<String, Global> {
    let messages = interfaces.0.values().flat_map(|interface| interface.requests.iter().chain(&interface.events));
    let created: BTreeSet<_> =
        messages.flat_map(Message::types).filter(|(_, is_new)| *is_new).map(|(name, _)| name).collect();
    let roots = interfaces
        .0
        .iter()
        .filter(|(name, known)| known.version > 0 && *name != DISPLAY && !created.contains(name.as_str()));
    roots.map(|(name, known)| (name.clone(), Global { version: known.version, names: BTreeSet::new() })).collect()
}

/// Every interface that a client can come to hold, and its version: that of the global that it descends from.
fn reachable<'a>(interfaces: &'a Interfaces, globals: &'a BTreeMap<String, Global>) -> BTreeMap<&'a str, u32> {
    let mut pending: Vec<_> = globals.iter().map(|(name, global)| (name.as_str(), global.version)).collect();
    pending.push((DISPLAY, 1));
    let mut reached = BTreeMap::new();
    while let Some((name, version)) = pending.pop() {
        if reached.get(name).is_some_and(|known| *known >= version) {
            continue;
        }
        reached.insert(name, version);
        let messages = interfaces.0.get(name).into_iter().flat_map(|one| one.requests.iter().chain(&one.events));
        let types = messages.filter(|message| message.since <= version).flat_map(Message::types);
        pending.extend(types.filter(|(_, is_new)| *is_new).map(|(name, _)| (name, version)));
    }
    reached
}

/// The requests and events that an interface has at `version`.
fn declarations(name: &str, interface: &Interface, version: u32) -> String {
    let exists = |(_, message): &(usize, &Message)| message.since <= version;
    let requests = interface.requests.iter().enumerate().filter(exists).map(|(opcode, request)| {
        let consumes = if request.destroys { "consumes " } else { "" };
        let weight = request.weight.map(|weight| format!(" weight {weight}")).unwrap_or_default();
        format!("message {name}_{} on {consumes}{name} = {opcode}{weight} {}\n", request.name, request.fields)
    });
    let request_names: BTreeSet<_> = interface.requests.iter().map(|request| &request.name).collect();
    let events = interface.events.iter().enumerate().filter(exists).map(|(opcode, event)| {
        let suffix = if request_names.contains(&event.name) { "_event" } else { "" };
        format!("event {name}_{}{suffix} on {name} = {opcode} {}\n", event.name, event.fields)
    });
    requests.chain(events).collect()
}

fn bind(interface: &str, global: &Global) -> String {
    let constant = format!("interface: Text = \"{interface}\"");
    let (prelude, name, least) = if global.names.is_empty() {
        let name = format!("{interface}_number");
        let event = format!("event {interface}_global on {REGISTRY} = 0 {{ name: {name}, {constant}, version: u32 }}");
        (format!("resource {name} = u32\n{event}\n"), name, 1)
    } else {
        let names: String = global.names.iter().map(|name| format!(", global_{name} = {name}")).collect();
        (String::new(), format!("enum(u32{names})"), global.version)
    };
    // The weight is low since the generator also binds a global whenever it needs one.
    format!(
        "{prelude}message bind_{interface} on {REGISTRY} = 0 weight 1 \
         {{ name: {name}, {constant}, version: range(u32, {least}, {}), id: new {interface} }}\n",
        global.version
    )
}
