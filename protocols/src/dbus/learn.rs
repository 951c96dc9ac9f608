//! The settings of the D-Bus codec for one recording: the bus's methods, and those that the recording shows.

use std::collections::BTreeSet;

use ipcsnap_message::codec::{Item, Symbol, Tree};

use super::catalog::{Catalog, is_bus_name, is_interface, is_member, is_path};
use super::names::*;
use super::{BUS, decode, introspection, types};
use crate::traffic::{Traffic, messages};
use crate::xml;

const STANDARD: &str = include_str!("../../descriptions/dbus.txt");
const MESSAGE_BUS: &str = include_str!("../../descriptions/dbus-bus.txt");
const MOST_LEARNT: usize = 256;
const LONGEST_WORD: usize = 128;

pub fn recognises(traffic: &Traffic) -> bool {
    let is_answered = traffic.received.iter().all(|stream| stream[0].is_ascii_uppercase());
    let opens = |stream: &Vec<u8>| stream.starts_with(b"\0AUTH ") || stream.starts_with(b"\0AUTH\r\n");
    !traffic.transport.packets && is_answered && traffic.sent.iter().any(opens)
}

/// `given` are the user's own settings.
pub fn describe(traffic: &Traffic, given: &str) -> String {
    let (calls, words) = calls_and_words(&traffic.sent);
    let is_for_bus = |call: &Call| call.destination == BUS;
    let is_bus = calls.is_empty() || calls.iter().any(is_for_bus);
    let mut text = format!("codec dbus\n{}", if is_bus { MESSAGE_BUS } else { "" });
    // The object that the sender spoke to, for methods that are given with none.
    let object = calls.iter().find(|call| !is_for_bus(call)).or(calls.last()).map(Call::object).unwrap_or_default();
    if !is_bus {
        text += &object;
    }
    text += STANDARD;
    if !given.is_empty() {
        text += &object;
        text.extend(given.trim_start_matches('\u{feff}').lines().map(|line| format!("{line}\n")));
    }
    let Ok(known) = Catalog::parse(&text) else { return text };
    let is_new = |call: &&Call| {
        known.find(call.interface.as_bytes(), call.member.as_bytes(), call.signature.as_bytes()).is_none()
    };
    let learnt: BTreeSet<_> = calls.iter().filter(is_new).map(Call::lines).collect();
    let paths: BTreeSet<_> = calls.iter().map(|call| format!("path {}\n", call.path)).collect();
    text.extend(learnt.into_iter().take(MOST_LEARNT).chain(paths.into_iter().take(MOST_LEARNT)));

    let asked = calls.iter().filter(|call| call.member == "Introspect");
    for (call, answer) in asked.zip(calls_and_words(&traffic.received).1.iter().filter(|text| text.contains("<node"))) {
        let lines = xml::parse(answer).and_then(|document| introspection::import(document.root_element(), &call.path));
        text += &lines.map(|lines| call.object() + &lines).unwrap_or_default();
    }
    let is_plain = |word: &&String| word.len() <= LONGEST_WORD && !word.contains(char::is_control);
    let words: BTreeSet<_> = words.iter().filter(is_plain).map(|word| format!("word {word}\n")).collect();
    text.extend(words.into_iter().take(MOST_LEARNT));
    text
}

struct Call {
    destination: String,
    path: String,
    interface: String,
    member: String,
    signature: String,
}

impl Call {
    fn of(root: Item) -> Option<Self> {
        let text = |label: Symbol| {
            let field = root.field(HEADER)?.children().find(|field| field.label == label)?;
            String::from_utf8(field.string().ok()?.to_vec()).ok()
        };
        Some(Self {
            destination: text(DESTINATION).filter(|name| is_bus_name(name)).unwrap_or_default(),
            path: text(PATH).filter(|path| is_path(path))?,
            interface: text(INTERFACE).filter(|name| is_interface(name))?,
            member: text(MEMBER).filter(|name| is_member(name))?,
            signature: String::new(),
        })
    }

    fn object(&self) -> String {
        format!("destination {}\npath {}\n", self.destination, self.path)
    }

    fn lines(&self) -> String {
        let arguments = types::each(self.signature.as_bytes()).map(|one| format!(" {}", one.escape_ascii()));
        format!(
            "{}interface {}\nmethod {}{}\n",
            self.object(),
            self.interface,
            self.member,
            String::from_iter(arguments)
        )
    }
}

/// The method calls of one side, and the strings in the bodies of all its messages.
fn calls_and_words(streams: &[Vec<u8>]) -> (Vec<Call>, Vec<String>) {
    let (catalog, mut tree) = (Catalog::new(), Tree::default());
    let (mut calls, mut words) = (Vec::new(), Vec::new());
    for message in streams.iter().flat_map(|stream| messages(stream, decode::frame)) {
        tree.clear();
        let Ok((form, signature)) = decode::message(&catalog, message, &mut tree) else { continue };
        let signature = String::from_utf8_lossy(signature).into_owned();
        let call = Call::of(tree.item(0)).filter(|_| form == form_of(METHOD_CALL));
        calls.extend(call.map(|call| Call { signature, ..call }));
        let strings = (0..tree.next_index()).map(|index| tree.item(index)).filter(|item| item.label == STRING);
        words.extend(strings.filter_map(|item| String::from_utf8(item.string().ok()?.to_vec()).ok()));
    }
    (calls, words)
}
