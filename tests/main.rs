//! End-to-end tests: each module runs the `ipcsnap` binary on real processes.

pub mod support;

mod bad_input;
mod campaigns;
mod conformance;
mod continuous;
mod feedback;
mod fidelity;
mod findings;
mod gaps;
mod jobs;
mod kinds;
mod landmarks;
mod launch;
mod live;
mod machine;
mod old_kernel;
mod oracles;
mod prefixes;
mod protocols;
mod replays;
mod reports;
mod reset;
mod sancov;
mod sanitizers;
mod stock;
mod suite;
mod triage;
