//! Takes a machine from power-on to its network disk: DHCP, TFTP, HTTP and router advertisements on one interface,
//! for the machines in a table of [`Hosts`]. Also writes the iPXE script and cloud-init's seed.
//!
//! It knows nothing of leases, projects, VLANs or where disks are kept.

mod advertise;
mod dhcp;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hosts;
mod http;
mod loaders;
mod script;
mod seed;
mod server;
mod tftp;

pub use hosts::{AddressTaken, BadMac, Host, Hosts, Mac, Milestone};
pub use loaders::{DEFAULT_IPXE_DIR, LoaderError, Loaders};
pub use script::{SanBoot, UnsafeValue};
pub use seed::{SEED_BYTES, Seed, SeedError};
pub use server::{BindError, Link, Offers, Server};
