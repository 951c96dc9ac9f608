use ipcsnap_message::{SequenceFile, Step, Trimmer};

use crate::layouts::{self, dbus_message};
use crate::support::*;

fn load(steps: &str) -> Result<SequenceFile, String> {
    SequenceFile::load(format!("ipcsnap sequence 1\n{steps}").as_bytes()).map_err(|error| error.to_string())
}

#[test]
fn lengths_and_padding_follow_an_edit() {
    let text = Learnt::new(&layouts::dbus().conversation)
        .text()
        .replace("/org/freedesktop/DBus", "/a")
        .replace("ListNames", "GetId");
    let bus = "org.freedesktop.DBus";
    let expected = dbus_message(1, 2, &[(1, b'o', "/a"), (6, b's', bus), (2, b's', bus), (3, b's', "GetId")], None);
    assert_eq!(messages(&SequenceFile::load(text.as_bytes()).unwrap().sequence)[5], expected);
}

#[test]
fn varint_widens_and_a_given_length_stays() {
    let file = load("send frame(u16be, b) b{ length(leb128, s) s{ repeat(\"ab\", 100) } length(u8, t, 9) t{ \"é\" } }")
        .unwrap();
    let expected = [&[0, 205, 0xc8, 1][..], &b"ab".repeat(100), &[9, 0xc3, 0xa9]].concat();
    assert_eq!(messages(&file.sequence), [expected]);
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let clean = Learnt::new(&layouts::handles().conversation).text();
    let shouted = clean
        .split('"')
        .enumerate()
        .map(|(index, part)| if index % 2 == 0 { part.to_uppercase() } else { part.into() });
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n# größe\n{}", clean.replace("\n  ", "\n\n\t").replace(", ", " ,\t").trim_end()),
        shouted.collect::<Vec<_>>().join("\""),
    ];
    for variant in variants {
        assert_eq!(SequenceFile::load(variant.as_bytes()).unwrap(), SequenceFile::load(clean.as_bytes()).unwrap());
    }
}

#[test]
fn errors_give_the_place_and_what_was_expected() {
    for (steps, expected) in [
        ("send\n  01 0g", "line 3, column 6: expected pairs of hex digits"),
        ("send b{ 01 2 }", "line 2, column 12: expected pairs of hex digits"),
        ("send \"abc\nsend", "line 2, column 10: expected `\"` to close the string, found the end of the line"),
        ("send \"\\q\"", "line 2, column 7: expected one of the escapes"),
        ("send type(u8, 256)", "line 2, column 15: expected a number from 0 to 255, found `256`"),
        ("send length(u24, s)", "line 2, column 13: expected one of `u8`, `u16le`"),
        ("send length(u8, s) 00", "line 2, column 6: expected a span `s{ }`"),
        ("send length(u8, s) s{ repeat(00, 256) }", "line 2, column 6: a u8 cannot count 256 bytes"),
        ("send s{ 00\nsend", "line 2, column 6: expected a `}`"),
        ("send copy(reply 1, at 0, width 1) 00", "line 2, column 1: this step makes a copy from reply 1"),
        (
            "send repeat(00, 2000000)",
            "line 2, column 6: this makes a message with 2000000 bytes, and the limit is 1048576",
        ),
        ("advance 5 weeks", "line 2, column 11: expected one of `h`, `min`"),
        ("sned \x1b", "line 2, column 1: expected a setting or a step"),
        ("\x1b[2J", "found `\\x1b`"),
    ] {
        let error = load(steps).unwrap_err();
        assert!(error.contains(expected), "{steps}: {error}");
    }
}

#[test]
fn bytes_of_the_target_are_escaped() {
    let hostile = b"\x1b]0;title\x07\"\\\nsend 00\r\x9b".to_vec();
    let learnt = Learnt::new(&[sent(hostile.clone())]);
    let mut file = SequenceFile {
        channel: "\x1b[2J\u{9b}".into(),
        replies: vec![hostile; 2],
        ..learnt.file(&learnt.seed.sequence)
    };
    let text = file.to_text();
    assert!(
        text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)) && text.contains("# reply 1:"),
        "{text}"
    );
    file.replies.clear();
    assert_eq!(SequenceFile::load(text.as_bytes()), Ok(file));
}

#[test]
fn further_conversations_and_every_step_are_read() {
    let file = load("connect send on 1 no-wait u16le(1) advance 90s half-close on 1 conversation hang-up").unwrap();
    assert!(matches!(&file.sequence.steps[..], [
        Step::Connect,
        Step::Send(send),
        Step::Advance { nanoseconds: 90_000_000_000 },
        Step::Shutdown { connection: 1, .. },
    ] if (send.connection, send.wait, &send.bytes[..]) == (1, false, &[1, 0])));
    assert_eq!(file.others.len(), 1);
    assert_eq!(SequenceFile::load(file.to_text().as_bytes()), Ok(file));
}

#[test]
fn example_in_the_manual_is_what_show_prints() {
    let Ok(manual) = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sequences.md")) else {
        assert!(std::env::var_os("CI").is_none(), "docs/sequences.md is missing");
        return eprintln!("skipped: a package has no docs/sequences.md");
    };
    let example = manual.split("```").nth(1).unwrap().trim_start_matches("text\n");
    let replies = vec![Vec::new(), words(&[1, 4, 17])];
    assert_eq!(SequenceFile { replies, ..SequenceFile::load(example.as_bytes()).unwrap() }.to_text(), example);
}

#[test]
fn length_that_counts_its_own_digits_round_trips_at_every_size() {
    let file =
        load("protocol inferred framing length decimal at 0 send all{ frame(decimal, all) \" abcdefghij\" }").unwrap();
    for candidate in
        Trimmer::new(&file.protocol, file.sequence.clone()).flat_map(|one| Trimmer::new(&file.protocol, one))
    {
        let shortened = SequenceFile { sequence: candidate, ..file.clone() };
        assert_eq!(SequenceFile::load(shortened.to_text().as_bytes()), Ok(shortened));
    }
}
