//! Reading XML that strangers wrote.

use roxmltree::{Document, Node, ParsingOptions};

const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 64;

pub fn is_xml(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim_start().starts_with('<')
}

pub fn parse(text: &str) -> Result<Document<'_>, String> {
    if text.len() > MAX_BYTES {
        return Err("it is larger than the limit of 4 MiB".into());
    }
    let text = text.trim_start_matches('\u{feff}');
    // A declaration is only valid at the very start, where a paste often leaves a blank line.
    let text = if text.trim_start().starts_with("<?xml") { text.trim_start() } else { text };
    check_entities(text)?;
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document =
        Document::parse_with_options(text, options).map_err(|error| format!("it is not well-formed XML: {error}"))?;
    match document.descendants().find(|node| node.ancestors().nth(MAX_DEPTH + 1).is_some()) {
        Some(node) => Err(expected(node, &format!("elements that nest {MAX_DEPTH} deep at most"))),
        None => Ok(document),
    }
}

/// Entities that name no others cannot grow the text by more than the longest of them for each reference.
fn check_entities(text: &str) -> Result<(), String> {
    let size = |declaration: &str| {
        let (quote, rest) = declaration[declaration.find(['"', '\''])?..].split_at(1);
        rest.split_once(quote).filter(|(value, _)| !value.contains('&')).map(|(value, _)| value.len())
    };
    let longest = text.split("<!ENTITY").skip(1).try_fold(0, |longest, one| Some(size(one)?.max(longest)));
    match longest.map(|longest| longest * text.matches('&').count()) {
        Some(growth) if growth <= MAX_BYTES => Ok(()),
        _ => Err("an entity in it refers to another, or may add more than 4 MiB; write its text out instead".into()),
    }
}

pub fn children<'a, 'i>(node: Node<'a, 'i>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

/// An attribute that must be there, and be `what` by the test `is_right`.
pub fn attribute<'a>(
    node: Node<'a, '_>,
    name: &str,
    what: &str,
    is_right: impl Fn(&str) -> bool,
) -> Result<&'a str, String> {
    let value = node.attribute(name).map(str::trim).filter(|value| is_right(value));
    value.ok_or_else(|| expected(node, &format!("`{name}` to be {what}")))
}

pub fn expected(node: Node, what: &str) -> String {
    let place = node.document().text_pos_at(node.range().start);
    format!("line {}, column {}: expected {what}", place.row, place.col)
}
