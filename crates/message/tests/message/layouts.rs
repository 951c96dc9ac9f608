//! Conversations in known layouts, each with a reader that knows the layout from its specification.

use ipcsnap_message::{Descriptor, Transfer};

use crate::support::{replied, sent, words};

pub struct Layout {
    pub name: &'static str,
    pub conversation: Vec<Transfer>,
    pub inferred: &'static str,
    /// Whether bytes are exactly one message.
    pub is_framed: fn(&[u8]) -> bool,
    /// In a message of one recorded type whose inner lengths are all right, the size of its first string.
    pub string: fn(&[u8]) -> Option<usize>,
}

pub fn all() -> Vec<Layout> {
    vec![imsg(), wayland(), ssh(), dbus(), bincode_varints(), bincode_fixed(), tlv(), handles(), lines()]
}

fn le(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at.checked_add(width)?)?.iter().rfold(0, |value, byte| value << 8 | usize::from(*byte)))
}

fn be(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at.checked_add(width)?)?.iter().fold(0, |value, byte| value << 8 | usize::from(*byte)))
}

fn with(descriptor: Descriptor, write: Transfer) -> Transfer {
    Transfer { descriptors: vec![descriptor], ..write }
}

pub fn imsg() -> Layout {
    let message =
        |kind, flags: u32, body: &[u8]| [&words(&[kind, (16 + body.len() as u32) | flags << 16, 8, !0]), body].concat();
    Layout {
        name: "imsg",
        conversation: vec![
            sent([message(111, 0, &[0; 8]), message(101, 0, b"xterm\0"), message(108, 0, b"/home/user\0")].concat()),
            with(Descriptor::Null, sent(message(104, 1, b""))),
            sent(
                [message(105, 0, b"LANG=C\0"), message(106, 0, b""), message(200, 0, b"\x01\0\0\0show-buffer\0")]
                    .concat(),
            ),
            replied(message(203, 0, &[0; 4])),
        ],
        inferred: "length u16le at 4 counts the whole message, type u32le at 0, descriptor-count u16le at 6",
        is_framed: |bytes| le(bytes, 4, 2) == Some(bytes.len()),
        string: |bytes| (le(bytes, 0, 4)? == 108).then(|| bytes.len().saturating_sub(16)),
    }
}

pub fn wayland() -> Layout {
    let message =
        |object, opcode: u32, body: &[u8]| [&words(&[object, (8 + body.len() as u32) << 16 | opcode]), body].concat();
    let string = |text: &str| {
        let padding = vec![0; 4 - text.len() % 4];
        [&words(&[text.len() as u32 + 1]), text.as_bytes(), &padding].concat()
    };
    let global = |name, interface, rest: &[u32]| [words(&[name]), string(interface), words(rest)].concat();
    let pool = Descriptor::Memfd { size: 4096, seals: 0, content: [1, 2, 3].into() };
    Layout {
        name: "wayland",
        conversation: vec![
            sent([message(1, 1, &words(&[2])), message(1, 0, &words(&[3]))].concat()),
            replied(
                [message(2, 0, &global(1, "wl_compositor", &[4])), message(2, 0, &global(10, "wl_shm", &[1]))].concat(),
            ),
            sent(
                [message(2, 0, &global(1, "wl_compositor", &[1, 4])), message(2, 0, &global(10, "wl_shm", &[1, 5]))]
                    .concat(),
            ),
            with(
                pool,
                sent([message(5, 0, &words(&[6, 4096])), message(4, 0, &words(&[7])), message(7, 6, b"")].concat()),
            ),
        ],
        inferred: "length u16le at 6 counts the whole message, type u16le at 4",
        is_framed: |bytes| le(bytes, 6, 2) == Some(bytes.len()),
        string: |bytes| {
            let size = le(bytes, 12, 4).filter(|_| le(bytes, 0, 4) == Some(2))?;
            (16 + size.next_multiple_of(4) + 8 == bytes.len() && bytes[15 + size] == 0).then_some(size)
        },
    }
}

pub fn ssh() -> Layout {
    let string = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let noise: Vec<u8> = (1..=32u8).map(|index| index.wrapping_mul(73) | 0x80).collect();
    let key = string(&[string(b"ssh-ed25519"), string(&noise)].concat());
    let mut conversation = Vec::new();
    for (kind, body) in [
        (8, string(b"root")),
        (4, [string(b"ssh-connection"), string(b"")].concat()),
        (22, [&key[..], &[0, 0, 0, 1]].concat()),
    ] {
        // As the monitor does it: the length and the type, then the rest.
        conversation.extend([sent([&(body.len() as u32 + 1).to_be_bytes()[..], &[kind]].concat()), sent(body)]);
        conversation.extend((kind != 4).then(|| replied(string(&[kind + 1, 0, 0, 0, 1]))));
    }
    Layout {
        name: "ssh",
        conversation,
        inferred: "length u32be at 0 counts all after byte 4, type u8 at 4",
        is_framed: |bytes| be(bytes, 0, 4).is_some_and(|size| size + 4 == bytes.len()),
        string: |bytes| {
            let (key, name) = (be(bytes, 5, 4)?, be(bytes, 9, 4)?);
            (bytes[4] == 22 && 13 + key == bytes.len() && 8 + name + be(bytes, 13 + name, 4)? == key).then_some(name)
        },
    }
}

pub fn dbus_message(kind: u8, serial: u32, fields: &[(u8, u8, &str)], argument: Option<&str>) -> Vec<u8> {
    let string = |text: &str| [&words(&[text.len() as u32]), text.as_bytes(), &[0]].concat();
    let mut array = Vec::new();
    let fields = fields.iter().map(|(code, kind, text)| [&[*code, 1, *kind, 0], &string(text)[..]].concat());
    for field in fields.chain(argument.map(|_| b"\x08\x01g\0\x01s\0".to_vec())) {
        array.resize(array.len().next_multiple_of(8), 0);
        array.extend(field);
    }
    let body = argument.map(string).unwrap_or_default();
    let mut message =
        [&[b'l', kind, 0, 1], &words(&[body.len() as u32, serial, array.len() as u32])[..], &array].concat();
    message.resize(message.len().next_multiple_of(8), 0);
    [message, body].concat()
}

pub fn dbus() -> Layout {
    let bus = "org.freedesktop.DBus";
    let call = |serial, member| {
        dbus_message(
            1,
            serial,
            &[(1, b'o', "/org/freedesktop/DBus"), (6, b's', bus), (2, b's', bus), (3, b's', member)],
            None,
        )
    };
    let answer = |serial, text| dbus_message(2, serial, &[(6, b's', ":1.0"), (7, b's', bus)], Some(text));
    Layout {
        name: "dbus",
        conversation: vec![
            sent(b"\0"),
            sent(b"AUTH EXTERNAL 30\r\n"),
            replied(b"OK 5f1c09a2b7d34e8890aa61c2657f0e3d\r\n"),
            sent(b"NEGOTIATE_UNIX_FD\r\n"),
            replied(b"AGREE_UNIX_FD\r\n"),
            sent([&b"BEGIN\r\n"[..], &call(1, "Hello")].concat()),
            replied(answer(1, ":1.0")),
            sent(call(2, "ListNames")),
            replied(answer(2, bus)),
        ],
        inferred: "lines of text, then lengths u32le at 12 and u32le at 4 count all after byte 16",
        is_framed: |bytes| {
            let size = le(bytes, 12, 4).zip(le(bytes, 4, 4)).map(|(array, body)| 16 + array.next_multiple_of(8) + body);
            size == Some(bytes.len()) || bytes.ends_with(b"\r\n") || bytes == [0]
        },
        string: |bytes| {
            let (end, mut at) = (16 + le(bytes, 12, 4)?, 16);
            while at < end {
                at = at.next_multiple_of(8);
                at += 8 + le(bytes, at + 4, 4).filter(|_| bytes.get(at + 1) == Some(&1))?;
                at += usize::from(*bytes.get(at)? == 0);
            }
            le(bytes, 20, 4).filter(|_| at == end)
        },
    }
}

fn prefixed(body: &[u8]) -> Vec<u8> {
    [&words(&[body.len() as u32]), body].concat()
}

fn is_prefixed(bytes: &[u8]) -> bool {
    le(bytes, 0, 4).is_some_and(|size| size + 4 == bytes.len())
}

pub fn bincode_varints() -> Layout {
    let long = [&[2, 1, 251, 44, 1][..], &[b'x'; 300]].concat();
    let bodies: [&[u8]; 4] = [b"\0\x09notes.txt\x01", &long, b"\x03\x01\0\xfb\0\x10", b"\x01\x01"];
    Layout {
        name: "bincode with varints",
        conversation: bodies.into_iter().flat_map(|body| [sent(prefixed(body)), replied(prefixed(&[0]))]).collect(),
        inferred: "length u32le at 0 counts all after byte 4, type u8 at 4",
        is_framed: is_prefixed,
        string: |bytes| {
            let (size, start) = if le(bytes, 5, 1)? == 251 { (le(bytes, 6, 2)?, 8) } else { (le(bytes, 5, 1)?, 6) };
            (bytes[4] == 0 && start + size + 1 == bytes.len()).then_some(size)
        },
    }
}

pub fn bincode_fixed() -> Layout {
    let open = [&words(&[0, 9, 0])[..], b"notes.txt", &words(&[1])].concat();
    let writes = |body: &[u8]| [sent((body.len() as u64).to_le_bytes()), sent(body), replied(words(&[4, 0, 0]))];
    Layout {
        name: "bincode with fixed integers",
        conversation: [open, words(&[3, 7, 100, 0]), words(&[1, 7])].iter().flat_map(|body| writes(body)).collect(),
        inferred: "length u64le at 0 counts all after byte 8, type u32le at 8",
        is_framed: |bytes| le(bytes, 0, 8) == bytes.len().checked_sub(8),
        string: |bytes| le(bytes, 12, 8).filter(|size| bytes[8] == 0 && bytes.len().checked_sub(24) == Some(*size)),
    }
}

pub fn tlv() -> Layout {
    let item = |tag: u8, value: &[u8]| [&[tag][..], &(value.len() as u16).to_be_bytes(), value].concat();
    let nested = [item(1, b"eth0"), item(2, &[192, 168, 0, 1]), item(3, &[5, 220])].concat();
    Layout {
        name: "tlv",
        conversation: vec![sent([item(1, b"hello"), item(7, &nested), item(2, &[9, 9]), item(4, b"")].concat())],
        inferred: "length u16be at 1 counts all after byte 3, type u8 at 0",
        is_framed: |bytes| be(bytes, 1, 2).is_some_and(|size| size + 3 == bytes.len()),
        string: |bytes| {
            let mut at = 3;
            while at < bytes.len() {
                at += 3 + be(bytes, at + 1, 2)?;
            }
            be(bytes, 4, 2).filter(|_| bytes[0] == 7 && at == bytes.len())
        },
    }
}

pub const OPEN: u32 = 1;
pub const WRITE: u32 = 5;
pub const CLOSE: u32 = 3;

/// A header of type, length of the body and serial number, as a C programmer would write it.
pub fn request(kind: u32, serial: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[kind, body.len() as u32, serial]), body].concat()
}

pub fn handles() -> Layout {
    let write = |handle, data: &[u8]| [&words(&[handle, data.len() as u32, 0]), data].concat();
    let calls = [
        (OPEN, b"a.txt\0".to_vec(), words(&[0, 17])),
        (OPEN, b"other.txt\0".to_vec(), words(&[0, 18])),
        (WRITE, write(17, b"some data"), words(&[0])),
        (WRITE, write(18, b"more"), words(&[0])),
        (CLOSE, words(&[17]), words(&[0])),
    ];
    let exchange = |((kind, body, answer), serial): (&(u32, Vec<u8>, Vec<u8>), u32)| {
        [sent(request(*kind, serial, body)), replied(request(*kind, serial, answer))]
    };
    Layout {
        name: "handles",
        conversation: calls.iter().zip(100..).flat_map(exchange).collect(),
        inferred: "length u32le at 4 counts all after byte 12, type u32le at 0, counter u32le at 8",
        is_framed: |bytes| le(bytes, 4, 4).is_some_and(|size| size + 12 == bytes.len()),
        string: |bytes| le(bytes, 16, 4).filter(|size| bytes[0] == WRITE as u8 && 24 + size == bytes.len()),
    }
}

pub fn lines() -> Layout {
    Layout {
        name: "lines",
        conversation: vec![
            sent(b"LOGIN alice\n"),
            replied(b"OK token=8f3a91c2\n"),
            sent(b"GET 8f3a91c2 /etc/motd 120\nQUIT\n"),
        ],
        inferred: "messages end with '\\n'",
        is_framed: |bytes| bytes.iter().position(|byte| *byte == b'\n') == Some(bytes.len() - 1),
        string: |bytes| Some(bytes.strip_prefix(b"LOGIN ")?.len()),
    }
}
