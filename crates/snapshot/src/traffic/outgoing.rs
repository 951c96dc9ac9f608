//! The messages of a write call, read from the writer's memory.

use std::io;

use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::ptrace::Call;

use super::Address;

/// No more of one write is recorded.
const MAX_BYTES: usize = 64 << 20;
/// The kernel's `UIO_MAXIOV`, which bounds both the pieces of a message and the messages of a call.
const MAX_PIECES: u64 = 1024;
const MAX_CONTROL: u64 = 64 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Outgoing {
    pub address: Address,
    pub control: Vec<u8>,
    pub bytes: Vec<u8>,
}

impl Outgoing {
    /// Only `sendmmsg` has more than one.
    pub fn read_all(call: &Call, memory: Memory) -> io::Result<Vec<Self>> {
        let [_, data, count, _, address, address_length] = call.args;
        let mut message = Self::default();
        match call.number {
            libc::SYS_sendmsg => message = Self::from_header(memory, data)?,
            libc::SYS_sendmmsg => {
                let header = |index| data.wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
                let count = u64::from(count as u32).min(MAX_PIECES);
                return (0..count).map(|index| Self::from_header(memory, header(index))).collect();
            }
            libc::SYS_writev | libc::SYS_pwritev2 => message.gather(memory, data, count)?,
            _ => message.append(memory, data, count)?,
        }
        if call.number == libc::SYS_sendto {
            message.address = Address::read(memory, address, address_length)?;
        }
        Ok(vec![message])
    }

    /// How many bytes of the `index`th message went out, given what the call returned.
    pub fn sent(call: &Call, memory: Memory, result: i64, index: usize) -> Option<usize> {
        let result = usize::try_from(result).ok()?;
        if call.number != libc::SYS_sendmmsg {
            return Some(result);
        }
        let field = index * size_of::<libc::mmsghdr>() + std::mem::offset_of!(libc::mmsghdr, msg_len);
        Some(memory.word(call.args[1] + field as u64).ok().filter(|_| index < result)? as u32 as usize)
    }

    fn from_header(memory: Memory, header: u64) -> io::Result<Self> {
        let [address, address_length, pieces, count, control, control_length] = memory.words(header)?;
        let mut message = Self {
            address: Address::read(memory, address, address_length)?,
            control: memory.bytes(control, control_length.min(MAX_CONTROL) as usize)?,
            bytes: Vec::new(),
        };
        message.gather(memory, pieces, count)?;
        Ok(message)
    }

    fn gather(&mut self, memory: Memory, pieces: u64, count: u64) -> io::Result<()> {
        (0..count.min(MAX_PIECES)).try_for_each(|index| {
            let [start, length] = memory.words(pieces.wrapping_add(index * 16))?;
            self.append(memory, start, length)
        })
    }

    fn append(&mut self, memory: Memory, start: u64, length: u64) -> io::Result<()> {
        let have = self.bytes.len();
        self.bytes.resize(have.saturating_add(length as usize).min(MAX_BYTES), 0);
        memory.read(start, &mut self.bytes[have..])
    }
}
