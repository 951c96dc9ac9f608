//! Compiles this crate's own sources once more, as the program that is put into the target.

use std::{env, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(agent_image)");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    // The user's own flags are left out: with `target-cpu` the agent would use the target's AVX registers.
    let status = Command::new(variable("RUSTC"))
        .args(["src/lib.rs", "--crate-name=agent", "--crate-type=bin", "--edition=2024", "--cfg=agent_image"])
        .args(["--cap-lints=allow", "-Copt-level=3", "-Clto=fat", "-Ccodegen-units=1", "-Cpanic=abort"])
        .args(["-Cstrip=debuginfo", "-Crelocation-model=pie", "-Ctarget-feature=+crt-static"])
        .args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,defs,--undefined=ipcsnap_system_call"])
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("agent"))
        .status()
        .expect("rustc can be run");
    assert!(status.success(), "the agent does not compile");
}
