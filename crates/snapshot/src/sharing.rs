//! Signs that a pair's messages travel through shared memory, where they are neither recorded nor fuzzed.

use std::collections::HashSet;

use ipcsnap_sys::{Pid, procfs};

use crate::text::escape;
use crate::{PassedDescriptor, Transfer};

/// Completes a sentence that names the memory.
pub(crate) const CONSEQUENCE: &str =
    "messages that travel through shared memory, as those of Chromium's Mojo do, are not fuzzed";
/// A write of at most this many bytes, and always the same, only says that there is something to look at.
const DOORBELL: usize = 8;

/// The escaped name of some memory that two of these processes can both write to.
pub(crate) fn memory_shared_by(processes: impl IntoIterator<Item = Pid>) -> Option<String> {
    let mut seen = HashSet::new();
    processes.into_iter().find_map(|pid| {
        let maps: Vec<_> = procfs::maps(pid).ok()?.into_iter().filter(|map| map.shared && map.writable).collect();
        let common = maps.iter().find(|map| seen.contains(&(map.device, map.inode)));
        seen.extend(maps.iter().map(|map| (map.device, map.inode)));
        common.map(|map| escape(map.name.to_string_lossy().trim_end_matches(" (deleted)")))
    })
}

/// Whether memory is passed, either way, and the sender then does nothing but ring.
pub(crate) fn only_rings(conversation: &[Transfer]) -> bool {
    let is_memory =
        |passed: &PassedDescriptor| matches!(passed, PassedDescriptor::Memfd { .. } | PassedDescriptor::File { .. });
    let later = conversation.iter().skip_while(|transfer| !transfer.descriptors.iter().any(is_memory)).skip(1);
    let writes: Vec<_> = later.filter(|transfer| transfer.from_sender).collect();
    let is_ring = |write: &&Transfer| {
        write.bytes.len() <= DOORBELL && write.bytes == writes[0].bytes && write.descriptors.is_empty()
    };
    writes.len() >= 2 && writes.iter().all(is_ring)
}
