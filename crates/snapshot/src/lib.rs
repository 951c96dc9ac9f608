//! The snapshot manager of ipcsnap: contain, record, capture and replay.

mod capture;
mod channel;
mod choose;
mod doctor;
mod error;
mod launch;
mod modules;
mod native;
mod pause;
mod record;
mod report;
mod role;
mod sandbox;
mod sharing;
mod speak;
mod target;
mod text;
mod traffic;

pub use capture::{Block, Counters, Notable, Options, Reset, Snapshot, Trace, trackers};
pub use capture::{Compared, Comparisons, Operands, Site, Test};
pub use channel::{Boundary, Channel, Cut, PassedDescriptor, Recording, Selection, Transfer};
pub use doctor::{Check, doctor};
pub use error::{Error, Result};
pub use ipcsnap_agent::abi::{program, states};
pub use ipcsnap_image::Frame;
pub use native::replay_native;
pub use record::record;
pub use report::{End, Limits, Report};
pub use role::{Role, Transport};
pub use sandbox::run_helper_if_asked;
pub use target::Target;
