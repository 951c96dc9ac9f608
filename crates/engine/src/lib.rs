//! The fuzzing engine of ipcsnap: queue, findings and campaign folder.

pub use ipcsnap_snapshot::run_helper_if_asked;
