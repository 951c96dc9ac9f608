//! What the agent and the processes outside the target agree on.

pub mod alteration;
pub mod counts;
pub mod deadlock;
pub mod layout;
pub mod probe;
pub mod program;
pub mod random;
pub mod ring;
pub mod sancov;
pub mod setup;
pub mod states;
pub mod watch;
pub mod wire;

pub use layout::WINDOW;
