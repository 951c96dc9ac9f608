//! What a run shows to the oracles. The agent and native replay fill it in alike.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use ipcsnap_agent::abi::layout::WINDOW;
use ipcsnap_agent::abi::watch::{Act, Watch, is_within};
use ipcsnap_sys::{Pid, procfs};

use crate::{Frame, Stops, heap};

/// Stands for the private folder in resolved paths, since that may differ from launch to launch.
const PRIVATE: &[u8] = b"{tmp}";
/// Larger mappings are reservations, which any number might point into.
const LARGEST_AREA: u64 = 1 << 32;

/// What a launch is to look out for, besides faults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vigil {
    pub watch: Watch,
    /// Whether a report has [`Observed::areas`], and [`Observed::held`].
    pub areas: bool,
    pub held: bool,
    pub stops: Stops,
}

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// For a run of a batch, which has nothing else here: it is worth playing by itself.
    pub is_suspect: bool,
    pub events: Vec<Event>,
    /// These two are as at the end of the run, or as the receiver began to exit.
    pub areas: Vec<Area>,
    pub held: Held,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub act: Act,
    pub stack: Arc<[Frame]>,
}

/// One of the receiver's mappings.
#[derive(Clone, Debug)]
pub struct Area {
    pub addresses: Range<u64>,
    /// A file's name, `[heap]`, `[stack]` or nothing.
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Held {
    pub descriptors: Vec<u32>,
    /// Allocated, or mapped where the allocator is not known.
    pub bytes: u64,
    /// What such an allocator has written, and perhaps freed since: it tells of the most that was in use at once.
    pub written: u64,
}

impl Observed {
    /// Looks at a receiver that stands still.
    pub(crate) fn take_stock(&mut self, vigil: &Vigil, tid: Pid, descriptors: impl FnOnce() -> Vec<u32>) {
        if vigil.areas {
            self.areas = areas(tid);
        }
        if vigil.held {
            let (bytes, written) = heap::measure(tid, &own_maps(tid));
            self.held = Held { descriptors: descriptors(), bytes, written };
        }
    }
}

impl Event {
    pub(crate) fn new(mut act: Act, stack: Arc<[Frame]>, private: &Path) -> Self {
        let private = private.as_os_str().as_bytes();
        if let Act::Path { resolved, .. } = &mut act
            && is_within(resolved, private)
        {
            resolved.splice(..private.len(), PRIVATE.iter().copied());
        }
        Self { act, stack }
    }
}

impl Vigil {
    /// With its folders as this launch has them.
    pub(crate) fn watch_in(&self, private: &Path) -> Watch {
        let real = |folder: &Vec<u8>| match folder.strip_prefix(PRIVATE) {
            Some(rest) => [private.as_os_str().as_bytes(), rest].concat(),
            None => folder.clone(),
        };
        Watch { folders: self.watch.folders.iter().map(real).collect(), ..self.watch.clone() }
    }
}

fn own_maps(tid: Pid) -> Vec<procfs::Map> {
    let mut maps = procfs::maps(tid).unwrap_or_default();
    maps.retain(|map| (map.readable || map.executable) && !WINDOW.contains(&map.start));
    maps
}

pub(crate) fn areas(tid: Pid) -> Vec<Area> {
    let area = |map: procfs::Map| Area {
        addresses: map.start..map.end,
        name: map.name.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
    own_maps(tid).into_iter().filter(|map| map.end - map.start < LARGEST_AREA && map.end < 1 << 47).map(area).collect()
}
