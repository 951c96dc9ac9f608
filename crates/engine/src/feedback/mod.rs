//! What a campaign learns from its runs besides their coverage. It plays nothing itself.

mod sites;
mod states;
mod wishes;

pub use sites::{Attempt, Sites};
pub use states::{States, kinds};
pub use wishes::{is_equal, outcome};
