//! Takes a machine from power-on to a kernel or a network disk: DHCP, TFTP, HTTP and router advertisements on one interface,
//! for the machines in a table of [`Hosts`]. Also writes the loaders' scripts and cloud-init's seed.
//!
//! It knows nothing of leases, projects, VLANs or where disks are kept.

mod advertise;
mod boot;
mod dhcp;
mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod grub;
mod hosts;
mod http;
mod ipxe;
mod loaders;
mod seed;
mod server;
mod tftp;

pub use boot::{Boot, Linux, LinuxSource};
pub use hosts::{AddressTaken, BadMac, Host, Hosts, Mac, Milestone};
pub use ipxe::{SanBoot, UnsafeValue};
pub use loaders::{DEFAULT_IPXE_DIR, LoaderError, Loaders};
pub use seed::{SEED_BYTES, Seed, SeedError};
pub use server::{BindError, Link, Offers, Server};
