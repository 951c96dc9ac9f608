//! The snapshot manager of ipcsnap: contain, record, capture and replay.

mod channel;
mod choose;
mod doctor;
mod error;
#[allow(dead_code)]
mod launch;
mod modules;
#[allow(dead_code)]
mod pause;
mod record;
mod report;
mod role;
mod sandbox;
mod speak;
mod target;
mod text;
#[allow(dead_code)]
mod traffic;

pub use channel::{Boundary, Channel, Cut, PassedDescriptor, Recording, Selection, Transfer};
pub use doctor::{Check, doctor};
pub use error::{Error, Result};
pub use ipcsnap_agent::abi::program;
pub use ipcsnap_image::Frame;
pub use record::record;
pub use report::{End, Limits, Report};
pub use role::{Role, Transport};
pub use sandbox::run_helper_if_asked;
pub use target::Target;

pub fn replay_native(target: &Target, boundary: &Boundary, _program: &[u8], _: &Limits) -> Result<Report> {
    launch::on_own_thread(|| {
        let paused = pause::pause(target, boundary)?;
        let _ = paused.launch.traffic.sockets.pairs();
        Ok(Report { end: End::Idle, replies: vec![paused.greeting], messages_read: 0, output: Vec::new() })
    })
}
