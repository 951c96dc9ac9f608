//! End-to-end tests: each module runs the `ipcsnap` binary on real processes.

pub mod support;
