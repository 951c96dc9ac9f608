//! States: what kind of reply each kind of message got, and in what order.
//!
//! A reply's kind is its first bytes, less those that the engine has seen to be data. The engine keeps the table, and
//! the agent stops at a run that shows a feature which is not in it. Orders are of *telling* states only, with the others left
//! out: most messages fail and change nothing, and their orders would be endless.

/// How much of a reply is looked at.
pub const HEAD: usize = 32;
pub const KINDS: usize = 256;
const FEATURES: usize = 1 << 20;

/// The table: a mask for each kind, the kind that each is counted as, and for each feature a bit for whether it has
/// been seen and another for whether it is telling.
pub const MASKS: usize = 0;
pub const ALIASES: usize = MASKS + KINDS * HEAD;
pub const BITS: usize = ALIASES + KINDS;
pub const SIZE: usize = BITS + FEATURES / 4;

const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Feature {
    pub number: u32,
    /// It is of this state and the telling one before it.
    pub is_order: bool,
}

impl Feature {
    /// Its byte in the table, and the bit there that says it has been seen. The next says that it is telling.
    #[inline]
    pub fn place(self) -> (usize, u8) {
        (BITS + self.number as usize / 4, 1 << (2 * (self.number % 4)))
    }

    pub fn is_seen(self, table: &[u8; SIZE]) -> bool {
        let (byte, seen) = self.place();
        table[byte] & seen != 0
    }

    #[inline]
    pub fn is_telling(self, table: &[u8; SIZE]) -> bool {
        let (byte, seen) = self.place();
        table[byte] & seen << 1 != 0
    }

    pub fn mark(self, table: &mut [u8; SIZE], is_telling: bool) {
        let (byte, seen) = self.place();
        table[byte] |= if is_telling { seen | seen << 1 } else { seen };
    }
}

#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(ODD)
}

/// The features of messages of these kinds with these replies, each with the message's index.
#[inline]
pub fn features<'a>(
    table: &[u8; SIZE],
    exchanges: impl Iterator<Item = (u8, &'a [u8])>,
    mut found: impl FnMut(usize, Feature),
) {
    let feature = |hash: u64, is_order| Feature { number: (hash >> (64 - FEATURES.ilog2())) as u32, is_order };
    let mut previous = None;
    for (index, (kind, reply)) in exchanges.enumerate() {
        let kind = usize::from(table[ALIASES + usize::from(kind)]);
        let mut head = [0; HEAD];
        match reply.first_chunk() {
            Some(whole) => head = *whole,
            None => head[..reply.len()].copy_from_slice(reply),
        }
        let words = head.as_chunks().0.iter().zip(table[MASKS + kind * HEAD..][..HEAD].as_chunks().0);
        let start = mix(kind as u64 + 1, reply.is_empty().into());
        let state =
            words.fold(start, |hash, (word, mask)| mix(hash, u64::from_le_bytes(*word) & u64::from_le_bytes(*mask)));
        let single = feature(state, false);
        found(index, single);
        if single.is_telling(table)
            && let Some(previous) = previous.replace(state)
        {
            found(index, feature(mix(previous, state), true));
        }
    }
}
