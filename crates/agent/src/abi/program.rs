//! A program: a sequence as the agent and native replay play it, with no protocol left in it.
//!
//! Connection 0 is the channel, and each `Connect` opens the next. Reply 0 is all that the
//! receiver wrote on the channel before the boundary; reply `n` is what it wrote, on any
//! connection and in the connections' order, after the `n`th `Send` and before the next.

use super::alteration::Alteration;
use super::wire::Wire;
use alloc::vec::Vec;

/// The most descriptors that one message carries: the kernel's `SCM_MAX_FD`.
pub const MAX_DESCRIPTORS: usize = 253;

/// Copies `width` bytes at `from` in reply `reply` to `to` in the message. Where either range is
/// out of bounds the message keeps its own bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    pub reply: u32,
    pub from: u32,
    pub to: u32,
    pub width: u32,
}

impl Reference {
    /// In place of a reply's number: the message that the last [`Take`] took.
    pub const TAKEN: u32 = u32::MAX;

    pub fn apply(&self, reply: &[u8], message: &mut [u8]) {
        let span = |start: u32| start as usize..start as usize + self.width as usize;
        if let (Some(value), Some(field)) = (reply.get(span(self.from)), message.get_mut(span(self.to))) {
            field.copy_from_slice(value);
        }
    }
}

/// A descriptor that the sender makes and passes. It keeps the other end of a pipe or socket open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor<'a> {
    /// `content`, cut or zero-extended to `size`, then sealed with the `F_SEAL_*` bits.
    Memfd {
        size: u64,
        seals: u32,
        content: &'a [u8],
    },
    /// An unlinked regular file, at offset 0.
    File {
        size: u64,
        writable: bool,
        content: &'a [u8],
    },
    /// The read end of a pipe that holds `content` (4 KiB at most), with the write end closed.
    PipeReader {
        content: &'a [u8],
    },
    PipeWriter,
    /// One end of a Unix stream pair, with `content` (4 KiB at most) waiting in it.
    Socket {
        content: &'a [u8],
    },
    EventFd,
    /// `/dev/null`.
    Null,
    /// The one that the receiver handed out `index`th in this run, modulo their number; `Null` if none.
    Received {
        index: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    /// `shutdown(SHUT_WR)`: replies still arrive.
    Writes,
    Both,
}

/// Takes a live sender's next message, which only reaches the receiver through the next `Send`.
/// If there is no such sender or message, that `Send` goes out as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Take {
    /// How many bytes of a stream belong to it; but if fewer than `slack` more are waiting, all do.
    pub length: u32,
    pub slack: u32,
    /// Whether they replace the `Send`'s own.
    pub keeps_bytes: bool,
    pub keeps_descriptors: bool,
}

/// A step on a connection that does not exist, or that either side has closed, does nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    /// Connects again to the socket that accepted the channel, if there is one.
    Connect,
    Take(Take),
    Alter(Alteration),
    Send(Send<'a>),
    Shutdown {
        connection: u8,
        closing: Closing,
    },
    Advance {
        nanoseconds: u64,
    },
    /// One choice for each of the next moments at which another thread could run. 0 is the usual order, and `n` lets
    /// the `n`th of the others go first.
    Schedule {
        choices: &'a [u8],
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Send<'a> {
    pub connection: u8,
    /// Whether the receiver runs until it is idle before the next step.
    pub wait: bool,
    pub bytes: &'a [u8],
    references: &'a [u8],
    descriptors: &'a [u8],
}

impl<'a> Send<'a> {
    pub fn references(&self) -> impl Iterator<Item = Reference> + use<'a> {
        let mut reader = Reader(self.references);
        core::iter::from_fn(move || {
            Some(Reference { reply: reader.u32()?, from: reader.u32()?, to: reader.u32()?, width: reader.u32()? })
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = Descriptor<'a>> + use<'a> {
        let mut reader = Reader(self.descriptors);
        core::iter::from_fn(move || reader.descriptor()).take(MAX_DESCRIPTORS)
    }
}

mod tag {
    pub const CONNECT: u8 = 0;
    pub const SEND: u8 = 1;
    pub const SHUTDOWN: u8 = 2;
    pub const ADVANCE: u8 = 3;
    pub const TAKE: u8 = 4;
    pub const SCHEDULE: u8 = 5;
    pub const ALTER: u8 = 6;

    pub const MEMFD: u8 = 0;
    pub const FILE: u8 = 1;
    pub const PIPE_READER: u8 = 2;
    pub const PIPE_WRITER: u8 = 3;
    pub const SOCKET: u8 = 4;
    pub const EVENT_FD: u8 = 5;
    pub const NULL: u8 = 6;
    pub const RECEIVED: u8 = 7;
}

/// Appends steps to a program.
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    pub fn connect(&mut self) {
        self.0.push(tag::CONNECT);
    }

    pub fn send<'d>(
        &mut self,
        connection: u8,
        wait: bool,
        bytes: &[u8],
        references: impl IntoIterator<Item = Reference>,
        descriptors: impl IntoIterator<Item = Descriptor<'d>>,
    ) {
        self.0.extend_from_slice(&[tag::SEND, connection, wait.into()]);
        self.bytes(bytes);
        self.counted(|writer| {
            for Reference { reply, from, to, width } in references {
                [reply, from, to, width].into_iter().for_each(|word| writer.u32(word));
            }
        });
        self.counted(|writer| descriptors.into_iter().for_each(|descriptor| writer.descriptor(descriptor)));
    }

    pub fn take(&mut self, Take { length, slack, keeps_bytes, keeps_descriptors }: Take) {
        self.0.extend_from_slice(&[tag::TAKE, keeps_bytes.into(), keeps_descriptors.into()]);
        self.u32(length);
        self.u32(slack);
    }

    pub fn shutdown(&mut self, connection: u8, closing: Closing) {
        self.0.extend_from_slice(&[tag::SHUTDOWN, connection, (closing == Closing::Both).into()]);
    }

    pub fn advance(&mut self, nanoseconds: u64) {
        self.0.push(tag::ADVANCE);
        self.0.extend_from_slice(&nanoseconds.to_le_bytes());
    }

    pub fn schedule(&mut self, choices: &[u8]) {
        self.0.push(tag::SCHEDULE);
        self.bytes(choices);
    }

    pub fn alter(&mut self, alteration: Alteration) {
        self.0.push(tag::ALTER);
        alteration.put(self.0);
    }

    fn descriptor(&mut self, descriptor: Descriptor) {
        let (tag, size, detail, content): (_, _, _, &[u8]) = match descriptor {
            Descriptor::Memfd { size, seals, content } => (tag::MEMFD, size, seals, content),
            Descriptor::File { size, writable, content } => (tag::FILE, size, writable.into(), content),
            Descriptor::PipeReader { content } => (tag::PIPE_READER, 0, 0, content),
            Descriptor::PipeWriter => (tag::PIPE_WRITER, 0, 0, &[]),
            Descriptor::Socket { content } => (tag::SOCKET, 0, 0, content),
            Descriptor::EventFd => (tag::EVENT_FD, 0, 0, &[]),
            Descriptor::Null => (tag::NULL, 0, 0, &[]),
            Descriptor::Received { index } => (tag::RECEIVED, 0, index, &[]),
        };
        self.0.push(tag);
        self.0.extend_from_slice(&size.to_le_bytes());
        self.u32(detail);
        self.bytes(content);
    }

    fn u32(&mut self, value: u32) {
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.counted(|writer| writer.0.extend_from_slice(bytes));
    }

    fn counted(&mut self, write: impl FnOnce(&mut Self)) {
        self.u32(0);
        let start = self.0.len();
        write(self);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
}

/// The steps of a program. Damaged bytes end it early.
#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }

    fn descriptor(&mut self) -> Option<Descriptor<'a>> {
        let ([tag], size, detail, content) = (self.array()?, self.u64()?, self.u32()?, self.bytes()?);
        let queued = &content[..content.len().min(4096)];
        Some(match tag {
            tag::MEMFD => Descriptor::Memfd { size, seals: detail, content },
            tag::FILE => Descriptor::File { size, writable: detail != 0, content },
            tag::PIPE_READER => Descriptor::PipeReader { content: queued },
            tag::PIPE_WRITER => Descriptor::PipeWriter,
            tag::SOCKET => Descriptor::Socket { content: queued },
            tag::EVENT_FD => Descriptor::EventFd,
            tag::NULL => Descriptor::Null,
            tag::RECEIVED => Descriptor::Received { index: detail },
            _ => return None,
        })
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Op<'a>;

    #[inline]
    fn next(&mut self) -> Option<Op<'a>> {
        let [tag] = self.array()?;
        Some(match tag {
            tag::CONNECT => Op::Connect,
            tag::SEND => {
                let [connection, wait] = self.array()?;
                let (bytes, references, descriptors) = (self.bytes()?, self.bytes()?, self.bytes()?);
                Op::Send(Send { connection, wait: wait != 0, bytes, references, descriptors })
            }
            tag::TAKE => {
                let [keeps_bytes, keeps_descriptors] = self.array()?.map(|flag| flag != 0);
                Op::Take(Take { length: self.u32()?, slack: self.u32()?, keeps_bytes, keeps_descriptors })
            }
            tag::SHUTDOWN => {
                let [connection, both] = self.array()?;
                Op::Shutdown { connection, closing: if both != 0 { Closing::Both } else { Closing::Writes } }
            }
            tag::ALTER => Op::Alter(Wire::take(&mut self.0)?),
            tag::ADVANCE => Op::Advance { nanoseconds: self.u64()? },
            tag::SCHEDULE => Op::Schedule { choices: self.bytes()? },
            _ => return None,
        })
    }
}
