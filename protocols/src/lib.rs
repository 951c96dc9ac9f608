//! The protocols that ipcsnap knows, and the choice of one for a recording.
//!
//! Every protocol is a text: a description, or the settings of a Rust codec. A built-in writes that text for the
//! recording at hand, and sequence files carry it.

mod built_in;
mod dbus;
mod envelope;
mod firefox;
mod import;
mod lines;
mod sampled;
mod symbols;
mod tagged;
mod traffic;
mod wanted;
mod wayland;
mod xml;

pub use built_in::{BUILT_INS, BuiltIn, included, registry};
pub use import::Imports;
pub use wanted::Wanted;
