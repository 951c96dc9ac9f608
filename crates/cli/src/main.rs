//! A snapshot-based IPC fuzzer for Linux.
fn main() {}
