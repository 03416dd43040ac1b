//! The virtual datacentre's hardware: QEMU machines, each behind an `ipmi_sim` BMC, cabled to a userspace Open
//! vSwitch, in namespaces of their own; and a Debian disk that boots on them.
//!
//! It knows nothing of sites, leases or provisioners. They reach this hardware as they reach the real kind, over
//! IPMI and OVSDB.
//!
//! The order of use is [`check_requirements`], [`debian_image`] (which may need the network), [`isolate`] (after
//! which there is none) and [`Lab::start`].

mod bmc;
mod chassis;
mod error;
mod image;
mod isolate;
mod lab;
mod lldp;
mod loaders;
mod monitor;
mod process;
mod qemu;
mod requirements;
mod serial;
mod state;
mod switch;
mod tpm;

pub use error::LabError;
pub use image::{Stock, debian_image, stock_image};
pub use isolate::isolate;
pub use lab::{DiskBus, Firmware, Lab, LabSpec, MAX_MACHINES, Machine};
pub use loaders::debian_loaders;
pub use requirements::{RequirementsError, check_options, check_requirements};
pub use switch::Switch;
