use ipcsnap_message::codec::Dice;
use ipcsnap_message::{Freedom, Mutator, Send, Sequence, Step};
use ipcsnap_protocols::BUILT_INS;

use crate::support::*;

#[test]
fn generated_messages_decode_and_encode_to_the_same_bytes() {
    for known in &BUILT_INS {
        let protocol = protocol(known.name, &[]);
        generated(&protocol).take(100).for_each(|sequence| _ = decoded_text(&protocol, sequence));
    }
}

#[test]
fn mutants_survive_both_forms_of_file() {
    // Firefox's messages come from a recording and its library, so with neither it has none.
    for known in BUILT_INS.iter().filter(|known| known.name != "firefox") {
        let protocol = protocol(known.name, &[]);
        let seeds = [0, 1].map(|seed| protocol.opening(seed).unwrap());
        let (mut mutator, mut parent, mut mutant) =
            (Mutator::new(&protocol, &seeds, 7), Sequence::default(), Sequence::default());
        let mut fresh = generated(&protocol);
        for round in 0..1800 {
            if round % 12 == 0 {
                parent = fresh.next().unwrap();
            }
            mutator.mutate(&parent, &seeds[1].sequence, &mut mutant);
            std::mem::swap(&mut parent, &mut mutant);
            if round % 60 == 11 {
                let file = file(&protocol, parent.clone());
                assert_eq!(load(&file.to_bytes()), file, "{}", known.name);
                assert_eq!(bytes(&load(file.to_text().as_bytes()).sequence), bytes(&parent), "{}", known.name);
            }
        }
    }
}

#[test]
fn kept_steps_stay_even_where_the_parent_uses_handles_that_are_gone() {
    for known in &BUILT_INS {
        let protocol = protocol(known.name, &[]);
        let mut mutator = Mutator::new(&protocol, &[], 7);
        for mut parent in generated(&protocol).take(40).filter(|parent| parent.steps.len() > 3) {
            parent.steps.reverse();
            parent.steps.iter_mut().for_each(|step| {
                if let Step::Send(send) = step {
                    send.references.clear()
                }
            });
            let (kept, mut mutant) = (parent.steps.len() - 1, parent.clone());
            for _ in 0..200 {
                mutator.mutate_within(Freedom { kept, has_threads: true }, &parent, &parent, &mut mutant);
                assert!(mutant.steps.starts_with(&parent.steps[..kept]), "{}", known.name);
            }
        }
    }
}

/// The Rust codecs accept nothing that they would write in another way.
#[test]
fn a_damaged_message_is_refused_or_encodes_to_itself() {
    let mut dice = Dice::new(3);
    for name in ["dbus", "json", "protobuf"] {
        let (protocol, mut accepted) = (protocol(name, &[]), 0);
        for sequence in generated(&protocol).take(1500) {
            let mut message = bytes(&sequence).pop().unwrap();
            let place = dice.below(message.len());
            message[place] = *dice.pick(&[0, 1, 0x7f, 0xff, b'a', b'(', b'"', b'\\', message[place] ^ 4]);
            let fit = protocol.fit(&conversation(&[(&message[..], &[][..])]));
            // A count of descriptors is derived from those that are passed, and none is here.
            if (fit.messages, fit.decoded) == (1, 1) && !message.windows(4).any(|field| field == b"\x09\x01u\0") {
                decoded_text(&protocol, Sequence { steps: vec![Step::Send(Send::new(message))] });
                accepted += 1;
            }
        }
        assert!(accepted > 100, "{name}: {accepted}");
    }
}

#[test]
fn dbus_text_gives_the_layout_of_the_specification_in_either_byte_order() {
    let text = "ipcsnap sequence 1\nchannel \"pair 0\"\nprotocol dbus\n\
        send method_return { order: big, serial: 2, header: [reply_serial(1), signature],\n\
        body: [byte(7), empty_array(\"x\"), variant { value: struct [int16(-2)] }] }";
    let big = "42020001 0000001200000002 00000012 05017500 00000001 08016700 04796178 7600 000000000000 \
        07000000 00000000 03286e2900 000000 fffe";
    let little = "6c020001 1200000002000000 12000000 05017500 01000000 08016700 04796178 7600 000000000000 \
        07000000 00000000 03286e2900 000000 feff";
    for (order, expected) in [("big", big), ("little", little)] {
        let sequence = load(text.replace("big", order).as_bytes()).sequence;
        assert_eq!(hex::encode(&bytes(&sequence)[0]), expected.replace(' ', ""));
    }
}

#[test]
fn nesting_past_the_limit_is_kept_as_bytes() {
    let json = format!("{}{}\n", "[".repeat(100_000), "]".repeat(100_000)).into_bytes();
    let variants = b"\x01v\0".repeat(100_000);
    let header =
        [&b"l\x04\0\x01"[..], &(variants.len() as u32).to_le_bytes(), b"\x01\0\0\0\x07\0\0\0\x08\x01g\0\x01v\0\0"];
    for (name, message) in [("json", json), ("dbus", [header.concat(), variants].concat())] {
        let fit = protocol(name, &[]).fit(&conversation(&[(message, Vec::new())]));
        assert!(fit.misfits[0].reason.contains("deep at most"), "{name}: {}", fit.misfits[0]);
    }
}
