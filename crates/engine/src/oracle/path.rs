//! `path-escape`: a path from a message leads the receiver out of its folders.

use ipcsnap_snapshot::watch::{Act, is_within};

use super::said::{Said, misspelled, quoted};
use super::{Case, Oracle};
use crate::finding::Impact;
use crate::{Fault, Result};

/// A shorter name may be in a message by chance.
const SHORTEST_NAME: usize = 2;

#[derive(Debug, PartialEq)]
struct Escape<'a> {
    how: &'static str,
    /// The part of a message that it hangs on.
    text: &'a [u8],
}

impl Case<'_, '_> {
    pub(super) fn escapes(&mut self) -> Result<Vec<Fault>> {
        let folders = self.oracles.baseline.as_ref().map_or(&[][..], |baseline| &baseline.folders);
        let mut faults: Vec<Fault> = Vec::new();
        for event in &self.report.observed.events {
            let Act::Path { given, resolved, changes } = &event.act else { continue };
            let is_outside = !folders.iter().any(|folder| is_within(resolved, folder));
            let Some(Escape { how, text }) = is_outside.then(|| escape(given, resolved, &self.said)).flatten() else {
                continue;
            };
            let (verb, impact) = if *changes { ("change", Impact::FILE_WRITE) } else { ("open", Impact::FILE_READ) };
            let detail = format!("by {how}, a message leads it to {verb} {}, as {}", quoted(resolved), quoted(given));
            let fault = Fault::by_oracle(Oracle::PathEscape, impact, detail, &event.stack, self.report);
            if faults.iter().any(|earlier| earlier.is_same_bug(&fault)) {
                continue;
            }
            // The receiver may use that file whatever the message says.
            let is_same = |act: &Act| matches!(act, Act::Path { resolved: other, .. } if other == resolved);
            let times = |events: &[ipcsnap_snapshot::Event]| {
                events.iter().filter(|other| is_same(&other.act) && other.stack == event.stack).count()
            };
            if (self.inquiry.is_known)(&fault)
                || times(&self.respelled(text, &misspelled(text))?) < times(&self.report.observed.events)
            {
                faults.push(fault);
            }
        }
        Ok(faults)
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// The name as a message has it. The receiver may have put an ending of its own on it.
fn as_said<'a>(name: &'a [u8], said: &Said) -> Option<&'a [u8]> {
    let stems = (1..name.len()).rev().filter(|&at| name[at] == b'.').map(|at| &name[..at]);
    [name].into_iter().chain(stems).find(|stem| said.holds(stem))
}

/// How many of the last names of `given` a message has spelled out.
pub fn names_said(given: &[u8], said: &Said) -> usize {
    let Some(last) = names(given).next_back() else { return 0 };
    let Some(stem) = as_said(last, said).filter(|stem| stem.len() >= SHORTEST_NAME) else { return 0 };
    let mut spelled = stem.to_vec();
    let is_said = |name: &&[u8]| {
        spelled = [name, &b"/"[..], &spelled].concat();
        said.holds(&spelled)
    };
    1 + names(given).rev().skip(1).take_while(is_said).count()
}

pub fn ancestor(path: &[u8], generations: usize) -> &[u8] {
    let parent = |path: &[u8]| path.iter().rposition(|&byte| byte == b'/').map_or(path.len(), |slash| slash.max(1));
    (0..generations).fold(path, |path, _| &path[..parent(path)])
}

/// How the part of `given` that messages have supplied leaves the folder in which the receiver meant to look.
fn escape<'a>(given: &'a [u8], resolved: &[u8], said: &Said) -> Option<Escape<'a>> {
    // Name by name, since the receiver may have decoded or tidied what lies between them.
    let dots = [&b".."[..], b"%2e", b"%2E"].into_iter().find(|dots| said.holds(dots));
    let from_message = |&name: &&[u8]| if name == b".." { dots.is_some() } else { as_said(name, said).is_some() };
    let mut supplied = Vec::from_iter(names(given).rev().take_while(from_message));
    supplied.reverse();
    let last = supplied.iter().rfind(|&&name| name != b"..").and_then(|name| as_said(name, said));

    let (mut plain, mut climbs) = (Vec::new(), false);
    for &name in &supplied {
        if name == b".." { climbs |= plain.pop().is_none() } else { plain.push(name) }
    }
    let folder_end = given.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
    if given.starts_with(b"/") && said.holds(given.get(..folder_end + 2)?) && supplied.len() == names(given).count() {
        return Some(Escape { how: "an absolute path", text: last.or(dots)? });
    }
    if climbs {
        return Some(Escape { how: "`..`", text: dots? });
    }
    let is_where_it_says = names(resolved).rev().take(plain.len()).eq(plain.into_iter().rev());
    // Where the folder is spelled out, a link that stays within it is no escape.
    let folder = ancestor(given, supplied.len());
    let stays_within = given.starts_with(b"/") && is_within(resolved, folder);
    (!is_where_it_says && !stays_within).then_some(Escape { how: "a symbolic link", text: last? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn how(message: &str, given: &str, resolved: &str) -> Option<&'static str> {
        escape(given.as_bytes(), resolved.as_bytes(), &Said::text(message)).map(|escape| escape.how)
    }

    #[test]
    fn each_way_out_is_named() {
        assert_eq!(how("../key", "/srv/files/../key.txt", "/srv/key.txt"), Some("`..`"));
        assert_eq!(how("%2e%2e/key", "../key", "/srv/key"), Some("`..`"));
        assert_eq!(how("/etc/passwd", "/etc/passwd", "/etc/passwd"), Some("an absolute path"));
        assert_eq!(how("out/passwd", "/srv/files/out/passwd", "/etc/passwd"), Some("a symbolic link"));
    }

    #[test]
    fn a_folder_of_the_receivers_own_choosing_is_no_escape() {
        assert_eq!(how("notes", "/var/spool/notes", "/var/spool/notes"), None);
        assert_eq!(how("old/../notes", "/var/spool/old/../notes", "/var/spool/notes"), None);
        assert_eq!(how("notes", "../spool/notes", "/var/spool/notes"), None);
        assert_eq!(how("notes", "/var/run/notes", "/run/notes"), None);
        assert_eq!(how("latest", "/var/spool/latest", "/var/spool/third"), None);
        assert_eq!(how("hello", "/etc/localtime", "/usr/share/zoneinfo/UTC"), None);
    }
}
