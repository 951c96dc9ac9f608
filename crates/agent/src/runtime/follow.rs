//! The life of the sender's agent: it does what the receiver's asks.

use super::heap::{in_common, in_world};
use super::pair::{self, Request};
use super::runner::Runner;
use super::{Failure, trap};
use crate::abi::setup::Setup;
use core::convert::Infallible;

pub fn follow(setup: Setup) -> Result<Infallible, Failure> {
    pair::await_baton();
    let (mut runner, inventory) = Runner::take_over(&setup)?;
    let survey = (in_common(|| setup.clone()), inventory);
    pair::with_common(|common| common.survey = Some(survey));
    loop {
        trap::restart_ticks(u32::MAX);
        pair::pass_baton();
        match pair::with_common(|common| common.request.take()) {
            Some(Request::Run { world, timeout_ticks }) => {
                // SAFETY: the world comes with the baton.
                let world = unsafe { &mut *world };
                runner.start_clock(timeout_ticks);
                in_world(|| {
                    runner.run_threads(world);
                    while !world.end_senders_turn() {
                        runner.run_threads(world);
                    }
                });
            }
            // SAFETY: the plan is in the world, and is never freed.
            Some(Request::Snapshot(plan)) => runner.take_snapshot(unsafe { &*plan })?,
            Some(Request::Reset) => runner.reset(),
            Some(Request::Audit) => {
                let first_difference = runner.audit();
                pair::with_common(|common| common.first_difference = first_difference);
            }
            Some(Request::Survey) | None => {}
        }
    }
}
