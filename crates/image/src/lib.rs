//! ELF files for ipcsnap: blocks, patches, symbols and unwinding.
