//! What sharing would gain: clusters' own logs, replayed on the real core, market and strategies.
//!
//! Only the clusters and the hardware are models. This crate must hold no rule about who gets a node or what it costs.

pub mod command;
mod report;
mod results;
mod run;
mod scenario;
mod site;
mod study;
mod sweep;
mod synthetic;
mod timeline;
pub mod trace;
mod work;
pub mod workload;

pub use results::{ClusterResult, PolicyResult, Results};
pub use scenario::{Policy, Scenario};
pub use site::Core;
pub use study::{Extent, simulate};

const HOUR: i64 = 3600;
const DAY: i64 = 86_400;
/// Of a trace, and of a run.
const LONGEST: i64 = 3653 * DAY;
/// Jobs or requests, in one cluster.
const MOST_JOBS: usize = 20_000_000;

#[expect(clippy::cast_possible_truncation, reason = "it saturates, and callers check their ranges")]
fn rounded(number: f64) -> i64 {
    number.round() as i64
}

/// Saturates at both ends.
fn count<N: TryInto<u32> + PartialOrd + Default + Copy>(number: N) -> u32 {
    number.try_into().unwrap_or(if number < N::default() { 0 } else { u32::MAX })
}

/// Nothing of nothing is 0.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
