//! The built-ins, on traffic that is written out here. `tests/stock.rs` has them on real programs.

mod choice;
mod round_trips;
mod support;
mod xml;
