//! Wayland interfaces, from the built-in table or from a protocol's XML.

use std::collections::BTreeMap;

use roxmltree::Node;

use crate::lines::{Line, lines};
use crate::xml::{attribute, children, expected};

const BUILT_IN: &str = include_str!("../../descriptions/wayland.txt");
/// With no hints, a request is more often an error.
const XML_WEIGHT: u32 = 1;

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub version: u32,
    pub requests: Vec<Message>,
    pub events: Vec<Message>,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub name: String,
    pub since: u32,
    pub weight: Option<u32>,
    pub destroys: bool,
    /// In the description language, with their braces.
    pub fields: String,
}

impl Message {
    /// The first word of each field's type, and whether `new` stood before it.
    pub fn types(&self) -> impl Iterator<Item = (&str, bool)> {
        self.fields.split(": ").skip(1).filter_map(|field| {
            let made = field.strip_prefix("new ");
            Some((made.unwrap_or(field).split(|letter| !is_name_letter(letter)).next()?, made.is_some()))
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Interfaces(pub BTreeMap<String, Interface>);

impl Interfaces {
    pub fn built_in() -> Self {
        let mut all: Vec<(String, Interface)> = Vec::new();
        for mut line in lines(BUILT_IN) {
            match (line.word(), all.last_mut()) {
                ("request", Some((_, interface))) => interface.requests.push(table_message(&mut line)),
                ("event", Some((_, interface))) => interface.events.push(table_message(&mut line)),
                _ => all.push((line.word().into(), Interface { version: number(&mut line), ..Interface::default() })),
            }
        }
        Self(all.into_iter().collect())
    }

    /// Adds those of a `protocol` element. One that is known only gains its newer messages.
    pub fn add_xml(&mut self, protocol: Node) -> Result<(), String> {
        for node in children(protocol, "interface") {
            let messages =
                |tag| children(node, tag).map(|one| xml_message(one, protocol)).collect::<Result<Vec<_>, _>>();
            let (name, version) = (name_of(node, "name")?, version_of(node, "version")?);
            let (requests, events) = (messages("request")?, messages("event")?);
            let known = self.0.entry(name.into()).or_default();
            if version > known.version {
                known.version = version;
                known.requests.extend(requests.into_iter().skip(known.requests.len()));
                known.events.extend(events.into_iter().skip(known.events.len()));
            }
        }
        // An interface of another file is a kind of object even if that file is missing.
        for name in protocol.descendants().filter_map(|node| node.attribute("interface")).filter(|name| is_name(name)) {
            self.0.entry(name.into()).or_default();
        }
        Ok(())
    }
}

fn number(line: &mut Line) -> u32 {
    line.word().parse().unwrap_or(0)
}

fn table_message(line: &mut Line) -> Message {
    let mut message = Message { name: line.word().into(), ..Message::default() };
    loop {
        match line.word() {
            "since" => message.since = number(line),
            "weight" => message.weight = Some(number(line)),
            "destroys" => message.destroys = true,
            brace => return Message { fields: format!("{brace} {}", line.rest()).trim_end().into(), ..message },
        }
    }
}

fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|letter: char| !letter.is_ascii_digit()) && text.chars().all(is_name_letter)
}

fn name_of<'a>(node: Node<'a, '_>, key: &str) -> Result<&'a str, String> {
    attribute(node, key, "a name of letters, digits and `_`", is_name)
}

fn version_of(node: Node, key: &str) -> Result<u32, String> {
    let version = node.attribute(key).map_or(Some(1), |text| text.trim().parse().ok().filter(|version| *version > 0));
    version.ok_or_else(|| expected(node, &format!("`{key}` to be a number from 1")))
}

fn xml_message(node: Node, protocol: Node) -> Result<Message, String> {
    let field = |argument| Ok(format!(" {}: {}", name_of(argument, "name")?, xml_type(argument, protocol)?));
    let fields: Vec<String> = children(node, "arg").map(field).collect::<Result<_, String>>()?;
    Ok(Message {
        name: name_of(node, "name")?.into(),
        since: version_of(node, "since")?,
        weight: Some(XML_WEIGHT),
        destroys: node.attribute("type") == Some("destructor"),
        fields: format!("{{{} }}", fields.join(",")),
    })
}

fn xml_type(argument: Node, protocol: Node) -> Result<String, String> {
    let interface = argument.has_attribute("interface").then(|| name_of(argument, "interface")).transpose()?;
    let is_event = argument.parent().is_some_and(|message| message.has_tag_name("event"));
    let may_be_null = is_event || argument.attribute("allow-null") == Some("true");
    Ok(match (argument.attribute("type").unwrap_or_default().trim(), interface) {
        ("int", _) => xml_enum(argument, protocol).unwrap_or("range(i32, 0, 64)".into()),
        ("uint", _) => xml_enum(argument, protocol).unwrap_or("range(u32, 0, 64)".into()),
        ("fixed", _) => "Fixed".into(),
        ("string", _) => "Text".into(),
        ("array", _) => "Array".into(),
        ("fd", _) => "fd".into(),
        ("object", _) => format!("{}{}", interface.unwrap_or("Object"), if may_be_null { "?" } else { "" }),
        ("new_id", Some(interface)) => format!("new {interface}"),
        ("new_id", None) => "{ interface: Text, version: u32, id: new Object }".into(),
        _ => return Err(expected(argument, "`type` to be int, uint, fixed, string, array, fd, object or new_id")),
    })
}

fn named<'a, 'i>(parent: Node<'a, 'i>, tag: &'static str, name: &str) -> Option<Node<'a, 'i>> {
    children(parent, tag).find(|child| child.attribute("name") == Some(name))
}

/// `None` if it names none, or one of another file.
fn xml_enum(argument: Node, protocol: Node) -> Option<String> {
    let path = argument.attribute("enum")?;
    let node = match path.split_once('.') {
        Some((interface, name)) => named(named(protocol, "interface", interface)?, "enum", name)?,
        None => named(argument.parent()?.parent()?, "enum", path)?,
    };
    let entry = |entry: Node| {
        let (name, value) = (entry.attribute("name")?, entry.attribute("value")?.trim());
        let value = value.strip_prefix("0x").map_or(value.parse(), |digits| u32::from_str_radix(digits, 16)).ok()?;
        let name = if is_name(name) && name != "none" { name.to_owned() } else { format!("_{name}") };
        is_name(&name).then(|| format!(", {name} = {value}"))
    };
    let entries: String = children(node, "entry").filter_map(entry).collect();
    let kind = if node.attribute("bitfield") == Some("true") { "flags" } else { "enum" };
    (!entries.is_empty()).then(|| format!("{kind}(u32{entries})"))
}
