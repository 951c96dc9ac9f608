//! Takes chance out of a launch: its randomness is seeded, and no call hides in the vDSO.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use ipcsnap_agent::abi::random::Random;
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::ptrace::Call;

/// The kernel gives no more at once either.
const MAX_RANDOM: u64 = 32 << 20;

pub(super) fn is_random_device(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && [libc::makedev(1, 8), libc::makedev(1, 9)].contains(&metadata.rdev())
}

/// Returns the number of bytes filled.
pub(super) fn fill(memory: Memory, address: u64, length: u64, random: &mut Random) -> io::Result<i64> {
    let mut bytes = vec![0; length.min(MAX_RANDOM) as usize];
    random.fill(&mut bytes);
    memory.write(address, &bytes)?;
    Ok(bytes.len() as i64)
}

/// Answers a read of a random device.
pub(super) fn read(call: &Call, memory: Memory, random: &mut Random) -> io::Result<i64> {
    let [_, data, count, ..] = call.args;
    if call.number != libc::SYS_readv {
        return fill(memory, data, count, random);
    }
    let mut piece = |index: u64| {
        let [start, length] = memory.words(data.wrapping_add(index * 16))?;
        fill(memory, start, length, random)
    };
    (0..count.min(libc::UIO_MAXIOV as u64)).map(&mut piece).sum()
}

/// Edits the auxiliary vector of a program that has just been loaded.
pub(super) fn prepare_program(memory: Memory, stack: u64, random: &mut Random) -> io::Result<()> {
    let environment = stack + 8 * (memory.word(stack)? + 2);
    let mut entry = environment;
    while memory.word(entry)? != 0 {
        entry += 8;
    }
    entry += 8;
    loop {
        match memory.words(entry)? {
            [libc::AT_NULL, _] => return Ok(()),
            [libc::AT_SYSINFO_EHDR, _] => memory.write_words(entry, [libc::AT_IGNORE, 0])?,
            [libc::AT_RANDOM, bytes] => drop(fill(memory, bytes, 16, random)?),
            _ => {}
        }
        entry += 16;
    }
}
