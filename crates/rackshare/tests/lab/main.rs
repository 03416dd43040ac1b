//! The whole product on the lab's virtual machines, with real firmware and real protocols.
//!
//! These need root or user namespaces, and the packages that `scripts/install-deps` installs.

#[path = "../common/mod.rs"]
mod common;

mod attestation;
mod boots;
mod demo;
mod impostors;
mod lending;
mod main_job;
mod processes;
mod rig;
mod scans;
mod stage;
mod stock;
mod watch;
