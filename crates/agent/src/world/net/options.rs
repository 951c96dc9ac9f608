//! Socket options. Those that change nothing in the model are stored and given back.

use super::super::open_file::Object;
use super::super::user::{duration, timeval};
use super::super::{Answer, Arguments, World};
use super::{DEFAULT_BUFFER, Link, StoredOption};
use crate::abi::setup::Credentials;
use crate::linux::{errno::*, *};
use alloc::vec::Vec;

const LONGEST_VALUE: usize = 256;
/// Above every option of `SOL_SOCKET`.
const UNKNOWN_OPTION: u32 = 128;

pub fn ucred(Credentials { pid, uid, gid }: Credentials) -> Vec<u8> {
    [pid, uid, gid].map(u32::to_le_bytes).concat()
}

/// The kernel caps a buffer's size, doubles it, and keeps it above a floor.
fn buffer_size(asked: u32, floor: usize) -> usize {
    ((asked as usize).min(DEFAULT_BUFFER) * 2).max(floor)
}

impl World {
    pub(in super::super) fn setsockopt(&mut self, [fd, level, name, at, length, _]: Arguments) -> Answer {
        let (level, name, length, user) = (level as u32, name as u32, length as u32 as usize, self.user);
        let settings = &mut self.socket(self.file(fd)?)?.settings;
        if length as i32 <= 0 || level == SOL_SOCKET && length < 4 {
            return Err(EINVAL);
        }
        if level != SOL_SOCKET && settings.family == AF_UNIX {
            return Err(EOPNOTSUPP);
        }
        let timeout = || match length {
            ..16 => Err(EINVAL),
            _ => Ok(Some(duration(user.words(at)?, 1000).or(Err(EDOM))?).filter(|&timeout| timeout > 0)),
        };
        let mut store = |value| {
            settings.options.retain(|option| (option.level, option.name) != (level, name));
            settings.options.push(StoredOption { level, name, value });
        };
        match (level, name) {
            (
                SOL_SOCKET,
                SO_TYPE | SO_ERROR | SO_PEERCRED | SO_ACCEPTCONN | SO_PROTOCOL | SO_DOMAIN | UNKNOWN_OPTION..,
            ) => {
                return Err(ENOPROTOOPT);
            }
            (SOL_SOCKET, SO_LINGER) if length < 8 => return Err(EINVAL),
            (SOL_SOCKET, SO_REUSEADDR | SO_BROADCAST | SO_KEEPALIVE) => {
                store(u32::from(user.u32(at)? != 0).to_le_bytes().to_vec());
            }
            (SOL_SOCKET, SO_PASSCRED) => settings.passes_credentials = user.u32(at)? != 0,
            (SOL_SOCKET, SO_SNDBUF) => settings.send_buffer = buffer_size(user.u32(at)?, 4608),
            (SOL_SOCKET, SO_RCVBUF) => store((buffer_size(user.u32(at)?, 2304) as u32).to_le_bytes().to_vec()),
            (SOL_SOCKET, SO_RCVTIMEO) => settings.receive_timeout = timeout()?,
            (SOL_SOCKET, SO_SNDTIMEO) => settings.send_timeout = timeout()?,
            _ => store(user.bytes(at, length.min(LONGEST_VALUE))?),
        }
        Ok(0)
    }

    pub(in super::super) fn getsockopt(&mut self, [fd, level, name, at, length_at, _]: Arguments) -> Answer {
        let (file, key) = (self.file(fd)?, (level as u32, name as u32));
        self.socket(file)?;
        let room = usize::try_from(self.user.u32(length_at)? as i32).map_err(|_| EINVAL)?;
        let own_groups: Vec<u8> = self.identity().groups.iter().flat_map(|gid| gid.to_le_bytes()).collect();
        let socket = self.socket(file)?;
        let settings = &socket.settings;
        let stored = settings.options.iter().find(|option| (option.level, option.name) == key);
        let number = |value: u32| value.to_le_bytes().to_vec();
        let time = |timeout: Option<u64>| timeval(timeout.unwrap_or(0)).map(u64::to_le_bytes).concat();
        let value = match key {
            _ if let Some(option) = stored => option.value.clone(),
            (SOL_SOCKET, SO_TYPE) => number(settings.kind),
            (SOL_SOCKET, SO_DOMAIN) => number(settings.family),
            (SOL_SOCKET, SO_PROTOCOL) if !socket.is_unix() => {
                number(if socket.is_stream() { IPPROTO_TCP } else { IPPROTO_UDP })
            }
            (SOL_SOCKET, SO_ERROR) => number(socket.error.take().map_or(0, |error| error.0.into())),
            (SOL_SOCKET, SO_ACCEPTCONN) => number(matches!(socket.link, Link::Listening(_)).into()),
            (SOL_SOCKET, SO_PASSCRED) => number(settings.passes_credentials.into()),
            (SOL_SOCKET, SO_SNDBUF) => number(settings.send_buffer as u32),
            (SOL_SOCKET, SO_RCVBUF) => number(DEFAULT_BUFFER as u32),
            (SOL_SOCKET, SO_RCVTIMEO) => time(settings.receive_timeout),
            (SOL_SOCKET, SO_SNDTIMEO) => time(settings.send_timeout),
            (SOL_SOCKET, SO_PEERCRED) => ucred(socket.peer_credentials),
            (SOL_SOCKET, SO_RCVLOWAT) => number(1),
            (SOL_SOCKET, SO_LINGER) => [0; 8].to_vec(),
            (SOL_SOCKET, SO_PEERSEC | UNKNOWN_OPTION..) => return Err(ENOPROTOOPT),
            (SOL_SOCKET, SO_PEERGROUPS | SO_PEERPIDFD) if socket.peer_credentials.pid == 0 => return Err(ENODATA),
            (SOL_SOCKET, SO_PEERGROUPS) => own_groups,
            (SOL_SOCKET, SO_PEERPIDFD) => {
                let pid = socket.peer_credentials.pid;
                number(self.install_anonymous(Object::Process { pid }, O_CLOEXEC)? as u32)
            }
            (level, _) if level != SOL_SOCKET && socket.is_unix() => return Err(EOPNOTSUPP),
            _ => number(0),
        };
        if matches!(key, (SOL_SOCKET, SO_PEERSEC | SO_PEERGROUPS)) && room < value.len() {
            return self.user.put_u32(length_at, value.len() as u32).and(Err(ERANGE));
        }
        let length = room.min(value.len());
        self.user.put(at, &value[..length])?;
        self.user.put_u32(length_at, length as u32).and(Ok(0))
    }
}
