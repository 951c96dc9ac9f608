//! `--known`: findings that the user has seen before.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ipcsnap_message::{Sequence, SequenceFile};

use super::{Fault, Finding, Kind, stack};
use crate::files::{files_at, parse_sequence, read_file};
use crate::folder::{SUMMARY, Summary};
use crate::{Error, Result};

#[derive(Default)]
pub struct Known {
    ids: HashSet<String>,
    /// A hang's id rests on samples, so hangs are matched by their stacks too.
    hangs: Vec<Vec<String>>,
    /// Their ids are learnt by playing them.
    pub unplayed: Vec<Sequence>,
}

impl Known {
    /// Each path is a campaign folder, its summary, a sequence file, a list of ids, or a folder of such files.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut known = Self::default();
        for given in paths {
            let summary = given.join(SUMMARY);
            for path in files_at(if summary.is_file() { &summary } else { given })? {
                known.read_one(&path)?;
            }
        }
        Ok(known)
    }

    fn read_one(&mut self, path: &Path) -> Result<()> {
        let bytes = read_file(path)?;
        if SequenceFile::recognises(&bytes) {
            self.unplayed.push(parse_sequence(path, &bytes)?.sequence);
            return Ok(());
        }
        let text = String::from_utf8_lossy(&bytes);
        self.read_text(&text).map_err(|cause| Error::BadKnown { path: path.to_owned(), cause })
    }

    fn read_text(&mut self, text: &str) -> Result<(), String> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with('{') {
            let summary: Summary = serde_json::from_str(text).map_err(|error| error.to_string())?;
            summary.findings.into_iter().for_each(|finding| self.add(finding));
            return Ok(());
        }
        for (number, line) in (1..).zip(text.lines()) {
            let Some(id) = line.split('#').next().and_then(|line| line.split_whitespace().next()) else { continue };
            if id.len() != 8 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(format!("line {number} does not start with an id of 8 hexadecimal digits"));
            }
            self.ids.insert(id.to_ascii_lowercase());
        }
        Ok(())
    }

    pub fn add_fault(&mut self, fault: &Fault) {
        self.add(Finding::of(fault));
    }

    fn add(&mut self, finding: Finding) {
        if finding.kind == Kind::Hang.to_string() {
            self.hangs.push(finding.stack);
        }
        self.ids.extend([finding.id, finding.family]);
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        let is_same_hang = |hang: &Vec<String>| stack::is_same_loop(hang, &finding.stack);
        [&finding.id, &finding.family].iter().any(|&id| self.ids.contains(id))
            || (finding.kind == Kind::Hang.to_string() && self.hangs.iter().any(is_same_hang))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let mut known = Known::default();
        known.read_text("\u{feff}# open bugs\r\n\r\n\t3FA1C2D9  segv in on_resize\r\n0000abcd# later").unwrap();
        assert_eq!(known.ids, HashSet::from(["3fa1c2d9".to_owned(), "0000abcd".to_owned()]));
    }

    #[test]
    fn a_line_that_is_no_id_is_named() {
        assert!(Known::default().read_text("3fa1c2d9\non_resize\n").unwrap_err().contains("line 2"));
    }
}
