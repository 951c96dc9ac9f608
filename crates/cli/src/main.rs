//! A snapshot-based IPC fuzzer for Linux.

fn main() {
    ipcsnap_engine::run_helper_if_asked();
}
