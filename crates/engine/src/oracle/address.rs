//! `address-leak`: a reply carries an address in the receiver, as an integer or as text.

use std::collections::BTreeSet;

use ipcsnap_snapshot::Area;

use super::{Case, Oracle};
use crate::Fault;
use crate::finding::Impact;

/// A lower address cannot be told from an ordinary number.
const LOWEST: u64 = 1 << 40;

impl Case<'_, '_> {
    pub(super) fn addresses(&self) -> Option<Fault> {
        let areas = &self.report.observed.areas;
        let mut before = 0;
        for (number, reply) in self.report.replies.iter().enumerate().skip(1) {
            for (at, value, telling) in (0..reply.len()).flat_map(|at| numbers_at(reply, at)) {
                let Some(area) = areas.iter().find(|area| area.addresses.contains(&value)) else { continue };
                // Five bytes alike are a filling, and what the sender has said itself is no news to it.
                let bytes = value.to_le_bytes();
                let is_echo = self.said.holds(telling)
                    || self.said.holds(&bytes[2..6])
                    || self.said.holds(&value.to_be_bytes()[2..6]);
                if is_echo || bytes[2..6].iter().all(|&byte| byte == bytes[1]) {
                    continue;
                }
                let name = if area.name.is_empty() || area.name.starts_with("memfd:ipcsnap") {
                    "a mapping"
                } else {
                    &area.name
                };
                let detail = format!("reply {number} holds {value:#x} at byte {at}, an address in {name}");
                let stack = self.writer(|replies, _| replies > (before + at) as u64);
                return Some(Fault::by_oracle(Oracle::AddressLeak, Impact::ADDRESS, detail, &stack, self.report));
            }
            before += reply.len();
        }
        None
    }
}

/// Each way to read a number as large as an address at `at`: the place, the number, and its highest bytes or digits.
fn numbers_at(reply: &[u8], at: usize) -> impl Iterator<Item = (usize, u64, &[u8])> {
    let rest = &reply[at..];
    // A string that runs on into a pointer ends at the pointer's zeros.
    let little = match *rest {
        [a, b, c, d, e, f] | [a, b, c, d, e, f, 0, 0, ..] => {
            Some((u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), &rest[2..6]))
        }
        _ => None,
    };
    let big = rest.first_chunk().map(|bytes| (u64::from_be_bytes(*bytes), &rest[2..6]));
    let varint = rest.get(..7).filter(|bytes| bytes[..6].iter().all(|&byte| byte >= 0x80) && bytes[6] < 0x80);
    let varint = varint
        .map(|bytes| (bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)), &bytes[3..]));
    let written = |radix: u32| {
        let is_digit = |byte: &u8| char::from(*byte).is_digit(radix);
        let length = reply[..at]
            .last()
            .is_none_or(|byte| !is_digit(byte))
            .then(|| rest.iter().take(17).take_while(|byte| is_digit(byte)).count())?;
        Some((u64::from_str_radix(str::from_utf8(&rest[..length]).ok()?, radix).ok()?, &rest[..length.checked_sub(4)?]))
    };
    let all = [little, big, varint, written(16), written(10)].into_iter().flatten();
    all.filter(|&(value, _)| value >= LOWEST).map(move |(value, telling)| (at, value, telling))
}

/// For the agent's sieve: they match the highest part of every address in `areas`, in each of those forms.
pub fn patterns(areas: &[Area]) -> Vec<String> {
    let edges = areas.iter().flat_map(|area| [area.addresses.start, area.addresses.end - 1]);
    let mut patterns = BTreeSet::new();
    for address in edges.filter(|&address| address >= LOWEST) {
        let [.., low, high, _, _] = address.to_le_bytes();
        let (groups, decimal) = ([(address >> 35) as u8 | 0x80, (address >> 42) as u8], address.to_string());
        patterns.extend([
            format!(r"\x{low:02x}\x{high:02x}(?:\x00\x00|\z)"),
            format!(r"\x00\x00\x{high:02x}\x{low:02x}"),
            format!(r"[\x80-\xff]{{2}}\x{:02x}\x{:02x}", groups[0], groups[1]),
            format!("(?i:{high:02x}{low:02x})[0-9a-fA-F]{{2}}"),
            format!("{}[0-9]{{4}}", &decimal[..3]),
        ]);
    }
    patterns.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oracle::pattern::automaton;

    #[test]
    fn every_form_that_is_read_is_sifted_too() {
        let address = 0x7fff_f7d1_2345_u64;
        let area = Area { addresses: address - 9..address + 9, name: String::new() };
        let sieve = automaton(&patterns(&[area])).unwrap().unwrap();
        let varint = (0..7).map(|group| (address >> (7 * group)) as u8 & 0x7f | if group < 6 { 0x80 } else { 0 });
        let texts = [format!("{address:#x}"), format!("{address:016X}"), format!("{address}")].map(String::into_bytes);
        let integers = [
            address.to_le_bytes().into(),
            address.to_le_bytes()[..6].into(),
            address.to_be_bytes().into(),
            varint.collect(),
        ];
        for form in texts.into_iter().chain(integers) {
            let (reply, mut matches) = ([b"is ", &form[..]].concat(), 0);
            sieve.search(&reply, |_| matches += 1);
            assert!(matches > 0, "{form:x?}");
            assert!(
                (0..reply.len()).flat_map(|at| numbers_at(&reply, at)).any(|(_, value, _)| value == address),
                "{form:x?}"
            );
        }
        sieve.search(b"an ordinary reply\0\0\0\x07", |at| panic!("a match at {at}"));
    }
}
