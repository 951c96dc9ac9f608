//! The catalog for a recording. The names are those in the receiver's own library, as each build numbers them anew.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ipcsnap_image::NameTable;

use super::catalog::{Catalog, Kind, Made, Protocol, Seen, is_name};
use super::history::{Said, messages};
use super::wire::*;
use crate::traffic::Traffic;

const LIBRARY: &str = "libxul.so";
/// What `StringFromIPCMessageType` gives for a type that it does not know.
const UNKNOWN: &str = "<unknown IPC msg name>";
const MOST_PROTOCOLS: u32 = 1024;

/// A greeting, and then messages that go through ports.
pub fn recognises(traffic: &Traffic) -> bool {
    let is_firefox = |stream: &Vec<u8>| {
        let mut all = crate::traffic::messages(stream, frame).filter_map(Message::parse);
        all.next().is_some_and(|first| first.kind == HELLO && first.route == i64::MIN)
            && all.any(|later| later.event().is_some())
    };
    !traffic.sent.is_empty() && traffic.sent.iter().all(is_firefox)
}

pub fn describe(traffic: &Traffic) -> String {
    let library = traffic.files.iter().find(|file| file.ends_with(LIBRARY));
    let mut catalog = library.map(|path| built_in(path)).unwrap_or_default();
    let said: Vec<Said> = traffic.conversations.iter().flat_map(|conversation| messages(conversation)).collect();
    let all = said.iter().filter_map(|said| Some((said.from_sender, Message::parse(&said.bytes)?)));
    let all = all.filter(|(_, message)| message.protocol() != 0);
    let top_levels = all.clone().filter(|(from_sender, message)| *from_sender && message.route == TOP_LEVEL);
    let ports: HashMap<Name, u16> =
        top_levels.filter_map(|(_, message)| Some((message.event()?.to, message.protocol()))).collect();
    let mut wanted = BTreeSet::new();
    for (from_sender, message) in all {
        let (protocol, own) = (message.protocol(), message.kind as u16);
        wanted.insert(protocol);
        catalog.protocols.entry(protocol).or_insert_with(|| Protocol { name: format!("P{protocol}"), live: 0 });
        let nameless = || Kind { name: format!("M{own}"), seen: Seen::Never, makes: None };
        let kind = catalog.kinds.entry(message.kind).or_insert_with(nameless);
        if from_sender {
            kind.seen = Seen::Sent { flags: message.flags };
            kind.makes = kind.makes.or(message.ports().find_map(|port| ports.get(&port).copied().map(Made::Port)));
        } else if kind.seen == Seen::Never {
            kind.seen = Seen::Received;
        }
    }
    keep_reachable(&mut catalog, wanted);
    catalog.to_string()
}

/// Keeps these protocols, and those whose actors they can make.
fn keep_reachable(catalog: &mut Catalog, mut kept: BTreeSet<u16>) {
    let mut pending = Vec::from_iter(kept.iter().copied());
    while let Some(first) = pending.pop().map(|protocol| u32::from(protocol) << 16) {
        let made = catalog.kinds.range(first..=first | 0xffff).filter_map(|(&kind, _)| catalog.constructed(kind));
        pending.extend(made.filter(|&protocol| kept.insert(protocol)));
    }
    catalog.protocols.retain(|protocol, _| kept.contains(protocol));
}

/// A recording is looked at several times, and the library is large.
fn built_in(library: &Path) -> Catalog {
    static READ: Mutex<BTreeMap<PathBuf, Catalog>> = Mutex::new(BTreeMap::new());
    let mut read = READ.lock().unwrap_or_else(PoisonError::into_inner);
    let table = || NameTable::find(library, UNKNOWN).map(|table| named(&table)).unwrap_or_default();
    read.entry(library.into()).or_insert_with(table).clone()
}

/// The names are like `PContent::Msg_SetURITitle`, and a protocol's messages count from 1.
fn named(table: &NameTable) -> Catalog {
    let mut catalog = Catalog::default();
    for protocol in 1..MOST_PROTOCOLS {
        let kinds = (1..=0xffff).map(|own| protocol << 16 | own);
        for (kind, (owner, name)) in kinds.map_while(|kind| Some((kind, table.name(kind)?.split_once("::")?))) {
            let name = name.strip_prefix("Msg_").unwrap_or(name);
            if is_name(owner) && is_name(name) {
                catalog.protocols.insert(protocol as u16, Protocol { name: owner.into(), live: 0 });
                catalog.kinds.insert(kind, Kind { name: name.into(), seen: Seen::Never, makes: None });
            }
        }
    }
    for kind in catalog.kinds.values_mut() {
        let Some(made) = kind.name.strip_suffix("Constructor") else { continue };
        let made = catalog.protocols.iter().find(|(_, protocol)| protocol.name == made);
        kind.makes = made.map(|(&protocol, _)| Made::Actor(protocol));
    }
    catalog
}
