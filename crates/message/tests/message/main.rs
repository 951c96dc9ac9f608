//! The crate as the engine uses it, on conversations in the layouts of real brokers.

mod files;
mod inference;
mod layouts;
mod mutation;
mod references;
mod support;
mod text;
mod trimming;
