//! The site as a whole: the real executable, its API on the wire, and mostly simulated hardware.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../../hardware/tests/namespaces/mod.rs"]
mod namespaces;
#[path = "../events/receivers.rs"]
#[expect(dead_code, reason = "the tests of events use the rest")]
mod receivers;

mod access;
mod apart;
mod attestation;
mod bad_input;
mod durability;
mod leases;
mod networks;
mod observe;
mod routes;
mod scans;
mod secrets;
mod ssh_switches;
mod switches;
mod teardown;
mod verifier;
mod wire;
