//! The crate as the engine uses it, on conversations in the layouts of real brokers.

mod decoded_text;
mod described;
mod describing;
mod files;
mod generation;
mod inference;
mod language;
mod layouts;
mod mutation;
mod references;
mod substitution;
mod support;
mod text;
mod trimming;
