//! `ipcsnap protocol`, and `--protocol` with a file.

use std::fs;
use std::path::PathBuf;

use crate::support::{Campaign, ipcsnap};

const DEMO: [&str; 3] = ["--", env!("CARGO_BIN_EXE_ipcsnap"), "demo-broker"];

fn saved(folder: &Campaign, name: &str, text: &str) -> PathBuf {
    fs::write(folder.beside(name), text).unwrap();
    folder.beside(name)
}

#[test]
fn every_listed_built_in_prints_as_a_file_that_checks() {
    let (folder, list) = (Campaign::default(), ipcsnap(["protocol", "list", "--json"]).exits(0).json());
    let names = list.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
    let names: Vec<_> = names.filter(|name| !["inferred", "bytes"].contains(name)).collect();
    assert!(names.contains(&"dbus") && names.contains(&"wayland"), "{names:?}");
    for name in names {
        let file = saved(&folder, "file", &ipcsnap(["protocol", "show", name]).exits(0).stdout);
        ipcsnap(["protocol", "check"]).arg(file).exits(0);
    }
}

#[test]
fn check_says_where_a_recording_stops_matching() {
    let folder = Campaign::default();
    let only_hello = "include \"bincode\"\ninclude \"frame.ipc\"\nmessage Hello = 0 { version: u32, name: String }";
    saved(&folder, "frame.ipc", "frame { length: u32 = size(rest), variant: Variant = tag, body, serial: u32 }");
    let file = saved(&folder, "hello.ipc", only_hello);
    ipcsnap(["protocol", "check"]).arg(&file).args(DEMO).exits(1).says("reads 1 of").says("message 2, byte 4");
    folder.fuzz("--runs 0 --protocol").arg(&file).args(DEMO).exits(0).says("kept as bytes");
}

#[test]
fn an_inferred_description_reads_its_recording_and_drives_a_campaign() {
    let campaign = Campaign::default();
    let (recording, description) = (campaign.beside("recording"), campaign.beside("demo.ipc"));
    ipcsnap(["record", "-o"]).arg(&recording).args(DEMO).exits(0);
    ipcsnap(["protocol", "infer"]).arg(&recording).arg("-o").arg(&description).exits(0);
    ipcsnap(["protocol", "check"]).arg(&description).arg(&recording).exits(0);
    campaign.find("--protocol").arg(&description).args(DEMO).exits(1);
}

#[test]
fn a_recording_given_as_an_input_loses_its_handshake() {
    let campaign = Campaign::default();
    let recording = campaign.beside("recording");
    ipcsnap(["record", "-o"]).arg(&recording).args(DEMO).exits(0);
    campaign.fuzz("--runs 0 -i").arg(&recording).args(DEMO).exits(0);
    assert_eq!((&campaign.summary()["protocol"], &campaign.summary()["after"]), (&"demo-broker".into(), &1.into()));
    for file in campaign.files("queue") {
        assert!(!ipcsnap(["show"]).arg(file).exits(0).stdout.contains("  Hello {"));
    }
}

#[test]
fn imported_xml_is_a_file_for_protocol() {
    let folder = Campaign::default();
    let xml = "<node><interface name='a.B'><method name='C'><arg type='a{sv}'/></method></interface></node>";
    let imported = ipcsnap(["protocol", "import"]).arg(saved(&folder, "a.xml", xml)).exits(0);
    imported.says("method C a{sv}");
    ipcsnap(["protocol", "check"]).arg(saved(&folder, "a.txt", &imported.stdout)).exits(0);
}

#[test]
fn a_protocol_that_cannot_be_used_is_refused_with_the_reason() {
    let folder = Campaign::default();
    folder.fuzz("--protocol dbsu").args(DEMO).exits(2).says("dbsu").says("dbus, wayland");
    for (text, said) in [
        ("\nmessage A { x: u33 }", "bad:2:16"),
        ("codec dbus\ninterface a.B\nmethod C a{vs}", "line 3, column 10"),
        ("<node>\n<interface name='a b'/></node>", "line 2, column 1"),
        ("<html/>", "`protocol` for Wayland"),
    ] {
        folder.fuzz("--protocol").arg(saved(&folder, "bad", text)).args(DEMO).exits(2).says(said);
    }
    assert!(!folder.folder().exists());
}
