//! From introspection XML to the settings of the D-Bus codec.

use roxmltree::Node;

use super::catalog::{is_interface, is_member, is_path};
use super::types;
use crate::xml::{attribute, children};

/// The lines for a `node` and those inside it. `path` is its own, unless it names one; it is empty if unknown.
pub fn import(node: Node, path: &str) -> Result<String, String> {
    let path = match node.attribute("name").map(str::trim) {
        Some(name) if name.starts_with('/') => name.to_owned(),
        Some(name) if node.parent_element().is_some() => format!("{}/{name}", path.trim_end_matches('/')),
        _ => path.to_owned(),
    };
    if !path.is_empty() && !is_path(&path) {
        return Err(crate::xml::expected(node, "`name` to be an object path"));
    }
    let mut text = if path.is_empty() { String::new() } else { format!("path {path}\n") };
    for interface in children(node, "interface") {
        text += &format!("interface {}\n", attribute(interface, "name", "an interface's name", is_interface)?);
        for method in children(interface, "method") {
            text += &format!("method {}", attribute(method, "name", "a method's name", is_member)?);
            for argument in children(method, "arg").filter(|one| one.attribute("direction") != Some("out")) {
                let is_single = |signature: &str| types::is_single(signature.as_bytes());
                text += &format!(" {}", attribute(argument, "type", "the signature of one type", is_single)?);
            }
            text.push('\n');
        }
        for property in children(interface, "property") {
            let is_word =
                |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
            text += &format!("property {}\n", attribute(property, "name", "a property's name", is_word)?);
        }
    }
    children(node, "node").try_fold(text, |text, child| Ok(text + &import(child, &path)?))
}
