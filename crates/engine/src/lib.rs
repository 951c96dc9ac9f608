//! The fuzzing engine of ipcsnap: queue, findings and campaign folder.

mod bench;
mod campaign;
mod error;
mod executor;
mod files;
mod finding;
mod folder;
mod inputs;
mod jobs;
mod live;
mod protocol;
mod queue;
mod replay;
mod setup;
mod survey;
mod translate;

pub use bench::{Bench, Timing, available_mib};
pub use campaign::{Event, Settings, Until};
pub use error::{Error, Result};
pub use files::{read_file, read_sequence, write_file};
pub use finding::{Fault, Finding, Kind};
pub use folder::{DEFAULT_NAME, Job, MessageType, Summary, finding_files, overall_summary};
pub use ipcsnap_snapshot::{Channel, Check, Reset, Selection, Target, doctor, run_helper_if_asked, trackers};
pub use jobs::fuzz;
pub use protocol::read_protocol;
pub use replay::{Outcome, Replay, describe_end, replay};
pub use setup::{DEFAULT_TIMEOUT, Launcher, Scene, Setup};
pub use survey::Survey;
