//! The target's file system: the user's own, seen through overlays that keep every write in memory.
//!
//! An overlay, unlike a read-only bind mount, also keeps sockets and FIFOs from reaching outside.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use ipcsnap_sys::procfs::{self, Mount};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, chdir, pivot_root};

use super::helper::failed;
use super::plan::Plan;

/// What `{tmp}` stands for: the same on every launch, and short enough to hold sockets.
pub(super) const PRIVATE: &str = "/tmp.ipcsnap";

// While the root is built, it and the user's own are folders of a scratch file system.
const OLD: &str = "/old";
const NEW: &str = "/new";
const LAYERS: &str = "/layers";

const MADE_AFRESH: [&str; 4] = ["/proc", "/sys", "/dev", PRIVATE];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The parts of `/proc` through which root could change the machine.
const GLOBAL_SETTINGS: [&str; 10] =
    ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver", "dynamic_debug", "mtrr"];
/// File systems that hold no files, or that a mere look would set to work.
const LEFT_EMPTY: [&str; 8] = ["autofs", "proc", "sysfs", "nsfs", "devtmpfs", "cgroup", "cgroup2", "rpc_pipefs"];
const COMMON_WRITABLE: [&str; 4] = ["/tmp", "/var/tmp", "/run/lock", "/dev/shm"];

/// A file beside a mount point has no overlay. Up to this size it is copied, and can be written.
const COPY_LIMIT: u64 = 256 << 10;

fn under(top: impl AsRef<Path>, path: &Path) -> PathBuf {
    top.as_ref().join(path.strip_prefix("/").unwrap_or(path))
}

fn mount_new(filesystem: &str, point: impl AsRef<Path>, flags: MsFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(&point)?;
    mount(Some(filesystem), point.as_ref(), Some(filesystem), flags | MsFlags::MS_NOSUID, Some(options))
        .map_err(failed(format!("mounting {filesystem}")))
}

fn bind_read_only(source: &Path, point: &Path) -> io::Result<()> {
    mount(Some(source), point, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?;
    // A user namespace may not clear these.
    let locked = statvfs(point)?.flags() & (FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC);
    let flags =
        MsFlags::from_bits_truncate(locked.bits()) | MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    Ok(mount(None::<&str>, point, None::<&str>, flags, None::<&str>)?)
}

/// Makes the calling process's root a throw-away view of the one that it has.
pub(super) fn enter(plan: &mut Plan, all_users: bool) -> io::Result<()> {
    let writable = if all_users { BTreeSet::new() } else { writable_folders(plan) };
    let mut builder = Builder { mounts: procfs::mounts()?, writable, all_users, attempts: 0, has_overlay: false };
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .map_err(failed("making mounts private"))?;
    let scratch = Path::new("/proc");
    mount_new("tmpfs", scratch, MsFlags::empty(), "size=25%")?;
    fs::create_dir(under(scratch, OLD.as_ref()))?;
    pivot_root(scratch, &under(scratch, OLD.as_ref())).map_err(failed("changing the root"))?;
    mount_new("tmpfs", NEW, MsFlags::empty(), "size=25%,mode=755")?;
    builder.mirror_entries(Path::new("/"))?;
    if !builder.has_overlay {
        return Err(io::Error::other("mounting overlays failed"));
    }
    builder.make_dev()?;
    make_kernel_folders()?;
    fs::create_dir(under(NEW, PRIVATE.as_ref()))?;
    chdir(NEW)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(chdir("/")?)
}

/// An ordinary user's overlay cannot copy another user's folder to its upper layer, which a write
/// beneath that folder needs. So the way to each folder that the target is likely to write is
/// made there beforehand. These are the folders on those ways.
fn writable_folders(plan: &mut Plan) -> BTreeSet<PathBuf> {
    let mut paths: Vec<PathBuf> = COMMON_WRITABLE.iter().map(PathBuf::from).collect();
    paths.push(plan.here.clone().into());
    paths.extend(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].iter().filter_map(std::env::var_os).map(PathBuf::from));
    for text in plan.texts() {
        let words = text.as_bytes().split(|byte| b" \t\n'\"=:,;<>|&()".contains(byte));
        paths.extend(words.chain([text.as_bytes()]).map(|word| PathBuf::from(OsStr::from_bytes(word))));
    }
    let deepest_folder = |path: &PathBuf| path.ancestors().find(|folder| folder.is_dir())?.canonicalize().ok();
    let folders = paths.iter().filter_map(deepest_folder).filter(|folder| access(folder, AccessFlags::W_OK).is_ok());
    folders.flat_map(|folder| folder.ancestors().map(Path::to_owned).collect::<Vec<_>>()).collect()
}

struct Builder {
    mounts: Vec<Mount>,
    writable: BTreeSet<PathBuf>,
    all_users: bool,
    attempts: u32,
    has_overlay: bool,
}

impl Builder {
    fn mirror_entries(&mut self, folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(under(OLD, folder))? {
            let path = folder.join(entry?.file_name());
            if !MADE_AFRESH.map(Path::new).contains(&&*path) {
                // What we may not read, or the kernel cannot overlay, is left empty.
                let _ = self.mirror(&path);
            }
        }
        Ok(())
    }

    fn mirror(&mut self, path: &Path) -> io::Result<()> {
        let (old, new) = (under(OLD, path), under(NEW, path));
        let topmost = self.mounts.iter().rfind(|mount| mount.point == path);
        if topmost.is_some_and(|mount| LEFT_EMPTY.contains(&&*mount.filesystem)) {
            return fs::create_dir(new);
        }
        let metadata = old.symlink_metadata()?;
        if metadata.is_symlink() {
            symlink(old.read_link()?, new)
        } else if metadata.is_file() {
            if metadata.len() <= COPY_LIMIT && fs::copy(&old, &new).is_ok() {
                return self.imitate(&new, &metadata);
            }
            File::create(&new)?;
            bind_read_only(&old, &new).or_else(|_| Ok(umount2(&new, MntFlags::MNT_DETACH)?))
        } else if metadata.is_dir() {
            fs::create_dir(&new)?;
            self.imitate(&new, &metadata)?;
            // Inside a user namespace the kernel refuses to overlay a folder with a mount beneath it.
            let has_mounts = self.mounts.iter().any(|mount| mount.point != path && mount.point.starts_with(path));
            if has_mounts { self.mirror_entries(path) } else { self.overlay(path) }
        } else {
            Ok(())
        }
    }

    fn imitate(&self, path: &Path, original: &Metadata) -> io::Result<()> {
        if self.all_users {
            // It fails for an owner that does not exist in our own namespace.
            let _ = chown(path, Some(original.uid()), Some(original.gid()));
        }
        fs::set_permissions(path, Permissions::from_mode(original.mode()))
    }

    fn overlay(&mut self, path: &Path) -> io::Result<()> {
        self.attempts += 1;
        let layer = format!("{LAYERS}/{}", self.attempts);
        let (upper, work) = (format!("{layer}/upper"), format!("{layer}/work"));
        fs::create_dir_all(&work)?;
        let beneath = self.writable.iter().filter_map(|folder| folder.strip_prefix(path).ok());
        for inner in [Path::new("")].into_iter().chain(beneath) {
            let copy = Path::new(&upper).join(inner);
            fs::create_dir_all(&copy)?;
            self.imitate(&copy, &under(OLD, path).join(inner).metadata()?)?;
        }
        // Naming the lower folder "." spares escaping its name.
        chdir(&under(OLD, path))?;
        let options = format!("lowerdir=.,upperdir={upper},workdir={work},userxattr");
        mount_new("overlay", under(NEW, path), MsFlags::MS_NODEV, &options)?;
        self.has_overlay = true;
        Ok(())
    }

    fn make_dev(&mut self) -> io::Result<()> {
        let dev = under(NEW, "/dev".as_ref());
        fs::create_dir(&dev)?;
        for name in DEVICES {
            let device = under(OLD, "/dev".as_ref()).join(name);
            if device.exists() {
                File::create(dev.join(name))?;
                bind_read_only(&device, &dev.join(name)).map_err(failed(format!("mounting /dev/{name}")))?;
            }
        }
        mount_new("devpts", dev.join("pts"), MsFlags::MS_NOEXEC, "newinstance,ptmxmode=666,mode=620")?;
        symlink("pts/ptmx", dev.join("ptmx"))?;
        symlink("/proc/self/fd", dev.join("fd"))?;
        for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
            symlink(format!("/proc/self/fd/{number}"), dev.join(name))?;
        }
        self.mirror("/dev/shm".as_ref()).or_else(|_| mount_new("tmpfs", dev.join("shm"), MsFlags::empty(), "size=25%"))
    }
}

fn make_kernel_folders() -> io::Result<()> {
    let (proc, plain) = (under(NEW, "/proc".as_ref()), MsFlags::MS_NODEV | MsFlags::MS_NOEXEC);
    mount_new("proc", &proc, plain, "")?;
    for part in GLOBAL_SETTINGS.map(|name| proc.join(name)).iter().filter(|part| part.exists()) {
        bind_read_only(part, part).map_err(failed("protecting /proc"))?;
    }
    // It is refused where parts of the machine's own are hidden, and few programs miss it.
    let _ = mount_new("sysfs", under(NEW, "/sys".as_ref()), plain | MsFlags::MS_RDONLY, "");
    Ok(())
}
