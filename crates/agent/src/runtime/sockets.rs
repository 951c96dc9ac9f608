//! The inventory of one socket.

use super::descriptors::Survey;
use super::sys::{self, call};
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use crate::world::inventory::*;
use alloc::{vec, vec::Vec};

const LARGEST: usize = 1 << 19;
const TCP_NODELAY: u32 = 1;
const STORED: [(u32, u32); 5] = [
    (SOL_SOCKET, SO_REUSEADDR),
    (SOL_SOCKET, SO_RCVBUF),
    (SOL_SOCKET, SO_KEEPALIVE),
    (SOL_SOCKET, SO_LINGER),
    (IPPROTO_TCP, TCP_NODELAY),
];

fn option(fd: i32, (level, name): (u32, u32)) -> Option<StoredOption> {
    let (mut value, mut length) = (vec![0_u8; 4096], 4096_u32);
    call!(GETSOCKOPT, fd, level, name, &mut value[..], &mut length).ok()?;
    Some(StoredOption { level, name, value: value[..length as usize].to_vec() })
}

fn numbers<const N: usize>(fd: i32, name: u32) -> [u32; N] {
    let value = option(fd, (SOL_SOCKET, name)).map_or(Vec::new(), |option| option.value);
    core::array::from_fn(|index| value.as_chunks().0.get(index).map_or(0, |number| u32::from_le_bytes(*number)))
}

fn timeout(fd: i32, name: u32) -> Option<u64> {
    let [seconds, _, microseconds, _] = numbers(fd, name).map(u64::from);
    Some(seconds * SECOND + microseconds * 1000).filter(|&timeout| timeout > 0)
}

fn address(fd: i32, of_peer: bool) -> Option<Vec<u8>> {
    let (mut address, mut length) = ([0_u8; 128], 128_u32);
    if of_peer {
        call!(GETPEERNAME, fd, &mut address, &mut length)
    } else {
        call!(GETSOCKNAME, fd, &mut address, &mut length)
    }
    .ok()?;
    Some(address[..(length as usize).min(128)].to_vec())
}

pub fn describe(survey: &mut Survey, fd: i32, events: u32) -> Result<SocketState> {
    let ([family], [kind], [pid, uid, gid]) = (numbers(fd, SO_DOMAIN), numbers(fd, SO_TYPE), numbers(fd, SO_PEERCRED));
    let defaults = Settings::new(family, kind);
    let settings = Settings {
        address: address(fd, false).unwrap_or(defaults.address),
        passes_credentials: numbers(fd, SO_PASSCRED) != [0],
        send_buffer: numbers::<1>(fd, SO_SNDBUF)[0] as usize,
        receive_timeout: timeout(fd, SO_RCVTIMEO),
        send_timeout: timeout(fd, SO_SNDTIMEO),
        options: STORED.into_iter().filter_map(|key| option(fd, key)).collect(),
        ..defaults
    };
    let [error] = numbers(fd, SO_ERROR);
    // `poll` does not show a stream that is closed only for writing.
    let refuses_writes =
        kind == SOCK_STREAM && call!(SENDTO, fd, 0, 0, MSG_DONTWAIT | MSG_NOSIGNAL, 0, 0) == Err(EPIPE);
    let mut state = SocketState {
        settings,
        error: (error != 0).then_some(Errno(error as u16)),
        refuses_writes,
        peer_address: address(fd, true),
        peer_credentials: Credentials { pid, uid, gid },
        peer_options: Vec::new(),
        backlog: None,
        queued: Vec::new(),
    };
    if numbers(fd, SO_ACCEPTCONN) != [0] {
        call!(FCNTL, fd, F_SETFL, O_NONBLOCK)?;
        let waiting = core::iter::from_fn(|| call!(ACCEPT4, fd, 0, 0, 0).ok());
        state.backlog = Some(waiting.map(|connection| survey.add(connection as i32)).collect::<Result<_>>()?);
        return Ok(state);
    }
    state
        .peer_options
        .extend([SO_PEERSEC, SO_PEERGROUPS].into_iter().filter_map(|name| option(fd, (SOL_SOCKET, name))));
    if events & POLLIN == 0 {
        return Ok(state);
    }
    loop {
        let ahead = (kind == SOCK_STREAM).then(|| reach_of_files(fd, state.settings.passes_credentials)).flatten();
        match ahead {
            Some(length) => state.queued.extend(take_up_to_files(survey, fd, length)?),
            None => match take_packet(survey, fd, LARGEST)? {
                // At the end of the input every read gives nothing.
                Some(packet) if !packet.bytes.is_empty() || events & POLLRDHUP == 0 => state.queued.push(packet),
                _ => return Ok(state),
            },
        }
    }
}

/// How many bytes a read of a stream would give, if descriptors came with them.
fn reach_of_files(fd: i32, passes_credentials: bool) -> Option<usize> {
    let (mut bytes, mut credentials) = (vec![0_u8; LARGEST], [0_u8; 32]);
    let (vector, room) = ([bytes.as_mut_ptr() as u64, LARGEST as u64], if passes_credentials { 32 } else { 0 });
    let mut header = [0, 0, sys::Argument::word(&vector), 1, credentials.as_mut_ptr() as u64, room, 0];
    let length = call!(RECVMSG, fd, &mut header, MSG_DONTWAIT | MSG_PEEK).ok()?;
    (length > 0 && header[6] as u32 & MSG_CTRUNC != 0).then_some(length as usize)
}

/// Only reading a byte at a time shows where the write that carries the descriptors begins.
fn take_up_to_files(survey: &mut Survey, fd: i32, length: usize) -> Result<Vec<PacketState>> {
    let mut plain = PacketState::default();
    while plain.bytes.len() < length {
        let mut next = take_packet(survey, fd, 1)?.ok_or(EIO)?;
        if !next.files.is_empty() {
            let rest = length - plain.bytes.len() - 1;
            if rest > 0 {
                next.bytes.extend(take_packet(survey, fd, rest)?.ok_or(EIO)?.bytes);
            }
            return Ok([plain, next].into_iter().filter(|packet| !packet.bytes.is_empty()).collect());
        }
        plain.bytes.append(&mut next.bytes);
    }
    Ok(vec![plain])
}

fn take_packet(survey: &mut Survey, fd: i32, room: usize) -> Result<Option<PacketState>> {
    let (mut bytes, mut source, mut control) = (vec![0_u8; room], [0_u8; 128], [0_u32; 512]);
    let vector = [bytes.as_mut_ptr() as u64, room as u64];
    let mut header =
        [source.as_mut_ptr() as u64, 128, sys::Argument::word(&vector), 1, control.as_mut_ptr() as u64, 2048, 0];
    let Ok(length) = call!(RECVMSG, fd, &mut header, MSG_DONTWAIT) else { return Ok(None) };
    let (mut files, mut rest) = (Vec::new(), &control[..header[5] as usize / 4]);
    while let &[size, _, level, kind, ..] = rest {
        if (level, kind) == (SOL_SOCKET, SCM_RIGHTS) {
            for &passed in &rest[4..size as usize / 4] {
                files.push(survey.add(passed as i32)?);
            }
        }
        rest = rest.get(size.next_multiple_of(8) as usize / 4..).unwrap_or_default();
    }
    let source = source[..(header[1] as u32).min(128) as usize].to_vec();
    Ok(Some(PacketState { bytes: bytes[..length as usize].to_vec(), source, files }))
}
