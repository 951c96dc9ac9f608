use ipcsnap_protocols::{Imports, Wanted};

use crate::support::*;

const SERVICE: &str = r#"<?xml version="1.0"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN" "introspect.dtd">
<node name="/shop">
  <node name="till"><interface name="org.example.Till">
    <method name="Pay"><arg type="a(sx)"/><arg type="h" direction="in"/><arg type="b" direction="out"/></method>
  </interface></node>
</node>"#;

const EXTENSION: &str = r#"<protocol name="lamp">
  <interface name="lamp_maker" version="1">
    <request name="make"><arg name="id" type="new_id" interface="lamp"/></request>
  </interface>
  <interface name="lamp" version="1">
    <enum name="colour"><entry name="red" value="0x10"/><entry name="90" value="3"/></enum>
    <request name="destroy" type="destructor"/>
    <request name="shine"><arg name="colour" type="uint" enum="colour"/><arg name="on" type="object" interface="wall" allow-null="true"/></request>
  </interface>
</protocol>"#;

fn import(xml: &str) -> Result<String, String> {
    let mut imports = Imports::default();
    imports.add(xml).map(|()| imports.to_text())
}

fn from_file(text: &str) -> ipcsnap_message::Protocol {
    Wanted::from_file("file", text.as_bytes(), &mut |_, _| Err(String::new())).unwrap().protocol(&[], STREAM).unwrap()
}

#[test]
fn imported_methods_are_generated_for_their_object() {
    let text = import(SERVICE).unwrap();
    assert!(text.ends_with("path /shop/till\ninterface org.example.Till\nmethod Pay a(sx) h\n"), "{text}");
    let protocol = from_file(&text);
    let mut texts = generated(&protocol).take(200).map(|sequence| decoded_text(&protocol, sequence));
    assert!(
        texts.any(|text| text.contains("Till_Pay {")
            && text.contains("path(\"/shop/till\")")
            && text.contains("unix_fd("))
    );
}

#[test]
fn an_imported_extension_gets_its_global_its_objects_and_its_enums() {
    let text = import(EXTENSION).unwrap();
    for line in [
        "message bind_lamp_maker on wl_registry",
        "message lamp_destroy on consumes lamp = 0",
        "{ colour: enum(u32, red = 16, _90 = 3), on: wall? }",
    ] {
        assert!(text.contains(line), "{line} is not in {text}");
    }
    assert!(from_file(&text).opening(0).is_some());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let saved = |text: &str| format!("\u{feff}\r\n{}", text.replace('\n', "\r\n").replace("  ", "\t"));
    for xml in [SERVICE, EXTENSION] {
        assert_eq!(import(&saved(&format!("{xml}\n<!-- é -->"))), import(xml));
    }
    let settings = import(SERVICE).unwrap();
    let first = |text: &str| Vec::from_iter((0..50).map(|seed| from_file(text).opening(seed)));
    assert_eq!(first(&saved(&format!("# é\n{}", settings.replace("method ", "Method  ")))), first(&settings));
}

#[test]
fn xml_past_a_limit_is_refused() {
    let deep = format!("{}{}", "<node>".repeat(100_000), "</node>".repeat(100_000));
    assert!(import(&deep).unwrap_err().contains("64 deep"));
    let with_entity = |value: &str, uses| {
        import(&format!("<!DOCTYPE node [<!ENTITY a '{value}'>]><node>{}</node>", "&a;".repeat(uses)))
    };
    assert!(with_entity("b", 3).is_ok());
    assert!(with_entity("&a;", 1).unwrap_err().contains("entity"));
    assert!(with_entity(&"b".repeat(5000), 5000).unwrap_err().contains("entity"));
    assert!(import(&" ".repeat(5 << 20)).unwrap_err().contains("4 MiB"));
}

/// The name and opcode of each request and event that is built in, against the XML of the system's packages.
#[test]
fn the_built_in_wayland_interfaces_agree_with_their_xml() {
    let files = ["wayland/wayland.xml", "wayland-protocols/stable/xdg-shell/xdg-shell.xml"];
    let Ok(texts) =
        files.iter().map(|file| std::fs::read_to_string(format!("/usr/share/{file}"))).collect::<Result<Vec<_>, _>>()
    else {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "libwayland-dev and wayland-protocols are not installed");
        return eprintln!("skipped: libwayland-dev and wayland-protocols are not installed");
    };
    let (built_in, mut compared) = (import("<protocol/>").unwrap(), 0);
    for document in texts.iter().map(|text| roxmltree::Document::parse(text).unwrap()) {
        for message in document.descendants().filter(|node| node.has_tag_name("request") || node.has_tag_name("event"))
        {
            let interface = message.parent().unwrap().attribute("name").unwrap();
            let start = format!(" {interface}_{} on ", message.attribute("name").unwrap());
            let Some(line) = built_in.lines().find(|line| line.contains(&start)) else { continue };
            let opcode = message.prev_siblings().filter(|other| other.tag_name() == message.tag_name()).count() - 1;
            let arguments = message.children().filter(|child| child.has_tag_name("arg")).count();
            let fields = line.matches(": ").count() + 3 * line.matches(": Rectangle").count();
            assert!(line.contains(&format!("{interface} = {opcode} ")), "{line}");
            assert!(fields == arguments || interface == "wl_registry", "{line}");
            compared += 1;
        }
    }
    assert!(compared > 120, "{compared}");
}
