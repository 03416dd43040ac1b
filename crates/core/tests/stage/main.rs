//! The rules of the boot stage, with the test as hardware and provisioner.

mod airlock;
mod baseline;
mod booting;
mod discovery;
mod disks;
mod guards;
mod homes;
mod rack;
mod random;
mod scans;
mod verifier;
mod warmth;
