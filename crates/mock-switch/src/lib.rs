//! Stand-ins for switches, for tests and benchmarks: an SSH server on loopback with a running and a saved configuration.
//!
//! They share no code with the drivers, and keep the traps of the real thing: VLAN 1 by default, trunks of all VLANs,
//! a pager. They were written from the same documents as the drivers, though, so they prove nothing about a device.

mod device;
mod junos;
mod linux;
mod server;
mod stanzas;
mod terminal;

pub use device::{Faults, Kind, Passing};
pub use server::{MockSwitch, PASSWORD, USER, private_key};
