//! Descriptions that the tests share, and receivers that judge messages without them.

use std::collections::HashMap;
use std::sync::Arc;

use ipcsnap_message::{Description, Protocol, Seed, Sequence, SequenceFile, Transfer};

use crate::support::*;

pub const FILES: &str = r#"
resource File = u32
frame { size: u32 = size(frame), op: u16 = tag, serial: u16 = counter, body }
handshake Hello
message Hello = 0 { magic: string = "FS", version: range(u16, 3, 3) }
message Open  = 1 { mode: flags(u32, READ, WRITE), path: path } -> { file: File }
message Fill  = 2 { file: File, offset: u64, from: fd(memfd) }
message Close = 3 { file: consumes File }
"#;

pub const DISPLAY: &str = r#"
resource Object = u32 from 2
resource Display = Object { 1 }
resource Registry = Object
resource Shm = Object
resource Pool = Object
resource Seat = Object
resource ShmName = u32
resource SeatName = u32
frame { object: u32 = target, op: u16 = tag, size: u16 = size(frame), body }
type Text = string(u32, nul, pad 4)
handshake get_registry
message get_registry on Display = 1 { registry: new Registry }
event shm on Registry = 0 { name: ShmName, interface: Text = "wl_shm", version: u32 }
event seat on Registry = 0 { name: SeatName, interface: Text = "wl_seat", version: u32 }
event global on Registry = 0 { name: u32, interface: Text, version: u32 }
message bind_shm on Registry = 0 { name: ShmName, interface: Text = "wl_shm", version: range(u32, 1, 1), id: new Shm }
message bind_seat on Registry = 0 { name: SeatName, interface: Text = "wl_seat", version: u32, id: new Seat }
message create_pool on Shm = 0 { id: new Pool, fd: fd(memfd, 8192), size: range(i32, 1, 8192) }
message destroy_pool on consumes Pool = 1 {}
message resize_pool on Pool = 2 { size: i32 }
"#;

/// Every type and rule of the language.
pub const EVERYTHING: &str = r#"
endian big
resource Token = bytes(16)
resource Own = leb128 from 120
frame { kind: u8 = tag, size: leb128 = size(body), fds: u8 = descriptors, body, check: u32 = crc32(frame) }
union Json: u8 { Null, Number { value: zigzag(leb128) }, List = 7 { items: array(Json, bincode) }, Maybe { it: optional(Json) } }
message Numbers = 1 { a: u24, b: i16le, c: i56, d: f64, e: bool, f: decimal, dot: u8 = 0x2e, g: enum(i8, A = -1, B, C) }
message Strings = 2 {
    a: string(nul), b: string(u8), c: path(u16, nul, pad 4), d: string(12), e: string(until "\r\n", "GET", "é#"),
    f: bytes(3), g: bytes(leb128), align(8), rest: bytes
} -> { token: Token }
message Lists = 3 {
    count: u16 = count(pairs), size: u8 = size(pairs..point) + 2, pairs: array({ key: u8, value: string(u8) }, max 3),
    point: Point, inner: sized(u16, array(u16)), four: array(u8, 4), sum: u16 = internet(pairs..inner), files: array(fd(pipe_reader), u8)
}
message Tree = 4 { json: Json, token: Token, other: Own?, id: new Own, last: u8 = xor(json) }
message Drop = 5 { own: consumes Own, tail: { size: u8 = size(rest), text: string, end: u32 = adler32(text) } }
message Other = _ weight 0 { data: bytes }
struct Point { x: i32, y: i32 }
"#;

pub fn protocol(description: &str) -> Protocol {
    Protocol::spoken(Arc::new(Description::parse("test", description).unwrap()), SOCKET)
}

impl Learnt {
    pub fn described(description: &str, conversation: &[Transfer], after: u32) -> Self {
        let mut protocol = protocol(description);
        protocol.start_after(conversation, after);
        Self { seed: protocol.seeds(conversation, after).remove(0), protocol }
    }

    pub fn unrecorded(description: &str) -> Self {
        let protocol = protocol(description);
        Self { seed: protocol.opening(1).unwrap(), protocol }
    }

    pub fn generated(&self, count: usize) -> Vec<Sequence> {
        let (mut mutator, mut out) = (self.mutator(1), Sequence::default());
        let next = |_| {
            mutator.generate(&mut out);
            out.clone()
        };
        (0..count).map(next).collect()
    }
}

pub fn load(description: &str, steps: &str) -> Result<Seed, String> {
    let text = format!("ipcsnap sequence 1\n{steps}\ndescription\n{description}");
    let file = SequenceFile::load(text.as_bytes()).map_err(|error| error.to_string())?;
    Ok(Seed { sequence: file.sequence, replies: Vec::new() })
}

pub fn file_message(op: u32, serial: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[8 + body.len() as u32, op | serial << 16]), body].concat()
}

pub fn files_conversation() -> Vec<Transfer> {
    vec![
        sent(file_message(0, 1, b"FS\x03\0")),
        sent(file_message(1, 2, b"\x03\0\0\0notes.txt")),
        replied(file_message(1, 2, &words(&[77]))),
        sent(file_message(3, 3, &words(&[77]))),
    ]
}

fn display_message(object: u32, op: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[object, op | (8 + body.len() as u32) << 16]), body].concat()
}

fn global(name: u32, interface: &str) -> Vec<u8> {
    let mut text = interface.as_bytes().to_vec();
    text.resize((text.len() + 1).next_multiple_of(4), 0);
    [words(&[name, interface.len() as u32 + 1]), text, words(&[1])].concat()
}

pub fn globals(registry: u32) -> Vec<u8> {
    [(4, "wl_output"), (9, "wl_shm")]
        .map(|(name, interface)| display_message(registry, 0, &global(name, interface)))
        .concat()
}

/// The second write holds two messages, and the descriptor of the later one.
pub fn display_conversation() -> Vec<Transfer> {
    let batch =
        [display_message(2, 0, &[global(9, "wl_shm"), words(&[3])].concat()), display_message(3, 0, &words(&[4, 64]))];
    vec![
        sent(display_message(1, 1, &words(&[2]))),
        replied(globals(2)),
        Transfer { descriptors: vec![ipcsnap_message::Descriptor::Null], ..sent(batch.concat()) },
    ]
}

/// Plays the messages as the agent does, and gives the first refusal.
fn play(
    sequence: &Sequence,
    greeting: Vec<u8>,
    mut receive: impl FnMut(&[u32], usize) -> Result<Vec<u8>, &'static str>,
) -> Result<(), &'static str> {
    let mut replies = vec![greeting];
    for send in sequence.sends() {
        let mut bytes = send.bytes.clone();
        for copy in &send.references {
            if let Some(value) = replies[copy.reply as usize].get(copy.from as usize..(copy.from + copy.width) as usize)
            {
                bytes[copy.to as usize..][..value.len()].copy_from_slice(value);
            }
        }
        let size = bytes.len() as u32;
        bytes.resize(bytes.len().next_multiple_of(4).max(32), 0);
        let words: Vec<_> =
            [size].into_iter().chain(bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))).collect();
        replies.push(receive(&words, send.descriptors.len())?);
    }
    Ok(())
}

/// Its handles differ from the recorded one.
pub fn serve_files(sequence: &Sequence) -> Result<(), &'static str> {
    let (mut open, mut serial) = (HashMap::new(), 0);
    play(sequence, Vec::new(), |message, descriptors| {
        let [size, stated, header, first, ..] = *message else { return Err("short") };
        serial += 1;
        match (header & 0xffff, open.get(&first)) {
            _ if size != stated => Err("size"),
            _ if header >> 16 != serial => Err("serial"),
            (0, _) if first == u32::from_le_bytes(*b"FS\x03\0") => Ok(Vec::new()),
            _ if serial == 1 => Err("handshake"),
            (1, _) => {
                open.insert(1000 + serial, true);
                Ok(file_message(1, serial, &words(&[1000 + serial])))
            }
            (2 | 3, Some(false)) => Err("stale"),
            (2 | 3, None) => Err("unknown handle"),
            (2, _) if descriptors != 1 => Err("descriptors"),
            (op @ (2 | 3), _) => {
                open.insert(first, op == 2);
                Ok(Vec::new())
            }
            _ => Err("type"),
        }
    })
}

/// Like libwayland, it wants each new id to be the next. With `is_greeted` the registry exists already.
pub fn serve_display(sequence: &Sequence, is_greeted: bool) -> Result<(), &'static str> {
    let mut objects = vec!["", "display"];
    objects.extend(is_greeted.then_some("registry"));
    play(sequence, if is_greeted { globals(2) } else { Vec::new() }, |message, descriptors| {
        let [size, object, header, first, _, _, _, _, last, ..] = *message else { return Err("short") };
        let (kind, id) = match (objects.get(object as usize).copied(), header & 0xffff) {
            _ if size != header >> 16 => return Err("size"),
            (Some("display"), 1) => ("registry", first),
            (Some("registry"), 0) if first == 9 => ("shm", last),
            (Some("shm"), 0) if descriptors == 1 => ("pool", first),
            (Some("pool"), op @ (1 | 2)) => {
                objects[object as usize] = if op == 1 { "gone" } else { "pool" };
                return Ok(Vec::new());
            }
            (Some("gone"), _) => return Err("stale"),
            _ => return Err("request"),
        };
        (id as usize == objects.len()).then(|| objects.push(kind)).ok_or("new id")?;
        Ok(if kind == "registry" { globals(id) } else { Vec::new() })
    })
}
