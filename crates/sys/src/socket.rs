//! Descriptor passing, queue lengths and the loopback interface.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, sendmsg, socket,
};

use crate::{adopt, check};

/// The kernel's `SCM_MAX_FD`.
const MAX_DESCRIPTORS: usize = 253;

/// Sends one byte, with `descriptors` attached.
pub fn send_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&numbers)];
    sendmsg::<()>(socket.as_fd().as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// One `recvmsg` that does not wait: the number of bytes, and the descriptors that came with them.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut control = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS], libc::ucred, [u8; 1024]);
    let (mut pieces, flags) = ([IoSliceMut::new(buffer)], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut pieces, Some(&mut control), flags)?;
    let mut descriptors = Vec::new();
    for item in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = item {
            // SAFETY: the kernel has just made these descriptors for us.
            descriptors.extend(numbers.into_iter().filter_map(|fd| unsafe { adopt(fd) }.ok()));
        }
    }
    Ok((message.bytes, descriptors))
}

/// The descriptors of the `SCM_RIGHTS` items in a control buffer.
pub fn rights_in(mut control: &[u8]) -> Vec<RawFd> {
    let mut numbers = Vec::new();
    while let Some((length, rest)) = control.split_first_chunk::<8>() {
        let length = usize::from_ne_bytes(*length);
        let Some(item) = length.checked_sub(8).and_then(|length| rest.get(..length)) else { break };
        let mut words = item.as_chunks().0.iter().map(|&word| i32::from_ne_bytes(word));
        if (words.next(), words.next()) == (Some(libc::SOL_SOCKET), Some(libc::SCM_RIGHTS)) {
            numbers.extend(words);
        }
        control = control.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    numbers
}

/// A control buffer that passes these descriptors.
pub fn rights(numbers: &[RawFd]) -> Vec<u8> {
    if numbers.is_empty() {
        return Vec::new();
    }
    let mut control = (size_of::<libc::cmsghdr>() + size_of_val(numbers)).to_ne_bytes().to_vec();
    control.extend([libc::SOL_SOCKET, libc::SCM_RIGHTS].iter().chain(numbers).flat_map(|word| word.to_ne_bytes()));
    control.resize(control.len().next_multiple_of(8), 0);
    control
}

/// The bytes waiting to be read from a socket or pipe.
pub fn unread_input(fd: impl AsFd) -> io::Result<usize> {
    let mut length: libc::c_int = 0;
    // SAFETY: this request writes one int.
    check(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut length) })?;
    Ok(length as usize)
}

/// Has a TCP socket send the acknowledgement that it is delaying.
pub fn acknowledge_now(socket: impl AsFd) -> io::Result<()> {
    let (fd, on): (_, libc::c_int) = (socket.as_fd().as_raw_fd(), 1);
    // SAFETY: this option reads one int.
    check(unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_QUICKACK, (&raw const on).cast(), 4) }).map(drop)
}

pub fn bring_up_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads an `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as libc::Ioctl, &raw const request) }).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rights_are_found_in_each_item_of_a_control_buffer() {
        assert_eq!(rights_in(&[rights(&[3]), rights(&[4, 5])].concat()), [3, 4, 5]);
    }

    #[test]
    fn a_control_item_with_a_wrong_length_ends_the_buffer() {
        for length in [0usize, 7, 4096, usize::MAX] {
            assert_eq!(rights_in(&[&rights(&[3])[..], &length.to_ne_bytes(), &rights(&[4])].concat()), [3]);
        }
    }
}
