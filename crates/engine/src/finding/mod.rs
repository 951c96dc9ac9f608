//! From a run that went wrong to a finding: its kind, its identity, and the checks that it is real.

mod fault;
mod kind;
mod known;
mod ledger;
mod sanitizer;
mod stack;
mod verify;

pub use fault::Fault;
pub use kind::Kind;
pub(crate) use known::Known;
pub use ledger::Finding;
pub(crate) use ledger::{Ledger, Sighting};
pub(crate) use verify::{Verified, Verifier};
