//! The snapshot manager of ipcsnap: contain, record, capture and replay.

mod channel;
mod doctor;
mod error;
mod report;
mod role;
mod target;

pub use channel::{Boundary, Channel, Cut, PassedDescriptor, Recording, Selection, Transfer};
pub use doctor::Check;
pub use error::{Error, Result};
pub use ipcsnap_agent::abi::program;

pub use report::{End, Limits, Report};
pub use role::{Role, Transport};
pub use target::Target;

pub fn run_helper_if_asked() {}

pub fn record(_: &Target, _: &Selection) -> Result<Recording> {
    Err(Error::Launch("recording is not built yet".into()))
}

pub fn replay_native(_: &Target, _: &Boundary, _program: &[u8], _: &Limits) -> Result<Report> {
    Err(Error::Launch("native replay is not built yet".into()))
}

pub fn doctor() -> Vec<Check> {
    Vec::new()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub module: String,
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub runtime: bool,
}
