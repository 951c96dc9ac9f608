//! The bytes of a regular file.

use super::super::host::{Change, Host, RealFile};
use crate::linux::{PAGE, Result};
use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::ops::Range;

/// What lies under the pages that a run has written.
#[derive(Clone, Copy)]
pub enum Base {
    Nothing,
    /// The first `length` bytes of a real file, which is never written.
    Real {
        file: RealFile,
        length: u64,
    },
    /// A real descriptor that is read and written directly, so that mappings of it agree with
    /// `read` and `write`. One that `lasts` beyond the run has its changes undone.
    Memory {
        fd: i32,
        lasts: bool,
    },
}

pub struct Content {
    pub base: Base,
    /// By page number. What a page lacks at its end is zeros.
    pages: BTreeMap<u64, Vec<u8>>,
}

/// For each page that `length` bytes at `offset` touch: its number, where they start in it, and which of them fall in it.
fn by_page(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = (at % PAGE) as usize;
        let count = (PAGE as usize - within).min(length - done);
        done += count;
        (count > 0).then_some((at / PAGE, within, done - count..done))
    })
}

impl Content {
    pub fn over(base: Base) -> Self {
        Self { base, pages: BTreeMap::new() }
    }

    /// The real file, if that is still all there is to a file of this size.
    pub fn unchanged(&self, size: u64) -> Option<RealFile> {
        match self.base {
            Base::Real { file, length } if self.pages.is_empty() && length == size => Some(file),
            _ => None,
        }
    }

    fn read_base(&self, host: &dyn Host, offset: u64, into: &mut [u8]) -> Result<()> {
        let count = match self.base {
            Base::Nothing => 0,
            Base::Real { file, length } => {
                let valid = length.saturating_sub(offset).min(into.len() as u64) as usize;
                host.read_file(file, offset, &mut into[..valid])?
            }
            Base::Memory { fd, .. } => host.read_memory(fd, offset, into)?,
        };
        into[count..].fill(0);
        Ok(())
    }

    pub fn read(&self, host: &dyn Host, offset: u64, into: &mut [u8]) -> Result<()> {
        self.read_base(host, offset, into)?;
        for (number, within, part) in by_page(offset, into.len()) {
            if let Some(page) = self.pages.get(&number) {
                let (stored, into) = (page.get(within..).unwrap_or_default(), &mut into[part]);
                let count = stored.len().min(into.len());
                into[..count].copy_from_slice(&stored[..count]);
                into[count..].fill(0);
            }
        }
        Ok(())
    }

    /// The file must already be long enough.
    pub fn write(&mut self, host: &dyn Host, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Base::Memory { fd, lasts } = self.base {
            if lasts {
                host.preserve_memory(fd, offset..offset + bytes.len() as u64);
            }
            return host.write_memory(fd, offset, bytes).map(drop);
        }
        for (number, within, part) in by_page(offset, bytes.len()) {
            if !self.pages.contains_key(&number) {
                let below =
                    if let Base::Real { length, .. } = self.base { length.saturating_sub(number * PAGE) } else { 0 };
                let mut page = vec![0; below.min(PAGE) as usize];
                self.read_base(host, number * PAGE, &mut page)?;
                self.pages.insert(number, page);
            }
            let page = self.pages.entry(number).or_default();
            page.resize(page.len().max(within + part.len()), 0);
            page[within..][..part.len()].copy_from_slice(&bytes[part]);
        }
        Ok(())
    }

    pub fn resize(&mut self, host: &dyn Host, old_size: u64, size: u64) -> Result<()> {
        match &mut self.base {
            Base::Nothing => {}
            Base::Real { length, .. } => *length = size.min(*length),
            &mut Base::Memory { fd, lasts } => {
                if lasts {
                    host.preserve_memory(fd, size..old_size);
                    host.undo_later(Change::Truncate { fd, size: old_size });
                }
                host.apply(Change::Truncate { fd, size })?;
            }
        }
        if size < old_size {
            self.pages.split_off(&size.div_ceil(PAGE));
            if let Some(last) = self.pages.get_mut(&(size / PAGE)) {
                last.truncate((size % PAGE) as usize);
            }
        }
        Ok(())
    }

    /// Moves the bytes to a real descriptor, which can be mapped.
    pub fn make_real(&mut self, host: &dyn Host, size: u64, lasts: bool) -> Result<(i32, bool)> {
        const CHUNK: u64 = 1 << 16;
        if let Base::Memory { fd, lasts } = self.base {
            return Ok((fd, lasts));
        }
        let fd = host.create_memory()?;
        host.apply(Change::Truncate { fd, size })?;
        if let Base::Real { length, .. } = self.base {
            let mut chunk = vec![0; length.min(CHUNK) as usize];
            for offset in (0..length).step_by(CHUNK as usize) {
                chunk.truncate((length - offset).min(CHUNK) as usize);
                self.read_base(host, offset, &mut chunk)?;
                host.write_memory(fd, offset, &chunk)?;
            }
        }
        for (number, page) in core::mem::take(&mut self.pages) {
            host.write_memory(fd, number * PAGE, &page)?;
        }
        self.base = Base::Memory { fd, lasts };
        Ok((fd, lasts))
    }
}
