//! The thread that traces a snapshot's launch. Its frozen processes live exactly as long as it does.

use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use ipcsnap_agent::abi::setup::Tracker;

use super::inject::{Injected, inject};
use super::options::Options;
use crate::error::Doing;
use crate::pause::pause;
use crate::{Boundary, Result, Target};

/// Dropping it ends the launch, and waits until it is gone.
pub(super) struct Keeper(Option<(Sender<()>, JoinHandle<()>)>);

impl Keeper {
    pub fn start(
        target: &Target,
        boundary: &Boundary,
        options: &Options,
        tracker: Tracker,
    ) -> Result<(Self, Injected)> {
        let (target, boundary, options) = (target.clone(), boundary.clone(), options.clone());
        let ((report, outcome), (hold, release)) = (mpsc::channel(), mpsc::channel());
        let keep = move || {
            let mut paused = None;
            let injected =
                pause(&target, &boundary).and_then(|launch| inject(paused.insert(launch), &options, tracker));
            if report.send(injected).is_ok() {
                // Nothing is ever sent: this returns when the keeper is dropped.
                let _ = release.recv();
            }
        };
        let thread = std::thread::Builder::new().name("snapshot".into()).spawn(keep).doing("start a thread")?;
        let keeper = Self(Some((hold, thread)));
        Ok((keeper, outcome.recv().expect("the launch does not panic")?))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some((hold, thread)) = self.0.take() {
            drop(hold);
            // A panic there has been printed, and has been met by `start` already.
            let _ = thread.join();
        }
    }
}
