use ipcsnap_message::{SequenceFile, Wish};

use crate::layouts;
use crate::support::*;

/// Wishes for what is really in a message, so that each way of substituting is taken.
#[test]
fn every_substitution_gives_a_sequence_that_can_be_stored() {
    for layout in layouts::all() {
        let learnt = Learnt::new(&layout.conversation);
        let (mut mutator, mut changed) = (learnt.mutator(1), 0);
        for (round, sequence) in learnt.children(120).into_iter().enumerate() {
            let Some((number, send)) = sequence.sends().enumerate().nth(round % 3) else { continue };
            let found = send
                .bytes
                .get(round % 20..)
                .unwrap_or_default()
                .iter()
                .take(1 + round % 5)
                .copied()
                .collect::<Box<_>>();
            let value = found.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte));
            let wishes = [
                Wish::Integer { found: value, wanted: value ^ 1 << (round % 40), width: 8 },
                Wish::Integer { found: send.bytes.len() as u64, wanted: 3 * round as u64, width: 4 },
                Wish::Bytes { found, wanted: b"another word"[round % 12..].into(), are_c_strings: round % 2 == 0 },
            ];
            for wish in wishes {
                for spot in mutator.locate(&sequence, number + 1, &wish).into_iter().take(8) {
                    let mut candidate = sequence.clone();
                    changed +=
                        usize::from(mutator.substitute(&mut candidate, &spot, &wish, &learnt.seed.replies).is_some());
                    let file = learnt.file(&candidate);
                    assert_eq!(
                        SequenceFile::load(&file.to_bytes()).map_err(|error| error.to_string()),
                        Ok(file),
                        "{wish:?}"
                    );
                }
            }
        }
        assert!(changed > 100, "{}: {changed}", layout.name);
    }
}
