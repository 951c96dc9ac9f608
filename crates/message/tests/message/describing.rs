//! What `protocol infer` writes.

use ipcsnap_message::{Protocol, Transfer};
use proptest::prelude::*;

use crate::described::protocol;
use crate::layouts;
use crate::support::*;

fn description(conversation: &[Transfer]) -> String {
    let conversations = [conversation.to_vec()];
    Protocol::infer(&conversations, SOCKET).describe(&conversations)
}

#[test]
fn an_inferred_description_reads_its_recording_as_inference_did() {
    for layout in layouts::all() {
        let text = description(&layout.conversation);
        let (inferred, described) =
            (Learnt::new(&layout.conversation), Learnt::described(&text, &layout.conversation, 0));
        assert_eq!(described.protocol.fit(&layout.conversation).misfits, [], "{text}");
        assert_eq!(messages(&described.seed.sequence), messages(&inferred.seed.sequence), "{text}");
        let references =
            |learnt: &Learnt| Vec::from_iter(learnt.seed.sequence.sends().map(|send| send.references.clone()));
        assert_eq!(references(&described), references(&inferred), "{text}");
        assert!(!described.text().contains("\n  Other {"), "{}", described.text());
    }
}

#[test]
fn an_inferred_description_generates_framed_messages() {
    for layout in layouts::all().into_iter().filter(|layout| layout.name != layouts::dbus().name) {
        let generated = Learnt::unrecorded(&description(&layout.conversation)).generated(50);
        assert!(generated.iter().flat_map(messages).all(|message| (layout.is_framed)(&message)), "{}", layout.name);
    }
}

#[test]
fn the_variants_of_a_nested_enum_become_messages() {
    let bodies: [&[u32]; 6] = [&[0, 300], &[1, 0, 640], &[1, 1, 480, 900], &[1, 2], &[1, 0, 800], &[2, 700, 700]];
    let conversation = bodies.map(|body| sent([words(&[4 * body.len() as u32]), words(body)].concat()));
    let text = description(&conversation);
    assert!(text.contains("message Type1_0 = 1 { inner_op: u32 = 0, number: range(u32, 640, 800) }"), "{text}");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_recording_gives_a_description_that_compiles(
        bodies in prop::collection::vec(prop::collection::vec(prop_oneof![0..6u8, Just(0), Just(b'a'), any::<u8>()], 0..24), 0..6),
        is_framed: bool,
    ) {
        let message = |body: &Vec<u8>| if is_framed { [&words(&[body.len() as u32]), &body[..]].concat() } else { body.clone() };
        let conversation: Vec<_> = bodies.iter().flat_map(|body| [sent(message(body)), replied(body.clone())]).collect();
        let text = description(&conversation);
        let fit = protocol(&text).fit(&conversation);
        prop_assert!(!is_framed || fit.decoded == fit.messages, "{text}{fit:?}");
    }
}
