//! The layout of a message as Firefox writes it, and of its portable form.
//!
//! Both have the same header. A portable message has no footer, and [`Token`]s where the route, the transaction and
//! the number would be: one for the actor that it goes to, and one for each port that it opens.

pub const HEADER: usize = 48;
pub const ROUTE_AT: usize = 16;
pub const PORTS_AT: [usize; 2] = [24, 32];

pub const USUAL_FLAGS: u32 = 1;
pub const SYNC: u32 = 0x20;
pub const REPLY: u32 = 0x40;
pub const CONSTRUCTOR: u32 = 0x800;

/// The route of a port's own actor.
pub const TOP_LEVEL: i64 = i64::MAX;
pub const PADDING: u8 = 0xbf;

/// Types of protocol 0.
pub const HELLO: u32 = 0xffff;
pub const ACCEPT_INVITE: u32 = 0xffef;
pub const ENDPOINT_DROPPED: u32 = 0xfff6;

/// Kinds of event.
pub const USER_MESSAGE: u32 = 0;
pub const CLOSURE: u32 = 4;
pub const NEW_PEER: u32 = 8;

const USER_FOOTER: usize = 64;
const PORT_DESCRIPTOR: usize = 96;

/// Of a port or a process.
pub type Name = u128;

pub fn word(bytes: &[u8], at: usize) -> u32 {
    field(bytes, at).map_or(0, u32::from_le_bytes)
}

pub fn long(bytes: &[u8], at: usize) -> i64 {
    field(bytes, at).map_or(0, i64::from_le_bytes)
}

pub fn name(bytes: &[u8], at: usize) -> Name {
    field(bytes, at).map_or(0, Name::from_le_bytes)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub fn frame(bytes: &[u8]) -> Option<usize> {
    Some(HEADER + word(bytes, 0) as usize)
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub kind: u32,
    pub flags: u32,
    pub route: i64,
    pub transaction: i64,
    pub number: i64,
    pub handles: u32,
    pub body: &'a [u8],
    pub footer: &'a [u8],
}

impl<'a> Message<'a> {
    /// All of `bytes`, whatever size they state.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let payload = bytes.get(HEADER..)?;
        let (body, footer) = payload.split_at(payload.len().checked_sub(word(bytes, 12) as usize)?);
        let [route, transaction, number] = [ROUTE_AT, 24, 32].map(|at| long(bytes, at));
        let [kind, flags, handles] = [4, 8, 40].map(|at| word(bytes, at));
        Some(Self { kind, flags, route, transaction, number, handles, body, footer })
    }

    pub fn protocol(&self) -> u16 {
        (self.kind >> 16) as u16
    }

    pub fn event(&self) -> Option<Event> {
        let footer = Some(self.footer).filter(|footer| footer.len() >= 48)?;
        let (kind, to, from) = (word(footer, 0), name(footer, 8), name(footer, 24));
        Some(Event { kind, to, from, control: long(footer, 40), sequence: long(footer, 48), peer: name(footer, 64) })
    }

    /// The receiver's names for the ports that it brings.
    pub fn ports(&self) -> impl Iterator<Item = Name> {
        let count = if word(self.footer, 0) == USER_MESSAGE { word(self.footer, 56) as usize } else { 0 };
        let names = self.footer.get(USER_FOOTER + count * PORT_DESCRIPTOR..).unwrap_or_default();
        names.as_chunks().0.iter().take(count).map(|name| Name::from_le_bytes(*name))
    }

    pub fn header(&self) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        let sizes = [(self.body.len() + self.footer.len()) as u32, self.kind, self.flags, self.footer.len() as u32];
        header[..16].copy_from_slice(sizes.map(u32::to_le_bytes).as_flattened());
        header[16..40]
            .copy_from_slice([self.route, self.transaction, self.number].map(i64::to_le_bytes).as_flattened());
        header[40..44].copy_from_slice(&self.handles.to_le_bytes());
        header
    }
}

/// What a footer says. A port takes its events in the order of `control`, and its messages in that of `sequence`.
#[derive(Clone, Copy)]
pub struct Event {
    pub kind: u32,
    pub to: Name,
    pub from: Name,
    pub control: i64,
    pub sequence: i64,
    /// Of [`NEW_PEER`]: the port that later events come from.
    pub peer: Name,
}

impl Event {
    /// The footer of a message that brings ports, each as the receiver's name for it and the sender's.
    pub fn write(&self, process: Name, ports: &[[Name; 2]], out: &mut Vec<u8>) {
        out.extend(u64::from(USER_MESSAGE).to_le_bytes());
        out.extend([self.to, self.from].map(Name::to_le_bytes).as_flattened());
        out.extend([self.control, self.sequence, ports.len() as i64].map(i64::to_le_bytes).as_flattened());
        for &[_, own] in ports {
            // Its peer and the port that it was referred by, then the numbers of a port that has carried nothing.
            out.extend([process, own, process, own].map(Name::to_le_bytes).as_flattened());
            out.extend([1, 1, 0, 0].map(u64::to_le_bytes).as_flattened());
        }
        out.extend(ports.iter().flat_map(|[theirs, _]| theirs.to_le_bytes()));
    }
}

/// Stands for an actor's id in a portable message, and is as wide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Token {
    /// Below [`Self::FIRST_NEW`] it counts the protocol's actors at the boundary, from the newest.
    pub number: u32,
    pub protocol: u16,
    pub is_new: bool,
}

impl Token {
    pub const FIRST_NEW: u32 = 1000;
    const MARKS: [u32; 2] = [0xac70, 0xac71];

    pub fn read(bytes: &[u8], at: usize) -> Option<Self> {
        let tail = word(bytes, at + 4);
        let is_new = Self::MARKS.iter().position(|&mark| mark == tail >> 16)? == 1;
        Some(Self { number: word(bytes, at), protocol: tail as u16, is_new })
    }

    /// The four bytes after its number.
    pub fn tail(self) -> u32 {
        Self::MARKS[usize::from(self.is_new)] << 16 | u32::from(self.protocol)
    }

    pub fn value(self) -> i64 {
        i64::from(self.tail()) << 32 | i64::from(self.number)
    }
}
