//! `command-injection`: text from a message is syntax to a shell, or names the program that is started.
//!
//! To pass it as an argument, or well quoted, is how a correct broker does the job.

use ipcsnap_snapshot::Event;
use ipcsnap_snapshot::watch::{Act, contains};

use super::said::{misspelled, quoted};
use super::{Case, Oracle};
use crate::finding::Impact;
use crate::{Fault, Result};

const SHELLS: [&[u8]; 7] = [b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh"];
/// So many of a script's operators are looked into.
const MOST_TRIES: usize = 4;

impl Case<'_, '_> {
    pub(super) fn injections(&mut self) -> Result<Vec<Fault>> {
        let mut faults: Vec<Fault> = Vec::new();
        for event in &self.report.observed.events {
            let Act::Program { path, arguments } = &event.act else { continue };
            let script = script(path, arguments);
            let detail = match script {
                Some(script) => format!("a message adds syntax to the shell line {}", quoted(script)),
                None => format!("a message chooses the program {}", quoted(path)),
            };
            let fault = Fault::by_oracle(Oracle::CommandInjection, Impact::COMMAND, detail, &event.stack, self.report);
            let is_injected = match script {
                _ if faults.iter().any(|earlier| earlier.is_same_bug(&fault)) => false,
                Some(script) => self.adds_syntax(event, script, (self.inquiry.is_known)(&fault))?,
                None => self.chooses_program(event, path, arguments)?,
            };
            faults.extend(is_injected.then_some(fault));
        }
        Ok(faults)
    }

    /// It does if the scripts have fewer operators once one in the message is made a letter.
    fn adds_syntax(&mut self, event: &Event, line: &[u8], is_known: bool) -> Result<bool> {
        let in_message = |at: usize| {
            let around = [at..at + 2, at.saturating_sub(1)..at + 1, at..at + 1].into_iter();
            around
                .map(|range| (at - range.start, line.get(range).unwrap_or_default()))
                .find(|(_, text)| self.said.holds(text))
        };
        let mut suspects = Vec::from_iter(operators(line).into_iter().filter_map(in_message));
        suspects.sort_by_key(|&(at, text)| (usize::MAX - text.len(), text, at));
        suspects.dedup();
        if is_known {
            return Ok(suspects.first().is_some_and(|(_, text)| text.len() > 1));
        }
        let tally = |events: &[Event]| {
            let scripts =
                events.iter().filter(|other| other.stack == event.stack).filter_map(|other| match &other.act {
                    Act::Program { path, arguments } => script(path, arguments),
                    _ => None,
                });
            scripts.fold((0, 0), |(count, total), script| (count + 1, total + operators(script).len()))
        };
        let (count, total) = tally(&self.report.observed.events);
        for (at, text) in suspects.into_iter().take(MOST_TRIES) {
            let mut harmless = text.to_vec();
            harmless[at] = b'q';
            let (new_count, new_total) = tally(&self.respelled(text, &harmless)?);
            if new_count >= count && new_total < total {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// It does if a misspelled name is tried as readily, which a list of allowed programs would not let be.
    fn chooses_program(&mut self, event: &Event, path: &[u8], arguments: &[Vec<u8>]) -> Result<bool> {
        let is_recorded = self.oracles.baseline.iter().flat_map(|baseline| &baseline.programs).any(|one| one == path);
        let is_searched_for = arguments.first().is_some_and(|name| name == file_name(path));
        let has_own_folder = !self.said.holds(path) && !is_searched_for && !contains(path, b"/../");
        let is_asked_for = self.oracles.choice.named.contains(&Oracle::CommandInjection);
        let name = file_name(path);
        if !is_asked_for || is_recorded || has_own_folder || !self.said.holds(name) {
            return Ok(false);
        }
        let other_name = misspelled(name);
        let events = self.respelled(name, &other_name)?;
        let mut tried = events.iter().filter(|other| other.stack == event.stack).filter_map(|other| match &other.act {
            Act::Program { path, .. } => Some(file_name(path)),
            _ => None,
        });
        // No list allows a shell, so the receiver may only have checked that the file is there.
        Ok(if SHELLS.contains(&name) {
            tried.all(|other| other != name)
        } else {
            tried.any(|other| other == other_name)
        })
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// What a shell is given to run.
pub fn script<'a>(path: &[u8], arguments: &'a [Vec<u8>]) -> Option<&'a [u8]> {
    let is_c = |word: &Vec<u8>| word.starts_with(b"-") && !word.starts_with(b"--") && word.contains(&b'c');
    let option = arguments.iter().skip(1).position(is_c).filter(|_| SHELLS.contains(&file_name(path)))?;
    arguments[option + 2..].iter().map(Vec::as_slice).find(|word| *word != b"--")
}

/// Where the script starts another command or redirects one, by the quoting rules of POSIX.
fn operators(script: &[u8]) -> Vec<usize> {
    let (mut found, mut quote, mut bytes) = (Vec::new(), None, script.iter().enumerate());
    while let Some((at, &byte)) = bytes.next() {
        match (quote, byte) {
            (Some(open), _) if byte == open => quote = None,
            (Some(b'\''), _) => {}
            (_, b'\\') => drop(bytes.next()),
            (None, b'\'' | b'"') => quote = Some(byte),
            (_, b'$') if script.get(at + 1) == Some(&b'(') => found.push(at),
            (_, b'`') | (None, b';' | b'|' | b'&' | b'<' | b'>' | b'\n') => found.push(at),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::operators;

    #[test]
    fn only_what_is_not_quoted_is_an_operator() {
        let count = |script: &str| operators(script.as_bytes()).len();
        assert_eq!(["say a;b", "say 'a';b''", "say \"$(b)\"", "say \"a\"|b"].map(count), [1; 4]);
        assert_eq!(["say 'a;$(b)'", "say 'a'\\'';b'", "say \"a;b\\`\"", "say a\\;b $c"].map(count), [0; 4]);
    }
}
