//! From a run that went wrong to a finding: its kind, its identity, and the checks that it is real.

mod fault;
mod impact;
mod kind;
mod known;
mod ledger;
mod reduce;
mod report;
mod sanitizer;
mod stack;
mod verify;

pub use fault::Fault;
pub use impact::Impact;
pub use kind::Kind;
pub(crate) use known::Known;
pub use ledger::Finding;
pub(crate) use ledger::{Ledger, Sighting};
pub(crate) use reduce::{Effort, Reduced, Reducer};
pub(crate) use report::Report;
pub(crate) use verify::{Verified, verify};
