//! `struct stat`, and its translation to `struct statx`.

use super::{S_IFDIR, S_IFMT, SECOND};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Which device a device node stands for.
    pub represents: u64,
    pub size: u64,
    pub blocks: u64,
    /// Access, modification and change, in nanoseconds since the epoch.
    pub times: [u64; 3],
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn major_and_minor(device: u64) -> u64 {
    pair((device >> 8) as u32 & 0xfff, (device & 0xff | device >> 12 & 0xf_ff00) as u32)
}

impl Stat {
    pub fn kind(&self) -> u32 {
        self.mode & S_IFMT
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == S_IFDIR
    }

    pub fn from_words(words: [u64; 18]) -> Self {
        Self {
            device: words[0],
            inode: words[1],
            links: words[2],
            mode: words[3] as u32,
            uid: (words[3] >> 32) as u32,
            gid: words[4] as u32,
            represents: words[5],
            size: words[6],
            blocks: words[8],
            times: [9, 11, 13].map(|at| words[at].wrapping_mul(SECOND).wrapping_add(words[at + 1])),
        }
    }

    pub fn words(&self) -> [u64; 18] {
        let mut words = [0; 18];
        words[..5].copy_from_slice(&[self.device, self.inode, self.links, pair(self.mode, self.uid), self.gid.into()]);
        words[5..9].copy_from_slice(&[self.represents, self.size, 4096, self.blocks]);
        for (at, time) in [9, 11, 13].into_iter().zip(self.times) {
            (words[at], words[at + 1]) = (time / SECOND, time % SECOND);
        }
        words
    }

    pub fn statx_words(&self) -> [u64; 32] {
        const BASIC_STATS: u32 = 0x7ff;
        let mut words = [0; 32];
        words[0] = pair(BASIC_STATS, 4096);
        words[2..4].copy_from_slice(&[pair(self.links as u32, self.uid), pair(self.gid, self.mode)]);
        words[4..7].copy_from_slice(&[self.inode, self.size, self.blocks]);
        for (at, time) in [8, 14, 12].into_iter().zip(self.times) {
            (words[at], words[at + 1]) = (time / SECOND, time % SECOND);
        }
        words[16..18].copy_from_slice(&[major_and_minor(self.represents), major_and_minor(self.device)]);
        words
    }
}
