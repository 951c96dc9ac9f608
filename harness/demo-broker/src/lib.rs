//! A broker with planted bugs, for ipcsnap to find.
