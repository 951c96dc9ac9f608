//! Linux 6.1 under QEMU's software emulation, with the host's files and no network.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{Build, scratch, skip};

/// Names a folder with the unpacked packages, as `.ci/old-kernel` prints it.
const VARIABLE: &str = "IPCSNAP_OLD_KERNEL";
const EMULATOR: &str = "usr/bin/qemu-system-x86_64";
/// Each comes after those that it needs.
const MODULES: [&str; 11] = [
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci",
    "fs/netfs/netfs",
    "fs/fscache/fscache",
    "net/9p/9pnet",
    "net/9p/9pnet_virtio",
    "fs/9p/9p",
    "fs/overlayfs/overlay",
];

/// Set for a script in the guest.
const INSIDE: &str = "IPCSNAP_IN_GUEST";

/// Whether this test runs in the guest, where all is some hundred times slower.
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

pub struct Guest {
    root: PathBuf,
    release: String,
}

impl Guest {
    /// `None`, after saying so, if QEMU or the kernel is missing.
    pub fn find() -> Option<Self> {
        let root = PathBuf::from(std::env::var_os(VARIABLE).unwrap_or("/".into()));
        let names = root.join("boot").read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let releases = names.filter_map(|name| Some(name.to_str()?.strip_prefix("vmlinuz-")?.to_owned()));
        // The cloud flavour has no 9p.
        let release = releases.filter(|release| release.starts_with("6.1.") && !release.contains("cloud")).max();
        let guest = release.filter(|_| root.join(EMULATOR).is_file()).map(|release| Self { root, release });
        if guest.is_none() {
            skip(&format!("QEMU or Linux 6.1 is missing; try `export {VARIABLE}=$(.ci/old-kernel)`"));
        }
        guest
    }

    /// Boots, runs a shell script as root, and returns all that the console showed.
    pub fn run(&self, script: &str, patience: Duration) -> String {
        let folder = scratch();
        let initramfs = folder.path().join("initramfs");
        std::fs::write(&initramfs, self.initramfs(script)).expect("the initramfs");
        let inside = |path: &str| self.root.join(path);
        let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(inside);
        let mut qemu = Command::new(inside(EMULATOR));
        qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
        qemu.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).expect("a search path"));
        qemu.arg("-L").arg(inside("usr/share/qemu")).arg("-L").arg(inside("usr/share/seabios"));
        // The agent needs XSAVE, which the default processor lacks.
        qemu.args(["-accel", "tcg", "-cpu", "max,la57=off", "-m", "2048", "-nodefaults", "-no-user-config"]);
        qemu.args(["-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"]);
        qemu.args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]);
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]);
        qemu.arg("-kernel").arg(inside(&format!("boot/vmlinuz-{}", self.release))).arg("-initrd").arg(initramfs);
        let output = assert_cmd::Command::from_std(qemu).timeout(patience).output().expect("QEMU starts");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace('\r', "")
    }

    fn initramfs(&self, script: &str) -> Vec<u8> {
        let read = |path: &Path| std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let mut archive = Vec::new();
        append(&mut archive, "init", &read(&Build::program("guest_init").flags(&["-static"]).finish()));
        let script = format!("export PATH=/usr/bin:/bin {INSIDE}=1\n{{ {script}\n}} 2>&1 | cat");
        append(&mut archive, "script", script.as_bytes());
        for (number, module) in MODULES.iter().enumerate() {
            let path = self.root.join(format!("lib/modules/{}/kernel/{module}.ko", self.release));
            append(&mut archive, &format!("{number}.ko"), &read(&path));
        }
        append(&mut archive, "TRAILER!!!", &[]);
        archive
    }
}

/// Adds an executable file to a cpio archive of the `newc` format.
fn append(archive: &mut Vec<u8>, name: &str, content: &[u8]) {
    let fields = [0, 0o100_755, 0, 0, 1, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
    let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
    for part in [header.as_bytes(), content] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
}
