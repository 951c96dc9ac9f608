use ipcsnap_message::{Reference, Sequence, Transfer};

use crate::layouts::{self, CLOSE, OPEN, WRITE, request};
use crate::support::*;

const TOKEN: [u8; 16] = *b"\x9c\x41\xe7\x03\xb2\x5d\x00\xf8\x16\xa9\x7b\xc4\x2e\xd1\x88\x63";

/// As (message, reply, from, to, width).
fn listed(sequence: &Sequence) -> Vec<[u32; 5]> {
    let sends = sequence.sends().zip(1..);
    let all = sends.flat_map(|(send, number)| send.references.iter().map(move |reference| (number, *reference)));
    all.map(|(number, Reference { reply, from, to, width })| [number, reply, from, to, width]).collect()
}

fn found(conversation: &[Transfer]) -> Vec<[u32; 5]> {
    listed(&Learnt::new(conversation).seed.sequence)
}

#[test]
fn small_handles_refer_to_the_replies_that_gave_them() {
    assert_eq!(found(&layouts::handles().conversation), [[3, 1, 16, 12, 4], [4, 2, 16, 12, 4], [5, 1, 16, 12, 4]]);
}

#[test]
fn tokens_of_every_width_are_found() {
    for width in [2, 4, 8, 16] {
        let token = &TOKEN[..width];
        let conversation = [
            sent(request(1, 0, b"me")),
            replied(request(1, 0, token)),
            sent(request(2, 0, &[token, b"\x01x"].concat())),
        ];
        assert_eq!(found(&conversation), [[2, 1, 12, 12, width as u32]]);
    }
}

#[test]
fn token_in_a_line_of_text_is_found() {
    assert_eq!(found(&layouts::lines().conversation), [[2, 1, 9, 4, 8]]);
}

#[test]
fn what_the_reply_echoed_from_the_sender_is_no_reference() {
    for own in [&TOKEN[..], &words(&[42])] {
        let exchange = |kind, body: &[u8]| [sent(request(kind, 0, body)), replied(request(kind, 0, own))];
        assert_eq!(found([exchange(1, own), exchange(2, &[own, b"tail"].concat())].as_flattened()), [[0; 5]; 0]);
    }
}

#[test]
fn status_and_magic_are_no_references() {
    let message = |kind, body: &[u8]| [&b"\xca\xfe\xba\xbe"[..], &request(kind, 0, body)].concat();
    let mut conversation = vec![replied(message(9, b""))];
    for (kind, body) in [(2, &b"abc"[..]), (7, b""), (3, &words(&[1])), (4, &words(&[1, 70]))] {
        conversation.extend([sent(message(kind, body)), replied(message(kind, &words(&[1])))]);
    }
    assert_eq!(found(&conversation), [[0; 5]; 0]);
}

#[test]
fn replies_before_the_boundary_make_reply_0() {
    let conversation = layouts::handles().conversation;
    let seed = Learnt::new(&conversation).protocol.seeds(&conversation, 2).remove(0);
    assert_eq!(seed.replies[0], [&conversation[1].bytes[..], &conversation[3].bytes].concat());
    assert_eq!(listed(&seed.sequence), [[1, 0, 16, 12, 4], [2, 0, 36, 12, 4], [3, 0, 16, 12, 4]]);
}

#[test]
fn references_of_a_sender_that_does_not_wait_are_aligned_with_a_run() {
    let (first, second) = (request(1, 0, &TOKEN[..8]), request(2, 0, b"ok"));
    let batch = [request(1, 0, b"a"), request(2, 0, b"bc")].concat();
    let mut seed =
        Learnt::new(&[sent(batch), replied([&first[..], &second].concat()), sent(request(3, 0, &TOKEN[..8]))]).seed;
    assert_eq!(listed(&seed.sequence), [[3, 2, 12, 12, 8]]);
    seed.align(&[Vec::new(), first, second, Vec::new()]);
    assert_eq!(listed(&seed.sequence), [[3, 1, 12, 12, 8]]);
}

#[test]
fn mutated_messages_mostly_take_their_handle_from_an_open() {
    let mut uses = Vec::new();
    for child in Learnt::new(&layouts::handles().conversation).children(4000) {
        let sends: Vec<_> = child.sends().collect();
        let is_open = |reply: u32| reply > 0 && sends[reply as usize - 1].message_type() == OPEN.into();
        for send in sends.iter().filter(|send| [WRITE.into(), CLOSE.into()].contains(&send.message_type())) {
            uses.push(
                send.references
                    .iter()
                    .find(|one| (one.from, one.to) == (16, 12) && is_open(one.reply))
                    .map(|one| one.reply),
            );
        }
    }
    assert!((0.8..0.98).contains(&share(&uses, Option::is_some)), "{}", share(&uses, Option::is_some));
    assert!(uses.iter().flatten().any(|reply| *reply > 4), "none followed a producer that moved");
}

#[test]
fn reference_moves_with_its_bytes() {
    let body = [&words(&[5])[..], b"hello", &TOKEN].concat();
    let learnt = Learnt::new(&[sent(request(1, 0, b"")), replied(request(1, 0, &TOKEN)), sent(request(2, 0, &body))]);
    let children = learnt.children(3000);
    let sends = children.iter().flat_map(Sequence::sends);
    let moved = sends.filter_map(|send| Some((send, send.references.first().filter(|one| one.to != 21)?.to as usize)));
    let moved: Vec<_> = moved.filter(|(send, _)| send.message_type() == 2).collect();
    assert!(moved.len() > 200);
    assert!(share(&moved, |(send, to)| send.bytes[*to..].starts_with(&TOKEN)) > 0.95);
}
