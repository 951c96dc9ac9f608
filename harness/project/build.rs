//! Shows that a build script still links and runs.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=WHEELS=4");
}
