//! The snapshot manager of ipcsnap: contain, record, capture and replay.
