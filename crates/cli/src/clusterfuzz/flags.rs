//! libFuzzer's command line: `-name=value`, and paths.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Those that mean something here.
const USED: &str = "artifact_prefix cleanse_crash dict exact_artifact_path fork help max_total_time merge \
    minimize_crash print_final_stats rss_limit_mb runs seed timeout";

pub struct Flags {
    values: BTreeMap<String, OsString>,
    pub paths: Vec<PathBuf>,
}

impl Flags {
    /// As in libFuzzer, the last of a flag wins, and one that is not known is no error.
    pub fn parse(words: &[OsString]) -> Self {
        let mut flags = Self { values: BTreeMap::new(), paths: Vec::new() };
        for word in words {
            let Some(flag) = word.as_encoded_bytes().strip_prefix(b"-") else {
                flags.paths.push(word.into());
                continue;
            };
            let mut parts = flag.splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).trim_start_matches('-').to_owned();
            flags.values.insert(name, OsString::from_vec(parts.next().unwrap_or(b"1").to_vec()));
        }
        flags
    }

    pub fn unused(&self) -> Vec<&str> {
        self.values.keys().map(String::as_str).filter(|name| !USED.split(' ').any(|used| used == *name)).collect()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.values.get(name).map(PathBuf::from)
    }

    /// A negative number stands for none.
    pub fn count(&self, name: &str) -> Result<Option<u64>> {
        let Some(value) = self.values.get(name) else { return Ok(None) };
        let number = value.to_str().and_then(|text| text.parse::<i64>().ok());
        Ok(number.with_context(|| format!("`-{name}` takes a whole number, not {value:?}"))?.try_into().ok())
    }

    /// For flags where 0 stands for none too.
    pub fn positive(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.count(name)?.filter(|&number| number > 0))
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.positive(name)?.is_some())
    }
}
