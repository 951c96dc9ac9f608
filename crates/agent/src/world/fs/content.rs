//! The bytes of a regular file.

use super::super::host::{Change, Host, RealFile};
use super::pages::Pages;
use crate::linux::{PAGE, Result};
use alloc::vec;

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

impl Base {
    fn read(self, host: &dyn Host, offset: u64, into: &mut [u8]) -> Result<()> {
        let count = match self {
            Self::Nothing => 0,
            Self::Real { file, length } => {
                let valid = length.saturating_sub(offset).min(into.len() as u64) as usize;
                host.read_file(file, offset, &mut into[..valid])?
            }
            Self::Memory { fd, .. } => host.read_memory(fd, offset, into)?,
        };
        into[count..].fill(0);
        Ok(())
    }
}

pub struct Content {
    pub base: Base,
    pages: Pages,
}

impl Content {
    pub fn over(base: Base) -> Self {
        Self { base, pages: Pages::default() }
    }

    /// The real file, if that is still all there is to a file of this size.
    pub fn unchanged(&self, size: u64) -> Option<RealFile> {
        match self.base {
            Base::Real { file, length } if self.pages.0.is_empty() && length == size => Some(file),
            _ => None,
        }
    }

    pub fn read(&self, host: &dyn Host, offset: u64, into: &mut [u8]) -> Result<()> {
        self.base.read(host, offset, into)?;
        self.pages.read(offset, into);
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
        let base = self.base;
        self.pages.write(offset, bytes, |start| {
            let below = if let Base::Real { length, .. } = base { length.saturating_sub(start) } else { 0 };
            let mut page = vec![0; below.min(PAGE) as usize];
            base.read(host, start, &mut page).and(Ok(page))
        })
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
            self.pages.truncate(size);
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
                self.base.read(host, offset, &mut chunk)?;
                host.write_memory(fd, offset, &chunk)?;
            }
        }
        for (number, page) in core::mem::take(&mut self.pages.0) {
            host.write_memory(fd, number * PAGE, &page)?;
        }
        self.base = Base::Memory { fd, lasts };
        Ok((fd, lasts))
    }
}
