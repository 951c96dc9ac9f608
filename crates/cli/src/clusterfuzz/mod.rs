//! A target as ClusterFuzz runs one: a bundle of files, with a launcher that behaves as a libFuzzer binary does.

pub mod bundle;
mod crash;
mod flags;
pub mod launcher;
mod mirror;

/// Within a bundle's folder of files.
const CONFIG: &str = "target.toml";
const SEEDS: &str = "seeds";
