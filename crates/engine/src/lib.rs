//! The fuzzing engine of ipcsnap: queue, findings and campaign folder.

mod batch;
mod bench;
mod boundary;
mod campaign;
mod cores;
mod corpus;
mod coverage;
mod dictionary;
mod distill;
mod error;
mod executor;
mod feedback;
mod files;
mod finding;
mod folder;
mod inputs;
mod jobs;
mod known_bugs;
mod live;
mod minimize;
mod oracle;
mod prepared;
mod protocol;
mod queue;
mod replay;
mod setup;
mod stage;
mod survey;
mod translate;

pub use bench::{Bench, Timing, available_mib};
pub use campaign::{Event, Settings, Until};
pub use corpus::{add_to_corpus, content_name, corpus_files};
pub use coverage::CampaignCoverage;
pub use distill::{Distilled, distill};
pub use error::{Error, Result};
pub use files::{read_file, read_sequence, write_file};
pub use finding::{Fault, Finding, Impact, Kind};
pub use folder::{DEFAULT_NAME, Job, MessageType, Moment, Summary, finding_files, history, overall_summary};
pub use ipcsnap_image::{FunctionCoverage, Lead};
pub use ipcsnap_message::Scope;
pub use ipcsnap_snapshot::{
    Channel, Check, Landmark, Reset, Selection, Stops, Target, doctor, run_helper_if_asked, trackers,
};
pub use ipcsnap_snapshot::{Coverage, FAR_JUMP_BYTES, TRACE_PC_SECTION};
pub use jobs::fuzz;
pub use known_bugs::KnownBugs;
pub use minimize::{Minimized, minimize};
pub use oracle::{Choice, Oracle, Rule};
pub use protocol::read_protocol;
pub use replay::{Outcome, Replay, debug, describe_end, replay};
pub use setup::{DEFAULT_TIMEOUT, Launcher, Scene, Setup};
pub use survey::Survey;
