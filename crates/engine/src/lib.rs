//! The fuzzing engine of ipcsnap: queue, findings and campaign folder.
