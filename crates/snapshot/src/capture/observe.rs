//! The engine's side of the agent's sieve: what to watch for, what was seen, and the stops that are deliberate.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use ipcsnap_agent::abi::ring::{self, Answer, Command};
use ipcsnap_agent::abi::watch::{self, KnownStop};
use ipcsnap_sys::memory::Memory;
use ipcsnap_sys::procfs;

use super::{Snapshot, link};
use crate::observed::areas;
use crate::stops::{Stated, Variables};
use crate::{Area, End, Error, Event, Observed, Report, Result, Vigil};

/// Further ones are still counted, but each of their runs interrupts its batch.
const MOST_KNOWN_STOPS: usize = 4096;
/// Of one folder.
const MOST_ENTRIES: usize = 4096;

impl Snapshot {
    /// For all later runs.
    pub fn keep_vigil(&mut self, vigil: &Vigil) -> Result<()> {
        if self.vigil.watch != vigil.watch {
            self.tell(&Command::Watch { watch: vigil.watch_in(&self.target.private) })?;
        }
        if self.vigil.stops.variables != vigil.stops.variables {
            self.stop_variables = Variables::find(&vigil.stops, &self.target.modules).map_err(Error::Launch)?;
        }
        // An exit has no stack to learn, so the agent can count those from the start.
        for message in &vigil.stops.messages {
            self.add_stop(
                KnownStop { place: None, returns: Vec::new(), text: message.clone().into() },
                message.clone(),
            )?;
        }
        self.vigil = vigil.clone();
        Ok(())
    }

    /// Plays as [`Self::run`] does, and the report says what the receiver holds at the end.
    pub fn weigh(&mut self, program: &[u8]) -> Result<Report> {
        let usual = std::mem::replace(&mut self.vigil.held, true);
        let report = self.run(program);
        self.vigil.held = usual;
        report
    }

    pub fn areas(&self) -> Vec<Area> {
        areas(self.target.thread)
    }

    /// The names of the symbolic links in the folders that are watched.
    pub fn links(&self) -> Vec<Vec<u8>> {
        let root = procfs::path(self.target.thread, "root").into_os_string();
        let inside = |folder: Vec<u8>| PathBuf::from(OsString::from_vec([root.as_encoded_bytes(), &folder].concat()));
        let folders = self.vigil.watch_in(&self.target.private).folders.into_iter().map(inside);
        let entries =
            folders.flat_map(|folder| folder.read_dir()).flat_map(|entries| entries.take(MOST_ENTRIES)).flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let mut names = Vec::from_iter(links.map(|link| link.file_name().into_vec()));
        names.sort();
        names
    }

    fn tell(&mut self, command: &Command) -> Result<()> {
        if let Answer::Done = self.ask(command)? { Ok(()) } else { Err(link::damaged()) }
    }

    /// The run must not have been reset yet.
    pub(super) fn observed(&mut self, events: Vec<watch::Event>, descriptors: Vec<u32>) -> Observed {
        let event = |watch::Event { act, place, stack }| {
            Event::new(act, self.walk(place, Some(&stack), &mut Vec::new()), &self.target.private)
        };
        let mut observed = Observed { events: events.into_iter().map(event).collect(), ..Observed::default() };
        observed.take_stock(&self.vigil, self.target.thread, || descriptors);
        observed
    }

    /// Turns an end that the user has named into [`End::Stopped`], and has the agent know it from now on.
    pub(super) fn excuse(&mut self, end: ring::End, report: &mut Report) -> Result<()> {
        if let ring::End::Killed { place, .. } = end
            && let Some(Stated { reason, words }) = self.stop_variables.stated(Memory(self.target.thread))
        {
            let stop = KnownStop { place: Some([place.rip, place.rsp]), returns: words, text: Vec::new() };
            report.end = End::Stopped { reason: reason.clone() };
            return self.add_stop(stop, reason);
        }
        let Some(deliberate) = self.vigil.stops.explain(&report.end, &report.output) else { return Ok(()) };
        let (reason, text) = (deliberate.reason, deliberate.message.into());
        if let ring::End::Killed { place, .. } | ring::End::Panic { place } = end {
            let mut returns = Vec::new();
            self.walk(place, None, &mut returns);
            self.add_stop(KnownStop { place: Some([place.rip, place.rsp]), returns, text }, reason.clone())?;
        }
        report.end = End::Stopped { reason };
        Ok(())
    }

    fn add_stop(&mut self, stop: KnownStop, reason: String) -> Result<()> {
        if self.known_stops.len() == MOST_KNOWN_STOPS || self.known_stops.iter().any(|(known, _)| *known == stop) {
            return Ok(());
        }
        self.known_stops.push((stop.clone(), reason));
        self.tell(&Command::Excuse { stop })
    }

    /// `indices` are the agent's, of known stops.
    pub(super) fn count_stops(&mut self, indices: &[u32]) {
        for (_, reason) in indices.iter().filter_map(|&index| self.known_stops.get(index as usize)) {
            match self.counters.stops.get_mut(reason) {
                Some(count) => *count += 1,
                None => drop(self.counters.stops.insert(reason.clone(), 1)),
            }
        }
    }
}
