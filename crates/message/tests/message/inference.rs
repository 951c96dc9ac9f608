use std::time::Duration;

use ipcsnap_message::{Protocol, Step, Transfer, Transport};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::layouts::{self, request};
use crate::support::*;

fn inferred(conversation: &[Transfer]) -> String {
    Learnt::new(conversation).protocol.to_string()
}

#[test]
fn known_layouts_are_inferred() {
    for layout in layouts::all() {
        let learnt = Learnt::new(&layout.conversation);
        assert!(learnt.protocol.to_string().starts_with(layout.inferred), "{}: {}", layout.name, learnt.protocol);
        assert!(messages(&learnt.seed.sequence).iter().all(|bytes| (layout.is_framed)(bytes)), "{}", layout.name);
    }
}

#[test]
fn one_message_shows_a_length_of_a_usual_kind() {
    assert!(inferred(&[sent(b"\0\0\0\x06\x0bhello")]).starts_with("length u32be at 0 counts all after byte 4"));
    assert!(inferred(&[sent(words(&[7, 12, 99]))]).starts_with("length u32le at 4 counts the whole message"));
}

#[test]
fn messages_of_one_size_keep_their_length() {
    let conversation = [1, 2, 7].map(|kind| sent(words(&[kind, 8, 500 + kind * 3, 0])));
    assert!(inferred(&conversation).starts_with("length u32le at 4 counts all after byte 8, type u32le at 0"));
}

#[test]
fn constant_that_happens_to_fit_is_no_length() {
    let records = [3, 9, 4].map(|kind| sent(words(&[1, kind, 700 * kind, 0, 0, 0])));
    assert_eq!(inferred(&records), "messages of 24 bytes, type u32le at 4");
    // Here it could count the last two words, but the reply begins with it too and is shorter.
    let exchange = |kind| [sent(words(&[8, kind, 700 * kind, 0])), replied(words(&[8, 0]))];
    assert!(inferred([3, 9, 4].map(exchange).as_flattened()).starts_with("messages of 16 bytes"));
}

#[test]
fn varint_and_decimal_lengths_are_found() {
    let long = [&[0xac, 0x02, 2][..], &[7; 299]].concat();
    let conversation = [sent(b"\x03\x01ab"), sent(long), sent(b"\x02\x05c")];
    assert_eq!(inferred(&conversation), "length leb128 at 0 counts all after byte 1, type u8 at 1");
    let rpc = |body: &str| [sent(format!("Content-Length: {}\r\n\r\n", body.len())), sent(body)];
    let conversation = [rpc("{}"), rpc(r#"{"method":"open"}"#), rpc(r#"{"id":2}"#)];
    assert_eq!(inferred(conversation.as_flattened()), "length decimal at 16 counts all after byte 21");
}

#[test]
fn text_that_ends_with_nul_is_delimited() {
    assert_eq!(inferred(&[sent(b"{\"method\":\"a.B\"}\0{\"method\":\"a.C\"}\0")]), "messages end with '\\x00'");
}

#[test]
fn greeting_before_the_framed_messages_is_a_preamble() {
    let conversation =
        [sent(b"BRK\x01"), sent(request(1, 0, b"abc")), sent(request(2, 0, b"")), sent(request(9, 0, b"defgh"))];
    assert!(inferred(&conversation).starts_with("one opening write, then length u32le at 4 counts all after byte 12"));
}

#[test]
fn packets_are_never_split_or_joined_but_their_lengths_are_found() {
    let packets = Transport { packets: true, ..SOCKET };
    let learnt = Learnt::on(packets, &[sent(request(1, 0, b"abc")), sent(request(2, 0, b"defgh"))]);
    assert!(learnt.protocol.to_string().starts_with("length u32le at 4"));
    let writes = [b"one\ntwo\n".to_vec(), Vec::new(), b"three\n".to_vec()];
    assert_eq!(messages(&Learnt::on(packets, &writes.clone().map(sent)).seed.sequence), writes);
}

#[test]
fn strings_keep_their_lengths_where_no_framing_fits() {
    let learnt =
        Learnt::new(&[sent(b"\x81\x05\0\0\0hello\x99\x98"), sent(b"\x82\xff"), sent(b"\x83\xf1\xf2\x03\0abc\x90")]);
    assert!(learnt.protocol.to_string().starts_with("each write is a message"));
    let text = learnt.text();
    assert!(
        text.contains(r#"length(u32le, s1) s1{ "hello" }"#) && text.contains(r#"length(u16le, s1) s1{ "abc" }"#),
        "{text}"
    );
}

#[test]
fn two_lengths_before_their_strings_are_found() {
    let pair = [&words(&[3, 5])[..], b"keyvalue"].concat();
    let text = Learnt::new(&[sent(request(1, 0, &pair)), sent(request(2, 0, b""))]).text();
    assert!(text.contains(r#"s1{ "key" }"#) && text.contains(r#"s2{ "value" }"#), "{text}");
}

#[test]
fn bytes_protocol_takes_each_write_as_it_is() {
    let conversation = layouts::ssh().conversation;
    let seed = Protocol::bytes(SOCKET).seeds(&conversation, 0).remove(0);
    let writes = conversation.into_iter().filter(|write| write.from_sender).map(|write| write.bytes);
    assert_eq!(messages(&seed.sequence), writes.collect::<Vec<_>>());
}

#[test]
fn boundary_may_lie_inside_a_write() {
    let conversation = layouts::dbus().conversation;
    let protocol = Learnt::new(&conversation).protocol;
    let first_cut =
        |after| (1..=conversation.len()).find_map(|end| Some((end, protocol.boundary(&conversation[..end], after)?)));
    let expected = [Some((1, 0)), Some((2, 0)), Some((4, 0)), Some((6, 0)), Some((6, 7)), Some((8, 0)), None];
    assert_eq!([0, 1, 2, 3, 4, 5, 6].map(first_cut), expected);
}

#[test]
fn boundary_is_before_a_header_that_is_written_alone() {
    let conversation = layouts::ssh().conversation;
    let protocol = Learnt::new(&conversation).protocol;
    assert_eq!([1, 2, 4].map(|end| protocol.boundary(&conversation[..end], 1)), [None, None, Some(0)]);
}

#[test]
fn long_conversation_is_cut_into_seeds() {
    let writes: Vec<_> = (0..300).map(|serial| request(serial % 3, serial, &vec![9; serial as usize % 7])).collect();
    let conversation: Vec<_> = writes.iter().cloned().map(sent).collect();
    let seeds = Learnt::new(&conversation).protocol.seeds(&conversation, 10);
    assert_eq!(seeds.iter().map(|seed| seed.sequence.steps.len()).collect::<Vec<_>>(), [128, 128, 34]);
    assert_eq!(seeds.iter().flat_map(|seed| messages(&seed.sequence)).collect::<Vec<_>>(), writes[10..]);
}

#[test]
fn long_pause_becomes_a_step() {
    let at = |milliseconds, write| Transfer { at: Duration::from_millis(milliseconds), ..write };
    let steps =
        Learnt::new(&[at(5000, sent(b"a\n")), at(5040, sent(b"b\n")), at(7050, sent(b"c\n"))]).seed.sequence.steps;
    assert!(matches!(
        steps[..],
        [Step::Send(_), Step::Send(_), Step::Advance { nanoseconds: 2_000_000_000 }, Step::Send(_)]
    ));
}

/// A header of random shape, and messages in it.
fn random_layout() -> impl Strategy<Value = Vec<(Vec<u8>, Vec<u8>)>> {
    let width = prop::sample::select(vec![1usize, 2, 4, 8]);
    let shape = (width, any::<bool>(), 0..3usize, 0..3usize, 0..3u8);
    (shape, vec((1..20u8, vec(any::<u8>(), 0..60)), 3..10)).prop_map(|((width, big, before, after, base), bodies)| {
        let unit = width.min(4);
        let (start, size) = (before * unit, (before + after) * unit + width);
        let message = |(index, (kind, mut body)): (usize, (u8, Vec<u8>))| {
            body.resize(body.len() / 3 * 3 + index % 3, 0x55);
            let counted = body.len() + [size, size - start - width, 0][usize::from(base)];
            let mut header = vec![0; size];
            header[if before > 0 { 0 } else { size - 1 }] = kind;
            header[start..start + width].copy_from_slice(&counted.to_le_bytes()[..width]);
            if big {
                header[start..start + width].reverse();
            }
            (header, body)
        };
        bodies.into_iter().enumerate().map(message).collect()
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn random_layouts_are_split_into_their_messages(layout in random_layout(), style in 0..3) {
        let whole: Vec<_> = layout.iter().map(|(header, body)| [&header[..], body].concat()).collect();
        let writes = match style {
            0 => whole.clone(),
            1 => layout.into_iter().flat_map(|(header, body)| [header, body]).filter(|write| !write.is_empty()).collect(),
            _ => whole[..1].iter().cloned().chain(whole[1..].chunks(3).map(<[_]>::concat)).collect(),
        };
        let learnt = Learnt::new(&writes.into_iter().map(sent).collect::<Vec<_>>());
        prop_assert!(learnt.protocol.to_string().starts_with("length"), "{}", learnt.protocol);
        prop_assert_eq!(messages(&learnt.seed.sequence), whole, "{}", learnt.protocol);
    }

    #[test]
    fn seeds_of_any_traffic_hold_all_its_bytes(
        writes in vec((any::<bool>(), vec(prop_oneof![Just(0), 0..8u8, 97..100u8, any::<u8>()], 0..40)), 0..8),
        packets: bool,
    ) {
        let conversation: Vec<_> = writes.into_iter().map(|(from_sender, bytes)| Transfer { from_sender, ..sent(bytes) }).collect();
        let protocol = Protocol::infer(std::slice::from_ref(&conversation), Transport { packets, ..SOCKET });
        let played = protocol.seeds(&conversation, 0).iter().flat_map(|seed| messages(&seed.sequence)).flatten().collect::<Vec<_>>();
        let recorded = conversation.into_iter().filter(|write| write.from_sender).flat_map(|write| write.bytes);
        prop_assert_eq!(played, recorded.collect::<Vec<_>>());
    }
}

#[test]
fn bytes_that_fit_by_chance_are_no_lengths_and_no_references() {
    let bus = "org.freedesktop.DBus";
    let fields = [(1, b'o', "/"), (2, b's', bus), (3, b's', "RequestName"), (6, b's', bus)];
    let mut conversation = layouts::dbus().conversation;
    conversation.push(sent(layouts::dbus_message(1, 3, &fields, Some("a.bc"))));
    let text = Learnt::new(&conversation).text();
    assert!(!text.contains("copy(") && !text.contains("length(u8") && !text.contains("pad(4)"), "{text}");

    let noise: Vec<_> = (1..=1024u32).map(|index| (index * index).wrapping_mul(0x9e37_79b9).to_be_bytes()[0]).collect();
    let blob = [&words(&[1024]), &noise[..], &words(&[0])].concat();
    let text = Learnt::new(&[sent(request(1, 0, &blob)), sent(request(2, 0, b""))]).text();
    assert_eq!(text.matches("length(").count(), 1, "{text}");
}
