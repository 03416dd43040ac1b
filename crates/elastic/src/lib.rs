//! The controller that grows and shrinks clusters. It is a client of a site, with a project's token.
//!
//! Each round reads the site and the clusters afresh, so nothing is stored and a crash needs no recovery. How many nodes
//! move is for `rackshare-strategy` to say; this crate chooses which, and moves them without losing work.

mod census;
mod choice;
mod cluster;
mod config;
pub mod connector;
mod controller;
mod hands;
mod holdings;
mod journal;
mod lots;
mod names;
mod program;
mod step;
mod upkeep;

pub use config::Config;
pub use controller::Controller;

/// Times are seconds since the Unix epoch, as for the strategies. This one stands for no time in sight.
const NEVER: i64 = i64::MAX;

fn instant(second: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second).unwrap_or(jiff::Timestamp::MAX)
}

fn count(items: usize) -> u32 {
    items.try_into().unwrap_or(u32::MAX)
}
