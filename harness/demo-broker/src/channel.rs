//! Framed messages and descriptors over a Unix stream socket.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use bincode::config::Config;
use bincode::{Decode, Encode};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::protocol::MAX_MESSAGE;

/// How many descriptors may wait for a message to claim them.
const MAX_UNCLAIMED: usize = 8;

fn format() -> impl Config {
    bincode::config::standard().with_fixed_int_encoding().with_limit::<MAX_MESSAGE>()
}

pub fn violation(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

/// A file in memory that holds `content`, to pass to the other side.
pub fn memory_file(content: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("demo-broker", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(file)
}

pub fn send(mut socket: &UnixStream, message: impl Encode, file: Option<File>) -> io::Result<()> {
    let body = bincode::encode_to_vec(message, format()).map_err(violation)?;
    let frame = [&u32::try_from(body.len()).map_err(violation)?.to_le_bytes()[..], &body].concat();
    let number = file.as_ref().map(AsRawFd::as_raw_fd);
    let rights = number.is_some().then_some(ControlMessage::ScmRights(number.as_slice()));
    let sent =
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&frame)], rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
    socket.write_all(&frame[sent..])
}

/// What has arrived and is not yet used.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
}

impl Inbox {
    /// Waits for a message; `None` once the other side has hung up.
    pub fn receive<T: Decode<()>>(&mut self, socket: &UnixStream) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.take_message()? {
                return Ok(Some(message));
            }
            if self.read_more(socket)? == 0 {
                return Ok(None);
            }
        }
    }

    pub fn take_file(&mut self) -> Option<File> {
        self.descriptors.pop_front().map(File::from)
    }

    fn take_message<T: Decode<()>>(&mut self) -> io::Result<Option<T>> {
        let Some((length, rest)) = self.bytes.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_MESSAGE {
            return Err(violation(format_args!("a message of {length} bytes")));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let (message, used) = bincode::decode_from_slice(body, format()).map_err(violation)?;
        if used < length {
            return Err(violation("bytes after the end of a message"));
        }
        self.bytes.drain(..size_of::<u32>() + length);
        Ok(Some(message))
    }

    fn read_more(&mut self, socket: &UnixStream) -> io::Result<usize> {
        poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?;
        let mut buffer = [0; 2048];
        let (length, descriptors) = ipcsnap_sys::socket::receive(socket, &mut buffer)?;
        self.bytes.extend_from_slice(&buffer[..length]);
        self.descriptors.extend(descriptors);
        if self.descriptors.len() > MAX_UNCLAIMED {
            return Err(violation("too many descriptors"));
        }
        Ok(length)
    }
}
