//! What this machine allows, found by trying.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub available: bool,
    pub detail: String,
    /// What is used in its place, if it is missing. With nothing, ipcsnap cannot work.
    pub instead: Option<String>,
    pub fix: Option<String>,
}
