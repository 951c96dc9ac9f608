//! Typed Linux interfaces for ipcsnap.
