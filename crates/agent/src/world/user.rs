//! Typed access to the target's memory, for the arguments of system calls.

use super::host::Host;
use crate::linux::{PAGE, Result, SECOND, errno::*};
use alloc::{vec, vec::Vec};

/// A buffer of the target's.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: u64,
    pub length: usize,
}

impl Span {
    /// The kernel's `MAX_RW_COUNT`.
    const MAX: u64 = 0x7fff_f000;

    pub fn new(address: u64, length: u64) -> Result<Self> {
        // The kernel checks the whole buffer against the end of user space before it moves a byte.
        if address.checked_add(length).is_none_or(|end| end > 1 << 47) {
            return Err(EFAULT);
        }
        Ok(Self { address, length: length.min(Self::MAX) as usize })
    }
}

pub fn total(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.length).sum()
}

/// The bytes of a write.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Target(&'a [Span]),
    /// What the world has read for the target, as for `sendfile`.
    Own(&'a [u8]),
}

impl Source<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::Target(spans) => total(spans),
            Self::Own(bytes) => bytes.len(),
        }
    }
}

/// The parts of `spans` that hold `length` bytes after the first `skip`, with each one's offset in those bytes.
fn pieces(spans: &[Span], mut skip: usize, length: usize) -> impl Iterator<Item = (u64, core::ops::Range<usize>)> {
    let mut done = 0;
    spans.iter().filter_map(move |span| {
        let skipped = skip.min(span.length);
        let count = (span.length - skipped).min(length - done);
        skip -= skipped;
        done += count;
        (count > 0).then(|| (span.address + skipped as u64, done - count..done))
    })
}

/// The `u32` at `offset` of a structure that has been read.
pub fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(core::array::from_fn(|index| bytes[offset + index]))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(core::array::from_fn(|index| bytes[offset + index]))
}

/// Nanoseconds in a `timespec` (`unit` 1) or a `timeval` (`unit` 1000).
pub fn duration([seconds, fraction]: [u64; 2], unit: u64) -> Result<u64> {
    if (seconds as i64) < 0 || fraction >= SECOND / unit {
        return Err(EINVAL);
    }
    Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * unit).min(i64::MAX as u64))
}

pub fn timespec(nanoseconds: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND]
}

pub fn timeval(nanoseconds: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND / 1000]
}

#[derive(Clone, Copy)]
pub struct User(pub &'static dyn Host);

impl User {
    pub fn array<const N: usize>(self, address: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn bytes(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(self, address: u64) -> Result<u32> {
        self.array(address).map(u32::from_le_bytes)
    }

    pub fn u64(self, address: u64) -> Result<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    pub fn words<const N: usize>(self, address: u64) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.0.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    pub fn put(self, address: u64, bytes: &[u8]) -> Result<()> {
        self.0.write(address, bytes)
    }

    pub fn put_u32(self, address: u64, value: u32) -> Result<()> {
        self.put(address, &value.to_le_bytes())
    }

    pub fn put_words<const N: usize>(self, address: u64, words: [u64; N]) -> Result<()> {
        self.put(address, words.map(u64::to_le_bytes).as_flattened())
    }

    /// For results that the caller may decline with a null pointer.
    pub fn offer_words<const N: usize>(self, address: u64, words: [u64; N]) -> Result<()> {
        if address == 0 { Ok(()) } else { self.put_words(address, words) }
    }

    /// A `timespec` that may be absent.
    pub fn timeout(self, address: u64) -> Result<Option<u64>> {
        (address != 0).then(|| duration(self.words(address)?, 1)).transpose()
    }

    /// The bytes before the NUL, or the first `limit` bytes.
    pub fn string(self, mut address: u64, limit: usize) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit {
            let mut chunk = [0; 128];
            let count = ((PAGE - address % PAGE) as usize).min(chunk.len()).min(limit - text.len());
            self.0.read(address, &mut chunk[..count])?;
            let end = chunk[..count].iter().position(|&byte| byte == 0);
            text.extend_from_slice(&chunk[..end.unwrap_or(count)]);
            if end.is_some() {
                break;
            }
            address += count as u64;
        }
        Ok(text)
    }

    pub fn path(self, address: u64) -> Result<Vec<u8>> {
        const PATH_MAX: usize = 4096;
        let path = self.string(address, PATH_MAX)?;
        if path.len() == PATH_MAX { Err(ENAMETOOLONG) } else { Ok(path) }
    }

    /// An array of `iovec`.
    pub fn spans(self, address: u64, count: u64) -> Result<Vec<Span>> {
        const UIO_MAXIOV: u64 = 1024;
        if count > UIO_MAXIOV {
            return Err(EINVAL);
        }
        let mut spans = Vec::with_capacity(count as usize);
        for index in 0..count {
            let [base, length] = self.words(address.wrapping_add(index * 16))?;
            if (length as i64) < 0 {
                return Err(EINVAL);
            }
            spans.push(Span::new(base, length)?);
        }
        Ok(spans)
    }

    pub fn scatter(self, spans: &[Span], skip: usize, bytes: &[u8]) -> Result<()> {
        pieces(spans, skip, bytes.len()).try_for_each(|(address, part)| self.0.write(address, &bytes[part]))
    }

    #[inline]
    pub fn gather(self, source: Source, skip: usize, bytes: &mut [u8]) -> Result<()> {
        match source {
            Source::Target(spans) => {
                pieces(spans, skip, bytes.len()).try_for_each(|(address, part)| self.0.read(address, &mut bytes[part]))
            }
            Source::Own(own) => {
                bytes.copy_from_slice(&own[skip..][..bytes.len()]);
                Ok(())
            }
        }
    }
}
