//! The messages. Each travels as a little-endian `u32` length and that many bytes of bincode.

use bincode::{Decode, Encode};

pub const VERSION: u32 = 3;
/// The longest message, not counting its length.
pub const MAX_MESSAGE: usize = 16 << 10;

/// Names something that the broker keeps. It cannot be guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Handle(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Rectangle {
    pub x: u16,
    pub y: u16,
    pub width: u16,
    pub height: u16,
}

/// Workers answer in their own time, so each reply repeats the serial number of its request.
#[derive(Debug, Encode, Decode)]
pub struct Numbered<T> {
    pub message: T,
    pub serial: u32,
}

#[derive(Debug, Encode, Decode)]
pub enum Request {
    /// Must come first.
    Hello {
        version: u32,
        name: String,
    },
    Storage(StorageRequest),
    Graphics(GraphicsRequest),
    Goodbye,
}

#[derive(Debug, Encode, Decode)]
pub enum StorageRequest {
    Create {
        name: String,
    },
    Write {
        blob: Handle,
        offset: u32,
        data: Vec<u8>,
    },
    Read {
        blob: Handle,
        offset: u32,
        length: u32,
    },
    /// Appends the start of the file that is passed with the message.
    Import {
        blob: Handle,
        length: u32,
    },
    Delete {
        blob: Handle,
    },
}

#[derive(Debug, Encode, Decode)]
pub enum GraphicsRequest {
    Create {
        width: u16,
        height: u16,
    },
    Resize {
        surface: Handle,
        width: u16,
        height: u16,
    },
    Fill {
        surface: Handle,
        area: Rectangle,
        shade: u8,
    },
    Select {
        surface: Handle,
        area: Rectangle,
    },
    /// Asks for the selected pixels, in a memfd.
    Export {
        surface: Handle,
    },
    /// Places one surface on another.
    Attach {
        surface: Handle,
        parent: Handle,
        x: u16,
        y: u16,
    },
    /// Asks where a surface lies on the outermost one.
    Locate {
        surface: Handle,
    },
    Destroy {
        surface: Handle,
    },
}

#[derive(Debug, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    Done,
    Created(Handle),
    Data(Vec<u8>),
    /// A descriptor comes with it.
    Exported {
        length: u32,
    },
    Position {
        x: u16,
        y: u16,
    },
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Refusal {
    UnsupportedVersion,
    BadName,
    UnknownHandle,
    OutOfBounds,
    OverQuota,
    NothingSelected,
    InUse,
    BadDescriptor,
    /// The broker's own fault.
    Internal,
}
