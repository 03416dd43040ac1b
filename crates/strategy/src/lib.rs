//! When a cluster borrows and lends. The simulator and the live controller both call [`decide`].
//!
//! This crate does no I/O and reads no clock. It counts nodes, and must not know which they are, what kind of scheduler
//! runs on them, or how an [`Action`] reaches a site.

mod action;
mod decide;
mod memory;
mod observation;
mod settings;
mod sizing;
mod trading;
mod values;

pub use action::{Action, Decision};
pub use decide::decide;
pub use memory::Memory;
pub use observation::{Cluster, Nodes, Observation, Rung};
pub use settings::{Goal, Kind, Need, Reserve, Rule, Strategy};
pub use values::{Seconds, amount, optional_amount};
