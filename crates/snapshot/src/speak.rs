//! Writes in the sender's name, by calls injected into it, so that the receiver sees its credentials.

use std::io;
use std::os::fd::RawFd;

use ipcsnap_sys::ptrace::Injection;

use crate::traffic::Outgoing;

/// Sends what there is room for, and leaves the rest in `message`. Returns whether all has gone.
pub(crate) fn write_some(sender: &mut Injection, fd: RawFd, is_pipe: bool, message: &mut Outgoing) -> io::Result<bool> {
    let sent = if is_pipe {
        write_pipe(sender, fd as u64, &message.bytes)
    } else {
        sender.send(fd, &message.address.0, &message.control, &message.bytes)
    };
    match sent {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        sent => {
            message.bytes.drain(..sent?);
            message.control.clear();
            Ok(message.bytes.is_empty())
        }
    }
}

fn write_pipe(sender: &mut Injection, fd: u64, bytes: &[u8]) -> io::Result<usize> {
    let flags = sender.call(libc::SYS_fcntl, &[fd, libc::F_GETFL as u64])?;
    sender.call(libc::SYS_fcntl, &[fd, libc::F_SETFL as u64, flags | libc::O_NONBLOCK as u64])?;
    let written = sender.stage(bytes).and_then(|at| sender.call(libc::SYS_write, &[fd, at, bytes.len() as u64]));
    sender.call(libc::SYS_fcntl, &[fd, libc::F_SETFL as u64, flags])?;
    Ok(written? as usize)
}
