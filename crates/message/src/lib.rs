//! Message sequences for ipcsnap: storage, inference and mutation.
