//! What `/proc` says of a process or thread.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Pid;
use crate::ptrace::Call;

pub fn path(pid: Pid, entry: impl Display) -> PathBuf {
    format!("/proc/{pid}/{entry}").into()
}

/// The link through which a process's descriptor can be examined or opened again.
pub fn descriptor_path(pid: Pid, fd: RawFd) -> PathBuf {
    path(pid, format_args!("fd/{fd}"))
}

fn text(path: PathBuf) -> io::Result<String> {
    // These files claim to be empty, so `fs::read` would start with tiny reads.
    let mut bytes = Vec::with_capacity(4096);
    fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn numbered_entries(folder: &Path) -> io::Result<Vec<i32>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

pub fn processes() -> io::Result<Vec<Pid>> {
    Ok(numbered_entries(Path::new("/proc"))?.into_iter().map(Pid::from_raw).collect())
}

pub fn descriptors(pid: Pid) -> io::Result<Vec<RawFd>> {
    numbered_entries(&path(pid, "fd"))
}

/// The command line, with spaces between its words.
pub fn command_line(pid: Pid) -> io::Result<String> {
    Ok(text(path(pid, "cmdline"))?.trim_end_matches('\0').replace('\0', " "))
}

/// The call that a thread is blocked in, if it is in one.
pub fn blocking_call(tid: Pid) -> Option<Call> {
    let line = text(path(tid, "syscall")).ok()?;
    let mut words = line.split_whitespace();
    let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
    let args = words.take(6).map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    Some(Call { number, args: args.collect::<Option<Vec<_>>>()?.try_into().ok()? })
}

/// A file of `Name: value` lines.
pub struct Fields(String);

impl Fields {
    pub fn status(tid: Pid) -> io::Result<Self> {
        text(path(tid, "status")).map(Self)
    }

    pub fn descriptor(pid: Pid, fd: RawFd) -> io::Result<Self> {
        text(path(pid, format_args!("fdinfo/{fd}"))).map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn numbers(&self, name: &str) -> impl Iterator<Item = u64> {
        self.get(name).unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok())
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.numbers(name).next()
    }

    /// Of a status: the thread's id as it sees it itself.
    pub fn inner_tid(&self) -> Option<u32> {
        self.numbers("NSpid").last().or_else(|| self.number("Pid"))?.try_into().ok()
    }

    /// Of a status: whether a set such as `SigCgt` holds the signal.
    pub fn has_signal(&self, set: &str, signal: i32) -> bool {
        let set = self.get(set).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        set.is_some_and(|set| set >> (signal - 1) & 1 != 0)
    }

    /// Of a descriptor: its `O_*` flags.
    pub fn flags(&self) -> Option<i32> {
        i32::from_str_radix(self.get("flags")?, 8).ok()
    }
}

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    pub name: PathBuf,
}

impl Map {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), access, offset) = (column()?.split_once('-')?, column()?, hex(column()?)?);
        let ((major, minor), inode) = (column()?.split_once(':')?, column()?.parse().ok()?);
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            readable: access.contains('r'),
            writable: access.contains('w'),
            executable: access.contains('x'),
            shared: access.contains('s'),
            offset,
            device: (hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?),
            inode,
            name: OsStr::from_bytes(columns.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

/// Where the heap of `brk` starts, whether or not it has been used.
pub fn heap_start(pid: Pid) -> Option<u64> {
    // It is field 47, and the third follows the name, which may hold anything.
    text(path(pid, "stat")).ok()?.rsplit_once(')')?.1.split_whitespace().nth(47 - 3)?.parse().ok()
}

pub fn maps(pid: Pid) -> io::Result<Vec<Map>> {
    Ok(fs::read(path(pid, "maps"))?.split(|&byte| byte == b'\n').filter_map(Map::parse).collect())
}

/// A line of `/proc/self/mountinfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    pub filesystem: String,
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut columns = line.split(|&byte| byte == b' ');
        let point = OsStr::from_bytes(&unescape_octal(columns.nth(4)?)).into();
        let filesystem = columns.skip_while(|&column| column != b"-").nth(1)?;
        Some(Self { point, filesystem: String::from_utf8_lossy(filesystem).into_owned() })
    }
}

pub fn mounts() -> io::Result<Vec<Mount>> {
    Ok(fs::read("/proc/self/mountinfo")?.split(|&byte| byte == b'\n').filter_map(Mount::parse).collect())
}

fn unescape_octal(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        let escaped = (byte == b'\\').then(|| u8::from_str_radix(str::from_utf8(text.split_off(..3)?).ok()?, 8).ok());
        plain.push(escaped.flatten().unwrap_or(byte));
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_file_keeps_the_spaces_in_its_name() {
        let map = Map::parse(b"55d0-55f0 r-xp 00002000 fe:01 4242       /opt/my broker (deleted)").unwrap();
        assert_eq!((map.start, map.end, map.offset, map.device, map.inode), (0x55d0, 0x55f0, 0x2000, (254, 1), 4242));
        assert_eq!((map.readable, map.writable, map.executable, map.shared), (true, false, true, false));
        assert_eq!(map.name, Path::new("/opt/my broker (deleted)"));
    }

    #[test]
    fn our_own_maps_hold_our_code() {
        let address = maps as *const () as u64;
        let maps = maps(Pid::this()).unwrap();
        let code = maps.iter().find(|map| (map.start..map.end).contains(&address)).unwrap();
        assert!(code.executable && code.name == std::env::current_exe().unwrap());
    }

    #[test]
    fn a_mount_point_is_unescaped() {
        let mount = Mount::parse(br"36 35 98:0 / /mnt/my\040disk rw shared:1 master:2 - ext4 /dev/sda rw").unwrap();
        assert_eq!(mount, Mount { point: "/mnt/my disk".into(), filesystem: "ext4".into() });
    }
}
