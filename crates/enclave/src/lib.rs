//! A tenant's own provisioner and verifier, for one lease.
//!
//! It asks the site for power and VLANs, and believes nothing else that the site says. The provisioner's orders are
//! made here, from the tenant's files, and its reports go no further. `machine` decides, and does no I/O.

mod config;
mod control;
mod folder;
mod machine;
mod run;
mod site;
mod terms;

pub use config::Config;
pub use control::{Login, Remote};
pub use machine::{NodeStatus, Status};
pub use run::run;
