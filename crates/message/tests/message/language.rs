use ipcsnap_message::codec::Codec;
use ipcsnap_message::{Description, Protocol};
use proptest::prelude::*;

use crate::described::*;
use crate::support::*;

fn encoded(fields: &str, values: &str) -> Vec<u8> {
    messages(&load(&format!("message M {{ {fields} }}"), &format!("send M {{ {values} }}")).unwrap().sequence).remove(0)
}

fn with_files(files: &[(&str, &str)]) -> Result<Description, String> {
    let mut include = |_: &str, path: &str| {
        let found = files.iter().find(|(name, _)| *name == path);
        found.map(|(name, text)| (name.to_string(), text.as_bytes().to_vec())).ok_or("no such file".into())
    };
    Description::compile(files[0].0, files[0].1.as_bytes(), &mut include).map_err(|error| error.to_string())
}

#[test]
fn each_type_has_the_bytes_that_the_reference_says() {
    for (fields, values, expected) in [
        ("a: u24be, b: i16, c: u40", "a: 0x010203, b: -2, c: 1", &b"\x01\x02\x03\xfe\xff\x01\0\0\0\0"[..]),
        (
            "a: leb128, b: bincode, c: decimal, d: zigzag(leb128)",
            "a: 300, b: 251, c: 42, d: -2",
            b"\xac\x02\xfb\xfb\x0042\x03",
        ),
        ("a: enum(u8, A = 4, B), b: flags(u8, X, Y, Z)", "a: B, b: X|Z", b"\x05\x05"),
        (
            "a: string(nul), b: string(u8, nul, pad 4), c: string(4)",
            "a: \"a\", b: \"bc\", c: \"d\"",
            b"a\0\x03bc\0\0\0d\0\0\0",
        ),
        ("a: string(u8, nul), b: string(until \"\\r\\n\")", "a: none, b: \"x\"", b"\0x\r\n"),
        (
            "a: array(u8, u16be), b: optional(u8), c: optional(u8), d: array(u8, 2)",
            "a: [7, 8], b: [9]",
            b"\0\x02\x07\x08\x01\x09\0\0\0",
        ),
        ("n: u8 = count(a), s: u8 = size(rest) + 1, a: array(u16)", "a: [1, 2]", b"\x02\x05\x01\0\x02\0"),
        ("a: u8 = 7, align(4), b: sized(u8, { c: bytes })", "b: { c: <01 \"x\"> }", b"\x07\0\0\0\x02\x01x"),
        ("a: bytes(9), c: u32be = crc32(a)", "a: \"123456789\"", b"123456789\xcb\xf4\x39\x26"),
    ] {
        assert_eq!(encoded(fields, values), expected, "{fields}");
        let fit = protocol(&format!("message M {{ {fields} }}")).fit(&[sent(expected)]);
        assert_eq!((fit.decoded, fit.misfits), (1, vec![]), "{fields}");
    }
}

#[test]
fn a_size_that_widens_moves_what_follows() {
    let bytes =
        encoded("all: leb128 = size(rest), own: leb128 = size(a), a: bytes, x: u8 = xor(a)", "a: <repeat(01, 129)>");
    assert_eq!(bytes, [&[0x84, 1, 0x81, 1][..], &[1; 130]].concat());
}

#[test]
fn streams_are_cut_by_a_size_a_delimiter_or_the_fields() {
    for (description, expected) in [
        (
            "frame { size: u8 = size(body), body, sum: u8 = sum(body) } message M { a: bytes }",
            &[&b"\x02\x01\x02\x03"[..], b"\0\0"],
        ),
        (
            "frame { body, end: string = \"\\r\\n\" } message M { verb: string = \"GET \", key: string }",
            &[b"GET a\r\n", b"GET bc\r\n"],
        ),
        (
            "frame { op: u8 = tag, body } message A = 1 { a: u16 } message B = 2 { b: string(nul) }",
            &[b"\x02abc\0", b"\x01\x01\0"],
        ),
    ] {
        let (protocol, conversation) = (protocol(description), [sent(expected.concat())]);
        assert_eq!(messages(&protocol.seeds(&conversation, 0)[0].sequence), expected);
        assert_eq!(protocol.fit(&conversation).decoded, 2);
    }
}

#[test]
fn a_recorded_message_that_does_not_fit_is_kept_and_explained() {
    let odd = [file_message(3, 2, b"\x01\0"), file_message(9, 3, b""), file_message(3, 4, b"\x01\0\0\0\x07")];
    let conversation = [files_conversation().remove(0), sent(odd.concat())];
    let protocol = protocol(FILES);
    assert_eq!(messages(&protocol.seeds(&conversation, 0)[0].sequence)[1..], odd);
    let misfits: Vec<_> = protocol.fit(&conversation).misfits.iter().map(ToString::to_string).collect();
    assert_eq!(
        misfits,
        [
            "message 2, byte 8: in `file` of `Close`, expected more bytes, found 01 00",
            "message 3, byte 4: in `op`, expected a value that a message has here, found 09 00 03 00",
            "message 4, byte 12: in `size` of `Close`, expected the fields to end where this size says, found 07",
        ]
    );
}

#[test]
fn errors_point_at_line_and_column_and_say_what_was_expected() {
    for (text, expected) in [
        ("mesage A {}", "1:1: expected one of `message`, `event`"),
        ("message A {\n  a u8 }", "2:5: expected `:`, found `u8`"),
        ("message A { a: Thing }", "1:16: expected a type, but nothing declares `Thing`"),
        ("message A { a: u8 = 256 }", "1:21: expected a number that fits in 8 bits"),
        ("message A { a: u8 = size(b) }", "1:26: expected a field of this struct or `rest`, found `b`"),
        ("message A { a: u8, a: u8 }", "1:20: expected a new name"),
        ("message A = 1 {}", "1:11: expected no tag"),
        ("frame { t: u8 = tag, body }\nmessage A {}", "2:11: expected `=` and a tag"),
        ("frame { t: u8 = tag }", "1:1: expected the word `body` once"),
        ("struct S { a: u8 } message A { s: new S }", "1:39: expected a resource, found `S`"),
        ("message A { a: range(u8, 2, 1) }", "1:26: expected the least value first"),
        ("message A {} handshake B", "1:24: expected a message, found `B`"),
        ("# é\n", "1:1: expected at least one `message`"),
        ("struct S { next: S } message A { s: S }", "1:18: this type contains itself"),
        ("type A = B type B = A message M { a: A }", "1:10: `B` is only another name for itself"),
        (
            "message A { a: array(array(u8, 60000), 60000) }",
            "1:16: expected a type of 1048576 bytes and 65536 values at most",
        ),
        ("message A { a: bytes(99999999999) }", "1:22: expected a size up to 1048576"),
        (&format!("message A {{ a: {}", "array(".repeat(100_000)), "1:208: expected types that nest 32 deep at most"),
    ] {
        let error = Description::parse("a.ipc", text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("a.ipc:{expected}")), "{error}");
    }
}

#[test]
fn a_description_reads_the_same_however_it_was_saved() {
    let saved = format!("\u{feff}# größe \"\r\n{}", EVERYTHING.replace('\n', "\t# ü\r\n\r\n").replace("a: ", "a:\t"));
    assert_eq!(protocol(&saved), protocol(EVERYTHING));
}

#[test]
fn includes_are_read_once_and_become_part_of_the_source() {
    let main = "include \"types\" include \"types\" message A { a: Big, b: u16 }";
    let description = with_files(&[("main", main), ("types", "endian big type Big = u16")]).unwrap();
    let sequence = load(description.source(), "send A { a: 1, b: 1 }").unwrap().sequence;
    assert_eq!(messages(&sequence), [[0, 1, 1, 0]]);

    let cycle = with_files(&[("a", "include \"b\""), ("b", "\ninclude \"a\"")]).unwrap_err();
    assert_eq!(cycle, "b:2:9: \"a\" includes itself through this; expected no cycle");
    assert_eq!(with_files(&[("a", "include \"c\"")]).unwrap_err(), "a:1:9: cannot read \"c\": no such file");
}

#[test]
fn huge_counts_and_deep_nesting_in_a_message_are_refused() {
    let reason = |description: &str, bytes: &[u8]| protocol(description).fit(&[sent(bytes)]).misfits.remove(0).reason;
    assert!(reason("message M { a: array({}, u64) }", &[0xff; 8]).contains("fewer values"));
    assert!(reason("struct S { next: optional(S) } message M { s: S }", &[1; 5000]).contains("less nesting"));
    let many = format!("send M {{ a: [{}] }}", "[], ".repeat(50_000));
    assert!(load("message M { a: array(array({}, 60000), u32) }", &many).unwrap_err().contains("a smaller message"));
}

#[test]
fn the_examples_in_the_docs_compile() {
    let read = |path: &str| std::fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let blocks = |page: &str| {
        Vec::from_iter(read(page).split("```text\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()))
    };
    let (reference, example) = (blocks("docs/language.md"), blocks("docs/protocols-by-example.md"));
    assert_eq!(protocol(&reference[0]).to_string(), "test, with 3 kind(s) of message");
    assert_eq!(protocol(&example[0]).to_string(), "test, with 4 kind(s) of message");
    assert_eq!(protocol(&example[1]), protocol(&read("harness/kv/kv.ipc")));
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_damaged_description_is_refused_or_works(cuts in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..3)) {
        let mut words: Vec<_> = EVERYTHING.split_inclusive([' ', '(', ',']).collect();
        for (place, other) in cuts {
            let (place, other) = (place.index(words.len()), *other.get(&words));
            words[place] = if place % 3 == 0 { "" } else { other };
        }
        match Description::parse("a", &words.concat()) {
            Err(error) => prop_assert!(error.message.contains("expected"), "{error}"),
            Ok(description) => {
                let protocol = Protocol::spoken(std::sync::Arc::new(description), SOCKET);
                let learnt = Learnt { seed: protocol.opening(1).unwrap_or_default(), protocol };
                let file = learnt.file(learnt.descendants(1, 200).last().unwrap());
                prop_assert_eq!(ipcsnap_message::SequenceFile::load(&file.to_bytes()).unwrap(), file);
            }
        }
    }

    #[test]
    fn any_bytes_are_kept_whole(bytes in prop::collection::vec(0..9u8, 1..64)) {
        let seeds = protocol(EVERYTHING).seeds(&[sent(bytes.clone()), replied(bytes.clone())], 0);
        prop_assert_eq!(messages(&seeds[0].sequence).concat(), bytes);
    }
}
