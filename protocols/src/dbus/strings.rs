//! The text in generated D-Bus messages: names, paths and match rules.

use ipcsnap_message::codec::Dice;

use super::catalog::Catalog;
use super::types::Hint;

pub const AUTH_LINES: &[&str] = &[
    "AUTH",
    "AUTH EXTERNAL",
    "AUTH EXTERNAL 30",
    "AUTH EXTERNAL 31303030",
    "AUTH EXTERNAL 726f6f74",
    "AUTH ANONYMOUS",
    "AUTH ANONYMOUS 6140622e63",
    "AUTH DBUS_COOKIE_SHA1",
    "AUTH DBUS_COOKIE_SHA1 30",
    "DATA",
    "DATA 30",
    "DATA 3030203030",
    "NEGOTIATE_UNIX_FD",
    "AGREE_UNIX_FD",
    "BEGIN",
    "CANCEL",
    "ERROR",
    "OK 00",
    "REJECTED EXTERNAL",
];

const MEMBERS: &[&str] = &["A", "A", "Changed", "NameOwnerChanged", "NameAcquired"];
const TYPES: &[&str] = &["signal", "signal", "method_call", "method_return", "error"];

/// Appends a string, an object path or a signature, as `code` says.
pub fn write(catalog: &Catalog, code: u8, hint: Hint, dice: &mut Dice, out: &mut Vec<u8>) {
    let text: &str = match (code, hint) {
        (b'o', _) => dice.pick::<String>(&catalog.paths),
        (b'g', _) => dice.pick(&catalog.types.assorted).1,
        (_, Hint::Rule) => return rule(catalog, dice, out),
        (_, Hint::BusName) => dice.pick::<String>(&catalog.bus_names),
        (_, Hint::Interface) if dice.one_in(3) => &catalog.interfaces[0],
        (_, Hint::Interface) => dice.pick::<String>(&catalog.interfaces),
        (_, Hint::Property) => dice.pick::<String>(&catalog.properties),
        (_, Hint::Member) if catalog.methods.is_empty() || dice.one_in(2) => dice.pick::<&str>(MEMBERS),
        (_, Hint::Member) => &dice.pick(&catalog.methods).member,
        _ => {
            let lists = [&catalog.words, &catalog.words, &catalog.words, &catalog.bus_names, &catalog.paths];
            let list: &[String] = dice.pick::<&Vec<String>>(&lists);
            dice.pick::<String>(list)
        }
    };
    out.extend_from_slice(text.as_bytes());
}

/// Most rules have one key or two, so that they match some message and each other.
fn rule(catalog: &Catalog, dice: &mut Dice, out: &mut Vec<u8>) {
    const KEYS: [(&str, u8, Hint); 13] = [
        ("type", 0, Hint::None),
        ("eavesdrop", 0, Hint::None),
        ("sender", b's', Hint::BusName),
        ("destination", b's', Hint::BusName),
        ("interface", b's', Hint::Interface),
        ("member", b's', Hint::Member),
        ("path", b'o', Hint::None),
        ("arg0", b's', Hint::None),
        ("arg1", b's', Hint::None),
        ("arg2path", b'o', Hint::None),
        ("path_namespace", b'o', Hint::None),
        ("arg0path", b's', Hint::None),
        ("arg0namespace", b's', Hint::Interface),
    ];
    let (start, count) = (dice.below(KEYS.len()), *dice.pick(&[0, 1, 1, 1, 1, 2, 2, 3, 5]));
    let stride = dice.within(1..KEYS.len());
    for index in 0..count {
        // The number of keys is prime, so none comes twice.
        let (key, code, hint) = KEYS[(start + index * stride) % KEYS.len()];
        out.extend([if index == 0 { "" } else { "," }, key, "='"].iter().flat_map(|part| part.bytes()));
        match key {
            "type" => out.extend(dice.pick(TYPES).bytes()),
            "eavesdrop" => out.extend(dice.pick(&["true", "true", "false"]).bytes()),
            _ => write(catalog, code, hint, dice, out),
        }
        out.push(b'\'');
    }
}
