use ipcsnap_message::Transfer;
use ipcsnap_message::codec::Dice;

use crate::support::*;

/// Gives the text of the seed, which must be decoded in full.
fn is_read_as(name: &str, conversation: &[Transfer]) -> String {
    let chosen = protocol("auto", conversation);
    assert_eq!((chosen.name(), chosen.fit(conversation).misfits), (name, Vec::new()));
    decoded_text(&chosen, chosen.seeds(conversation, 0).remove(0).sequence)
}

#[test]
fn json_is_recognised_in_each_framing() {
    let call = r#"{"id": -1, "method": "say", "params": ["a\n\"b\"", "\u00e9 é #", 1.50, null, {}]}"#;
    let framings: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("{text}\n").into(),
        |text| format!("{text}\r\n").into(),
        |text| counted(text.as_bytes()),
        |text| format!("Content-Length: {}\r\n\r\n{text}", text.len()).into(),
    ];
    for frame in framings {
        let text = is_read_as("json", &conversation(&[(frame(call), frame(r#"{"result":true}"#))]));
        assert!(text.contains("number(\"1.50\")"), "{text}");
    }
    is_read_as("varlink", &conversation(&[("{\"method\":\"a.b.C\",\"parameters\":{}}\0", "{}\0")]));
}

#[test]
fn protobuf_is_recognised_with_its_nested_messages() {
    let request = counted(b"\x08\x96\x01\x12\x04name\x1a\x07\x08\x01\x15\x01\x02\x03\x04");
    let text = is_read_as("protobuf", &conversation(&[(request, counted(b"\x08\x00"))]));
    assert!(text.contains("varint(150)") && text.contains("fixed32("), "{text}");
}

fn imsg(kind: u32, pid: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind, 16 + payload.len() as u32, 0, pid].map(u32::to_le_bytes).concat(), payload].concat()
}

#[test]
fn imsg_is_recognised_by_its_pid_and_gets_a_message_for_each_type() {
    let turns = |pids: [u32; 3]| [0, 1, 2].map(|n| (imsg(5 + n as u32, pids[n], b"name\0"), imsg(1, 40, b"")));
    assert!(is_read_as("imsg", &conversation(&turns([41; 3]))).contains("type_6 {"));
    assert_eq!(protocol("auto", &conversation(&turns([1, 2, 3]))).name(), "inferred");
    assert_eq!(protocol("auto", &conversation(&turns([0; 3]))).name(), "inferred");
}

#[test]
fn rust_enums_are_read_by_name_behind_any_length() {
    for (name, variant) in [("bincode", &[9, 0, 0, 0][..]), ("postcard", &[9]), ("bincode-varint", &[9])] {
        let traffic = conversation(&[(counted(&[variant, b"\x01a"].concat()), Vec::new())]);
        let chosen = protocol(name, &traffic);
        assert!(decoded_text(&chosen, chosen.seeds(&traffic, 0).remove(0).sequence).contains("variant_9 {"));
    }
}

#[test]
fn other_protocols_are_left_to_inference() {
    let text = [("AUTH me\r\n", "OK\r\n"), ("SET a 1\r\n", "OK\r\n"), ("12\r\n", "true\r\n")];
    assert_eq!(protocol("auto", &conversation(&text)).name(), "inferred");
    let mut dice = Dice::new(1);
    for round in 0..240 {
        let mut message = || {
            let mut body = vec![dice.below(30) as u8];
            body.resize([1, 2, 4][round % 3], 0);
            for _ in 0..dice.below(4) {
                body.extend(if dice.one_in(2) {
                    counted(b"word")
                } else {
                    (dice.magnitude(1 << 20) as u32).to_le_bytes().into()
                });
            }
            if round % 2 == 0 { counted(&body) } else { [&(body.len() as u32).to_le_bytes(), &body[..]].concat() }
        };
        let turns: Vec<_> = (0..3).map(|_| (message(), message())).collect();
        assert_eq!(protocol("auto", &conversation(&turns)).name(), "inferred", "{turns:?}");
    }
}
