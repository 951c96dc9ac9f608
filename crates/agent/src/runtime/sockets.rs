//! The inventory of one socket.

use super::descriptors::Survey;
use super::sys::{self, call};
use crate::abi::setup::Credentials;
use crate::linux::*;
use crate::world::inventory::*;
use alloc::{vec, vec::Vec};

/// `SO_REUSEADDR`, `SO_RCVBUF`, `SO_KEEPALIVE` and `SO_LINGER`; `TCP_NODELAY`.
const STORED: [(u32, u32); 5] =
    [(SOL_SOCKET, 2), (SOL_SOCKET, SO_RCVBUF), (SOL_SOCKET, 9), (SOL_SOCKET, 13), (IPPROTO_TCP, 1)];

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
    let mut state = SocketState {
        settings,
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
    while events & POLLIN != 0
        && let Some(packet) = take_packet(survey, fd)?
        // At the end of the input every read gives nothing.
        && (!packet.bytes.is_empty() || events & POLLRDHUP == 0)
    {
        state.queued.push(packet);
    }
    Ok(state)
}

fn take_packet(survey: &mut Survey, fd: i32) -> Result<Option<PacketState>> {
    const LARGEST: usize = 1 << 19;
    let (mut bytes, mut source, mut control) = (vec![0_u8; LARGEST], [0_u8; 128], [0_u32; 512]);
    let vector = [bytes.as_mut_ptr() as u64, LARGEST as u64];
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
