//! From the operands of a comparison to the values that would send it another way.

use std::cmp::Ordering;

use ipcsnap_message::Wish;
use ipcsnap_snapshot::{Compared, Operands, Test};

/// A jump table with more cases is left to mutation.
const MOST_CASES: u64 = 512;

fn c_string(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..bytes.iter().position(|&byte| byte == 0)?])
}

/// The bytes that `memcmp` would look at, if the third argument could be its length.
fn counted(bytes: &[Box<[u8]>; 2], count: u64) -> Option<[&[u8]; 2]> {
    let count = usize::try_from(count).ok().filter(|&count| count >= 2)?;
    Some([bytes[0].get(..count)?, bytes[1].get(..count)?])
}

pub fn is_ordered(compared: &Compared) -> bool {
    matches!(compared.test, Test::Integers { is_ordered: true, .. } | Test::Switch { .. })
}

/// Where the order does not matter, unequal is greater.
pub fn outcome(compared: &Compared) -> Ordering {
    match &compared.operands {
        Operands::Integers { values: [left, right], .. } if left != right && !is_ordered(compared) => Ordering::Greater,
        Operands::Integers { values: [left, right], .. } => left.cmp(right),
        Operands::Memory { bytes, count } => {
            let as_strings =
                c_string(&bytes[0]).is_some_and(|left| !left.is_empty() && Some(left) == c_string(&bytes[1]));
            let is_equal = as_strings || counted(bytes, *count).is_some_and(|[left, right]| left == right);
            if is_equal { Ordering::Equal } else { Ordering::Greater }
        }
    }
}

pub fn is_equal(compared: &Compared) -> bool {
    outcome(compared).is_eq()
}

pub fn is_constant(compared: &Compared) -> bool {
    matches!(compared.operands, Operands::Integers { is_constant: true, .. })
}

/// Each with the outcome that it is for.
pub fn wishes(compared: &Compared) -> Vec<(Wish, Ordering)> {
    let mut wishes = Vec::new();
    match (&compared.operands, compared.test) {
        (&Operands::Integers { values: [left, right], width, is_constant }, test) => {
            let mask = u64::MAX >> (64 - 8 * u32::from(width.clamp(1, 8)));
            let mut wish = |found: u64, wanted: u64, outcome| {
                let (found, wanted) = (found & mask, wanted & mask);
                wishes.extend((found != wanted).then_some((Wish::Integer { found, wanted, width }, outcome)));
            };
            let (Test::Integers { bias, .. } | Test::Switch { bias }) = test else { return wishes };
            // What was subtracted may have been no part of the check.
            for bias in [bias].into_iter().chain((bias != 0).then_some(0)) {
                let (left, right) = (left.wrapping_add(bias), right.wrapping_add(bias));
                wish(left, right, Ordering::Equal);
                if !is_constant {
                    wish(right, left, Ordering::Equal);
                }
                if matches!(test, Test::Integers { is_ordered: true, .. }) {
                    let (step, beyond) =
                        if outcome(compared).is_gt() { (-1, Ordering::Less) } else { (1, Ordering::Greater) };
                    wish(left, right.wrapping_add_signed(step), beyond);
                    if !is_constant {
                        wish(right, left.wrapping_add_signed(-step), beyond);
                    }
                }
            }
            if matches!(test, Test::Switch { .. }) && right <= MOST_CASES {
                (0..right).for_each(|case| wish(left.wrapping_add(bias), case.wrapping_add(bias), Ordering::Less));
            }
        }
        (Operands::Memory { bytes, count }, test) => {
            let strings = c_string(&bytes[0]).zip(c_string(&bytes[1])).filter(|_| test == Test::Call);
            let readings =
                [strings.map(|(left, right)| ([left, right], true)), counted(bytes, *count).map(|pair| (pair, false))];
            for ([left, right], are_c_strings) in readings.into_iter().flatten() {
                for (found, wanted) in [(left, right), (right, left)] {
                    let wish =
                        || (Wish::Bytes { found: found.into(), wanted: wanted.into(), are_c_strings }, Ordering::Equal);
                    wishes.extend((found != wanted && !found.is_empty() && !wanted.is_empty()).then(wish));
                }
            }
        }
    }
    wishes
}

/// For a comparison that came out equal: a wish whose places are those of its value.
pub fn as_it_is(compared: &Compared) -> Option<Wish> {
    match &compared.operands {
        &Operands::Integers { values: [found, _], width, .. } => {
            (found != 0).then_some(Wish::Integer { found, wanted: found, width })
        }
        Operands::Memory { bytes, count } => {
            let [found, _] = counted(bytes, *count)?;
            Some(Wish::Bytes { found: found.into(), wanted: found.into(), are_c_strings: false })
        }
    }
}

/// For a keyword or a wide constant that has matched: a wish for one that does not.
pub fn detour(compared: &Compared) -> Option<Wish> {
    match &compared.operands {
        &Operands::Integers { values: [found, _], width, .. } => {
            (found >> 16 != 0).then_some(Wish::Integer { found, wanted: found ^ 0x5a, width })
        }
        Operands::Memory { bytes, count } => {
            let string = c_string(&bytes[0]).filter(|string| Some(*string) == c_string(&bytes[1]));
            let found = string.or(counted(bytes, *count).map(|[found, _]| found))?;
            let (last, rest) = found.split_last()?;
            Some(Wish::Bytes {
                found: found.into(),
                wanted: [rest, &[last ^ 2]].concat().into(),
                are_c_strings: string.is_some(),
            })
        }
    }
}

/// Whether these executions of one comparison, for one message, are those of a loop's counter.
pub fn is_counting(executions: &[&Compared]) -> bool {
    let values = |index: usize| match executions.get(index)?.operands {
        Operands::Integers { values, .. } => Some(values),
        Operands::Memory { .. } => None,
    };
    let (Some(first), Some(second), Some(third)) = (values(0), values(1), values(2)) else { return false };
    let steps = |from: [u64; 2], to: [u64; 2]| [0, 1].map(|side| to[side].wrapping_sub(from[side]));
    steps(first, second) == steps(second, third) && steps(first, second).contains(&0) && first != second
}
