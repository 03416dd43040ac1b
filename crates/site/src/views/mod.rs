//! What a caller is shown of each record. Everything that the API reveals passes through here.

mod access;
mod attestation;
mod bids;
mod calendar;
mod disks;
mod exchange;
mod leases;
mod nodes;
mod scans;
mod stage;
mod subscriptions;
mod switches;

pub(crate) use access::*;
pub(crate) use attestation::{approval, maker, sees_proof};
pub(crate) use bids::*;
pub(crate) use calendar::*;
pub(crate) use disks::*;
pub(crate) use exchange::*;
pub(crate) use leases::*;
pub(crate) use nodes::*;
pub(crate) use scans::*;
pub(crate) use stage::{stage, stage_problem, warm_pool};
pub(crate) use subscriptions::*;
pub(crate) use switches::*;
